"""One server that plays the model (in all three APIs), SearXNG and a web site.

`GET /counts` gives the requests served so far, and `GET /last` the latest body that the model received.
"""

import asyncio
import sys
from collections import Counter
from collections.abc import Iterable
from functools import cache
from itertools import count
from typing import Any

import orjson
import uvloop
from aiohttp import web

from benchmarks import documents
from benchmarks.harness import texts
from benchmarks.harness.apis import Json, chat_call
from benchmarks.harness.processes import HOST
from benchmarks.harness.ticket import IN_DEPTH, Ticket, link_in, mark_of

MODEL = "stub"
_HEAD = {"id": "chatcmpl-stub", "created": 1_800_000_000, "model": MODEL, "system_fingerprint": "fp_stub"}
_web_page = cache(documents.web_page)


class Stub:
    def __init__(self) -> None:
        self._counts = Counter(model=0, search=0, page=0)
        self._last = b"null"

    def app(self) -> web.Application:
        app = web.Application(client_max_size=64 << 20)
        app.router.add_post("/v1/chat/completions", self._chat)
        app.router.add_post("/v1/messages", self._messages)
        app.router.add_post("/v1/responses", self._responses)
        app.router.add_post("/v1/{endpoint:embeddings|moderations|audio/.+|images/.+}", self._relayed)
        app.router.add_get("/pages/{sections}/{id}", self._page)
        app.router.add_route("*", "/search", self._search)
        app.router.add_get("/last", self._show_last)
        app.router.add_get("/counts", self._show_counts)
        app.router.add_get("/healthz", self._show_counts)
        return app

    async def _show_last(self, _: web.Request) -> web.Response:
        return web.Response(body=self._last, content_type="application/json")

    async def _show_counts(self, _: web.Request) -> web.Response:
        return _json(self._counts)

    async def _search(self, request: web.Request) -> web.Response:
        self._counts["search"] += 1
        query = str((request.query or await request.post())["q"])
        hits = texts.hits(mark_of(query), 20 if query.endswith(IN_DEPTH) else 10)
        return _json({"query": query, "results": hits, "unresponsive_engines": []})

    async def _page(self, request: web.Request) -> web.Response:
        self._counts["page"] += 1
        opening = f"<p>The survey is at {link_in(str(request.url))} in full. ".encode()
        page = _web_page(int(request.match_info["sections"])).replace(b"<p>", opening, 1)
        return web.Response(body=page, content_type="text/html")

    async def _relayed(self, request: web.Request) -> web.Response:
        self._counts["model"] += 1
        if request.content_type == "multipart/form-data":
            text = (await request.post())["file"].file.read().decode()  # type: ignore[union-attr]
        else:
            body = orjson.loads(await request.read())
            text = "".join(body.get("input") or body["prompt"])
        content_type = "audio/mpeg" if request.path.endswith("speech") else "application/json"
        return web.Response(body=relayed_reply(_ticket(text), len(text)), content_type=content_type)

    async def _receive(self, request: web.Request) -> tuple[Json, Ticket, list[str]]:
        self._counts["model"] += 1
        self._last = await request.read()
        body = orjson.loads(self._last)
        messages = _turns(body)
        questions = [
            each["content"] for each in messages if each.get("role") == "user" and not _is_result(each)
        ]
        ticket = _ticket(str(questions[-1]))
        urls = list(set(texts.URL.findall(str(_tool_result(body) or ""))))
        earlier_results = sum(map(_is_result, messages[:-1]))
        return body, ticket, ticket.answer(len(questions), earlier_results, bool(body.get("tools")), urls)

    async def _chat(self, request: web.Request) -> web.StreamResponse:
        body, ticket, pieces = await self._receive(request)
        prompt_tokens = (request.content_length or 0) // 4
        usage = {"prompt_tokens": prompt_tokens, "completion_tokens": len(pieces)}
        usage["total_tokens"] = sum(usage.values())
        call = (
            _tool_call(body, ticket) if (ticket.hits or ticket.page) and _tool_result(body) is None else None
        )
        finish = "tool_calls" if call else "stop"
        if not body.get("stream"):
            message = {"content": None, "tool_calls": [call]} if call else {"content": "".join(pieces)}
            choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": finish}
            await asyncio.sleep(0 if call else len(pieces) * ticket.pause_ms / 1000)
            return _json({**_HEAD, "object": "chat.completion", "choices": [choice], "usage": usage})
        deltas: list[Json] = (
            [{"tool_calls": [{"index": 0, **call}]}] if call else [{"content": piece} for piece in pieces]
        )
        closing = _chunk({}, finish)
        if (body.get("stream_options") or {}).get("include_usage"):
            closing += _data({**_HEAD, "object": "chat.completion.chunk", "choices": [], "usage": usage})
        opening = _chunk({"role": "assistant", "content": ""})
        pause_ms = 0 if call else ticket.pause_ms
        return await _stream(request, opening, map(_chunk, deltas), closing + b"data: [DONE]\n\n", pause_ms)

    async def _messages(self, request: web.Request) -> web.StreamResponse:
        body, ticket, pieces = await self._receive(request)
        usage = {"input_tokens": (request.content_length or 0) // 4, "output_tokens": len(pieces)}
        message = {"id": "msg_stub", "type": "message", "role": "assistant", "model": MODEL, "usage": usage}
        ending = {"stop_reason": "end_turn", "stop_sequence": None}
        if not body.get("stream"):
            return _json({**message, "content": [{"type": "text", "text": "".join(pieces)}], **ending})
        opening = _event("message_start", message={**message, "content": [], "stop_reason": None})
        opening += _event("content_block_start", index=0, content_block={"type": "text", "text": ""})
        deltas = (
            _event("content_block_delta", index=0, delta={"type": "text_delta", "text": piece})
            for piece in pieces
        )
        closing = _event("content_block_stop", index=0) + _event("message_delta", delta=ending, usage=usage)
        return await _stream(request, opening, deltas, closing + _event("message_stop"), ticket.pause_ms)

    async def _responses(self, request: web.Request) -> web.StreamResponse:
        body, ticket, pieces = await self._receive(request)
        usage = {"input_tokens": (request.content_length or 0) // 4, "output_tokens": len(pieces)}
        part = {"type": "output_text", "text": "".join(pieces), "annotations": []}
        item = {
            "id": "msg_stub",
            "type": "message",
            "role": "assistant",
            "status": "completed",
            "content": [part],
        }
        head = {"id": "resp_stub", "object": "response", "model": MODEL}
        whole = {**head, "status": "completed", "output": [item], "usage": usage}
        if not body.get("stream"):
            return _json(whole)
        numbers, place = count(), {"item_id": item["id"], "output_index": 0, "content_index": 0}

        def event(kind: str, **fields: object) -> bytes:
            return _event(f"response.{kind}", sequence_number=next(numbers), **fields)

        opening = event("created", response={**head, "status": "in_progress", "output": []})
        opening += event(
            "output_item.added", output_index=0, item={**item, "status": "in_progress", "content": []}
        )
        opening += event("content_part.added", **place, part={**part, "text": ""})
        deltas = [event("output_text.delta", **place, delta=piece, logprobs=[]) for piece in pieces]
        closing = event("output_text.done", **place, text=part["text"], logprobs=[])
        closing += event("content_part.done", **place, part=part)
        closing += event("output_item.done", output_index=0, item=item) + event("completed", response=whole)
        return await _stream(request, opening, deltas, closing, ticket.pause_ms)


def relayed_reply(ticket: Ticket, chars_received: int) -> bytes:
    """As long as the ticket's answer would be. A gateway passes such replies on, whatever their shape."""
    head = f'{{"id":"{ticket.id}","received":{chars_received},"data":['.encode()
    return head + b"0.125," * ticket.words + b'0],"usage":{"prompt_tokens":9,"total_tokens":9}}'


def _ticket(text: str) -> Ticket:
    ticket = Ticket.find(text)
    if ticket is None:
        raise web.HTTPBadRequest(text="The request holds no ticket.")
    return ticket


def _turns(body: Json) -> Any:
    return body["input"] if "input" in body else body["messages"]


def _is_result(message: Json) -> bool:
    if "role" not in message:
        return bool(message["type"] == "function_call_output")
    content = message.get("content")
    return message["role"] == "tool" or (isinstance(content, list) and "tool_use_id" in content[0])


def _tool_result(body: Json) -> Any:
    last = _turns(body)[-1]
    return last["content"] if last.get("role") == "tool" else None


def _tool_call(body: Json, ticket: Ticket) -> Json:
    """A call of the tool on offer, whatever the proxy has named it."""
    needed = "web_extract" if ticket.page else "web_search"
    names = [tool["function"]["name"] for tool in body.get("tools", ())]
    name = next((name for name in names if needed in name), None)
    if name is None:
        raise web.HTTPBadRequest(text=f"The ticket needs {needed}, but no such tool was offered.")
    return chat_call(f"call_{ticket.id}", name, ticket.arguments)


async def _stream(
    request: web.Request, opening: bytes, events: Iterable[bytes], closing: bytes, pause_ms: int
) -> web.StreamResponse:
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    try:
        await response.prepare(request)
        await response.write(opening)
        for event in events:
            await response.write(event)
            await asyncio.sleep(pause_ms / 1000)
        await response.write_eof(closing)
    except ConnectionError:
        pass  # the proxy hung up, as it should when its own client does
    return response


def _json(value: object) -> web.Response:
    return web.Response(body=orjson.dumps(value), content_type="application/json")


def _data(value: Json) -> bytes:
    return b"data: " + orjson.dumps(value) + b"\n\n"


def _chunk(delta: Json, finish: str | None = None) -> bytes:
    choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}
    return _data({**_HEAD, "object": "chat.completion.chunk", "choices": [choice]})


def _event(kind: str, **fields: object) -> bytes:
    return f"event: {kind}\n".encode() + _data({"type": kind, **fields})


if __name__ == "__main__":
    web.run_app(
        Stub().app(),
        host=HOST,
        port=int(sys.argv[1]),
        backlog=4096,
        access_log=None,
        shutdown_timeout=1,
        loop=uvloop.new_event_loop(),
    )
