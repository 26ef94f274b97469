"""Putting the records of earlier turns back into the history that the client sent."""

from dataclasses import replace
from math import ceil

from gateway.loop.record import TurnRecord, compacted
from gateway.loop.settings import MemorySettings
from gateway.loop.transcript import Entry, Exchange, Recall
from gateway.messages import Json


def restored(
    messages: list[Json], records: dict[int, TurnRecord], settings: MemorySettings
) -> list[Entry] | None:
    """`records` are by the position of their assistant message. None when there is nothing to put back."""
    if not any(record.exchanges for record in records.values()):
        return None
    last_answer = last_answer_position(messages)
    entries: list[Entry] = []
    position = 0
    while position < len(messages):
        record, visible = records.get(position), [messages[position]]
        if not (record and record.exchanges):
            entries += visible
        elif not record.awaits_client:
            entries += [Recall(record.exchanges), *visible]
        else:
            visible += _tool_replies(messages, position + 1)
            exchanges = _joined(record.exchanges, visible)
            if position < last_answer and any(exchange.has_results for exchange in exchanges):
                entries.append(Recall(compacted(exchanges, record.sources, settings.chars_per_turn), visible))
            else:
                entries += exchanges or visible
        position += len(visible)
    return _without_old_recalls(entries, settings.turns)


def last_answer_position(messages: list[Json]) -> int:
    """Of the last assistant message that calls no tool, or -1."""
    answers = (at for at, m in enumerate(messages) if m["role"] == "assistant" and not m.get("tool_calls"))
    return max(answers, default=-1)


def _tool_replies(messages: list[Json], start: int) -> list[Json]:
    end = start
    while end < len(messages) and messages[end]["role"] == "tool":
        end += 1
    return messages[start:end]


def _joined(stored: list[Exchange], visible: list[Json]) -> list[Exchange]:
    """The stored half of a turn with the client's half. Empty unless each of its calls has one reply."""
    (*earlier, last), (message, *replies) = stored, visible
    sent_back = {call.get("id"): call for call in message.get("tool_calls") or ()}
    by_id = {str(reply.get("tool_call_id")): reply for reply in replies}
    if by_id.keys() != sent_back.keys() or len(replies) != len(sent_back):
        return []
    calls = [
        # The client may have edited the arguments, and marks its cache points on the call.
        call
        | {
            name: value
            for name in (call["type"], "cache_control")
            if (value := sent_back[call["id"]].get(name))
        }
        if result is None
        else call
        for call, result in zip(last.calls, last.results, strict=True)
    ]
    return [*earlier, replace(last, message=last.message | {"tool_calls": calls}, client_replies=by_id)]


def _without_old_recalls(entries: list[Entry], limit: int) -> list[Entry]:
    """They go in batches, so that the prompt's prefix changes seldom rather than on every turn."""
    recalls = [entry for entry in entries if isinstance(entry, Recall)]
    batch = max(1, limit // 2)
    for old in recalls[: ceil(max(0, len(recalls) - limit) / batch) * batch]:
        at = next(at for at, entry in enumerate(entries) if entry is old)
        entries[at : at + 1] = old.otherwise
    return entries
