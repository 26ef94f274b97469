"""Token counts from a reply that is passing through, which may be far too large to parse."""

import json
import re
from contextlib import suppress

from gateway.messages import Json

_USAGE = re.compile(rb'"usage"\s{0,8}:\s{0,8}(?=\{)')
"""Only a key can match: inside a JSON string the quotes would be escaped."""
_LONGEST = 2048


class UsageWatch:
    def __init__(self) -> None:
        self.usage: Json | None = None
        """The last one seen."""
        self._tail = b""

    def feed(self, piece: bytes) -> None:
        window = self._tail + piece
        self._tail = window[-_LONGEST:]
        for found in _USAGE.finditer(window):
            text = window[found.end() : found.end() + _LONGEST].decode(errors="replace")
            with suppress(ValueError, RecursionError):  # the rest of it may come with the next piece
                self.usage, _ = json.JSONDecoder().raw_decode(text)
