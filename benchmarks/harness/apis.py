"""The three chat APIs, as far as a client needs them to ask for text and to read it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Api:
    path: str
    body: Callable[[str, list[dict[str, str]]], Json]
    """From a system prompt and the turns."""
    text: Callable[[Json], str]
    """The text of a whole reply."""
    delta: Callable[[Json], str]
    """The text that one event of a stream adds."""
    ending: bytes
    """What the last event of a whole stream holds."""


CHAT = Api(
    "/v1/chat/completions",
    lambda system, turns: {"messages": [{"role": "system", "content": system}, *turns]},
    lambda reply: reply["choices"][0]["message"]["content"],
    lambda event: "".join(choice["delta"].get("content") or "" for choice in event["choices"]),
    b"[DONE]",
)
RESPONSES = Api(
    "/v1/responses",
    lambda system, turns: {"instructions": system, "input": turns},
    lambda reply: "".join(
        part["text"] for item in reply["output"] if item["type"] == "message" for part in item["content"]
    ),
    lambda event: event["delta"] if event["type"] == "response.output_text.delta" else "",
    b'"response.completed"',
)
MESSAGES = Api(
    "/v1/messages",
    lambda system, turns: {"system": system, "messages": turns, "max_tokens": 1024},
    lambda reply: "".join(block["text"] for block in reply["content"] if block["type"] == "text"),
    lambda event: event["delta"].get("text", "") if event["type"] == "content_block_delta" else "",
    b'"message_stop"',
)
