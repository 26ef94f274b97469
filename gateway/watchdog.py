"""Interrupts a request's work, as when its client has left or its time is up.

With `asyncio.timeout`, each request would set timers that it seldom needs, for a twentieth of its CPU.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, cast

_TICK_SECONDS = 0.05

Alarm = Callable[[], Awaitable[Exception]]
"""It waits for a reason to stop the work, and returns the error to raise."""


class Watchdog:
    """One for each worker. It starts the alarm of any work that has lasted for a whole tick."""

    def __init__(self) -> None:
        self._new: set[Watch] = set()
        self._due: set[Watch] = set()
        self._is_ticking = False

    def add(self, watch: "Watch") -> None:
        self._new.add(watch)
        if not self._is_ticking:
            self._is_ticking = True
            asyncio.get_running_loop().call_later(_TICK_SECONDS, self._tick)

    def remove(self, watch: "Watch") -> None:
        self._new.discard(watch)
        self._due.discard(watch)

    def _tick(self) -> None:
        for watch in self._due:
            watch.start_alarm()
        self._due, self._new = self._new, set()
        self._is_ticking = bool(self._due)
        if self._is_ticking:
            asyncio.get_running_loop().call_later(_TICK_SECONDS, self._tick)


class Watch:
    """Cancels the block if the alarm goes off, and raises the alarm's error."""

    def __init__(self, watchdog: Watchdog, alarm: Alarm) -> None:
        self._watchdog = watchdog
        self._alarm = alarm
        self._work = cast("asyncio.Task[Any]", asyncio.current_task())
        self._earlier_cancellations = self._work.cancelling()
        self._waiting: asyncio.Task[None] | None = None
        self._error: Exception | None = None

    def __enter__(self) -> None:
        self._watchdog.add(self)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._watchdog.remove(self)
        if not self._waiting:
            return
        self._waiting.cancel()
        self._waiting = None  # its traceback leads back here, and only a collection would free both
        if not self._error:
            return
        try:
            # A cancellation from elsewhere, as at shutdown, stays one.
            if self._work.uncancel() <= self._earlier_cancellations and kind is asyncio.CancelledError:
                raise self._error from None
        finally:
            self._error = None  # for the same reason, and this traceback holds the whole request

    def start_alarm(self) -> None:
        self._waiting = asyncio.create_task(self._interrupt())

    async def _interrupt(self) -> None:
        try:
            self._error = await self._alarm()
        except Exception as failure:  # otherwise the work would go on unwatched, and nothing would say why
            self._error = failure
        self._work.cancel()
