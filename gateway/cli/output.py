"""Everything that commands print. Text stays text: no escape sequence or markup in it takes effect."""

import json
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TextIO

# Control characters but for tab and newline, and the marks that reorder text.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_UNLIMITED_WIDTH = 10_000


class CommandError(Exception):
    """A failure whose message says what to do next."""


def plain(text: str) -> str:
    return _UNPRINTABLE.sub("", text)


def say(text: str = "", end: str = "\n") -> None:
    """The command's result, on standard output."""
    _write(sys.stdout, plain(text) + end)


def note(text: str) -> None:
    """Remarks and errors, on standard error."""
    _write(sys.stderr, plain(text) + "\n")


def say_json(value: object) -> None:
    say(json.dumps(value, indent=2))


def say_table(headings: Sequence[str], rows: Iterable[Sequence[str]], *, numbers: int = 0) -> None:
    """The last `numbers` columns are aligned to the right. In a pipe no row is wrapped."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for index, heading in enumerate(headings):
        is_number = index >= len(headings) - numbers
        table.add_column(heading, overflow="fold", justify="right" if is_number else "left")
    for row in rows:
        table.add_row(*(Text(plain(cell)) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else _UNLIMITED_WIDTH)
    with console.capture() as captured:
        console.print(table)
    _write(sys.stdout, "".join(f"{line.rstrip()}\n" for line in captured.get().splitlines()))


@contextmanager
def progress(activity: str) -> Iterator[None]:
    """A spinner while the block runs, if someone is watching."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status(Text(plain(activity))):
        yield


def _write(stream: TextIO, text: str) -> None:
    encoding = stream.encoding or "utf-8"
    stream.write(text.encode(encoding, "replace").decode(encoding))
    stream.flush()
