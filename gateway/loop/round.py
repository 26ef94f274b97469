"""One round with one model: send the request, pass on what the client may see, and adapt to refusals."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from gateway.auth.teams import Team
from gateway.errors import ApiError
from gateway.loop.calls import CallDispatcher
from gateway.loop.events import Emit, RoundFinished, RoundStarted
from gateway.loop.memory.conversation import ConversationMemory
from gateway.loop.memory.record import ToolRound
from gateway.loop.output import OutputStream
from gateway.loop.prompt import RequestBuilder, Stage
from gateway.loop.request import RunRequest
from gateway.messages import Json
from gateway.tools.executor import ToolExecutor
from gateway.upstream.calls import ToolCall
from gateway.upstream.errors import UpstreamError
from gateway.upstream.native import Passthrough
from gateway.upstream.profiles import ModelProfile
from gateway.upstream.reply import ModelReply, OnChunk
from gateway.upstream.router import Model
from gateway.usage.meter import STOPPED, RequestMeter
from gateway.usage.tokens import TokenUsage, estimate_tokens

RUNAWAY_CALLS = 40
"""A model that makes this many hidden calls in one message is stuck in a loop."""
_RUNAWAY_FRAGMENTS = 1000
_ADDED_TO = frozenset(
    {"model", "messages", "input", "system", "instructions", "tools", "tool_choice", "stream"}
)
_NEVER_ADDED = frozenset({"temperature", "top_p", "max_tokens", "max_completion_tokens", "api_key"})
_ABOUT_MESSAGES = r"template|jinja|\broles?\b|alternate|\btools?\b"
_ABOUT_TEMPLATES = rf"{_ABOUT_MESSAGES}|\bsystem\b|\btool_|content"
_STALE_THINKING = "The model's earlier reasoning was left out, as the conversation before it has changed."


@dataclass(slots=True)
class RunState:
    """The state of one answer, which outlasts a change to a fallback model."""

    request: RunRequest
    team: Team
    meter: RequestMeter
    emit: Emit
    memory: ConversationMemory
    executor: ToolExecutor
    dispatcher: CallDispatcher
    output: OutputStream
    tool_rounds: list[ToolRound] = field(default_factory=list)
    usage: TokenUsage = field(default_factory=TokenUsage)
    context_tokens: int | None = None
    rounds: int = 0
    notes: list[str] = field(default_factory=list)
    fallbacks: list[Model] = field(default_factory=list)
    """The models that the team may use and that have yet to be tried."""

    @property
    def may_fall_back(self) -> bool:
        has_answered = self.output.started if self.request.stream else self.output.is_committed
        return bool(self.fallbacks) and not has_answered

    @property
    def must_answer(self) -> bool:
        caps = self.team.loop
        return (
            self.dispatcher.is_spent
            or self.rounds + 1 >= caps.max_rounds
            or self.usage.total >= caps.max_tokens
        )


class NeedsOtherApi(Exception):
    """The upstream serves this request only on another API, for which it must be translated afresh."""

    def __init__(self, profile: ModelProfile, cause: UpstreamError) -> None:
        self.profile, self.cause = profile, cause


class _RunawayCalls(Exception):
    pass


class ModelCaller:
    def __init__(self, state: RunState, builder: RequestBuilder, learned: ModelProfile) -> None:
        """`learned` is the profile that the model is already known by."""
        self._state = state
        self._builder = builder
        self._model = builder.model
        self._learned = learned
        self._has_shrunk = self._has_dropped_thinking = False
        self._refused: list[tuple[Json, UpstreamError]] = []

    async def run_round(self, stage: Stage) -> ModelReply:
        state, builder = self._state, self._builder
        state.rounds += 1
        await state.emit(RoundStarted(state.rounds, self._model))
        before, first_error = builder.profile, None
        while True:
            wire = builder.wire(stage)
            try:
                for sent, refusal in self._refused:  # a plainer stage may come to the same request
                    if sent == wire:
                        raise refusal
                reply = await self._call(stage, wire)
                break
            except UpstreamError as error:
                if not state.output.is_committed and builder.queue.fail_over(error):
                    continue
                first_error = first_error or error
                if not error.is_rejected_call:
                    self._refused.append((wire, error))
                if state.output.is_committed or not self._adapt(error, stage, wire):
                    builder.profile = replace(before, context_window=builder.profile.context_window)
                    raise first_error if error.is_server_error else error from None
        # Only a change that worked is learned, and a vague 500 may have passed by itself.
        is_vague = first_error and first_error.is_server_error and not first_error.search(_ABOUT_TEMPLATES)
        if builder.profile is not self._learned and builder.profile != self._learned and not is_vague:
            self._model.learn((state.team.name, state.request.situation), self._learned, builder.profile)
        self._learned = builder.profile
        await state.emit(RoundFinished(state.rounds, reply.usage))
        return reply

    async def update_window(self) -> None:
        """Ask again before results are sized, as some servers tell only once a round has loaded the model."""
        state, builder = self._state, self._builder
        await self._model.discover()
        known = self._model.profile_for(state.request.api, (state.team.name, state.request.situation))
        if not self._has_shrunk and (window := known.context_window) != builder.profile.context_window:
            builder.profile = replace(builder.profile, context_window=window)
            self._learned = replace(self._learned, context_window=window)  # or it would be kept as a lesson

    def shrink_results(self, window: int | None = None) -> bool:
        """Shrink the results, at most once for each model. Returns whether there were any to shrink."""
        builder = self._builder
        if self._has_shrunk or not (size := builder.history.size):
            return False
        self._has_shrunk = True
        if window:
            builder.profile = replace(builder.profile, context_window=window)
        builder.max_result_bytes = min(size, builder.result_room()) // (2 if window else 3)
        return True

    def may_be_our_doing(self, error: UpstreamError) -> bool:
        """Tell whether a refusal may be due to what the gateway added, though it does not say so."""
        builder = self._builder
        if error.is_overflow or error.is_paid_for or not builder.has_added:
            return False
        native = builder.translation.native
        own_fields = (native.body if native else builder.resolved.body).keys() - _ADDED_TO
        if error.names_any(own_fields | _NEVER_ADDED) and not error.search(_ABOUT_MESSAGES):
            return False
        if error.is_server_error:  # servers report a template's objection as their own failure
            is_likely = not self._state.may_fall_back or error.search(_ABOUT_TEMPLATES)
            return builder.profile.has_chat_template and bool(is_likely)
        return error.status in (400, 422)

    async def _call(self, stage: Stage, wire: Json) -> ModelReply:
        builder, output, resolved = self._builder, self._state.output, self._builder.resolved
        is_hidden, is_streamed = builder.is_hidden(stage), wire.get("stream")
        passthrough = None
        if (native := builder.translation.native) and not is_hidden:
            passthrough = Passthrough(native.headers, resolved.hides, output.forward)
        # Text that is held back would be parted from its logprobs, or from the events that frame it.
        recovers_calls = stage is not Stage.LOOKUP and not (resolved.body.get("logprobs") or passthrough)
        declared = {*resolved.client_tools, *resolved.server_tools}
        reply = ModelReply(
            declared,
            resolved.server_tools if recovers_calls else (),
            builder.profile.text_call_formats,
            lambda name: resolved.server_tools[name].reader.schema(full=True),
        )
        output.new_round(self._model, reply)

        async def on_chunk(chunk: Json) -> None:
            if not (update := reply.read(chunk)):
                return
            if update.delta and not is_hidden:
                await output.write(update.delta, chunk)
            for block in () if is_hidden else update.thinking_blocks:
                await output.write_signed_thinking(block)
            for call in update.calls if is_streamed else ():
                await self._on_call_fragment(reply, call)
                self._start_early(stage, call)

        async def on_text(chunk: Json) -> None:
            if not (update := reply.read(chunk)):
                return
            if text := update.delta.get("content"):
                await output.write({"content": text}, chunk)
            for call in update.calls if is_streamed else ():
                self._start_early(stage, call)

        async def on_choices(chunk: Json) -> None:
            reply.read(chunk)
            await output.relay_choices(chunk)

        handler = on_text if passthrough else on_choices if self._state.request.choices > 1 else on_chunk
        await self._send(stage, wire, reply, handler, passthrough)
        if (held := reply.finish()) and not is_hidden:
            await output.write({"content": held})
        await output.flush()
        return reply

    async def _on_call_fragment(self, reply: ModelReply, call: ToolCall) -> None:
        resolved, output = self._builder.resolved, self._state.output
        if not call.fragments:  # a name is complete only once arguments follow it
            return
        if call.name not in resolved.client_tools:
            # A call that is merely late is read to its end, since the round's token counts come after it.
            is_endless = len(call.fragments) > _RUNAWAY_FRAGMENTS and self._state.dispatcher.is_out_of_time
            is_stuck = is_endless or len(reply.assembler) > RUNAWAY_CALLS
            if is_stuck and not any(each.name in resolved.client_tools for each in reply.assembler):
                raise _RunawayCalls
        elif not any(name.startswith(call.name) for name in resolved.server_tools):
            await output.relay_call(call)

    def _start_early(self, stage: Stage, call: ToolCall) -> None:
        """Start a call whose arguments are whole, while the model writes the rest of its reply."""
        builder, state = self._builder, self._state
        tools = builder.server_tools
        if stage is not Stage.OPEN or call.name in builder.resolved.client_tools or not call.looks_complete:
            return
        # Beside a client's call, ours run only if their results can be stored.
        if state.memory.can_be_saved or not builder.resolved.client_tools:
            state.dispatcher.start_early(call, tools, builder.chars_left())

    async def _send(
        self, stage: Stage, wire: Json, reply: ModelReply, on_chunk: OnChunk, passthrough: Passthrough | None
    ) -> None:
        state, price, deployment = self._state, await self._model.price(), self._builder.queue.deployment
        began, is_begun, is_unanswered = time.monotonic(), True, False
        failure: ApiError | None = STOPPED
        try:
            with self._builder.queue:
                reply.native = await self._builder.upstream.complete(wire, on_chunk, passthrough)
            failure = None
        except _RunawayCalls:  # the reply is used as far as it has come
            pass
        except UpstreamError as error:
            # Anthropic's first event counts one token of output before there is any.
            error.is_paid_for = bool(reply.all_output() or (reply.usage and reply.usage.output > 1))
            is_begun = error.is_paid_for or (bool(reply.choice) and not error.is_request_error)
            failure, is_unanswered = error, error.is_unanswered
            raise
        finally:
            usage = self._usage_of(reply, stage) if is_begun or is_unanswered else None
            if usage and is_begun:
                if reply.native and passthrough:
                    usage.native = reply.native.envelope.get("usage") or {}
                state.usage += usage
                state.context_tokens = usage.input if usage.reported else state.context_tokens
            state.meter.record_round(
                self._model.name, usage, time.monotonic() - began,
                price=price, deployment=deployment.address, error=failure,
            )  # fmt: skip

    def _usage_of(self, reply: ModelReply, stage: Stage) -> TokenUsage:
        """Estimate what the upstream has not counted, so that every round counts against limits."""
        usage = reply.usage
        if usage and usage.input and usage.output and reply.finish_reason:
            return usage
        output = reply.all_output()
        written = estimate_tokens([{"content": output}]) if output else 0
        if usage and usage.input:  # a stream that broke off has counted only its start
            return replace(usage, output=max(usage.output, written), is_estimated=written > usage.output)
        body = self._builder.body(stage)
        tools = [*(self._builder.translation.tools if "native" in body else ()), *(body.get("tools") or ())]
        read = estimate_tokens(body["messages"], tools)
        if usage and usage.output:
            return replace(usage, input=read, is_estimated=True)
        return TokenUsage(read, written, is_estimated=True)

    def _adapt(self, error: UpstreamError, stage: Stage, sent: Json) -> bool:
        """Change the request so that it may work. Returns whether anything could be changed.

        A profile only governs what we add, so the client still sees an error that it would get without us.
        """
        builder, current = self._builder, self._builder.profile
        if stage is Stage.BARE or error.is_rejected_call or error.is_filtered:
            return False
        if error.is_overflow:
            return self.shrink_results(error.stated_window)
        if error.is_stale_reasoning:
            return self._drop_thinking(stage, sent)
        if error.is_paid_for:
            return False
        for profile in self._candidates(error, stage):
            if profile.api != current.api:
                self._state.rounds -= 1
                raise NeedsOtherApi(profile, error)
            builder.profile = profile
            if builder.wire(stage) != sent:
                return True
        builder.profile = current
        return False

    def _candidates(self, error: UpstreamError, stage: Stage) -> Iterator[ModelProfile]:
        profile, added_tools = self._builder.profile, bool(self._builder.server_tools) and stage is Stage.OPEN
        # Tools that were taken in an earlier round are not what is refused now.
        yield from profile.lessons(error, added_tools=added_tools and not self._state.tool_rounds)
        if stage is not Stage.CLOSING and self.may_be_our_doing(error):
            yield from profile.guesses({message["role"] for message in self._builder.messages})

    def _drop_thinking(self, stage: Stage, sent: Json) -> bool:
        builder = self._builder
        if self._has_dropped_thinking or (builder.translation.native and not builder.has_added):
            return False
        self._has_dropped_thinking = True
        if builder.profile.api != "responses":  # there, reasoning is refused only if it is foreign or alone
            builder.profile = replace(builder.profile, binds_thinking=True)
        builder.history.drop_thinking()
        self._state.notes.append(_STALE_THINKING)
        return builder.wire(stage) != sent
