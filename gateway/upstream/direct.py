"""HTTP to a model's server, shared by the protocols that the gateway speaks itself."""

import asyncio
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache

import aiohttp
import orjson
from yarl import URL

from gateway.messages import Json
from gateway.upstream.calls import parse
from gateway.upstream.errors import UpstreamError
from gateway.upstream.http import ConnectionPool
from gateway.upstream.reply import OnChunk
from gateway.upstream.settings import UpstreamSettings
from gateway.upstream.streams import ERROR_MARK, MAX_REPLY_BYTES, PacedStream
from toolkit.json_text import load_json

NETWORK_ERRORS = (aiohttp.ClientError, TimeoutError)
_CONNECT_SECONDS = 10
_BETAS = "anthropic-beta"
_AZURE_DEPLOYMENT = re.compile(r"(?P<root>.*/openai)/deployments/(?P<name>[^/]+)/?")
_BESIDE_DEPLOYMENTS = ("responses", "models")
"""Azure's older address serves these for the whole resource, and not under a deployment."""


class DirectUpstream:
    """A subclass encodes its protocol's requests and reads its replies."""

    _listing = "models"

    def __init__(self, name: str, settings: UpstreamSettings, connections: ConnectionPool) -> None:
        self._name = name
        self._settings = settings
        self._connections = connections
        self._base_url = URL(settings.address)
        self._azure_deployment = _AZURE_DEPLOYMENT.fullmatch(self._base_url.path)
        self._url = lru_cache(16)(self._url_of)
        self._timeout = aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS, sock_read=settings.timeout)
        self._headers = {"content-type": "application/json", "user-agent": "seekgate"}
        self._headers |= self._key_headers(settings.api_key.get_secret_value() if settings.api_key else None)
        self._headers |= {name.lower(): value.get_secret_value() for name, value in settings.headers.items()}

    @property
    def headers(self) -> Mapping[str, str]:
        return self._headers

    async def post(self, path: str, body: bytes, content_type: str) -> aiohttp.ClientResponse:
        """POST to another endpoint. The caller closes the response and handles NETWORK_ERRORS."""
        return await self._open("POST", self._url(path), self._headers | {"content-type": content_type}, body)

    async def model_names(self) -> list[str]:
        try:
            async with await self._open("GET", self._url(self._listing), self._headers, None) as response:
                listed = self._parse(await _read_body(response)).get("data")
        except NETWORK_ERRORS as error:
            raise self.failure(error) from error
        entries = listed if isinstance(listed, list) else []
        return [str(entry["id"]) for entry in entries if isinstance(entry, dict) and "id" in entry]

    def cut_short(self) -> UpstreamError:
        return self.failure(aiohttp.ServerDisconnectedError())

    def failure(self, error: Exception) -> UpstreamError:
        """Describe a network error in our own words, because aiohttp's reveal internal addresses."""
        upstream = f"The upstream of model '{self._name}'"
        if isinstance(error, aiohttp.ClientSSLError):
            return UpstreamError.broken(
                f"{upstream} failed the TLS check. The operator may need SSL_CERT_FILE."
            )
        if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
            failure = UpstreamError.broken(f"{upstream} cannot be reached. Try again, or check its base_url.")
            failure.is_unreachable = True
            return failure
        if isinstance(error, TimeoutError):
            failure = UpstreamError.broken(f"{upstream} stayed silent past its timeout. Try again.", 504)
        else:
            message = f"{upstream} dropped the connection before it had finished. Try again."
            failure = UpstreamError.broken(message)
        failure.is_unanswered = True
        return failure

    def _key_headers(self, key: str | None) -> dict[str, str]:
        return {"authorization": f"Bearer {key}"} if key else {}

    def _url_of(self, path: str) -> URL:
        base, own = self._base_url, URL(path)
        if self._azure_deployment and path in _BESIDE_DEPLOYMENTS:
            base = base.with_path(self._azure_deployment["root"], keep_query=True)
        return base.joinpath(own.path).with_query({**base.query, **own.query})

    async def _exchange(
        self,
        path: str,
        wire: Json,
        on_event: OnChunk,
        on_whole: OnChunk,
        client_headers: Mapping[str, str] | None = None,
    ) -> bool:
        """POST a request and pass on its reply. Returns whether that was whole or ended with `[DONE]`."""
        headers = self._headers
        if client_headers:
            # Betas add up. For any other header, what the operator has set wins.
            own = {name.lower(): headers[name.lower()] for name in self._settings.headers}
            betas = filter(None, (each.get(_BETAS) for each in (headers, client_headers)))
            headers = {**headers, **client_headers, **own}
            if _BETAS in headers:
                headers[_BETAS] = ",".join(betas)
        try:
            async with await self._open("POST", self._url(path), headers, orjson.dumps(wire)) as response:
                # Some servers ignore `stream`, and some mislabel their streams.
                kind = response.headers.get("content-type", "")
                if "event-stream" in kind or (wire.get("stream") and "/json" not in kind):
                    # In a task of its own, a chunk need not resume each of the callers' many frames.
                    return await asyncio.create_task(self._read_stream(response, on_event))
                whole = self._parse(await _read_body(response))
                if whole.get("type") == "error":
                    raise UpstreamError.from_chunk(whole)
                await on_whole(whole)
                return True
        except NETWORK_ERRORS as error:
            raise self.failure(error) from error

    async def _open(
        self, method: str, url: URL, headers: Mapping[str, str], body: bytes | None
    ) -> aiohttp.ClientResponse:
        response = await self._connections.request(method, url, headers, body, self._timeout)
        if response.status < 300:
            return response
        async with response:
            body = await _read_body(response)
        if response.status < 400 or (
            response.status in (404, 405) and not isinstance(parse(body), dict | list)
        ):
            message = f"The upstream of model '{self._name}' answered {response.status}. Check its base_url."
            raise UpstreamError.broken(message, response.status if response.status >= 400 else 502)
        raise UpstreamError.from_body(response.status, body, response.headers)

    async def _read_stream(self, response: aiohttp.ClientResponse, on_event: OnChunk) -> bool:
        with PacedStream(self._connections.pacer, response) as stream:
            while not stream.has_ended:
                for data in await stream.read():
                    if data == b"[DONE]":
                        await _await_eof(response)
                        return True
                    await on_event(self._parse(data))
        return False

    def _parse(self, data: bytes) -> Json:
        try:
            parsed = load_json(data)
        except orjson.JSONDecodeError:
            parsed = None
        if isinstance(parsed, dict):
            return parsed
        if data.startswith(ERROR_MARK):
            error = UpstreamError.from_body(502, data.removeprefix(ERROR_MARK))
            raise UpstreamError.from_chunk(error.details)
        raise UpstreamError.broken(
            f"The upstream of model '{self._name}' did not answer with a JSON object. Check its base_url."
        )


async def _read_body(response: aiohttp.ClientResponse) -> bytes:
    parts = []
    while part := await response.content.readany():
        parts.append(part)
        if response.content.total_bytes > MAX_REPLY_BYTES:
            raise UpstreamError.broken("The upstream sent a reply of more than 64 MB.")
    return b"".join(parts)


async def _await_eof(response: aiohttp.ClientResponse) -> None:
    """Wait briefly for the body to end after `[DONE]`, or the connection could not be reused."""
    if not response.content.is_eof():
        with suppress(*NETWORK_ERRORS):
            async with asyncio.timeout(0.05):
                await response.content.wait_eof()
