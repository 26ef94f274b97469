"""A call's arguments, which upstreams do not always stream as plain increments."""

import json
import re
from typing import Any

import orjson

_STRUCTURE = re.compile(r'\\.?|["{}]', re.DOTALL)
_BLANK = re.compile(r"\s*")


def parse(text: str | bytes) -> Any:
    """The JSON value, or None."""
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        return None


def repair(fragments: list[str]) -> list[str]:
    """The arguments of each call that the fragments hold. Text that cannot be repaired stays as it is."""
    text = "".join(fragments)
    value = parse(text)
    if isinstance(value, str) and isinstance(parse(value), dict):  # encoded twice
        return [value]
    if value is not None:
        return [text]
    if not text.strip():
        return ["{}"]
    if objects := _glued_objects(text):
        return [one for one in dict.fromkeys(objects) if parse(one)] or ["{}"]
    if fragments[-1].startswith(fragments[0]) and isinstance(parse(fragments[-1]), dict):  # snapshots
        return [fragments[-1]]
    return [text]


def _glued_objects(text: str) -> list[str]:
    decoder = json.JSONDecoder()
    objects = []
    end = 0
    while (start := _BLANK.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError):
            return []
        if not isinstance(value, dict):
            return []
        objects.append(text[start:end])
    return objects


class SettledText:
    """The start of the arguments that no repair will change, and so may go to the client at once.

    That is the first object short of its last brace, so a call that is cut off never parses.
    """

    def __init__(self) -> None:
        self.sent: list[str] = []
        self._over = False
        self._depth = 0
        self._in_string = False
        self._escaped = False

    def advance(self, fragments: list[str]) -> str:
        """What has settled since the last time."""
        before = len(self.sent)
        for position in range(before, len(fragments)):
            fragment = fragments[position]
            if position == 0:
                self._over = not fragment.startswith("{")
            elif position == 1 and fragment.startswith(fragments[0]):
                self._over = True
            if self._over:
                break
            self.sent.append(fragment[: self._scan(fragment)])
        return "".join(self.sent[before:])

    def _scan(self, fragment: str) -> int:
        start, self._escaped = int(self._escaped), False
        for token in _STRUCTURE.finditer(fragment, start):
            if token[0] == "\\":
                self._escaped = True
            elif token[0] == '"':
                self._in_string = not self._in_string
            elif not self._in_string and token[0] in "{}":
                self._depth += 1 if token[0] == "{" else -1
                if self._depth == 0:
                    self._over = True
                    return token.start()
        return len(fragment)
