"""What is stored: each turn that the client did not see whole, and the conversation's choices."""

import operator
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, NamedTuple, Self

import orjson

from gateway.loop.declared import tool_behind
from gateway.loop.request import PastCall
from gateway.messages import Json, Native
from gateway.upstream.calls import ToolCall, to_json
from gateway.upstream.native import without_cache_marks, without_thinking
from toolkit.extract.rendering import inside_marks, untrusted, with_plain_footnotes
from toolkit.tools.base import Source, Tool, ToolResult
from toolkit.tools.registry import stand_in

_PLAIN_MESSAGE = frozenset({"role", "content", "tool_calls"})
PLAIN_CALL = frozenset({"id", "type", "function", "custom"})
_WITHHELD = "Some of this result is no longer shown, as the current rules do not allow it."


@dataclass(slots=True)
class CallResult:
    """A result as the model was sent it, with what a later request must know to hold it to its own rules."""

    text: str
    urls: Sequence[str] = ()
    """The hits and pages that the text comes from."""
    has_page_text: bool = False
    is_private: bool = False

    @classmethod
    def of(cls, result: ToolResult, tool: Tool) -> Self:
        urls = list(dict.fromkeys([*(source.url for source in result.sources), *result.pages_read]))
        return cls(result.text, urls, bool(result.pages_read), result.private or tool.traits.private)

    def limited_to(self, sources: Iterable[Source]) -> "CallResult":
        """Return only the titles, URLs and snippets of these sources."""
        entries = []
        for source in sources:
            snippet = self.text.partition(f"\n{source.url} ")[2].partition("\n")[0]
            entries.append(f"{source.title}\n{source.url} {snippet}".rstrip())
        text = "\n".join([untrusted("\n".join(entries)), _WITHHELD]) if entries else _WITHHELD
        return CallResult(text, is_private=self.is_private)

    def excerpt(self, url: str) -> str:
        """Return the text's words from one hit or page. A record does not hold them a second time."""
        if hit := re.search(rf"\n{re.escape(url)}(?!\S)(.*)(?:\nImage: .*)?((?:\n> .*)*)", self.text):
            return (hit[1] + hit[2].replace("\n> ", "\n")).strip()
        return inside_marks(self.text.partition(f"] {url}\n")[2])


@dataclass(slots=True)
class ToolRound:
    """An assistant message whose calls the client did not see whole, and the results of ours among them."""

    message: Json
    results: list[CallResult | None]
    """One for each call. It is None where the call is the client's."""
    model: str
    """The model that wrote it. Another model is shown neither its reasoning nor its ids."""
    api: str = "chat"
    is_resumed: bool = False
    """Whether the model made these calls in the turn before, and they have since waited for approval."""

    @property
    def calls(self) -> list[Json]:
        return self.message.get("tool_calls") or []

    @property
    def size(self) -> int:
        return sum(len(result.text.encode()) for result in self.results if result)

    @property
    def has_results(self) -> bool:
        return any(self.results)

    @property
    def is_private(self) -> bool:
        return any(result and result.is_private for result in self.results)

    @property
    def is_signed(self) -> bool:
        """Whether it has reasoning or signatures, which clients tend to drop."""
        if isinstance(native := self.message.get("native"), Native):
            return any(map(_is_signed, native.items))
        return not (self.message.keys() <= _PLAIN_MESSAGE and all(c.keys() <= PLAIN_CALL for c in self.calls))

    def screened(self, screen: "Screen", sources: Sequence[Source]) -> "ToolRound":
        """Return the round with only what passes the screen. It is the same object if all of it does."""
        calls, results = [], []
        for call, result in zip(self.calls, self.results, strict=True):
            if result is None or (result := screen(tool_behind(call), result, sources)):
                calls.append(call)
                results.append(result)
        if len(calls) < len(self.calls):
            message = {"role": "assistant", "content": self.message["content"], "tool_calls": calls}
            return replace(self, message=message, results=results)
        return self if results == self.results else replace(self, results=results)

    def without_thinking(self) -> "ToolRound":
        return replace(self, message=without_thinking(self.message))


Screen = Callable[[str, CallResult, Sequence[Source]], CallResult | None]
"""Takes a tool's name, its result and the turn's sources. Returns what the request may see, if anything."""


def screened(rounds: list[ToolRound], screen: Screen, sources: Sequence[Source]) -> list[ToolRound]:
    """Return the rounds with only what passes the screen. It is the same list if all of it does."""
    passed = [each.screened(screen, sources) for each in rounds]
    if all(map(operator.is_, passed, rounds)):
        return rounds
    return [each.without_thinking() for each in passed if each.calls]  # it may quote what is now withheld


class HeldCall(NamedTuple):
    """A call that waits for the user's approval."""

    id: str
    """It names the approval in the store and in audit records, which never hold its code."""
    code: str
    call_id: str
    name: str
    arguments: Json
    """These are as the tool reads them, so that the user is shown what will run."""


