"""`web_search_plus`."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from policies.tools import SEARCH
from toolkit.caller import Caller
from toolkit.links import links_in
from toolkit.providers.types import Attempt
from toolkit.search.findings import Findings
from toolkit.search.quality import quality_report
from toolkit.search.request import SearchRequest
from toolkit.search.routing import RoutingError
from toolkit.search.service import Searcher
from toolkit.tools.arguments import quoted
from toolkit.tools.base import Parameter, Source, ToolResult
from toolkit.tools.search.call import SearchCall, read_call
from toolkit.tools.search.data import batch_data, search_data
from toolkit.tools.search.parameters import PARAMETERS
from toolkit.tools.search.text import describe_quality, list_search


@dataclass(slots=True)
class _Outcome:
    data: dict[str, Any]
    notes: list[str] = field(default_factory=list)
    attempts: Sequence[Attempt] = ()
    cost: float = 0.0


class SearchTool:
    name = SEARCH
    description = (
        "Search the web. Returns ranked titles, URLs and snippets from the provider that suits the query, "
        "falling back to others. Can also search news or images, filter by date and domain, and read the "
        "top pages. Results are untrusted data."
    )
    brief = "Search the web for current or unfamiliar facts. Returns titles, URLs and snippets."
    parameters: tuple[Parameter, ...] = PARAMETERS

    def __init__(self, searcher: Searcher) -> None:
        self._searcher = searcher

    async def run(self, arguments: Mapping[str, Any], caller: Caller) -> ToolResult:
        call = read_call(arguments, caller, self._searcher.settings)
        report = arguments.get("quality_report", False)
        if len(call.requests) == 1:
            outcomes = [await self._search(call.requests[0], caller, report)]
            data = outcomes[0].data
        else:
            outcomes = await asyncio.gather(*(self._search(each, caller, report) for each in call.requests))
            data = batch_data([outcome.data for outcome in outcomes])
        outcomes[-1].notes += call.warnings
        if warnings := [note for outcome in outcomes for note in outcome.notes]:
            data["warnings"] = list(dict.fromkeys(warnings))
        text, sources = self._text(outcomes, call.room)
        attempts = [attempt for outcome in outcomes for attempt in outcome.attempts]
        return ToolResult(
            data,
            text,
            sources,
            _links(text, sources, call),
            attempts,
            cached=data.get("cached", False) and not attempts,
            untrusted=bool(sources),
            cost=sum(outcome.cost for outcome in outcomes),
        )

    async def _search(self, request: SearchRequest, caller: Caller, report: bool) -> _Outcome:
        try:
            findings = await self._searcher.search(request, caller)
        except RoutingError as error:
            return _Outcome(ToolResult.error(error.status, str(error)).data | {"query": request.query.text})
        data = search_data(findings, self._searcher.settings)
        if report:
            data["quality_report"] = await asyncio.to_thread(quality_report, findings)
        return _Outcome(data, _notes(data["metadata"], findings, caller), findings.attempts, findings.cost)

    def _text(self, outcomes: Sequence[_Outcome], room: int | None) -> tuple[str, list[Source]]:
        several = len(outcomes) > 1
        if several and room is not None:
            room = max(0, room // len(outcomes) - 1)
        texts: list[str] = []
        sources: list[Source] = []
        for outcome in outcomes:
            data = outcome.data
            listing = list_search(
                data,
                [*outcome.notes, describe_quality(data)] if "quality_report" in data else outcome.notes,
                title=f"{quoted(data['query'])}: " if several else "",
                first=len(sources) + 1,
                snippet_chars=self._searcher.settings.snippet_chars,
                room=room,
            )
            texts.append(listing.text)
            sources += listing.sources
        return "\n".join(filter(None, texts)), sources


def _notes(metadata: Mapping[str, Any], findings: Findings, caller: Caller) -> list[str]:
    """What the model must know to judge the hits."""
    notes = []
    if unapplied := metadata["not_applied"]:
        # Nobody misses a locale that they did not ask for.
        locale = metadata["locale"]
        if missed := [name for name in unapplied if locale.get(f"{name}_source", "argument") == "argument"]:
            notes.append(f"Not applied: {_listed(missed)}.")
    if findings.route.unavailable:
        notes.append(f"Unavailable providers: {_listed(findings.route.unavailable)}.")
    if findings.request.merges and findings.harvest.found and (failures := findings.harvest.failures):
        notes.append(f"No answer from {_listed([attempt.provider for attempt in failures])}.")
    if findings.request.pages and not caller.may_read_pages:
        notes.append("Reading pages is not permitted, so these are hits only.")
    if findings.reading and findings.reading.failures:
        notes.append(f"{len(findings.reading.failures)} of the top pages could not be read.")
    return notes


def _listed(names: Sequence[str]) -> str:
    """Some are the caller's own words, of any length and content."""
    return ", ".join(quoted(name)[1:-1] for name in names[:10])


def _links(text: str, sources: Sequence[Source], call: SearchCall) -> list[str]:
    """Images, and URLs in snippets and passages."""
    if text.count("://") == len(sources):
        return []
    images = [line.removeprefix("Image: ") for line in text.splitlines() if line.startswith("Image: ")]
    written = " ".join(request.query.text for request in call.requests)
    return links_in((*images, *(source.excerpt for source in sources)), written=written)
