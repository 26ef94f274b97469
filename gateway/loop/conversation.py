"""All that outlives a request: read from the records of earlier turns, and written for the next."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from math import ceil

from gateway.loop.ask import Ask
from gateway.loop.history import HistoryHash
from gateway.loop.provenance import Provenance
from gateway.loop.record import TurnRecord, compacted
from gateway.loop.transcript import Exchange
from gateway.messages import Json
from gateway.store.store import Store
from gateway.teams import Team
from toolkit.tools.base import Source, ToolResult

_TURNS_SOUGHT = 200
_MAX_SOURCES = 200
_MAX_LINKS = 500
_MAX_RECORD_BYTES = 2**20


class Conversation:
    def __init__(self, ask: Ask, team: Team, store: Store) -> None:
        self._ask = ask
        self._scope = team.name
        self._settings = team.memory
        self._store = store
        self._hash = HistoryHash(ask.messages, ask.user)
        self._links: list[str] = []
        self.provenance = Provenance(ask.messages)
        self.sources: dict[str, Source] = {}
        """This turn's, by URL."""
        self.earlier_sources: list[Source] = []
        self.seen_web_text = False
        self.state: Json = {}

    @property
    def can_be_saved(self) -> bool:
        return self._store.ready()

    async def restore(self) -> list[Json | Exchange] | None:
        """The history with earlier turns' exchanges put back, or None when it has none."""
        messages = self._ask.messages
        last_answer = next(
            (at for at in reversed(range(len(messages))) if messages[at]["role"] == "assistant"), None
        )
        if last_answer is None:
            return None
        records = await self._find_records()
        latest = records.get(last_answer)
        # What we have no record of may have come from the web, and so may a client tool's result.
        self.seen_web_text = not latest or latest.seen_web_text or any(m["role"] == "tool" for m in messages)
        for record in records.values():
            self.state = record.state
        for position, past in self._ask.replayed.items():
            if not (position in records and records[position].exchanges):
                records[position] = TurnRecord.from_replay(past, position)
        for record in records.values():
            self.earlier_sources += record.sources
            self.provenance.add_retrieved(record.links)
        return _spliced(messages, self._worth_showing(records))

    def note(self, result: ToolResult, arguments: str) -> None:
        self.seen_web_text |= result.untrusted
        self.sources.update({source.url: source for source in result.sources})
        # A search engine may echo a URL from the query, which would make the model's own URL readable.
        found = [source.url for source in result.sources if source.url not in arguments]
        self._links[:0] = found
        self._links += result.links
        self.provenance.add_retrieved([*found, *result.links])

    async def save(self, answer: Json, exchanges: Sequence[Exchange], *, awaits_client: bool) -> None:
        """Before the client has the end of the answer, so that its next request finds the record."""
        record = TurnRecord(seen_web_text=self.seen_web_text, state=self.state)
        if awaits_client or self._settings.enabled:
            record.sources = list(islice(self.sources.values(), _MAX_SOURCES))
            record.links = self._links[:_MAX_LINKS]
            record.awaits_client = awaits_client
            room = self._settings.chars_per_turn
            record.exchanges = (
                list(exchanges) if awaits_client else compacted(exchanges, record.sources, room)
            )
        if len(stored := record.encode()) > _MAX_RECORD_BYTES:
            stored = replace(record, exchanges=[]).encode()
        entries = (self._hash.key_after(answer), stored), (self._hash.opening_key(), b"1")
        await asyncio.gather(
            *(self._store.put(self._scope, *entry, self._settings.hours * 3600) for entry in entries)
        )

    async def _find_records(self) -> dict[int, TurnRecord]:
        # Most chats have no record, and one look-up tells so without hashing the whole history.
        if not await self._store.get(self._scope, self._hash.opening_key()):
            return {}
        answers = [at for at, message in enumerate(self._ask.messages) if message["role"] == "assistant"]
        positions = answers[-_TURNS_SOUGHT:]
        stored = await self._store.get_many(self._scope, self._hash.keys_at(positions))
        return {at: TurnRecord.decode(found) for at, found in zip(positions, stored, strict=True) if found}

    def _worth_showing(self, records: dict[int, TurnRecord]) -> dict[int, TurnRecord]:
        positions = sorted(at for at, record in records.items() if record.exchanges)
        finished = [at for at in positions if not records[at].awaits_client]
        # Old turns go in batches, so that the prompt's prefix changes seldom rather than on every turn.
        limit = self._settings.turns
        batch = max(1, limit // 2)
        dropped = set(finished[: ceil(max(0, len(finished) - limit) / batch) * batch])
        if not self._settings.enabled:
            dropped.update(at for at in finished if at not in self._ask.replayed)
        return {at: records[at] for at in positions if at not in dropped}


def _spliced(messages: list[Json], records: dict[int, TurnRecord]) -> list[Json | Exchange] | None:
    if not records:
        return None
    entries: list[Json | Exchange] = []
    position = 0
    while position < len(messages):
        message, record = messages[position], records.get(position)
        position += 1
        if record and record.awaits_client:
            replies = _tool_replies(messages, position)
            if _complete(record.exchanges[-1], message, replies):
                entries += record.exchanges
                position += len(replies)
                continue
        elif record:
            entries += (replace(exchange, recalled=True) for exchange in record.exchanges)
        entries.append(message)
    return entries


def _tool_replies(messages: list[Json], start: int) -> list[Json]:
    end = start
    while end < len(messages) and messages[end]["role"] == "tool":
        end += 1
    return messages[start:end]


def _complete(exchange: Exchange, visible: Json, replies: list[Json]) -> bool:
    """Join the stored half of a turn to the client's half, if each of its calls has one reply."""
    sent_back = {call.get("id"): call for call in visible.get("tool_calls") or ()}
    exchange.client_replies = {str(reply.get("tool_call_id")): reply for reply in replies}
    if exchange.client_replies.keys() != sent_back.keys() or len(replies) != len(sent_back):
        return False
    for call, result in zip(exchange.calls, exchange.results, strict=True):
        if result is None:  # the client may have edited the arguments, and marks its cache points here
            call |= {
                name: value for name, value in sent_back[call["id"]].items() if value and name != "index"
            }
    return True
