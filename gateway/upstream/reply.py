"""One round's reply, put together from its chunks."""

import logging
from collections.abc import Collection
from dataclasses import dataclass

from gateway.messages import Json, merge_delta, text_of
from gateway.upstream.calls import CallAssembly, ToolCall
from gateway.upstream.errors import UpstreamError
from gateway.upstream.markup import MarkupWatch
from gateway.upstream.reasoning import ECHOED_FIELDS, add_detail, add_thinking

logger = logging.getLogger(__name__)

CUT_SHORT = ("length", "content_filter")
_WHOLE_FIELDS = (
    "thinking_blocks",
    "reasoning_details",
    "reasoning_items",
    "provider_specific_fields",
    "annotations",
)
"""Given to the client once: in pieces they break SDK accumulators, or mix two rounds' signatures."""


@dataclass(slots=True)
class Progress:
    """What one chunk brought."""

    delta: Json
    """The part that may be shown at once."""
    calls: Collection[ToolCall] = ()
    thinking_blocks: Collection[Json] = ()
    """Those now complete."""


class Reply:
    def __init__(self, own_tools: Collection[str] = ()) -> None:
        """Calls of `own_tools` are recovered when the model writes them as text."""
        self.envelope: Json = {}
        """The top-level fields, such as `id` and `system_fingerprint`."""
        self.choice: Json = {}
        """The latest choice."""
        self.fields: Json = {}
        """The message's fields but for role, content and calls."""
        self.usage: Json | None = None
        self.finish_reason: str | None = None
        self.assembly = CallAssembly()
        self.calls: list[ToolCall] = []
        self._text: list[str] = []
        self._own_tools = own_tools
        self._markup = MarkupWatch() if own_tools else None

    @property
    def text(self) -> str:
        return "".join(self._text)

    def read(self, chunk: Json) -> Progress | None:
        try:
            return self._read(chunk)
        except (AttributeError, KeyError, TypeError) as error:
            raise UpstreamError.broken(
                "The upstream's reply is not shaped like a chat completion."
            ) from error

    def finish(self) -> str:
        """End the round. Returns the text that was held back and proved ordinary."""
        if not self.choice:
            raise UpstreamError.broken("The upstream's reply has no choices. Try again.")
        self.calls = self.assembly.finish()
        if not self._markup:
            return ""
        written, held = self._markup.finish(self._own_tools)
        if written:
            logger.warning(
                "The model wrote a tool call as text. Its server probably lacks a tool-call parser."
            )
            self.calls += written
        if self.calls and not held.strip():
            return ""
        self._text.append(held)
        return held

    def message(self, calls: list[Json]) -> Json:
        """The assistant message to replay: what the upstream made, with nothing empty added."""
        echoed = {name: self.fields[name] for name in ECHOED_FIELDS if self.fields.get(name)}
        return {"role": "assistant", "content": self.text or None, **echoed, "tool_calls": calls}

    def whole_fields(self) -> Json:
        return {name: self.fields[name] for name in _WHOLE_FIELDS if self.fields.get(name)}

    def _read(self, chunk: Json) -> Progress | None:
        if chunk.get("error") or chunk.get("object") == "error":
            raise UpstreamError.from_chunk(chunk)
        if usage := chunk.get("usage"):
            self.usage = {**usage}  # some send running totals, so the last one wins
        if not (choices := chunk.get("choices")):
            return None
        choice = self.choice = choices[0]
        reason = choice.get("finish_reason")
        if reason == "error":
            raise UpstreamError.from_chunk(
                choice.get("error") or {"message": "The upstream failed mid-answer."}
            )
        if reason and self.finish_reason not in CUT_SHORT:
            self.finish_reason = reason
        if not self.envelope or (reason and chunk.get("id")) or not self.envelope.get("id"):
            self.envelope = chunk.copy()

        delta = choice.get("delta") or choice.get("message") or {}
        if len(delta) == 1 and type(text := delta.get("content")) is str:
            return Progress({"content": text}) if (text := self._add_text(text)) else None
        return self._read_delta(delta, whole=not choice.get("delta"))

    def _read_delta(self, delta: Json, *, whole: bool) -> Progress:
        progress = Progress({})
        for name, value in delta.items():
            if name == "role" or not (value or value == 0):
                continue
            if name == "content":
                if text := self._add_text(text_of(delta)):
                    progress.delta[name] = text
            elif name == "tool_calls":
                progress.calls = [self.assembly.add(fragment, whole=whole) for fragment in value]
            elif name == "thinking_blocks":
                blocks = self.fields.setdefault(name, [])
                progress.thinking_blocks = [done for piece in value if (done := add_thinking(blocks, piece))]
            elif name == "reasoning_details" and not whole:
                for piece in value:
                    add_detail(self.fields.setdefault(name, []), piece)
            elif name == "provider_specific_fields":
                if kept := {k: v for k, v in value.items() if v and k not in ECHOED_FIELDS}:
                    self.fields.setdefault(name, {}).update(kept)
            else:
                merge_delta(self.fields, {name: value})
                if name not in _WHOLE_FIELDS:
                    progress.delta[name] = value
        return progress

    def _add_text(self, text: str) -> str:
        if self._markup:
            text = self._markup.feed(text)
        self._text.append(text)
        return text
