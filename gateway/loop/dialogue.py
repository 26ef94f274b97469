"""The tool loop with one model: rounds and calls until there is an answer."""

from gateway.loop.citations import find_citations, source_list
from gateway.loop.events import Answer
from gateway.loop.prompting import calls_in
from gateway.loop.requests import Requests, Stage
from gateway.loop.rounds import Rounds
from gateway.loop.transcript import Exchange
from gateway.loop.turn import Turn
from gateway.messages import text_of
from gateway.upstream.calls import ToolCall
from gateway.upstream.errors import UpstreamError
from gateway.upstream.quirks import is_rejected_call
from gateway.upstream.reply import CUT_SHORT, Reply
from policies.tools import QVERIS_TOOLS, ROUTING

_GUARDED_TOOLS = frozenset({ROUTING, *QVERIS_TOOLS})
"""Those that ask whether web text has been seen, so that even a turn without calls needs a record."""


class Dialogue:
    def __init__(self, turn: Turn, requests: Requests) -> None:
        self._turn = turn
        self._requests = requests
        self._model = requests.model
        self._offer = requests.offer
        self._rounds = Rounds(turn, requests)
        self._rejected_calls = 0

    async def run(self) -> Answer:
        stage = self._next_stage()
        if self._model.settings.tool_calling == "prompt" and self._offer.ours:
            await self._look_up()
            stage = Stage.PLAIN
        while True:
            try:
                reply = await self._rounds.play(stage)
            except UpstreamError as error:
                if self._turn.speech.is_mid_round or not (retry := self._stage_after_error(error, stage)):
                    raise
                stage = retry
                continue
            if not (following := await self._follow(reply, stage)):
                return await self._conclude(reply)
            stage = following

    async def _look_up(self) -> None:
        if self._turn.transcript.exchanges or self._turn.ask.messages[-1]["role"] != "user":
            return
        reply = await self._rounds.play(Stage.LOOKUP)
        if calls := calls_in(reply.text, self._offer.ours):
            await self._exchange(Reply(), calls)

    def _next_stage(self) -> Stage:
        if not (self._turn.transcript.exchanges and self._turn.must_answer):
            return Stage.OPEN
        # `tool_choice: none` would rule out the client's tools too, and a format needs a round without ours.
        keeps_tools = self._requests.ours and not self._offer.theirs and not self._offer.has_format
        return Stage.CLOSING if keeps_tools else Stage.PLAIN

    def _stage_after_error(self, error: UpstreamError, stage: Stage) -> Stage | None:
        if stage is Stage.CLOSING:
            return Stage.PLAIN
        if stage is Stage.OPEN and self._requests.ours and is_rejected_call(error):
            self._rejected_calls += 1
            return Stage.OPEN if self._rejected_calls == 1 else Stage.PLAIN
        return None

    async def _follow(self, reply: Reply, stage: Stage) -> Stage | None:
        """Act on a round's reply. Returns the stage of the next round, or None when this one was the last."""
        if self._turn.ask.choices > 1:
            return None
        if any(call.name in self._offer.theirs for call in reply.calls) or reply.finish_reason in CUT_SHORT:
            unformatted = self._rounds.is_muted(stage) and not reply.calls and reply.finish_reason == "length"
            return Stage.PLAIN if unformatted else None
        if stage is Stage.PLAIN:
            return None
        if reply.calls and stage is Stage.OPEN:
            await self._exchange(reply, reply.calls)
            return self._next_stage()
        is_empty = not (
            reply.text.strip() or reply.fields.keys() & {"refusal", "audio", "images", "function_call"}
        )
        if is_empty and stage is Stage.OPEN and self._turn.transcript.exchanges:
            self._rounds.shrink_results()  # this is how LM Studio reports an overflow
            return Stage.PLAIN
        gave_no_answer = stage is Stage.CLOSING and (is_empty or reply.calls)
        return Stage.PLAIN if gave_no_answer or self._rounds.is_muted(stage) else None

    async def _exchange(self, reply: Reply, calls: list[ToolCall]) -> None:
        """Run the calls that are not the client's, and add them all to the transcript."""
        turn, theirs = self._turn, self._offer.theirs
        hidden = [call for call in calls if call.name not in theirs]
        results = (
            await turn.runner.run(hidden, self._requests.ours, theirs, self._chars_left()) if hidden else []
        )
        by_call = dict(zip(hidden, results, strict=True))
        message = reply.message([call.as_json() for call in calls])
        turn.transcript.exchanges.append(
            Exchange(message, [by_call.get(call) for call in calls], self._model.name)
        )

    def _chars_left(self) -> int:
        """New results get at least half of the room; older ones are then cut to make way."""
        room = self._requests.result_room()
        left = max(room - sum(self._turn.transcript.result_sizes(recall=True)), room // 2)
        sample = (
            text_of(self._turn.ask.messages[-1])[-200:] or " "
        )  # results are mostly in the question's script
        return left * len(sample) // len(sample.encode())

    async def _conclude(self, reply: Reply) -> Answer:
        turn, speech = self._turn, self._turn.speech
        started = await speech.start(self._model, reply.envelope)
        theirs = [call for call in reply.calls if call.name in self._offer.theirs and turn.ask.choices == 1]
        calls = await speech.finish_calls(theirs) if theirs else []
        if calls:
            may_run_ours = turn.conversation.can_be_saved and reply.finish_reason not in CUT_SHORT
            await self._exchange(reply, reply.calls if may_run_ours else theirs)
        elif turn.conversation.sources and not self._offer.has_format:
            await self._list_sources(reply)
        await self._remember(calls)

        sources = [*turn.conversation.earlier_sources, *turn.conversation.sources.values()]
        cites = sources and turn.team.citations.annotations
        return Answer(
            started=started,
            text=speech.text,
            fields=speech.fields,
            whole_fields=reply.whole_fields(),
            calls=calls,
            finish_reason=_finish_reason(reply, calls),
            citations=find_citations(speech.text, sources) if cites else (),
            usage=turn.usage.total if turn.team.loop.usage == "sum" else turn.usage.with_context_as_prompt(),
            tool_calls=turn.runner.finished,
            summary=turn.summary(self._notes()),
            envelope=reply.envelope,
            choice=reply.choice,
        )

    async def _list_sources(self, reply: Reply) -> None:
        speech, sources = self._turn.speech, list(self._turn.conversation.sources.values())
        if (
            not speech.text.strip()
            and reply.finish_reason not in CUT_SHORT
            and not reply.fields.get("refusal")
        ):
            self._turn.notes.append("The model gave no answer, so the sources are listed instead.")
        elif not (self._turn.team.citations.source_list and speech.text):
            return
        cited = dict.fromkeys(citation.source for citation in find_citations(speech.text, sources))
        speech.new_round()
        await speech.say({"content": source_list(cited or sources)})

    async def _remember(self, calls: list[ToolCall]) -> None:
        turn = self._turn
        exchanges = turn.transcript.exchanges
        is_watched = not turn.conversation.seen_web_text and not _GUARDED_TOOLS.isdisjoint(self._offer.ours)
        if is_watched or any(exchange.has_hidden_parts for exchange in exchanges):
            visible = {
                "role": "assistant",
                "content": turn.speech.text,
                "tool_calls": [{"id": c.id} for c in calls],
            }
            await turn.conversation.save(visible, exchanges, awaits_client=bool(calls))

    def _notes(self) -> list[str]:
        notes = self._offer.notes
        if self._offer.ours and not self._requests.ours:
            hint = "The operator can set `tool_calling: prompt` on it."
            notes = [*notes, f"Web tools are off for this reply: the model does not take tools. {hint}"]
        if ignored := self._model.upstream.ignores(self._offer.body):
            notes = [*notes, f"This model's upstream does not take these fields: {', '.join(ignored)}."]
        return notes


def _finish_reason(reply: Reply, calls: list[ToolCall]) -> str:
    """From what the client really gets, since upstreams' reasons mislead."""
    if reply.finish_reason in CUT_SHORT:
        return reply.finish_reason
    if calls:
        return "tool_calls"
    return "function_call" if "function_call" in reply.fields else "stop"
