"""Connections to upstreams."""

import time
from collections.abc import Mapping
from contextvars import ContextVar
from functools import lru_cache
from typing import Any
from weakref import WeakKeyDictionary

import aiohttp
from aiohttp.connector import Connection
from aiohttp.http import RawResponseMessage
from aiohttp.tracing import Trace
from yarl import URL

from gateway.upstream.streams import Pacer
from toolkit.network import proxy_for, ssl_context

_SLACK_SECONDS = 0.05
"""The time, beyond the network's, that it may take both ends to notice a closed connection."""
_LONGEST_ROUND_TRIP_SECONDS = 0.3
_IDLE_SECONDS = 55
"""A chat's next turn then needs no TLS handshake. Many load balancers drop a connection after a minute."""

_stale_until: ContextVar[float] = ContextVar("stale_until")
"""Until this time, a drop means that the server had closed the connection before the request reached it."""


class ConnectionPool:
    def __init__(self) -> None:
        self.pacer = Pacer()
        self._pooled = _session(force_close=False)
        self._fresh = _session(force_close=True)
        self._options = lru_cache(1024)(_options_for)

    async def request(
        self,
        method: str,
        url: URL,
        headers: Mapping[str, str],
        body: bytes | None,
        timeout: aiohttp.ClientTimeout,
    ) -> aiohttp.ClientResponse:
        options: dict[str, Any] = {"data": body, "headers": headers, "timeout": timeout, **self._options(url)}
        try:
            return await self._pooled.request(method, url, **options)
        except (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError, ConnectionResetError) as error:
            # llama.cpp closes its connection after a stream without saying so, and any server closes an idle
            # one at some time. Every other drop may have cost tokens.
            began_to_answer = isinstance(getattr(error, "message", None), RawResponseMessage)
            if began_to_answer or time.monotonic() > _stale_until.get(0):
                raise
            return await self._fresh.request(method, url, **options)

    async def aclose(self) -> None:
        await self._pooled.close()
        await self._fresh.close()


class _Connector(aiohttp.TCPConnector):
    """Sets `_stale_until` for a request that gets a reused connection.

    A connection that is already closed says so within one round trip, which opening it has measured.
    """

    def __init__(self, *, force_close: bool) -> None:
        super().__init__(
            limit=0, force_close=force_close, keepalive_timeout=None if force_close else _IDLE_SECONDS
        )
        self._round_trips: WeakKeyDictionary[Any, float] = WeakKeyDictionary()

    async def connect(
        self, req: aiohttp.ClientRequest, traces: list[Trace], timeout: aiohttp.ClientTimeout
    ) -> Connection:
        began = time.monotonic()
        connection = await super().connect(req, traces, timeout)
        if (round_trip := self._round_trips.get(connection.protocol)) is not None:
            _stale_until.set(began + round_trip + _SLACK_SECONDS)
        else:  # the cap keeps a slow name look-up from counting
            _stale_until.set(0)
            opening = time.monotonic() - began
            self._round_trips[connection.protocol] = min(opening, _LONGEST_ROUND_TRIP_SECONDS)
        return connection


def _options_for(url: URL) -> dict[str, Any]:
    tls = ssl_context() if url.scheme == "https" else True
    return {"proxy": proxy_for(str(url)), "ssl": tls, "allow_redirects": False}


def _session(*, force_close: bool) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=_Connector(force_close=force_close),
        cookie_jar=aiohttp.DummyCookieJar(),
        read_bufsize=2**16,
    )
