"""The three chat APIs, as far as a client needs them to ask for text and to read it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import orjson

Json = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Api:
    path: str
    body: Callable[[str, list[Json]], Json]
    """From a system prompt and the turns."""
    text: Callable[[Json], str]
    """The text of a whole reply."""
    delta: Callable[[Json], str]
    """The text that one event of a stream adds."""
    ending: bytes
    """What the last event of a whole stream holds."""
    tool: Callable[[str, Json], Json]
    """A client's own function, from its name and parameters."""
    tool_use: Callable[[str, str, Json, str], list[Json]]
    """The turns of a call and its result, from the id, the name, the arguments and the result."""


def chat_call(id: str, name: str, arguments: Json) -> Json:
    return {"id": id, "type": "function", "function": _function(name, arguments)}


def _function(name: str, arguments: Json) -> Json:
    return {"name": name, "arguments": orjson.dumps(arguments).decode()}


CHAT = Api(
    "/v1/chat/completions",
    lambda system, turns: {"messages": [{"role": "system", "content": system}, *turns]},
    lambda reply: reply["choices"][0]["message"]["content"],
    lambda event: "".join(choice["delta"].get("content") or "" for choice in event["choices"]),
    b"[DONE]",
    lambda name, parameters: {"type": "function", "function": {"name": name, "parameters": parameters}},
    lambda id, name, arguments, result: [
        {"role": "assistant", "content": None, "tool_calls": [chat_call(id, name, arguments)]},
        {"role": "tool", "tool_call_id": id, "content": result},
    ],
)
RESPONSES = Api(
    "/v1/responses",
    lambda system, turns: {"instructions": system, "input": turns},
    lambda reply: "".join(
        part["text"] for item in reply["output"] if item["type"] == "message" for part in item["content"]
    ),
    lambda event: event["delta"] if event["type"] == "response.output_text.delta" else "",
    b'"response.completed"',
    lambda name, parameters: {"type": "function", "name": name, "parameters": parameters},
    lambda id, name, arguments, result: [
        {"type": "function_call", "call_id": id, **_function(name, arguments)},
        {"type": "function_call_output", "call_id": id, "output": result},
    ],
)
MESSAGES = Api(
    "/v1/messages",
    lambda system, turns: {"system": system, "messages": turns, "max_tokens": 1024},
    lambda reply: "".join(block["text"] for block in reply["content"] if block["type"] == "text"),
    lambda event: event["delta"].get("text", "") if event["type"] == "content_block_delta" else "",
    b'"message_stop"',
    lambda name, parameters: {"name": name, "input_schema": parameters},
    lambda id, name, arguments, result: [
        {"role": "assistant", "content": [{"type": "tool_use", "id": id, "name": name, "input": arguments}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": id, "content": result}]},
    ],
)
