"""The tool loop with one model: rounds and calls until there is an answer."""

from gateway.loop.conclusion import conclude
from gateway.loop.events import Answer
from gateway.loop.prompting import calls_in, search_for
from gateway.loop.requests import Requests, Stage
from gateway.loop.rounds import RUNAWAY_CALLS, Rounds
from gateway.loop.transcript import Exchange, result_sizes
from gateway.loop.turn import Turn
from gateway.messages import text_of
from gateway.upstream.calls import ToolCall
from gateway.upstream.errors import UpstreamError
from gateway.upstream.quirks import is_rejected_call
from gateway.upstream.reply import CUT_SHORT, Reply


class Dialogue:
    def __init__(self, turn: Turn, requests: Requests) -> None:
        self._turn = turn
        self._requests = requests
        self._model = requests.model
        self._offer = requests.offer
        self._rounds = Rounds(turn, requests)
        self._rejected_calls = 0

    async def run(self) -> Answer:
        stage = await self._first_stage()
        while True:
            try:
                reply = await self._rounds.play(stage)
            except UpstreamError as error:
                stage = self._stage_after_error(error, stage)
                continue
            if self._is_last(reply, stage):
                return await conclude(self._turn, self._requests, reply, await self._hand_over(reply))
            if reply.calls and stage is Stage.OPEN:
                await self._exchange(reply, reply.calls)
                stage = self._stage_after_calls()
            else:
                if reply.is_empty and stage is Stage.OPEN:  # this is how LM Studio reports an overflow
                    self._rounds.shrink_results()
                stage = Stage.PLAIN

    async def _first_stage(self) -> Stage:
        has_results = bool(self._turn.transcript.exchanges)  # from a model that then failed
        if self._model.settings.tool_calling == "prompt" and self._offer.ours:
            if not has_results and self._turn.ask.messages[-1]["role"] == "user":
                await self._look_up()
            return Stage.PLAIN
        return self._stage_after_calls() if has_results else Stage.OPEN

    def _is_last(self, reply: Reply, stage: Stage) -> bool:
        if stage is Stage.PLAIN or self._turn.ask.choices > 1:
            return True
        if any(call.name in self._offer.theirs for call in reply.calls):
            return True
        if self._requests.is_muted(stage) and not reply.calls:
            return reply.finish_reason == "content_filter"  # otherwise the formatted answer is still to come
        if reply.finish_reason in CUT_SHORT:
            return True
        return not (reply.calls or (reply.is_empty and self._turn.transcript.exchanges))

    def _stage_after_calls(self) -> Stage:
        if len(self._turn.transcript.exchanges[-1].calls) >= RUNAWAY_CALLS:
            return Stage.PLAIN
        if not self._turn.must_answer:
            return Stage.OPEN
        # `tool_choice: none` would rule out the client's tools too, and a format needs a round without ours.
        keeps_tools = self._requests.ours and not self._offer.theirs and not self._offer.has_format
        return Stage.CLOSING if keeps_tools else Stage.PLAIN

    def _stage_after_error(self, error: UpstreamError, stage: Stage) -> Stage:
        """Raises the error unless another stage may get round it."""
        if stage is Stage.PLAIN or self._turn.speech.is_committed:
            raise error
        if self._requests.ours and stage is Stage.OPEN and is_rejected_call(error):
            self._rejected_calls += 1
            return Stage.OPEN if self._rejected_calls == 1 else Stage.PLAIN
        # Gemini, for one, refuses calls that another model made.
        has_foreign_calls = any(each.model != self._model.name for each in self._turn.transcript.exchanges)
        if stage is Stage.CLOSING or (has_foreign_calls and error.blames_the_request):
            return Stage.PLAIN
        raise error

    async def _look_up(self) -> None:
        try:
            calls = calls_in((await self._rounds.play(Stage.LOOKUP)).text, self._offer.ours)
        except UpstreamError as error:
            if not error.blames_the_request:
                raise
            self._turn.notes.append("The upstream refused the request that asks what to search for.")
            calls = []
        if not calls and (self._requests.insists or self._offer.first_choice):
            calls = search_for(text_of(self._turn.ask.messages[-1]), self._offer.ours)
        if calls:
            await self._exchange(Reply(), calls)

    async def _hand_over(self, reply: Reply) -> list[ToolCall]:
        """Give the client its calls. Ours beside them run only if their results can be kept for its reply."""
        theirs = [call for call in reply.calls if call.name in self._offer.theirs]
        if not theirs or self._turn.ask.choices > 1:
            return []
        given = await self._turn.speech.finish_calls(theirs)
        may_run_ours = self._turn.conversation.can_be_saved and reply.finish_reason not in CUT_SHORT
        await self._exchange(reply, reply.calls if may_run_ours else theirs)
        return given

    async def _exchange(self, reply: Reply, calls: list[ToolCall]) -> None:
        """Run the calls that are not the client's, and add them all to the transcript."""
        turn, theirs = self._turn, self._offer.theirs
        results = {}
        if hidden := [call for call in calls if call.name not in theirs]:
            results = await turn.runner.run(hidden, self._requests.ours, theirs, self._chars_left())
        replayed = [call.as_replayable_json() if call in results else call.as_json() for call in calls]
        exchange = Exchange(reply.message(replayed), [results.get(call) for call in calls], self._model.name)
        turn.transcript.exchanges.append(exchange)

    def _chars_left(self) -> int:
        """New results get at least half of the room; older ones then make way."""
        transcript, room = self._turn.transcript, self._requests.result_room()
        latest_recall = transcript.recalls[-1].exchanges if transcript.recalls else ()
        left = max(room - sum(result_sizes([*latest_recall, *transcript.needed])), room // 2)
        # Room is in bytes, and results are mostly in the question's script.
        sample = text_of(self._turn.ask.messages[-1])[-200:] or " "
        return left * len(sample) // len(sample.encode())
