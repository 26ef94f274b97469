"""All that outlives a request: it is read from the records of earlier turns, and written for the next."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date
from functools import cached_property, partial
from itertools import count, islice, takewhile

import orjson

from gateway.auth.teams import Team
from gateway.errors import ApiError
from gateway.loop.citations import SourceIndex
from gateway.loop.history import compacted
from gateway.loop.memory.keys import ConversationKeys
from gateway.loop.memory.outside_text import holds_outside_text
from gateway.loop.memory.provenance import Provenance
from gateway.loop.memory.record import (
    ConversationRecord,
    DeferredCall,
    HeldCall,
    Instructions,
    Screen,
    ToolRound,
    TurnRecord,
)
from gateway.loop.memory.turns import TurnStore
from gateway.loop.request import PastCall, RunRequest, Translation
from gateway.messages import Json, text_of
from gateway.store.store import Store
from gateway.upstream.profiles import ModelProfile
from policies.query_guard import PrivateText
from toolkit.tools.base import Source, ToolResult
from toolkit.urls import is_echo

_MOST_TURNS = 2000
_LEFT_OUT_TURNS_READ = 200
"""Turns whose results are left out still have sources and signatures, so the latest of them are read."""
_TURNS_READ_FIRST = 10
_TURNS_READ_AT_ONCE = 100
_ANSWERS_PROBED = 2
_MAX_SOURCES = 200
_MAX_LINKS = 500
_QUESTION_CHARS = 300


class ConversationMemory:
    def __init__(self, request: RunRequest, translation: Translation, team: Team, store: Store) -> None:
        self._request = request
        self._messages: list[Json] = translation.body["messages"]
        self._scope = team.scope
        self._settings = team.memory
        self._style, self._gives_notices = team.citations.style, team.loop.notices
        self._store = store
        self._keys = ConversationKeys(request, translation)
        self._turns = TurnStore(self._keys, team, store)
        self._records: dict[int, TurnRecord] = {}
        self._key = ""
        self._stored_conversation: bytes | None = None
        self._links: list[str] = []
        self._earlier_sources: list[Source] = []
        self.turn = len(self._keys.answers)
        """The number of the turn that is being answered. It is the same in every translation."""
        self.conversation = ConversationRecord()
        self.changed_before = 0
        """The turns before this one followed another history than the one that the client now sends."""
        self.has_lost_turns = False
        """Whether the model was last shown a turn's hidden rounds that can no longer be restored."""
        self.provenance = Provenance(self._messages)
        self.private_text = PrivateText(partial(_users_words, self._messages))
        self.sources: dict[str, Source] = {}
        """This turn's sources, by URL."""
        self.all_sources: Sequence[Source] = ()
        self.index = SourceIndex(self._messages)
        self.notice = ""
        """What the user has yet to be told about this answer's search."""
        self.waiting: Sequence[HeldCall] = ()
        """The calls that the last answer asked the user to approve."""
        self.held: list[HeldCall] = []
        """The calls that this answer asks the user to approve."""
        self.deferred: list[DeferredCall] = []
        self.state: Json = {}

    @cached_property
    def seen_web_text(self) -> bool:
        """Whether the model may have seen untrusted text. Most requests never ask, and so skip the search."""
        # What we have no record of may have come from the web. A record vouches only for its own history.
        last = self._records.get(self.turn - 1)
        if self.turn and (not last or (last.has_moved and len(self._records) < self.turn)):
            return True
        return any(each.seen_web_text for each in self._records.values()) or holds_outside_text(
            self._messages
        )

    @property
    def continues_hidden_turn(self) -> bool:
        """Whether the request goes on with an answer of which the client has not seen all."""
        last = self._records.get(self.turn - 1)
        return bool(last and last.is_hidden and self._messages[-1]["role"] == "assistant")

    @property
    def may_restore_private(self) -> bool:
        last = self._records.get(self.turn - 1)
        return bool(last and self._turns.may_restore_private(last))

    @property
    def can_be_saved(self) -> bool:
        return self._store.ready()

    @property
    def affinity(self) -> bytes:
        return self._keys.affinity

    def question(self) -> str:
        asked = (text_of(each) for each in reversed(self._messages) if each["role"] == "user")
        return next(filter(None, asked), "")[-_QUESTION_CHARS:]

    async def load(self, profile: ModelProfile) -> None:
        """Find the records of the conversation and of its earlier turns."""
        if not self.turn:
            return
        messages, keys = self._messages, self._keys
        # Most chats have no records of turns, and one look-up tells so without hashing the whole history.
        self._key = keys.conversation(keys.answer(0))
        wanted = [
            self._key,
            keys.opening,
            keys.has_records,
            *map(keys.sign, range(self.turn)[-_ANSWERS_PROBED:]),
        ]
        self._stored_conversation, is_old, *signs = await self._store.get_many(self._scope, wanted)
        if self._stored_conversation:
            self.conversation = ConversationRecord.from_json(orjson.loads(self._stored_conversation))
            self._turns.first_is_plain = any(each.turn == 0 for each in self.conversation.instructions)
        if is_old:  # release 0.1 translated every request, and stored a turn under its history alone
            with suppress(ApiError):
                as_chat = self._request.translate("", replace(profile, api="chat"))
                old_keys = ConversationKeys(self._request, as_chat)
                self._turns.old_keys = old_keys if len(old_keys.answers) == self.turn else None
        if is_old or any(signs):
            await self._find_records()
        for turn, record in self._records.items():
            if record.has_lost_private:
                self.private_text.add(text_of(keys.answer(turn)))
            for result in (result for each in record.tool_rounds for result in each.results):
                if result and result.is_private:
                    self.private_text.add(result.text)
        last = self._records.get(self.turn - 1)
        self.notice = last.notice if last and messages[-1]["role"] == "tool" else ""

    def instruct(self, *, must_search: bool, cites: bool) -> None:
        """Record what the model is to be told now. Earlier instructions stay as and where they are."""
        given = self.conversation.instructions
        if given and given[-1].turn == self.turn:  # by a model that failed
            given.pop()
        today = date.fromtimestamp(time.time()).isoformat()  # `date.today` takes several times as long
        now = Instructions(self.turn, today, must_search, cites, self._style)
        if not given or (now[1:] != given[-1][1:] and self._ends_in_question):
            given.append(now)

    def note_search_off(self, is_off: bool) -> None:
        """Record whether the model is told so in this turn. A fallback may differ from the first model."""
        turns = self.conversation.search_off
        if self.turn in turns[-1:]:
            turns.pop()
        if is_off and self._gives_notices and self._ends_in_question:
            turns.append(self.turn)

    def has_told_search_off(self, notice: str) -> bool:
        """Tell whether an answer has shown this notice, and search has been off ever since."""
        off = takewhile(set(self.conversation.search_off).__contains__, reversed(range(self.turn)))
        return any(notice in text_of(self._keys.answer(turn)) for turn in off)

    def restore(
        self, translation: Translation, screen: Screen, may_reach: Callable[[str], bool]
    ) -> tuple[dict[int, TurnRecord], int]:
        """Return earlier turns' records, held to this request's rules, and how many those changed."""
        if not (self._records or translation.replayed):
            return {}, 0
        if translation.replayed:
            self.seen_web_text = True
        records = self._with_replayed(translation.replayed)
        screened = {turn: record.screened(screen) for turn, record in records.items()}
        self._earlier_sources = []
        for turn, shown in screened.items():
            self._earlier_sources += (allowed := [each for each in shown.sources if may_reach(each.url)])
            for source in allowed:
                # A withheld result's title must not come back in a list of sources.
                if shown is records[turn] or shown.mentions(source.url):
                    self.index.add(source, shown.numbers.get(source.url))
        self.all_sources = [*self._earlier_sources, *self.sources.values()]
        self.provenance.add_retrieved([link for record in records.values() for link in record.links])
        self.index.shown_earlier = lambda url: (
            text for each in screened.values() for text in each.excerpts(url)
        )
        return screened, sum(screened[turn] is not record for turn, record in records.items())

    def add_result(self, result: ToolResult, arguments: str) -> None:
        if result.private:
            self.private_text.add(result.text)
        if result.untrusted:
            self.seen_web_text = self.conversation.has_web_results = True
        self.sources.update({source.url: source for source in result.sources})
        self.all_sources = [*self._earlier_sources, *self.sources.values()]
        for source in result.sources:
            self.index.add(source)
        found = [source.url for source in result.sources if not is_echo(source.url, arguments, is_hit=True)]
        self._links[:0] = found
        self._links += result.links
        self.provenance.add_retrieved([*found, *result.links])

    async def save(
        self, visible: Json, rounds: list[ToolRound], answer: ToolRound | None, added: str, *, is_needed: bool
    ) -> None:
        """Store the turn before the client has the end of it, so that its next request finds the records.

        `visible` is the assistant message as the client will send it back. The gateway `added` its end.
        """
        conversation = self.conversation
        # Chats that begin alike share one record, so it holds only what a first turn would choose.
        stored, is_cut = conversation.encode(), conversation.thinking_from or conversation.results_from
        is_needed = is_needed or bool(self.notice or conversation.search_off)
        if is_needed or self._records or is_cut or self._stored_conversation not in (None, stored):
            await self._save_turn(visible, rounds, answer, added)
        elif not self._stored_conversation and (conversation.has_tools or conversation.frame):
            key = self._key or self._keys.conversation(visible)
            self._store.put_soon(self._scope, key, stored, self._settings.hours * 3600)

    @property
    def _ends_in_question(self) -> bool:
        """Instructions can only join a user's words: some upstreams take nothing beside a tool's result."""
        since_answer = self._messages[self._keys.answers[-1] if self.turn else 0 :]
        return since_answer[-1]["role"] == "user" and all(each["role"] != "tool" for each in since_answer)

    def _with_replayed(self, replayed: Mapping[int, list[PastCall]]) -> dict[int, TurnRecord]:
        """Return the records, with the client's copy of a turn's searches where ours is gone.

        Their sources are numbered in order, as they were at first, and alike in every later request.
        """
        records, last = dict(self._records), 0
        numbers: dict[str, int] = {}
        taken = {number: url for each in records.values() for url, number in each.numbers.items()}
        for turn in sorted({*records, *replayed}):
            record = records.get(turn) or TurnRecord()
            numbers |= record.numbers
            if turn in replayed and not record.tool_rounds:
                for url in (source.url for call in replayed[turn] for source in call.sources):
                    if url not in numbers:
                        numbers[url] = last = next(n for n in count(last + 1) if taken.get(n, url) == url)
                records[turn] = TurnRecord.from_replay(replayed[turn], numbers)
                self.changed_before = max(self.changed_before, turn + 1)
                self.conversation.has_web_results = True
            last = max(last, record.last_number)
        self.index.last_number = max(self.index.last_number, last)
        return records

    async def _find_records(self) -> None:
        """Read the latest turns first, since their records say how far back the others go."""
        end, size, latest = self.turn, _TURNS_READ_FIRST, None
        while end > (first := self._first_turn_to_read()):
            start = max(first, end - size)
            self._records |= await self._turns.read(range(start, end))
            end, size = start, _TURNS_READ_AT_ONCE
            if self._records and latest is None:
                self._go_on_from(latest := max(self._records))
        records = self._records = {
            turn: each for turn, each in sorted(self._records.items()) if turn >= first
        }
        self.conversation.has_web_results |= any(each.sources for each in records.values())
        if last := records.get(self.turn - 1):
            self.waiting, self.deferred = last.held, list(last.deferred)
        if not self._settings.enabled:  # all that remains is what an unfinished answer needs
            answered = (turn for turn in range(self.turn) if not self._keys.answer(turn).get("tool_calls"))
            for turn in records.keys() & range(max(answered, default=-1) + 1):
                records[turn] = records[turn].without_text()
        moved = (turn for turn, each in records.items() if each.has_moved and each.is_hidden)
        self.changed_before = max(moved, default=-1) + 1
        self.has_lost_turns = self._count_shown(self.turn) < self.conversation.turns_shown

    def _go_on_from(self, turn: int) -> None:
        """Take over the choices in a turn's record, unless dropped messages have renumbered the turns."""
        record = self._records[turn]
        self.state = record.state
        if record.conversation and record.turn == turn:
            self.conversation = record.conversation
            if record.has_moved:  # turns that could not be found then may be found now
                self.conversation.records_from = 0
        elif record.conversation:
            self.conversation.has_web_results = record.conversation.has_web_results

    def _first_turn_to_read(self) -> int:
        conversation = self.conversation
        if self.turn - conversation.results_from > _MOST_TURNS:
            conversation.results_from = self.turn - _MOST_TURNS // 2
        return max(conversation.records_from, conversation.results_from - _LEFT_OUT_TURNS_READ)

    def _count_shown(self, before: int) -> int:
        shown = range(self.conversation.results_from, before)
        return sum(turn in shown and record.is_hidden for turn, record in self._records.items())

    async def _save_turn(
        self, visible: Json, rounds: list[ToolRound], answer: ToolRound | None, added: str
    ) -> None:
        conversation, turn = self.conversation, self.turn
        sources, links = list(islice(self.sources.values(), _MAX_SOURCES)), self._links[:_MAX_LINKS]
        record = TurnRecord(rounds, bool(visible["tool_calls"]), answer, sources, links)
        record.numbers = self.index.numbers
        if (begun := self._messages[-1])["role"] == "assistant":  # clients join a continuation to its start
            turn, visible = turn - 1, visible | {"content": text_of(begun) + visible["content"]}
            record = self._records.get(turn, TurnRecord()).continued_by(record, begun)
        conversation.turns_shown = self._count_shown(turn) + record.is_hidden
        conversation.records_from = min([*self._records, turn])
        record.follows_private = any(
            each.has_private or each.follows_private for each in self._records.values()
        )
        if not (record.awaits_client or self._settings.enabled):
            record = record.without_text()
        elif (most := self._settings.chars_per_turn) and not record.awaits_client:
            whole, record.tool_rounds = record.tool_rounds, compacted(record.tool_rounds, sources, most)
            if record.tool_rounds != whole:
                conversation.thinking_from, record.has_lost_private = turn + 1, record.has_private
        record.seen_web_text, record.state = self.seen_web_text, self.state
        record.last_number, record.notice = self.index.last_number, self.notice
        record.held, record.deferred = self.held, self.deferred if record.awaits_client else ()
        record.turn, record.conversation = turn, conversation
        # A history without the request for approval must not lead to the calls that wait for it.
        await self._turns.write(record, visible, "" if self.held else added)


def _users_words(messages: list[Json]) -> str:
    return "\n".join(text_of(each) for each in messages if each["role"] == "user")
