"""Writing a response, and noticing when the client is gone."""

import asyncio
import time
from collections.abc import Awaitable, Mapping
from contextlib import suppress
from functools import partial

import orjson
from starlette.types import Receive, Send

from gateway.errors import ApiError
from gateway.watchdog import Watch, Watchdog

_STREAM_HEADERS = {"cache-control": "no-cache", "x-accel-buffering": "no"}
_STALLED_SECONDS = 300


class ClientGone(Exception):
    pass


def sse(data: object, event: str | None = None) -> bytes:
    line = b"data: %b\n\n" % orjson.dumps(data)
    return b"event: %b\n%b" % (event.encode(), line) if event else line


class HttpResponse:
    def __init__(self, receive: Receive, send: Send, request_id: str, watchdog: Watchdog) -> None:
        self._watchdog = watchdog
        self._receive = receive
        self._send = send
        self._request_id = request_id.encode()
        self._last_write = time.monotonic()
        self._writing = asyncio.Lock()
        """A round's calls overlap, and a write that waits for a slow client must not be overtaken."""
        self.status: int | None = None
        """This is None until the status and headers have been sent."""
        self.is_complete = False

    def json(
        self, body: object, status: int = 200, headers: Mapping[str, str] | None = None
    ) -> Awaitable[None]:
        return self.whole(orjson.dumps(body), "application/json", status, headers)

    async def whole(
        self, body: bytes, content_type: str, status: int = 200, headers: Mapping[str, str] | None = None
    ) -> None:
        await self.begin(content_type, status, headers, len(body))
        self.is_complete = True
        await self._send({"type": "http.response.body", "body": body})

    def begin(
        self, content_type: str, status: int, headers: Mapping[str, str] | None, length: int | None = None
    ) -> Awaitable[None]:
        self.status = status
        fields = [
            (b"content-type", content_type.encode(errors="replace")),
            (b"x-request-id", self._request_id),
            (b"request-id", self._request_id),  # where Anthropic's SDKs look
        ]
        if headers:
            fields += [(name.encode(), value.encode(errors="replace")) for name, value in headers.items()]
        if length is not None:
            fields.append((b"content-length", b"%d" % length))
        return self._send({"type": "http.response.start", "status": status, "headers": fields})

    async def write(self, data: bytes, *, last: bool = False) -> None:
        """Send data. If no status has been sent yet, this starts an event stream with status 200."""
        if last:
            await self._write_or_give_up(data, last=True)
        elif data:
            await self._write(data, last=False)

    def while_connected(self, *, keep_alive: float | None = None, deadline: float | None = None) -> Watch:
        """Cancel the block if the client leaves or the deadline passes. Read the body first.

        With `keep_alive`, a silence of that many seconds is broken by an event-stream comment.
        """
        return Watch(self._watchdog, partial(self._until_gone, keep_alive, deadline))

    async def _write(self, data: bytes, *, last: bool) -> None:
        await self._writing.acquire()  # `async with` would cost each chunk two more calls
        try:
            if self.status is None:
                await self.begin("text/event-stream; charset=utf-8", 200, _STREAM_HEADERS)
            self.is_complete = last
            await self._send({"type": "http.response.body", "body": data, "more_body": not last})
        finally:
            self._writing.release()
        self._last_write = time.monotonic()

    async def _write_or_give_up(self, data: bytes, *, last: bool) -> bool:
        """Write with a timeout, in case the client has stalled. Returns whether the write finished."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_STALLED_SECONDS):
                await self._write(data, last=last)
                return True
        return False

    async def _until_gone(self, keep_alive: float | None, deadline: float | None) -> Exception:
        interval = keep_alive or deadline or _STALLED_SECONDS
        while True:
            silence, is_writing = time.monotonic() - self._last_write, self._writing.locked()
            if deadline and silence >= deadline:
                message = f"No answer within {deadline:g} seconds. Use `stream: true` for long answers."
                return ApiError(504, "timeout", message)
            if is_writing and silence >= _STALLED_SECONDS:
                return ClientGone()
            is_due = keep_alive and silence >= keep_alive and not is_writing
            if is_due and not await self._write_or_give_up(b": keep-alive\n\n", last=False):
                return ClientGone()
            with suppress(TimeoutError):
                async with asyncio.timeout(interval - silence if silence < interval else interval):
                    while (await self._receive())["type"] != "http.disconnect":
                        pass
                    return ClientGone()
