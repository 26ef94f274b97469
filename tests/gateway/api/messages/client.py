"""The Anthropic SDK, checking every reply strictly and every stream for its order."""

from dataclasses import dataclass

import anthropic

from tests.support.gateway import QUESTION, Gateway
from tests.support.web import OSLO

ANSWER = f"Snow today, says [the forecast]({OSLO})."
WEB_SEARCH = {"type": "web_search_20250305", "name": "web_search"}
WEB_FETCH = {"type": "web_fetch_20250910", "name": "web_fetch"}
CRM = {"name": "crm_find", "description": "Find a customer.", "input_schema": {"type": "object"}}
CACHED = {"cache_control": {"type": "ephemeral"}}
PNG = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "aGk="}}
PDF = {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "aGk="}}


def user(*content):
    return {"role": "user", "content": _content(content)}


def assistant(*content):
    return {"role": "assistant", "content": _content(content)}


def result(call_id, content, **fields):
    return {"type": "tool_result", "tool_use_id": call_id, "content": content, **fields}


def echo(reply):
    return assistant(*(block.model_dump(exclude_none=True) for block in reply.content))


def kinds(reply):
    return [block.type for block in reply.content]


def _content(items):
    return items[0] if len(items) == 1 and isinstance(items[0], str) else list(items)


@dataclass
class Client:
    gateway: Gateway
    sdk: anthropic.AsyncAnthropic

    async def ask(self, messages=QUESTION, *, stream=False, model="local", max_tokens=2000, **fields):
        arguments = {"model": model, "messages": messages, "max_tokens": max_tokens, "extra_body": fields}
        if not stream:
            return await self.sdk.messages.create(**arguments)
        async with self.sdk.messages.stream(**arguments) as accumulator:
            events = [event async for event in accumulator]
            reply = await accumulator.get_final_message()
        _check_order(events)
        reply.seekgate = events[-2].seekgate
        return reply

    async def post(self, path="/v1/messages", **fields):
        body = {"model": "local", "messages": QUESTION, "max_tokens": 2000, **fields}
        return await self.gateway.http.post(path, json=body)


def _check_order(events):
    first, *middle, closing, last = events
    assert (first.type, closing.type, last.type) == ("message_start", "message_delta", "message_stop")
    index, is_open = -1, False
    for event in (event for event in middle if event.type.startswith("content_block")):
        starts = event.type == "content_block_start"
        index += starts
        assert (event.index, is_open) == (index, not starts)
        is_open = event.type != "content_block_stop"
    assert not is_open
