"""The store as the gateway sees it: it batches operations, and fails fast while its backend is down."""

import asyncio
import logging
from collections import deque
from collections.abc import Sequence
from typing import Any

from gateway.store.operations import Backend, Delete, Get, Operation, Purge, Put, Result, StoreError, Tend

MAX_VALUE_BYTES = 8_000_000

_MAX_TTL = 10**9
_CLOSED = "The store is closed"
_BATCH = 200
_TICK = 0.25
_TICKS_PER_TEND = 4

log = logging.getLogger(__name__)

_Waiting = tuple[Operation[Any], asyncio.Future[Any]]


class Store:
    """`get`, `get_many`, `put` and `delete` never raise: in an outage reads miss and writes are dropped."""

    def __init__(self, backend: Backend, problem: str | None = None) -> None:
        self.shared = backend.shared
        self.problem: str | None = None
        """Why the store is down."""
        self._backend = backend
        self._loop = asyncio.get_running_loop()
        self._queue: deque[_Waiting] = deque()
        self._running: list[_Waiting] = []
        self._ticks_waited = 0
        self._wake = asyncio.Event()
        self._tasks = [asyncio.create_task(self._pump()), asyncio.create_task(self._watch())]
        if problem:
            self._go_down(problem)

    def ready(self) -> bool:
        return self.problem is None

    async def get(self, scope: str, key: str) -> bytes | None:
        values = await self.attempt(Get(scope, (key,)))
        return values[0] if values else None

    async def get_many(self, scope: str, keys: Sequence[str]) -> list[bytes | None]:
        values = await self.attempt(Get(scope, keys)) if keys else None
        return values or [None] * len(keys)

    async def put(self, scope: str, key: str, value: bytes, ttl: float) -> None:
        fits = ttl > 0 and len(value) <= MAX_VALUE_BYTES
        await self.attempt(Put(scope, key, value, min(ttl, _MAX_TTL)) if fits else Delete(scope, key))

    async def delete(self, scope: str, key: str) -> None:
        await self.attempt(Delete(scope, key))

    async def purge(self, scope: str) -> int:
        """Erase a scope's entries and audit records and say how many there were, or raise StoreError."""
        cursor = total = 0
        while True:
            cursor, erased = await self.run(Purge(scope, cursor))
            total += erased
            if not cursor:
                return total

    async def attempt(self, operation: Operation[Result]) -> Result | None:
        try:
            return await self.run(operation)
        except StoreError:
            return None

    async def run(self, operation: Operation[Result]) -> Result:
        """Raises StoreError when the store is down."""
        if self.problem:
            raise StoreError(self.problem)
        return await self._submit(operation)

    async def aclose(self) -> None:
        if self.problem == _CLOSED:
            return
        if self._queue or self._running:
            await self.attempt(Get("", ("",)))  # what was queued earlier is done first
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)
        self.problem = _CLOSED
        self._fail_waiting(self.problem)
        await self._backend.aclose()

    def _submit(self, operation: Operation[Result]) -> asyncio.Future[Result]:
        future = self._loop.create_future()
        self._queue.append((operation, future))
        self._wake.set()
        return future

    async def _pump(self) -> None:
        """What arrives while one batch runs makes up the next: one commit or round trip for all of it."""
        while True:
            await self._wake.wait()
            self._wake.clear()
            while self._queue:
                self._running = [self._queue.popleft() for _ in range(min(_BATCH, len(self._queue)))]
                await self._run_batch(self._running)
                self._running, self._ticks_waited = [], 0

    async def _run_batch(self, batch: list[_Waiting]) -> None:
        try:
            results = await self._backend.run([operation for operation, _ in batch])
        except Exception as error:
            self._go_down(str(error) if isinstance(error, StoreError) else repr(error))
            return
        for (_, future), result in zip(batch, results, strict=True):
            if not future.done():
                future.set_result(result)
        if self.problem:
            self.problem = None
            log.warning("The store at %s is back", self._backend.name)

    async def _watch(self) -> None:
        """Waiting is counted in ticks, so that a stall of our own loop is not taken for an outage."""
        ticks = 0
        while True:
            await asyncio.sleep(_TICK)
            ticks += 1
            if self._running:
                self._ticks_waited += 1
                if self._ticks_waited * _TICK > self._backend.patience:
                    self._go_down(f"no answer in {self._backend.patience:g} s")
            if ticks % _TICKS_PER_TEND == 0 and not (self.problem and self._running):
                self._submit(Tend()).cancel()  # nobody waits for the result

    def _go_down(self, reason: str) -> None:
        problem = f"The store at {self._backend.name} is down: {reason.rstrip('.')}"
        if not self.problem:
            log.error(
                "%s. Until it is back there is no memory, and each process counts its own limits", problem
            )
        self.problem = problem
        self._fail_waiting(problem)

    def _fail_waiting(self, problem: str) -> None:
        for _, future in (*self._running, *self._queue):
            if not future.done():
                future.set_exception(StoreError(problem))
        self._queue.clear()
