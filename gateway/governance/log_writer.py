"""Lines to a file descriptor, from a thread, so that a reader that has stopped holds nobody up."""

import os
import select
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import suppress

_MAX_WAITING_BYTES = 8_000_000
_ATOMIC_BYTES = 4096
"""A pipe never mixes a write of this size with another worker's."""


class LogWriter:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._waiting: deque[list[bytes]] = deque()
        self._waiting_bytes = 0
        self._dropped = 0
        self._change = threading.Condition()
        threading.Thread(target=self._work, name="seekgate-log", daemon=True).start()

    def write(self, lines: list[bytes]) -> None:
        """Drops the lines when too many are waiting."""
        with self._change:
            if self._waiting_bytes > _MAX_WAITING_BYTES:
                self._dropped += len(lines)
                return
            self._waiting.append(lines)
            self._waiting_bytes += sum(map(len, lines))
            self._change.notify_all()

    def take_dropped(self) -> int:
        """How many lines were dropped, once there is room to say so."""
        with self._change:
            if self._waiting_bytes > _MAX_WAITING_BYTES:
                return 0
            dropped, self._dropped = self._dropped, 0
            return dropped

    def drain(self, seconds: float = 1) -> None:
        with self._change:
            self._change.wait_for(lambda: not self._waiting, seconds)

    def _work(self) -> None:
        while True:
            with self._change:
                self._change.wait_for(lambda: self._waiting)
                lines = self._waiting[0]
            with suppress(OSError):  # the log is closed or full, and there is nowhere else to say so
                for chunk in _chunks(lines):
                    self._write_all(chunk)
            with self._change:
                self._waiting_bytes -= sum(map(len, self._waiting.popleft()))
                self._change.notify_all()

    def _write_all(self, data: bytes) -> None:
        while data:
            try:
                data = data[os.write(self._descriptor, data) :]
            except BlockingIOError:
                select.select([], [self._descriptor], [])


def _chunks(lines: list[bytes]) -> Iterator[bytes]:
    text = b"\n".join([*lines, b""])
    start = 0
    while start < len(text):
        end = text.rfind(b"\n", start, start + _ATOMIC_BYTES) + 1 or text.index(b"\n", start) + 1
        yield text[start:end]
        start = end
