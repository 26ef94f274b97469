"""What is stored of one turn."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import orjson

from gateway.loop.ask import PastCall
from gateway.loop.fitting import cut, fair_share
from gateway.loop.transcript import Exchange, result_sizes
from gateway.messages import Json
from gateway.upstream.calls import ToolCall
from toolkit.tools.base import Source


@dataclass(slots=True)
class TurnRecord:
    exchanges: list[Exchange] = field(default_factory=list)
    awaits_client: bool = False
    """The turn ended in calls of the client's tools, and the exchanges stand in for its visible message."""
    sources: Sequence[Source] = ()
    links: Sequence[str] = ()
    """The URLs that the turn made readable."""
    seen_web_text: bool = True
    """In this turn or an earlier one."""
    state: Json = field(default_factory=dict)
    """The tools' own entries, such as routing changes."""

    def encode(self) -> bytes:
        return orjson.dumps(
            {
                "exchanges": [[each.message, each.results, each.model] for each in self.exchanges],
                "awaits_client": self.awaits_client,
                "sources": [[source.url, source.title] for source in self.sources],
                "links": self.links,
                "seen_web_text": self.seen_web_text,
                "state": self.state,
            }
        )

    @classmethod
    def decode(cls, stored: bytes) -> Self:
        fields = orjson.loads(stored)
        fields["exchanges"] = [Exchange(*each) for each in fields["exchanges"]]
        fields["sources"] = [Source(*each) for each in fields["sources"]]
        return cls(**fields)

    @classmethod
    def from_replay(cls, past: Sequence[PastCall]) -> Self:
        calls = [ToolCall("", call.name, orjson.dumps(call.arguments).decode()).as_json() for call in past]
        message = {"role": "assistant", "content": None, "tool_calls": calls}
        exchange = Exchange(message, [call.text for call in past], model="")
        sources = [source for call in past for source in call.sources]
        return cls([exchange], sources=sources, links=[source.url for source in sources])


def without_speech(exchange: Exchange) -> Exchange:
    """Once a turn has its answer, its text is in the client's history and its reasoning is spent."""
    return replace(exchange, message={"role": "assistant", "content": None, "tool_calls": exchange.calls})


def compacted(exchanges: Sequence[Exchange], sources: Sequence[Source], room: int) -> list[Exchange]:
    share = fair_share(result_sizes(exchanges), room)
    return [
        replace(each, results=[text and _shortened(text, sources, share) for text in each.results])
        for each in exchanges
    ]


def _shortened(text: str, sources: Sequence[Source], size: int | None) -> str:
    """The opening, then the title and URL of each source that the cut took away."""
    if size is None or len(text.encode()) <= size:
        return text
    opening = cut(text, size * 3 // 5)
    lost = (
        f"- {source.title[:80]} {source.url}"
        for source in sources
        if source.url in text and source.url not in opening
    )
    return cut("\n".join([opening, *lost]), size)
