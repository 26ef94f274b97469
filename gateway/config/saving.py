"""Replacing a config file safely, while a gateway reads it and other commands may edit it."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gateway.config.document import Document
from gateway.config.problems import ConfigError

_LOCK_SECONDS = 5


@contextmanager
def locked(path: Path) -> Iterator[Path]:
    """A draft beside the file, which only one process can create: two edits at once would lose one."""
    draft = path.resolve().with_name(f"{path.resolve().name}.lock")
    try:
        _claim(draft)
        try:
            yield draft
        except BaseException:
            draft.unlink(missing_ok=True)
            raise
    except OSError as error:
        raise ConfigError(f"{path}: cannot be written: {error.strerror}") from None


def _claim(draft: Path) -> None:
    deadline = time.monotonic() + _LOCK_SECONDS
    while time.monotonic() < deadline:
        with suppress(FileExistsError):
            return draft.touch(0o600, exist_ok=False)
        time.sleep(0.02)
    raise ConfigError(f"{draft} exists: if no other `seekgate keys` is running, remove it")


def save(document: Document, draft: Path) -> None:
    """Replace the file in one step, keeping its encoding, mode, owner and any link to it."""
    target = document.path.resolve()
    with draft.open("wb") as file:
        file.write(document.text.encode(document.encoding))
        file.flush()
        os.fsync(file.fileno())
    status = target.stat()
    if (draft.stat().st_uid, draft.stat().st_gid) != (status.st_uid, status.st_gid):
        os.chown(draft, status.st_uid, status.st_gid)
    draft.chmod(status.st_mode)
    draft.replace(target)
