"""Where a reply's blocks go: into a list, or out as events. One block is open at a time."""

from typing import Protocol

import orjson

from gateway.api.response import sse
from gateway.messages import Json
from gateway.upstream.arguments import parse

_DELTAS = {
    "text": b'"text_delta","text"',
    "thinking": b'"thinking_delta","thinking"',
    "signature": b'"signature_delta","signature"',
    "input": b'"input_json_delta","partial_json"',
}
_DELTA = (
    b'event: content_block_delta\ndata: {"type":"content_block_delta","index":%d,"delta":{"type":%b:%b}}\n\n'
)


class Writer(Protocol):
    def start(self, block: Json) -> None: ...

    def extend(self, field: str, text: str) -> None:
        """`input` grows as JSON text."""

    def cite(self, citation: Json) -> None: ...

    def stop(self) -> None: ...


class ListWriter:
    def __init__(self) -> None:
        self.blocks: list[Json] = []
        self._pieces: dict[str, list[str]] = {}

    def start(self, block: Json) -> None:
        self.blocks.append(block)

    def extend(self, field: str, text: str) -> None:
        self._pieces.setdefault(field, []).append(text)

    def cite(self, citation: Json) -> None:
        self.blocks[-1].setdefault("citations", []).append(citation)

    def stop(self) -> None:
        for field, pieces in self._pieces.items():
            text = "".join(pieces)
            self.blocks[-1][field] = (parse(text) or {}) if field == "input" else text
        self._pieces.clear()


class EventWriter:
    def __init__(self, message: Json) -> None:
        self.message = message
        """Goes out with the first block, so that an error before then still gets its HTTP status."""
        self._has_begun = False
        self._events: list[bytes] = []
        self._index = -1

    def start(self, block: Json) -> None:
        self._index += 1
        self.send("content_block_start", index=self._index, content_block=block)

    def extend(self, field: str, text: str) -> None:
        self._events.append(_DELTA % (self._index, _DELTAS[field], orjson.dumps(text)))

    def cite(self, citation: Json) -> None:
        delta = {"type": "citations_delta", "citation": citation}
        self.send("content_block_delta", index=self._index, delta=delta)

    def stop(self) -> None:
        self.send("content_block_stop", index=self._index)

    def send(self, kind: str, **fields: object) -> None:
        if not self._has_begun:
            self._has_begun = True
            self.send("message_start", message=self.message)
        self._events.append(sse({"type": kind, **fields}, kind))

    def take(self) -> bytes:
        """The events since the last time."""
        events, self._events = self._events, []
        return b"".join(events)
