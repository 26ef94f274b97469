"""What the gateway writes under an answer: notices, a list of sources, and requests for approval."""

from collections.abc import Sequence

from gateway.loop.background import is_background_task
from gateway.loop.citations import Citation, as_text, numbered_list, source_list
from gateway.loop.markers import is_json
from gateway.loop.prompt import RequestBuilder, Stage
from gateway.loop.round import RunState
from gateway.messages import without_inline_reasoning
from gateway.upstream.calls import ToolCall
from gateway.upstream.reply import CUT_SHORT, ModelReply

_NO_ANSWER = "The model gave no answer after using the web tools."
_SILENT = "The model gave no answer. Try again."
_NOT_SHOWN = "The model's server refused the web results, so this answer was written without them."
_OFF = "Web search was off for this answer: {why}"
_STOPPED = "Web search stopped early for this answer: {why}"
_FAILED = "Web search failed, so this answer was written without it."
_TOO_SMALL = (
    "This chat and its web results do not fit the model's context window of {window:,} tokens, so the answer "
    "may have missed them. Use a larger window, a shorter chat or fewer tools."
)


async def add_closing_text(
    state: RunState,
    builder: RequestBuilder,
    stage: Stage,
    reply: ModelReply,
    calls: Sequence[ToolCall],
    cited: Sequence[Citation],
) -> bool:
    """Write all that follows the model's own text. Returns whether sources were listed."""
    state.memory.notice = _notice(state, builder, stage)
    may_add = not calls and bool(cited or state.memory.notice or state.rounds > 1)
    lists_sources = may_add and await _add_notices_and_sources(state, builder, stage, reply, cited)
    if state.memory.held or state.memory.deferred or state.dispatcher.approvals.notices:
        await _add_approvals(state, builder, calls)
    return lists_sources


async def _add_notices_and_sources(
    state: RunState, builder: RequestBuilder, stage: Stage, reply: ModelReply, cited: Sequence[Citation]
) -> bool:
    """Tell the user of whatever left the answer worse than it looks, and list sources where that helps.

    Returns whether sources were listed.
    """
    output, memory, sources = state.output, state.memory, list(state.memory.sources.values())
    paragraphs = _problems(state, builder, stage, reply) if state.rounds > 1 else []
    state.notes += paragraphs
    wants_all = sources and (paragraphs or (state.team.citations.source_list and output.text))
    notice, memory.notice = memory.notice, ""
    # An app may go on with an answer that was cut short, which may also have stopped inside code.
    is_whole = reply.finish_reason not in CUT_SHORT and not _is_paused(reply)
    paragraphs += [notice] if notice and is_whole and output.text else []
    linked = {citation.source.url for citation in cited if citation.is_link}
    listing = ""
    if wants_all and all(citation.is_link for citation in cited):
        listing = source_list(dict.fromkeys(citation.source for citation in cited) or sources)
    elif listed := [each for each in cited if wants_all or (is_whole and each.source.url not in linked)]:
        listing = numbered_list(listed, memory.index)
    if not (paragraphs or listing) or _is_for_a_program(state, builder):
        return False
    await output.write_paragraph("\n\n".join(filter(None, [*paragraphs, listing])))
    return bool(listing)


def _is_paused(reply: ModelReply) -> bool:
    return bool(reply.native and reply.native.envelope.get("stop_reason") == "pause_turn")


def _problems(state: RunState, builder: RequestBuilder, stage: Stage, reply: ModelReply) -> list[str]:
    problems = []
    if reply.is_empty and reply.finish_reason not in CUT_SHORT:
        problems.append(_NO_ANSWER if state.tool_rounds else _SILENT)
    if state.memory.sources and stage is Stage.BARE:
        problems.append(_NOT_SHOWN)
    elif state.memory.sources and builder.is_overfull:
        problems.append(_TOO_SMALL.format(window=builder.profile.context_window))
    return problems


def _notice(state: RunState, builder: RequestBuilder, stage: Stage) -> str:
    """Return what the user is to be told if search was off or failed, in this request or the one before."""
    if not state.team.loop.notices:
        return ""
    if why := builder.why_search_is_off:
        notice = _OFF.format(why=as_text(why))
        # A model's lack of tools does not pass as a limit does, so its user need be told only once.
        is_lasting = why != builder.resolved.out_of_budget
        return "" if is_lasting and state.memory.has_told_search_off(notice) else notice
    if not state.executor.finished and stage is not Stage.BARE:
        return state.memory.notice
    web_calls = [each for each in state.executor.finished if each.call.tool.traits.hosted]
    if web_calls and (why := state.dispatcher.out_of_budget):
        has_results = any(each.result.sources for each in web_calls)
        return (_STOPPED if has_results else _OFF).format(why=as_text(why))
    if any(not each.result.has_failed for each in web_calls):
        return ""
    searches = [each.result for each in web_calls if each.call.tool.traits.hosted == "search"]
    if any(each.was_run for each in searches):
        return _FAILED
    if any(each.error and each.error.code == "not_allowed" for each in searches):
        return _OFF.format(why="the operator's rules did not let the query out.")
    if stage is Stage.BARE and builder.resolved.has_web_tools:
        return _OFF.format(why="the model's server refused the tools.")
    return state.memory.notice


def _is_for_a_program(state: RunState, builder: RequestBuilder) -> bool:
    """Tell whether an app will parse the answer or use it as it is, so that nothing may be added."""
    if builder.resolved.has_format or state.request.choices > 1:
        return True
    return is_json(without_inline_reasoning(state.output.text)) or is_background_task(builder.messages)


async def _add_approvals(state: RunState, builder: RequestBuilder, calls: Sequence[ToolCall]) -> None:
    """End the answer with what became of the last one's calls, and with those that now need approval."""
    approvals = state.dispatcher.approvals
    has_place = not (calls or builder.resolved.has_format)
    if state.memory.deferred and has_place and not is_background_task(builder.messages):
        await approvals.ask_deferred()
    state.notes += approvals.notices
    if has_place and (text := approvals.text):
        await state.output.write_verbatim(text)
