"""Replies in Anthropic's wire format, to script a model server with."""

import json

from aiohttp import web

from tests.support.vendor_server import send_events


def through_litellm(model, **settings):
    """The `models` entry of a scripted server that speaks this format."""
    return {
        "litellm": "anthropic/claude-sonnet-4-5",
        "base_url": model.url,
        "api_key": "sk-ant-upstream",
        "litellm_params": {"drop_params": False},  # without any, the gateway would speak to it directly
        **settings,
    }


def text(words):
    return {"type": "text", "text": words}


def thinking(words, signature):
    return {"type": "thinking", "thinking": words, "signature": signature}


def redacted_thinking(data):
    return {"type": "redacted_thinking", "data": data}


def tool_use(name, arguments, id="toolu_01"):
    return {"type": "tool_use", "id": id, "name": name, "input": arguments}


def claude_says(*blocks, cut_after=None):
    """Streamed if the request asks for that. With `cut_after`, the stream ends after that many events."""
    stop = "tool_use" if blocks[-1]["type"] == "tool_use" else "end_turn"
    message = {"id": "msg_01", "type": "message", "role": "assistant", "model": "claude-sonnet-4-5"}
    usage = {"input_tokens": 10, "output_tokens": 5}

    async def reply(request, body):
        if not body.get("stream"):
            return web.json_response({**message, "content": blocks, "stop_reason": stop, "usage": usage})
        opening = {**message, "content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
        events = [{"type": "message_start", "message": opening}]
        for index, block in enumerate(blocks):
            start, deltas = _streamed(block)
            events.append({"type": "content_block_start", "index": index, "content_block": start})
            events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
            events.append({"type": "content_block_stop", "index": index})
        events.append(
            {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 5}}
        )
        events.append({"type": "message_stop"})
        return await send_events(request, events[:cut_after])

    return reply


def _streamed(block):
    def halves(kind, field, whole):
        return [{"type": kind, field: half} for half in (whole[: len(whole) // 2], whole[len(whole) // 2 :])]

    match block["type"]:
        case "text":
            return text(""), halves("text_delta", "text", block["text"])
        case "thinking":
            signature = {"type": "signature_delta", "signature": block["signature"]}
            return thinking("", ""), [*halves("thinking_delta", "thinking", block["thinking"]), signature]
        case "tool_use":
            return block | {"input": {}}, halves(
                "input_json_delta", "partial_json", json.dumps(block["input"])
            )
    return block, []
