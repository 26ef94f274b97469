"""From the last round to the answer, and the record that the next turn will look for."""

from collections.abc import Sequence

from gateway.loop.citations import find_citations, source_list
from gateway.loop.events import Answer
from gateway.loop.requests import Requests
from gateway.loop.turn import Turn
from gateway.upstream.calls import ToolCall
from gateway.upstream.reply import CUT_SHORT, Reply
from policies.tools import QVERIS_TOOLS, ROUTING

_NO_ANSWER = "The model gave no answer after using the web tools."
_GUARDED_TOOLS = frozenset({ROUTING, *QVERIS_TOOLS})
"""Those that ask whether web text has been seen, so that even a turn without calls needs a record."""


async def conclude(turn: Turn, requests: Requests, reply: Reply, calls: Sequence[ToolCall]) -> Answer:
    """`calls` are those that the client was given."""
    speech, conversation = turn.speech, turn.conversation
    started = await speech.start()
    if turn.transcript.exchanges and not calls:
        await _add_afterword(turn, reply, may_add_text=not requests.offer.has_format)
    await _remember(turn, requests, calls)

    sources = [*conversation.earlier_sources, *conversation.sources.values()]
    return Answer(
        started=started,
        text=speech.text,
        fields=reply.shown_fields() | speech.reasoning(),
        whole_fields=reply.whole_fields(),
        calls=calls,
        finish_reason=_finish_reason(reply, calls),
        citations=find_citations(speech.text, sources) if sources and turn.team.citations.annotations else (),
        usage=turn.usage.total if turn.team.loop.usage == "sum" else turn.usage.with_context_as_prompt(),
        tool_calls=turn.runner.finished,
        summary=turn.summary(requests.notes()),
        envelope=reply.envelope,
        choice=reply.choice,
    )


async def _add_afterword(turn: Turn, reply: Reply, *, may_add_text: bool) -> None:
    """The source list, where the team wants one or the model has left the user with nothing."""
    speech, sources = turn.speech, list(turn.conversation.sources.values())
    paragraphs = []
    if reply.is_empty and reply.finish_reason not in CUT_SHORT:
        turn.notes.append(_NO_ANSWER)
        paragraphs.append(_NO_ANSWER)
    if sources and (paragraphs or (turn.team.citations.source_list and speech.text)):
        cited = dict.fromkeys(citation.source for citation in find_citations(speech.text, sources))
        paragraphs.append(source_list(cited or sources))
    if paragraphs and may_add_text:
        speech.new_paragraph()
        await speech.say({"content": "\n\n".join(paragraphs)})


async def _remember(turn: Turn, requests: Requests, calls: Sequence[ToolCall]) -> None:
    exchanges = turn.transcript.exchanges
    is_watched = not turn.conversation.seen_web_text and not _GUARDED_TOOLS.isdisjoint(requests.offer.ours)
    if is_watched or any(exchange.has_results or exchange.is_signed for exchange in exchanges):
        call_ids = [{"id": call.id} for call in calls]
        visible = {"role": "assistant", "content": turn.speech.text, "tool_calls": call_ids}
        await turn.conversation.save(visible, exchanges, awaits_client=bool(calls))


def _finish_reason(reply: Reply, calls: Sequence[ToolCall]) -> str:
    """From what the client really gets, since upstreams' reasons mislead."""
    if reply.finish_reason in CUT_SHORT:
        return reply.finish_reason
    if calls:
        return "tool_calls"
    return "function_call" if "function_call" in reply.fields else "stop"
