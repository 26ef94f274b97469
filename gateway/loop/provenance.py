"""Which URLs a model may read: those that it was given, never those that it wrote."""

import re
from collections.abc import Iterable

import orjson

from gateway.loop.urls import host_part, page_key, readings, url_key
from gateway.messages import Json, text_of

_MAX_MENTIONS = 2000
"""Of one host in one message. Bounds the work that a huge message can cause."""


class Provenance:
    def __init__(self, messages: list[Json]) -> None:
        self._messages = messages
        self._retrieved: list[Iterable[str]] = []
        self._retrieved_keys: set[str] = set()

    def add_retrieved(self, urls: Iterable[str]) -> None:
        self._retrieved.append(urls)  # keyed on demand, as most answers read no page

    def knows(self, url: str) -> bool:
        while self._retrieved:
            self._retrieved_keys.update(
                key(one) for one in self._retrieved.pop() for key in (url_key, page_key)
            )
        key = url_key(url)
        return key in self._retrieved_keys or self._was_given(key)

    def _was_given(self, key: str) -> bool:
        if not (host := host_part(key)):
            return False
        model_wrote_it = False
        for message in self._messages:
            role, text = message["role"], text_of(message)
            if role == "assistant":
                calls = orjson.dumps(message.get("tool_calls") or message.get("function_call")).decode()
                model_wrote_it = model_wrote_it or _mentions(f"{text} {calls}", host, key)
            elif role in ("tool", "function"):
                if not model_wrote_it and _mentions(text, host, key):  # or the tool may only be echoing
                    return True
            elif _mentions(text, host, key):
                return True
        return False


def _mentions(text: str, host: str, key: str) -> bool:
    text = re.sub(r"\\+/", "/", text) if "\\/" in text else text
    # Lower-casing must keep every position, which it does not for a dotted capital I.
    lowered = text.replace("İ", "i").lower()
    start = -1
    for _ in range(_MAX_MENTIONS):
        if (start := lowered.find(host, start + 1)) < 0:
            return False
        if _starts_a_url(lowered, start) and any(
            key in (url_key(r), page_key(r)) for r in readings(text, start)
        ):
            return True
    return False


def _starts_a_url(text: str, start: int) -> bool:
    before = text[max(0, start - 2) : start]
    continues_a_name = before[-1:].isascii() and (before[-1:].isalnum() or before.endswith((".", "-", "@")))
    return not continues_a_name or before == "\\n"
