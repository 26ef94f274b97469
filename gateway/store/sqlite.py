"""The SQLite backend: one thread does all the work, in one transaction for each batch."""

import asyncio
import sqlite3
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from gateway.store.operations import Operation, StoreError
from gateway.store.sqlite_file import connect
from gateway.store.sqlite_tables import Tables

MAX_BYTES = 1_000_000_000

_Job = tuple[Sequence[Operation[Any]] | None, asyncio.Future[Any]]
"""With no operations, the job is to close."""


class SqliteBackend:
    shared = False
    patience = 2.0

    def __init__(self, path: Path, max_bytes: int = MAX_BYTES) -> None:
        self._path = path.expanduser().absolute()
        self.name = str(self._path)
        self._max_bytes = max_bytes
        self._tables: Tables | None = None
        self._jobs: SimpleQueue[_Job] = SimpleQueue()
        threading.Thread(target=self._work, name="seekgate-store", daemon=True).start()

    async def run(self, operations: Sequence[Operation[Any]]) -> list[Any]:
        future: asyncio.Future[list[Any]] = asyncio.get_running_loop().create_future()
        self._jobs.put((operations, future))
        return await future

    async def aclose(self) -> None:
        closed = asyncio.get_running_loop().create_future()
        self._jobs.put((None, closed))
        await asyncio.wait([closed], timeout=self.patience)

    def _work(self) -> None:
        while True:
            operations, future = self._jobs.get()
            if operations is None:
                self._disconnect()
                _answer(future, None)
                return
            _answer(future, self._outcome(operations))

    def _outcome(self, operations: Sequence[Operation[Any]]) -> list[Any] | Exception:
        try:
            self._tables = self._tables or Tables(connect(self._path), self._max_bytes)
            return self._tables.run(operations)
        except Exception as error:
            self._disconnect()  # which rolls back
            return StoreError(str(error)) if isinstance(error, sqlite3.Error | OSError) else error

    def _disconnect(self) -> None:
        if self._tables:
            self._tables.close()
            self._tables = None


def _answer(future: asyncio.Future[Any], outcome: object) -> None:
    with suppress(RuntimeError):  # the loop has closed
        future.get_loop().call_soon_threadsafe(_resolve, future, outcome)


def _resolve(future: asyncio.Future[Any], outcome: object) -> None:
    if future.done():
        return
    if isinstance(outcome, Exception):
        future.set_exception(outcome)
    else:
        future.set_result(outcome)
