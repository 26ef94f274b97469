"""Making tool results fit the room that a model has left."""

from collections.abc import Iterable

import orjson

from gateway.messages import Json, text_of

CUT_MARK = "\n[cut to fit]"
MIN_RESULT_BYTES = 300

# Bytes rather than characters, so that one figure serves every script. Results are dense with URLs.
_PROMPT_BYTES_PER_TOKEN = 3.6
_RESULT_BYTES_PER_TOKEN = 3
_TOKENS_PER_MESSAGE = 6
_TOKENS_PER_ATTACHMENT = 800
_ANSWER_TOKENS = 2048


def estimate_tokens(messages: Iterable[Json], tools: object = None) -> int:
    """No tokenizer would be right for every model, and none is cheap."""
    size, fixed = len(orjson.dumps(tools)) if tools else 0, 0
    for message in messages:
        size += len(text_of(message).encode()) + len(str(message.get("reasoning_content") or ""))
        if calls := message.get("tool_calls"):
            size += len(orjson.dumps(calls))
        fixed += _TOKENS_PER_MESSAGE
        if isinstance(parts := message.get("content"), list):
            fixed += _TOKENS_PER_ATTACHMENT * sum("text" not in part for part in parts)
    return round(size / _PROMPT_BYTES_PER_TOKEN) + fixed


def room_for_results(window: int, prompt_tokens: int, body: Json) -> int:
    """In bytes, leaving room for the answer."""
    cap = body.get("max_completion_tokens") or body.get("max_tokens")
    answer = min(cap, window // 2) if isinstance(cap, int) else min(_ANSWER_TOKENS, window // 5)
    return max(0, window - prompt_tokens - answer) * _RESULT_BYTES_PER_TOKEN


def fair_share(sizes: list[int], room: int) -> int | None:
    """The size to cut the larger ones to, so that all fit. None when they fit as they are."""
    for done, size in enumerate(sorted(sizes)):
        share = room // (len(sizes) - done)
        if size > share:
            return max(share, MIN_RESULT_BYTES)
        room -= size
    return None


def cut(text: str, size: int | None) -> str:
    if size is None or len(encoded := text.encode()) <= size:
        return text
    kept = encoded[: max(0, size - len(CUT_MARK))].decode(errors="ignore")
    # At a space where one is near, so that no half URL is left to be cited.
    space = max(kept.rfind(" "), kept.rfind("\n"))
    return (kept[:space] if space > max(0, len(kept) - 200) else kept) + CUT_MARK