class DeferredCall(NamedTuple):
    """A call whose approval is to be asked for when an answer next ends in text."""

    name: str
    arguments: Json


class Instructions(NamedTuple):
    """What the model is told from one turn on."""

    turn: int
    day: str
    must_search: bool
    cites: bool
    style: str = "links"


@dataclass  # orjson writes a class with slots many times more slowly
class ConversationRecord:
    """The choices that later requests must repeat, or the start of their prompt would change.

    It holds none of the conversation's text. Turns are numbered by their assistant messages, from 0.
    """

    instructions: list[Instructions] = field(default_factory=list)
    has_tools: bool = False
    forced_tools: list[str] = field(default_factory=list)
    """The gateway's tools that a `tool_choice` has named. They stay declared beside a large catalogue."""
    has_web_results: bool = False
    records_from: int = 0
    """Earlier turns are known to have no records."""
    results_from: int = 0
    """The results of earlier turns have been left out to make room."""
    turns_shown: int = 0
    """How many of the later turns had something that only their records hold."""
    thinking_from: int = 0
    """The thinking of earlier turns was made after a prompt that has changed since."""
    frame: str = ""
    """A digest of what else the latest thinking was made after, such as the instructions and the tools."""
    search_off: list[int] = field(default_factory=list)
    """The turns in which the model was told that search was off."""

    def encode(self) -> bytes:
        return orjson.dumps(self, default=tuple)

    @classmethod
    def from_json(cls, fields: Json) -> Self:
        fields["instructions"] = [Instructions(*each) for each in fields["instructions"]]
        return cls(**fields)


