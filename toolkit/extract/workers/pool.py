"""A few worker processes, started when needed and ended when idle."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from typing import Any, TypeVar

from toolkit.extract.settings import ExtractSettings
from toolkit.extract.types import Unreadable
from toolkit.extract.workers.process import WorkerProcess

T = TypeVar("T")

_INLINE_CHARS = 4000
LARGE = 1_000_000
"""Bytes or characters from which a job may take seconds."""


class Workers:
    def __init__(self, settings: ExtractSettings) -> None:
        self._settings = settings
        self._slots = asyncio.Semaphore(settings.workers)
        self._slow_slots = asyncio.Semaphore(max(1, settings.workers - 1))
        # Threads do the starting, pickling and piping, so the loop never copies a page.
        self._threads = ThreadPoolExecutor(settings.workers, "seekgate-reader")
        self._idle: dict[WorkerProcess, asyncio.TimerHandle] = {}
        self._closed = False

    async def run(self, job: str, *arguments: Any, slow: bool = False) -> Any:
        """Call the function named `module:function` in a worker. Raises `Unreadable`.

        Jobs that may be `slow` leave one worker to the others, so that they cannot hold up every page.
        """
        async with self._slow_slots if slow else nullcontext(), self._slots:
            worker = self._take()
            call = self._threads.submit(worker.call, job, arguments)
            try:
                outcome = await asyncio.wrap_future(call)
            except BaseException:
                self._abandon(worker, call)
                raise
            self._rest(worker)
        if isinstance(outcome, Unreadable):
            raise outcome
        return outcome

    async def on_text(self, function: Callable[..., T], text: str, *arguments: Any) -> T:
        """Call the function here if the text is short enough not to hold up the loop, else in a worker."""
        if len(text) <= _INLINE_CHARS:
            return function(text, *arguments)
        job = f"{function.__module__}:{function.__name__}"
        result: T = await self.run(job, text, *arguments, slow=len(text) >= LARGE)
        return result

    async def aclose(self) -> None:
        """End the idle workers now, and the others when they finish their job."""
        self._closed = True
        await asyncio.gather(*(asyncio.wrap_future(self._retire(worker)) for worker in list(self._idle)))

    def _take(self) -> WorkerProcess:
        if not self._idle:
            return WorkerProcess(self._settings.parse_seconds, self._settings.worker_memory_mb)
        worker, timer = self._idle.popitem()  # the latest, so that spare ones stay idle and leave
        timer.cancel()
        return worker

    def _rest(self, worker: WorkerProcess) -> None:
        seconds = 0 if self._closed else self._settings.worker_idle_seconds
        self._idle[worker] = asyncio.get_running_loop().call_later(seconds, self._retire, worker)

    def _retire(self, worker: WorkerProcess) -> Future[None]:
        self._idle.pop(worker).cancel()
        return self._threads.submit(worker.close)

    def _abandon(self, worker: WorkerProcess, call: Future[Any]) -> None:
        worker.kill()
        call.add_done_callback(lambda _: worker.close())
