"""Requests to the relayed endpoints, with as many bytes each way as a chat request has."""

from collections.abc import Callable, Mapping
from typing import Any

import aiohttp

from benchmarks.harness import texts
from benchmarks.harness.load import Workload, WrongReplyError, fetch
from benchmarks.harness.stub import MODEL, relayed_reply

Options = dict[str, Any]


def _upload(parts: list[str]) -> Options:
    form = aiohttp.FormData({"model": MODEL})
    form.add_field("file", "".join(parts).encode(), filename="talk.wav", content_type="audio/wav")
    return {"data": form}


RELAYED: Mapping[str, Callable[[list[str]], Options]] = {
    "embeddings": lambda parts: {"json": {"model": MODEL, "input": parts}},
    "moderations": lambda parts: {"json": {"model": MODEL, "input": parts}},
    "audio/speech": lambda parts: {"json": {"model": MODEL, "input": "".join(parts), "voice": "alloy"}},
    "audio/transcriptions": _upload,
    "images/generations": lambda parts: {"json": {"model": MODEL, "prompt": "".join(parts)}},
}


class RelayAsker:
    def __init__(self, session: aiohttp.ClientSession, url: str, endpoint: str, workload: Workload) -> None:
        self._session, self._workload = session, workload
        self._url, self._options = f"{url}/v1/{endpoint}", RELAYED[endpoint]
        self._parts = [message["content"] for message in texts.history(workload.history_chars)]
        self.calls: Mapping[str, int] = {"model": 1}

    async def ask(self) -> None:
        ticket = self._workload.ticket()
        parts = [ticket.question, *self._parts]
        reply = await fetch(self._session, self._url, **self._options(parts))
        if reply != relayed_reply(ticket, sum(map(len, parts))):
            raise WrongReplyError(f"the reply is not the upstream's: {reply[:300]!r}")