@dataclass(slots=True)
class TurnRecord:
    tool_rounds: list[ToolRound] = field(default_factory=list)
    awaits_client: bool = False
    """Whether the turn ended in calls of the client's tools. Its last round then is the visible message."""
    answer: ToolRound | None = None
    """The last round of an answered turn, where that differs from what the client was shown."""
    sources: Sequence[Source] = ()
    links: Sequence[str] = ()
    """The URLs that the turn made readable."""
    seen_web_text: bool = True
    """Whether the model may have seen untrusted text, in this turn or an earlier one."""
    state: Json = field(default_factory=dict)
    """The tools' own entries, such as routing changes."""
    turn: int = 0
    conversation: ConversationRecord | None = None
    """The conversation's choices after this turn. Each branch of an edited chat thus has its own."""
    numbers: Mapping[str, int] = field(default_factory=dict)
    """The number of each of its sources that the model was shown with one, by URL."""
    last_number: int = 0
    """The highest number that the conversation has given out so far."""
    notice: str = ""
    """What the user has yet to be told, since the turn ended in calls of the client's tools."""
    held: Sequence[HeldCall] = ()
    """The calls that the answer asks the user to approve."""
    deferred: Sequence[DeferredCall] = ()
    follows_private: bool = False
    """Whether the model began the turn with private results before it, and so may have quoted them."""
    has_lost_private: bool = False
    """Whether the answer may quote private results that the conversation's records no longer hold whole."""
    is_exact: bool = True
    """Whether the client has sent back the very history and answer. This is not stored."""
    has_moved: bool = False
    """Whether the model was sent another history before this turn than it is now. This is not stored."""

    @property
    def is_hidden(self) -> bool:
        """Whether the model said or saw something in this turn that the client's copy lacks."""
        return bool(self.tool_rounds or self.answer)

    def mentions(self, url: str) -> bool:
        return any(result and url in result.text for each in self.tool_rounds for result in each.results)

    def excerpts(self, url: str) -> Iterator[str]:
        results = (result for each in self.tool_rounds for result in each.results)
        return (result.excerpt(url) for result in results if result and url in result.urls)

    def screened(self, screen: Screen) -> "TurnRecord":
        """Return the turn with only what passes the screen. It is the same object if all of it does."""
        rounds = screened(self.tool_rounds, screen, self.sources)
        return self if rounds is self.tool_rounds else replace(self, tool_rounds=rounds, answer=None)

    @property
    def has_private(self) -> bool:
        return any(each.is_private for each in self.tool_rounds)

    def without_text(self) -> "TurnRecord":
        """Return the little that is kept of a finished turn while memory is off."""
        has_lost_private = self.has_private or self.follows_private or self.has_lost_private
        return TurnRecord(
            seen_web_text=self.seen_web_text, last_number=self.last_number, has_lost_private=has_lost_private
        )

    def without_private(self) -> "TurnRecord":
        """Leave out private results, and all that the model wrote unseen once it had read one."""
        if not (self.follows_private or self.has_private):
            return self
        first = 0 if self.follows_private else [each.is_private for each in self.tool_rounds].index(True) + 1
        rounds = screened(
            self.tool_rounds[:first], lambda _tool, r, _sources: None if r.is_private else r, ()
        )
        urls = {url for each in rounds for result in each.results if result for url in result.urls}
        return replace(
            self,
            tool_rounds=rounds,
            awaits_client=self.awaits_client and bool(rounds) and first == len(self.tool_rounds),
            answer=None,
            sources=[source for source in self.sources if source.url in urls],
            links=[link for link in self.links if link in urls],
            state={},
            deferred=(),
            follows_private=False,
            has_lost_private=True,
        )

    def continued_by(self, rest: "TurnRecord", visible: Json) -> "TurnRecord":
        """Join this turn, whose client's copy is `visible`, to the request that went on with its answer."""
        start, answer, last = [], None, rest.answer or next(iter(rest.tool_rounds), None)
        if last and isinstance(visible.get("native"), Native):
            start = [self.answer or ToolRound(without_cache_marks(visible), [], last.model, last.api)]
            answer = rest.answer
        rounds = [*self.tool_rounds, *start, *rest.tool_rounds]
        sources, links = [*self.sources, *rest.sources], [*self.links, *rest.links]
        numbers = {**self.numbers, **rest.numbers}
        return replace(rest, tool_rounds=rounds, answer=answer, sources=sources, links=links, numbers=numbers)

    def encode(self) -> bytes:
        return orjson.dumps(
            {
                "exchanges": list(map(_encoded, self.tool_rounds)),
                "awaits_client": self.awaits_client,
                "answer": self.answer and _encoded(self.answer),
                "sources": [[source.url, source.title, source.private] for source in self.sources],
                "numbers": [self.numbers.get(source.url) for source in self.sources],
                "last_number": self.last_number,
                "notice": self.notice,
                "links": self.links,
                "seen_web_text": self.seen_web_text,
                "state": self.state,
                "turn": self.turn,
                "held": self.held,
                "deferred": self.deferred,
                "follows_private": self.follows_private,
                "has_lost_private": self.has_lost_private,
                "conversation": self.conversation,
            },
            default=tuple,
        )

    @classmethod
    def decode(cls, stored: bytes) -> Self:
        fields = orjson.loads(stored)
        sources = fields["sources"] = [
            Source(url, title, private=any(rest)) for url, title, *rest in fields["sources"]
        ]
        numbered = zip(sources, fields.get("numbers", ()), strict=False)
        fields["numbers"] = {source.url: number for source, number in numbered if number}
        # Release 0.1 numbered each call's hits from 1. Those numbers name no one source, and are not reused.
        fields.setdefault("last_number", len(sources))
        fields["tool_rounds"] = [_decoded(sources, *each) for each in fields.pop("exchanges")]
        fields["held"] = [HeldCall(*each) for each in fields.get("held", ())]
        fields["deferred"] = [DeferredCall(*each) for each in fields.get("deferred", ())]
        if fields.get("answer"):
            fields["answer"] = _decoded(sources, *fields["answer"])
        if fields.get("conversation"):
            fields["conversation"] = ConversationRecord.from_json(fields["conversation"])
        return cls(**fields)

    @classmethod
    def from_replay(cls, past: Sequence[PastCall], numbers: Mapping[str, int]) -> Self:
        calls = [ToolCall("", stand_in(call.kind), to_json(call.arguments)).as_json() for call in past]
        message = {"role": "assistant", "content": None, "tool_calls": calls}
        results: list[CallResult | None] = [
            CallResult(_listing(call, numbers), [source.url for source in call.sources], call.kind == "fetch")
            for call in past
        ]
        sources = [source for call in past for source in call.sources]
        own = {source.url: numbers[source.url] for source in sources}
        return cls([ToolRound(message, results, model="")], sources=sources, links=list(own), numbers=own)


def _listing(call: PastCall, numbers: Mapping[str, int]) -> str:
    hits = (
        (f"[{numbers[each.url]}] {each.title}".rstrip(), each.url, with_plain_footnotes(each.excerpt))
        for each in call.sources
    )
    return untrusted("\n".join(filter(None, chain(*hits)))) if call.sources else call.outcome


def _is_signed(item: Json) -> bool:
    if item.get("type") == "reasoning" or item.get("phase"):
        return True
    return any("thinking" in block["type"] for block in item.get("content") or ())


def _encoded(tool_round: ToolRound) -> list[object]:
    return [tool_round.message, tool_round.results, tool_round.model, tool_round.api, tool_round.is_resumed]


def _decoded(sources: list[Source], message: Json, results: list[Any], *rest: Any) -> ToolRound:
    if "native" in message:
        message["native"] = Native(message["native"]["items"])
    return ToolRound(message, [_result(each, sources) for each in results], *rest)


def _result(stored: Json | str | None, sources: list[Source]) -> CallResult | None:
    if isinstance(stored, str):  # records of release 0.1 hold the text alone, with passages as quotes
        return CallResult(stored, [each.url for each in sources if each.url in stored], "\n> " in stored)
    return None if stored is None else CallResult(**stored)
