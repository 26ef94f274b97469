"""Joins the output of all rounds into the one answer that the client sees."""

import secrets
import time
from collections.abc import Iterable, Sequence

from gateway.loop.events import (
    CallDelta,
    ContentDelta,
    Emit,
    NativeEvent,
    OutputStarted,
    RawChunk,
    ThinkingSigned,
)
from gateway.loop.images import ImageGuard
from gateway.loop.markdown import closing_fence
from gateway.loop.memory.conversation import ConversationMemory
from gateway.messages import Json, without_inline_reasoning
from gateway.upstream.calls import StablePrefix, ToolCall
from gateway.upstream.reply import REASONING_TEXT_FIELDS, ModelReply
from gateway.upstream.router import Model

_OPENING_EVENTS = ("message_start", "response.created", "response.in_progress", "response.queued")


class OutputStream:
    _model: Model
    _reply: ModelReply
    _stable: StablePrefix

    def __init__(self, emit: Emit, memory: ConversationMemory) -> None:
        self._emit = emit
        self._memory = memory
        self._reasoning_break_due = False
        self._texts: dict[str, list[str]] = {"content": []}
        """The answer and its reasoning as they were sent, by the name of their field."""
        self._is_guarded = False
        self._guards: dict[str, ImageGuard] = {}
        self._open_reasoning: set[str] = set()
        self._paragraph_due = False
        self._live_call: ToolCall | None = None
        self.started: OutputStarted | None = None
        self.is_committed = False
        """Whether this round has sent output other than reasoning, and so cannot be tried again."""

    @property
    def text(self) -> str:
        return "".join(self._texts["content"])

    def reasoning(self) -> Json:
        return {name: "".join(pieces) for name, pieces in self._texts.items() if name != "content"}

    def new_round(self, model: Model, reply: ModelReply) -> None:
        """Start a round, whose output comes from this model and this reply."""
        if self.started and model is not self._model:
            self.started.model = model.name
        self._model, self._reply = model, reply
        self.is_committed = False
        self._reasoning_break_due = len(self._texts) > 1
        self._is_guarded = self._memory.conversation.has_web_results
        self._new_paragraph()

    def _new_paragraph(self) -> None:
        self._paragraph_due = any(self._texts["content"])

    async def start(self) -> OutputStarted:
        """Emit OutputStarted, if that has not been done. Every method that emits output calls this."""
        if self.started is None:
            model, envelope = self._model, self._reply.envelope
            # An alias stays an alias; a name passed through comes back as exact as the upstream gives it.
            reported = envelope.get("model") if model.upstream_name == model.name else None
            created = envelope.get("created")
            self.started = OutputStarted(
                str(envelope.get("id") or f"chatcmpl-{secrets.token_hex(12)}"),
                str(reported or model.name),
                created if created and isinstance(created, int) else int(time.time()),
                self._memory.index,
                has_sources=bool(self._memory.index),
            )
            await self._emit(self.started)
        return self.started

    async def write(self, delta: Json, chunk: Json | None = None) -> None:
        if not self.started:  # checked here too, to spare each chunk a call
            await self.start()
        if "content" in delta:
            if self._open_reasoning:
                await self._release(self._open_reasoning)
            if self._paragraph_due:
                self._paragraph_due = False
                delta["content"] = (
                    _joint(self.text, delta["content"], is_models=chunk is not None) + delta["content"]
                )
        for name, value in delta.items():
            if name not in REASONING_TEXT_FIELDS or not isinstance(value, str):
                self.is_committed = True
                if name != "content":
                    continue
            elif self._reasoning_break_due and name in self._texts:
                value = f"\n\n{value}"
            if self._is_guarded:
                value = self._guard(name).feed(value)
            delta[name] = value
            self._texts.setdefault(name, []).append(value)
        self._reasoning_break_due = False
        await self._emit(ContentDelta(delta, chunk))

    async def write_paragraph(self, text: str) -> None:
        """Add a paragraph of the gateway's own."""
        await self._close_code_block()
        self._new_paragraph()
        await self.write({"content": text})
        await self.flush()

    async def write_verbatim(self, text: str) -> None:
        """Add a paragraph of the gateway's own, which no filter may change."""
        await self._close_code_block()
        text = _joint(self.text, text, is_models=False) + text if self.text else text
        self._texts["content"].append(text)
        await self._emit(ContentDelta({"content": text}))

    async def flush(self) -> None:
        """Send any text that is held back."""
        if self._guards:
            await self._release(self._guards)

    async def _close_code_block(self) -> None:
        """End a code block that the model left open, which would show our words and links as code."""
        await self.flush()
        answer = without_inline_reasoning(self.text)
        if "<think>" not in answer and (fence := closing_fence(answer)):
            self._paragraph_due = False
            await self.write({"content": fence if answer.endswith("\n") else f"\n{fence}"})
            await self.flush()

    def _guard(self, name: str) -> ImageGuard:
        """A page can make a model write an image whose URL carries the chat, which a chat app would load."""
        if not (guard := self._guards.get(name)):
            guard = self._guards[name] = ImageGuard(self._memory.provenance.knows)
            guard.feed("".join(self._texts.get(name, ())))
            guard.finish()
        if name != "content":
            self._open_reasoning.add(name)
        return guard

    async def _release(self, names: Iterable[str]) -> None:
        held = {name: text for name in names if (text := self._guards[name].finish())}
        self._open_reasoning = set()
        for name, text in held.items():
            self._texts[name].append(text)
        if held:
            await self._emit(ContentDelta(held))

    async def forward(self, event: Json) -> None:
        """Pass an upstream's event on to a client that speaks the same protocol."""
        await self.flush()
        if event["type"] not in _OPENING_EVENTS:  # a failure just after these may still be retried
            await self.start()
            self.is_committed = True
        await self._emit(NativeEvent(event))

    async def write_signed_thinking(self, block: Json) -> None:
        await self.flush()
        await self.start()
        await self._emit(ThinkingSigned(block))

    async def relay_choices(self, chunk: Json) -> None:
        await self.start()
        self.is_committed = True
        await self._emit(RawChunk(chunk))

    async def relay_call(self, call: ToolCall) -> None:
        """Stream the client's first call as it grows. Later ones wait, as their fragments may interleave."""
        first = self._live_call is None
        if first:
            await self.flush()
            await self.start()
            self._reply.assembler.assign_id(call)
            self._live_call, self._stable = call, StablePrefix()
        if call is self._live_call and ((text := self._stable.advance(call.fragments)) or first):
            self.is_committed = True
            await self._emit(CallDelta(0, call, text, first=first, last=False))

    async def finish_calls(self, calls: Sequence[ToolCall]) -> list[ToolCall]:
        """Send the rest of the client's calls, and return them in the order that it got them."""
        await self.start()
        ordered = sorted(calls, key=lambda call: call is not self._live_call)
        for index, call in enumerate(ordered):
            is_live = call is self._live_call
            sent = "".join(self._stable.sent) if is_live else ""
            if not call.arguments.startswith(sent):
                call.arguments = "".join(call.fragments)
            await self._emit(
                CallDelta(index, call, call.arguments[len(sent) :], first=not is_live, last=True)
            )
        return ordered


def _joint(before: str, after: str, *, is_models: bool) -> str:
    """Return what goes between two rounds' text: a blank line, and any tag that inline reasoning lacks."""
    if before.rfind("<think>") > before.rfind("</think>"):
        return "</think>\n\n"
    breaks = "\n" * (2 - (before[-2:].count("\n") if before.endswith("\n") else 0))
    # Some templates open each round's reasoning in the prompt, so that only its end is in the text.
    is_opened_by_template = (
        before.rstrip().endswith("</think>") and "</think>" in before.partition("<think>")[0]
    )
    return f"{breaks}<think>" if is_opened_by_template and is_models and "<think" not in after else breaks
