"""Admits requests, and writes out what they used twice a second."""

import asyncio
import logging
import time
from collections.abc import Callable, Collection, Coroutine
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from gateway.limits.settings import LimitSettings
from gateway.store.store import Store
from gateway.telemetry.logs import current_request_id, drain_logging, update_logging
from gateway.telemetry.scrub import Scrubber
from gateway.telemetry.settings import ObservabilitySettings
from gateway.usage.meter import RequestMeter
from gateway.usage.telemetry import Telemetry

if TYPE_CHECKING:
    from gateway.telemetry.traces import TraceExporter

ADMIN_SCOPE = "(admin)"
"""Admins' changes have an audit log of their own, which no team's traffic or purge can erase."""

_FLUSH_SECONDS = 0.5

log = logging.getLogger(__name__)


class Metering:
    """Each process has one. It outlives reloads of the config, and must be closed before its store."""

    def __init__(
        self, store: Store, settings: ObservabilitySettings, *, clock: Callable[[], float] = time.time
    ) -> None:
        self._store = store
        self._telemetry = Telemetry(store, settings, clock)
        self._traces: TraceExporter | None = None
        self._traces_setting: object = None, {}
        self._flushing = asyncio.Lock()
        self._closing = asyncio.Event()
        self._tasks: list[asyncio.Task[None]] = []

    def configure(self, settings: ObservabilitySettings, secrets: Collection[str]) -> None:
        self._telemetry.settings = settings
        self._telemetry.scrubber = Scrubber(secrets)
        update_logging(settings, secrets)

    async def start(self) -> None:
        await self._apply_traces_setting()
        # Each step has its own task, so that a slow store or collector delays nothing else.
        steps = self._tick, self._write_ledger, self._apply_traces_setting
        self._tasks = [asyncio.create_task(self._repeat(step)) for step in steps]

    async def aclose(self) -> None:
        self._closing.set()
        await asyncio.gather(*self._tasks)
        await self.flush()
        if self._telemetry.ledger.has_unwritten():
            log.error("Stopping with usage and audit records that the store never received")
        if traces := self._traces:
            self._traces = None
            await asyncio.to_thread(traces.close)
        await asyncio.to_thread(drain_logging)

    async def flush(self) -> None:
        await self._tick()
        await asyncio.gather(self._telemetry.limiter.flush(), self._write_ledger())

    async def admit(
        self,
        team: str,
        limits: LimitSettings,
        user: str | None,
        endpoint: str,
        request_id: str,
        traceparent: str | None = None,
        client_request_id: str | None = None,
        key_id: str | None = None,
        scope: str | None = None,
    ) -> RequestMeter:
        """Return a meter, which the caller must close. Raises ApiError if the request is over a limit.

        `endpoint` and `request_id` are not scrubbed, so they must never come from a client.
        """
        current_request_id.set(request_id)
        trace = self._traces.begin(endpoint, traceparent) if self._traces else None
        ids = self._telemetry.request_ids(request_id, client_request_id)
        meter = RequestMeter(self._telemetry, team, scope or team, limits, user, endpoint, ids, trace, key_id)
        await meter.enter()
        return meter

    async def audit_change(self, fields: dict[str, Any]) -> None:
        """Record an admin's change at once, even if `audit` is off. `fields` names its team."""
        self._telemetry.audit("admin", ADMIN_SCOPE, fields)
        await self._write_ledger()

    def rejected(
        self,
        endpoint: str,
        status: int,
        request_id: str,
        client_request_id: str | None = None,
        team: str = "",
    ) -> None:
        """Count a request that ended before `admit`, which counts all that reach it."""
        self._telemetry.metrics.requests[team, endpoint, status] += 1
        ids = self._telemetry.request_ids(request_id, client_request_id)
        who = {"team": team} if team else {}
        self._telemetry.record_request({**ids, **who, "endpoint": endpoint, "status": status})

    async def metrics(self, *, config_ok: bool = True) -> bytes:
        """Return all workers' metrics in Prometheus's text format."""
        self._telemetry.metrics.flush()
        return await asyncio.to_thread(self._telemetry.metrics.render, self._store.ready(), config_ok)

    async def _repeat(self, step: Callable[[], Coroutine[Any, Any, None]]) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_FLUSH_SECONDS):
                    await self._closing.wait()
                return
            try:
                await step()
            except Exception:
                log.exception("Could not write out usage or traces")

    async def _tick(self) -> None:
        self._telemetry.limiter.tick()
        self._telemetry.flush_log()
        self._telemetry.metrics.flush()  # last, since its files can fail

    async def _write_ledger(self) -> None:
        async with self._flushing:
            await self._telemetry.ledger.flush(self._telemetry.settings)

    async def _apply_traces_setting(self) -> None:
        settings = self._telemetry.settings
        setting = settings.traces_url, settings.traces_headers
        if setting != self._traces_setting:
            self._traces_setting = setting
            old, self._traces = self._traces, await asyncio.to_thread(_open_traces, settings)
            if old:
                await asyncio.to_thread(old.close)


def _open_traces(settings: ObservabilitySettings) -> "TraceExporter | None":
    if not settings.traces_url:
        return None
    try:
        from gateway.telemetry.traces import TraceExporter
    except ImportError:
        log.error("observability.traces_url is set, but traces need `pip install 'seekgate[traces]'`")
        return None
    return TraceExporter(settings.traces_url, settings.traces_headers)
