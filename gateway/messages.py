"""Chat messages, kept as plain JSON so that fields we do not know pass through."""

from typing import Any

Json = dict[str, Any]


def text_of(message: Json) -> str:
    content = message.get("content")
    if isinstance(content, list):
        return "".join(text for part in content if isinstance(text := part.get("text"), str))
    return content if isinstance(content, str) else ""


def with_text(message: Json, addition: str) -> Json:
    """A copy with a paragraph added at the end, which leaves cached prefixes and their markers alone."""
    content = message.get("content")
    if isinstance(content, list):
        return {**message, "content": [*content, {"type": "text", "text": addition}]}
    return {**message, "content": f"{content}\n\n{addition}" if content else addition}


def merge_delta(whole: Json, delta: Json) -> None:
    """Add a streamed piece to what came before it: text and lists grow, the rest is replaced."""
    for key, value in delta.items():
        held = whole.get(key)
        if isinstance(value, dict):
            whole[key] = held if isinstance(held, dict) else {}
            merge_delta(whole[key], value)
        elif isinstance(value, str | list) and type(held) is type(value) and key not in ("id", "type"):
            whole[key] = held + value  # type: ignore[operator]
        elif value is not None:
            whole[key] = value
