"""The process's connections to upstreams."""

import time
from collections.abc import Mapping

import aiohttp
from yarl import URL

from toolkit.network import proxy_for, ssl_context

_STALE_WITHIN_SECONDS = 1.0


class Connections:
    def __init__(self) -> None:
        self._pooled = _session(force_close=False)
        self._fresh = _session(force_close=True)

    async def request(
        self,
        method: str,
        url: URL,
        headers: Mapping[str, str],
        body: bytes | None,
        timeout: aiohttp.ClientTimeout,
    ) -> aiohttp.ClientResponse:
        async def send(session: aiohttp.ClientSession) -> aiohttp.ClientResponse:
            return await session.request(
                method,
                url,
                data=body,
                headers=headers,
                timeout=timeout,
                proxy=proxy_for(str(url)),
                ssl=ssl_context() if url.scheme == "https" else True,
                allow_redirects=False,
            )

        started = time.monotonic()
        try:
            return await send(self._pooled)
        except aiohttp.ClientConnectorError:
            raise
        except (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError):
            # llama.cpp closes a kept connection just as we reuse it. A later drop may have cost tokens.
            if time.monotonic() - started > _STALE_WITHIN_SECONDS:
                raise
            return await send(self._fresh)

    async def aclose(self) -> None:
        await self._pooled.close()
        await self._fresh.close()


def _session(*, force_close: bool) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, force_close=force_close),
        cookie_jar=aiohttp.DummyCookieJar(),
        read_bufsize=2**16,
    )
