"""Rounds and tool calls with one model, until there is an answer."""

from gateway.loop.approvals import ASKING
from gateway.loop.declared import unwrap
from gateway.loop.events import RunResult
from gateway.loop.lookup import calls_in, search_for
from gateway.loop.memory.record import ToolRound
from gateway.loop.prompt import RequestBuilder, Stage
from gateway.loop.result import finish_run
from gateway.loop.round import RUNAWAY_CALLS, ModelCaller, RunState
from gateway.messages import text_of
from gateway.upstream.calls import ToolCall
from gateway.upstream.errors import UpstreamError
from gateway.upstream.profiles import ModelProfile
from gateway.upstream.reply import CUT_SHORT, ModelReply

_ANSWER_NOW = "\n\nSearching is over. Answer the user now from these results, without calling a web tool."


class ToolLoop:
    def __init__(self, state: RunState, builder: RequestBuilder, learned: ModelProfile) -> None:
        self._state = state
        self._builder = builder
        self._resolved = builder.resolved
        self._caller = ModelCaller(state, builder, learned)
        self._has_retried = False
        self._first_error: UpstreamError | None = None

    async def run(self) -> RunResult:
        if self._state.memory.turn:
            await self._run_approved()
        stage = await self._first_stage()
        while True:
            try:
                reply = await self._caller.run_round(stage)
            except UpstreamError as error:
                stage = self._stage_after_error(error, stage)
                continue
            if reply.native and reply.native.has_vendor_output:  # what its own tool has fetched
                self._state.memory.seen_web_text = True
            if self._is_last(reply, stage):
                calls = await self._return_client_calls(reply) if reply.calls else []
                return await finish_run(self._state, self._builder, stage, reply, calls)
            if reply.calls and stage is Stage.OPEN:
                await self._run_calls(reply, reply.calls)
                if self._state.memory.held:
                    return await finish_run(self._state, self._builder, stage, reply.followed_by(ASKING), [])
                stage = self._stage_after_calls()
            else:
                await self._state.dispatcher.drop(reply.calls)
                stage = self._stage_after_no_answer(reply, stage)

    async def _run_approved(self) -> None:
        state, builder = self._state, self._builder
        tools = {} if self._resolved.is_ruled_out else self._resolved.server_tools
        if resumed := await state.dispatcher.run_approved(builder.messages, tools, builder.chars_left):
            state.tool_rounds.append(resumed)

    async def _first_stage(self) -> Stage:
        has_results, resolved = bool(self._state.tool_rounds), self._resolved  # from a model that failed
        if self._builder.profile.tool_calling == "prompt" and resolved.server_tools:
            if not (has_results or resolved.is_ruled_out) and self._builder.messages[-1]["role"] == "user":
                await self._look_up()
            return Stage.PLAIN
        if resolved.is_ruled_out:
            return Stage.CLOSING
        return self._stage_after_calls() if has_results else Stage.OPEN

    def _is_last(self, reply: ModelReply, stage: Stage) -> bool:
        if stage in (Stage.PLAIN, Stage.BARE) or self._state.request.choices > 1:
            return True
        if any(map(self._resolved.is_clients, reply.calls)):
            return True
        if self._builder.is_hidden(stage) and not reply.calls:
            return reply.finish_reason == "content_filter"  # otherwise the formatted answer is still to come
        if reply.finish_reason in CUT_SHORT:
            return True
        if reply.calls or not reply.is_empty:
            return not reply.calls
        if reply.has_met_stop_sequence:
            return True
        # Some servers swallow a call that they cannot parse. An agent may be silent after its tools.
        was_asked = self._builder.server_tools and self._builder.messages[-1]["role"] == "user"
        return not (self._state.tool_rounds or was_asked)

    def _stage_after_calls(self) -> Stage:
        state = self._state
        latest = state.tool_rounds[-1]
        if len(latest.calls) >= RUNAWAY_CALLS:
            return Stage.PLAIN
        if not state.must_answer:
            return Stage.OPEN
        if not self._builder.server_tools or self._builder.searches_before_format:
            return Stage.PLAIN
        # It goes inside the last result, since several chat templates refuse a new message after one.
        if (result := latest.results[-1]) and not result.text.endswith(_ANSWER_NOW):
            result.text += _ANSWER_NOW
        return Stage.CLOSING

    def _stage_after_no_answer(self, reply: ModelReply, stage: Stage) -> Stage:
        if reply.is_empty and stage is Stage.OPEN and not self._builder.is_hidden(stage):
            if not self._state.tool_rounds:
                return self._try_again()
            if not reply.all_output():  # some servers report an overflow this way
                self._caller.shrink_results()
        return Stage.PLAIN

    def _try_again(self) -> Stage:
        """Give a model whose call went wrong one more round with the tools, and then one without."""
        had_retried, self._has_retried = self._has_retried, True
        return Stage.PLAIN if had_retried else Stage.OPEN

    def _stage_after_error(self, error: UpstreamError, stage: Stage) -> Stage:
        """Return a stage that may avoid the error, or raise the error if there is none."""
        state, builder = self._state, self._builder
        first_error = self._first_error = self._first_error or error
        if stage is not Stage.BARE and builder.has_added and not state.output.is_committed:
            if error.is_rejected_call:
                if stage is not Stage.PLAIN:
                    return self._try_again() if stage is Stage.OPEN else Stage.PLAIN
            elif self._caller.may_be_our_doing(error) or (error.is_overflow and not state.may_fall_back):
                has_results = bool(builder.history.size) and not error.is_overflow
                may_pass_as_text = (has_results or stage is Stage.CLOSING) and not error.is_filtered
                if stage is not Stage.PLAIN and may_pass_as_text:
                    return Stage.PLAIN
                state.notes.append(
                    f"Web tools are off for this reply: the model's server refused them ({error.status})."
                )
                return Stage.BARE
        raise first_error if error.status in (500, 502) and not first_error.is_rejected_call else error

    async def _look_up(self) -> None:
        try:
            calls = calls_in((await self._caller.run_round(Stage.LOOKUP)).text, self._resolved)
        except UpstreamError as error:
            if not error.is_request_error:
                raise
            self._state.notes.append("The upstream refused the request that asks what to search for.")
            calls = []
        if not calls and (self._builder.must_search or self._resolved.first_choice):
            calls = search_for(text_of(self._builder.messages[-1]), self._resolved)
        if calls:
            await self._run_calls(ModelReply(), calls)

    async def _return_client_calls(self, reply: ModelReply) -> list[ToolCall]:
        """Send the client its calls. Gateway calls beside them run only if their results can be stored."""
        state, is_clients = self._state, self._resolved.is_clients
        if state.request.choices > 1:
            return []
        given = client_calls = list(filter(is_clients, reply.calls))
        if client_calls and not self._builder.translation.native:
            given = await state.output.finish_calls(client_calls)
        is_allowed = not self._resolved.is_ruled_out and reply.finish_reason not in CUT_SHORT
        may_run_all = given and is_allowed and state.memory.can_be_saved
        if not may_run_all:
            await state.dispatcher.drop(call for call in reply.calls if not is_clients(call))
        if given:
            await self._run_calls(reply, reply.calls if may_run_all else client_calls)
        return given

    async def _run_calls(self, reply: ModelReply, calls: list[ToolCall]) -> None:
        """Run the calls that are not the client's, and add them all to the history."""
        state, builder, resolved = self._state, self._builder, self._resolved
        results = {}
        if hidden := [call for call in calls if not resolved.is_clients(call)]:
            await self._caller.update_window()
            meant = {call: ToolCall(call.id, *unwrap(call.name, call.arguments)) for call in hidden}
            ran = await state.dispatcher.run(
                list(meant.values()),
                resolved.server_tools,
                resolved.client_tools,
                builder.chars_left(),
                beside_client_calls=len(hidden) < len(calls),
                has_format=resolved.has_format,
            )
            results = {call: ran[each] for call, each in meant.items()}
        replayed = [call.as_replayable_json() if call in results else call.as_json() for call in calls]
        answers = [results.get(call) for call in calls]
        state.tool_rounds.append(
            ToolRound(reply.message(replayed), answers, builder.model.name, builder.profile.api)
        )
