"""The floor: the least that a Python proxy can do while it still parses and re-serialises everything.

It has no keys, policy, limits, records or logs. When the model calls a tool, it searches and asks again.
"""

import contextlib
import sys
from collections.abc import AsyncIterator
from typing import Any

import aiohttp
import orjson
import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.responses import StreamingResponse

from benchmarks.harness.processes import HOST

Json = dict[str, Any]


class Relay:
    _session: aiohttp.ClientSession

    def __init__(self, upstream: str) -> None:
        self._upstream = upstream

    def app(self) -> FastAPI:
        app = FastAPI(lifespan=self._lifespan)
        app.add_route("/v1/chat/completions", self._chat, methods=["POST"])
        app.add_route("/healthz", lambda _: Response())
        return app

    @contextlib.asynccontextmanager
    async def _lifespan(self, _: FastAPI) -> AsyncIterator[None]:
        headers = {"content-type": "application/json"}
        connector = aiohttp.TCPConnector(limit=0)
        async with aiohttp.ClientSession(
            self._upstream, connector=connector, headers=headers
        ) as self._session:
            yield

    async def _chat(self, request: Request) -> Response:
        body = orjson.loads(await request.body())
        if body.get("stream"):
            return StreamingResponse(self._stream(body), media_type="text/event-stream")
        while True:
            async with self._session.post("/v1/chat/completions", data=orjson.dumps(body)) as response:
                reply = orjson.loads(await response.read())
            calls = reply["choices"][0]["message"].get("tool_calls")
            if not calls:
                return Response(orjson.dumps(reply), media_type="application/json")
            await self._search(body, calls[0])

    async def _stream(self, body: Json) -> AsyncIterator[bytes]:
        while True:
            calls = None
            async with self._session.post("/v1/chat/completions", data=orjson.dumps(body)) as response:
                async for line in response.content:
                    if line.startswith(b"data: {"):
                        chunk = orjson.loads(line[6:])
                        calls = calls or (chunk["choices"] and chunk["choices"][0]["delta"].get("tool_calls"))
                        if not calls:
                            yield b"data: " + orjson.dumps(chunk) + b"\n\n"
            if not calls:
                yield b"data: [DONE]\n\n"
                return
            await self._search(body, calls[0])

    async def _search(self, body: Json, call: Json) -> None:
        query = orjson.loads(call["function"]["arguments"])["query"]
        async with self._session.get("/search", params={"q": query, "format": "json"}) as response:
            hits = orjson.loads(await response.read())["results"]
        text = "\n\n".join(f"{hit['title']}\n{hit['url']}\n{hit['content']}" for hit in hits)
        body["messages"] += [
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "content": text},
        ]


if __name__ == "__main__":
    uvicorn.run(
        Relay(sys.argv[2]).app(),
        host=HOST,
        port=int(sys.argv[1]),
        loop="uvloop",
        http="httptools",
        access_log=False,
        proxy_headers=False,
    )
