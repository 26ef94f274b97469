"""Requests for the stub model through a proxy, with every reply checked."""

import asyncio
import secrets
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import aiohttp
import orjson

from benchmarks.harness import texts
from benchmarks.harness.apis import CHAT, Api
from benchmarks.harness.stub import MODEL
from benchmarks.harness.ticket import Ticket, mark_of

KEY = "sk-benchmark-0123456789abcdef0123456789abcdef"
_SYSTEM = "You are a careful research assistant."
_ID = "0" * 12
_HEADERS = {
    "authorization": f"Bearer {KEY}",
    "content-type": "application/json",
    "anthropic-version": "2023-06-01",
}


class WrongReplyError(Exception):
    """A proxy did not do the whole work."""


@dataclass(frozen=True, slots=True)
class Workload:
    about: str
    history_chars: int = 0
    words: int = 40
    pause_ms: int = 0
    hits: int = 0
    streamed: bool = False


@dataclass(frozen=True, slots=True)
class Manner:
    """How a proxy is spoken to."""

    api: Api = CHAT
    fields: Mapping[str, Any] = field(default_factory=dict)
    """More fields for every request."""
    search_tool: str | None = None
    """The function that a client must declare to get a search. None: the proxy offers tools by itself."""
    reply_headers: Mapping[str, str] = field(default_factory=dict)
    """Headers that every reply must have."""


class Client:
    def __init__(self, session: aiohttp.ClientSession, url: str, manner: Manner, workload: Workload) -> None:
        self._session, self._manner, self._workload = session, manner, workload
        self._url = url + manner.api.path
        turns = [
            *texts.history(workload.history_chars),
            {"role": "user", "content": self._ticket(_ID).question},
        ]
        # Each request is a conversation of its own from the first message on, as many users' would be.
        body = {"model": MODEL, **manner.api.body(f"{_SYSTEM} Chat {_ID}.", turns), **manner.fields}
        if workload.streamed:
            body["stream"] = True
        if workload.hits and manner.search_tool:
            parameters = {"type": "object", "properties": {"query": {"type": "string"}}}
            body["tools"] = [
                {"type": "function", "function": {"name": manner.search_tool, "parameters": parameters}}
            ]
        self.body = body
        self._template = orjson.dumps(body).split(_ID.encode())
        self._questions = sum(turn["role"] == "user" for turn in turns)
        self._has_tools = manner.search_tool is None or "tools" in body

    async def ask(self) -> float:
        """Send one request and check its reply. Returns the seconds until the answer's first text."""
        ticket = self._ticket(secrets.token_hex(len(_ID) // 2))
        data = ticket.id.encode().join(self._template)
        began = time.perf_counter()
        async with self._session.post(self._url, data=data, headers=_HEADERS) as response:
            if response.status != 200:
                raise WrongReplyError(f"HTTP {response.status}: {(await response.text())[:300]}")
            for name, value in self._manner.reply_headers.items():
                if response.headers.get(name) != value:
                    raise WrongReplyError(f"the reply lacks the header {name}: {value}")
            text, first_text_at = await self._read(response)
        urls = [hit["url"] for hit in texts.hits(mark_of(ticket.query), ticket.hits)] if ticket.hits else []
        expected = "".join(ticket.answer(self._questions, self._has_tools, urls))
        if text != expected:
            raise WrongReplyError(f"expected {_abridge(expected)}, got {_abridge(text)}")
        return first_text_at - began

    async def keep_asking(self, concurrency: int, seconds: float, most: int = 20_000) -> int:
        """Keep `concurrency` requests going for `seconds`, or until `most` are sent. Returns their number."""
        deadline = time.monotonic() + seconds
        sent = concurrency

        async def user() -> None:
            nonlocal sent
            await self.ask()
            while time.monotonic() < deadline and sent < most:
                sent += 1
                await self.ask()

        # Every user ends before a failure is raised, so that none runs on into the next measurement.
        for outcome in await asyncio.gather(*(user() for _ in range(concurrency)), return_exceptions=True):
            if outcome is not None:
                raise outcome
        return sent

    def _ticket(self, id: str) -> Ticket:
        return Ticket(id, self._workload.words, self._workload.pause_ms, self._workload.hits)

    async def _read(self, response: aiohttp.ClientResponse) -> tuple[str, float]:
        try:
            if self._workload.streamed:
                return await self._read_stream(response)
            return self._manner.api.text(orjson.loads(await response.read())), time.perf_counter()
        except (LookupError, TypeError, ValueError) as error:
            raise WrongReplyError(f"the reply has another shape: {error!r}") from error

    async def _read_stream(self, response: aiohttp.ClientResponse) -> tuple[str, float]:
        pieces: list[str] = []
        first_text_at, last = 0.0, b""
        async for line in response.content:
            if line.startswith(b"data: "):
                last = line
            if line.startswith(b"data: {") and (piece := self._manner.api.delta(orjson.loads(line[6:]))):
                first_text_at = first_text_at or time.perf_counter()
                pieces.append(piece)
        if self._manner.api.ending not in last:
            raise WrongReplyError(f"the stream ended on {last[:300]!r}")
        return "".join(pieces), first_text_at


def open_session() -> aiohttp.ClientSession:
    # An idle connection is dropped before uvicorn's five seconds are up, so that none is reused as it closes.
    connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=2)
    return aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout(total=180))


async def get_json(session: aiohttp.ClientSession, url: str) -> Any:
    async with session.get(url, raise_for_status=True) as response:
        return await response.json()


def _abridge(text: str | None) -> str:
    return f"{text!r:.300} ({len(text or '')} characters)"
