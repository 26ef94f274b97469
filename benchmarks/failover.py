"""What a provider's hang costs a search, and what the guard against it costs in provider calls."""

import asyncio
import itertools
import math
import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from statistics import NormalDist

from aiohttp import web
from aiohttp.test_utils import TestServer

from benchmarks.harness.processes import HOST
from benchmarks.harness.report import at_most, figure, print_machine, print_table, progress
from toolkit.caller import Caller
from toolkit.kit import Toolkit
from toolkit.providers.health import percentile
from toolkit.providers.types import Query
from toolkit.settings import ToolkitSettings

_FIRST, _SECOND = "brave", "serper"
_MEDIAN, _SIGMA = 0.3, 0.5
_SEARCHES = 400
_PER_SECOND = 50
_TRIALS = 10
_IDENTICAL = 100
_HITS = [
    {"title": f"Page {n}", "url": f"https://site{n}.example/page", "link": f"https://site{n}.example/page"}
    | dict.fromkeys(("description", "snippet"), "Some words from the page. " * 7)
    for n in range(10)
]


def latencies(seed: str) -> Iterator[float]:
    """Log-normal, as evenly spaced quantiles in random order, so that every phase meets the same tail."""
    normal = NormalDist(math.log(_MEDIAN), _SIGMA)
    values = [math.exp(normal.inv_cdf((n + 0.5) / _SEARCHES)) for n in range(_SEARCHES)]
    random.Random(seed).shuffle(values)
    return itertools.cycle(values)


class Stubs:
    """Two providers on one loopback server. The first can be made to hang."""

    def __init__(self, seed: int) -> None:
        self.calls = 0
        self.hanging = False
        self.latencies = {name: latencies(f"{name}{seed}") for name in (_FIRST, _SECOND)}

    async def answer(self, request: web.Request) -> web.Response:
        name = request.match_info["name"]
        self.calls += 1
        await asyncio.sleep(3600 if self.hanging and name == _FIRST else next(self.latencies[name]))
        return web.json_response({"web": {"results": _HITS}} if name == _FIRST else {"organic": _HITS})


@dataclass(slots=True)
class Phase:
    seconds: list[float]
    calls: int

    def __add__(self, other: "Phase") -> "Phase":
        return Phase(self.seconds + other.seconds, self.calls + other.calls)

    @property
    def p95(self) -> float:
        return percentile(self.seconds, 0.95)

    @property
    def calls_each(self) -> float:
        return self.calls / len(self.seconds)

    def row(self, name: str) -> list[str]:
        times = (percentile(self.seconds, 0.5), self.p95, max(self.seconds))
        return [
            name,
            str(len(self.seconds)),
            *(figure(each * 1000) for each in times),
            figure(self.calls_each),
        ]


class Rig:
    def __init__(self, kit: Toolkit, stubs: Stubs) -> None:
        self.kit = kit
        self.stubs = stubs
        self.first = kit.accounts.for_caller(Caller())[_FIRST]
        self._numbers = itertools.count()

    async def search(self, query: str = "") -> float:
        started = time.perf_counter()
        result = await self.kit.run(
            "web_search_plus", {"query": query or f"topic {next(self._numbers)}", "count": 10}
        )
        if len(result.sources) != len(_HITS):
            raise RuntimeError(result.text)
        return time.perf_counter() - started

    async def phase(self, *, until_cooldown: bool = False) -> Phase:
        """Searches start at a fixed rate, however long the earlier ones take."""
        calls, searches = self.stubs.calls, []
        for _ in range(_SEARCHES):
            if until_cooldown and self.kit.health.cooldown_seconds(self.first, "search"):
                break
            searches.append(asyncio.create_task(self.search()))
            await asyncio.sleep(1 / _PER_SECOND)
        return Phase(await asyncio.gather(*searches), self.stubs.calls - calls)


@asynccontextmanager
async def rig(seed: int) -> AsyncIterator[Rig]:
    stubs = Stubs(seed)
    app = web.Application()
    app.router.add_route("*", "/{name}/{path:.*}", stubs.answer)
    async with TestServer(app, host=HOST) as server:
        providers = {
            name: {"base_url": str(server.make_url(f"/{name}")), "api_key": "stub-provider-key"}
            for name in (_FIRST, _SECOND)
        }
        async with Toolkit(ToolkitSettings.model_validate({"providers": providers}), {}) as kit:
            yield Rig(kit, stubs)


async def trial(seed: int) -> list[Phase]:
    async with rig(seed) as warm:
        normal = await warm.phase()
        warm.stubs.hanging = True
        phases = [normal, await warm.phase(until_cooldown=True), await warm.phase()]
    async with rig(seed) as cold:
        cold.stubs.hanging = True
        return [*phases, await cold.phase(until_cooldown=True)]


async def calls_for_identical_searches() -> int:
    async with rig(0) as fresh:
        fresh.stubs.latencies[_FIRST] = itertools.repeat(_MEDIAN)
        await asyncio.gather(*(fresh.search("the same topic") for _ in range(_IDENTICAL)))
        return fresh.stubs.calls


async def cpu_microseconds() -> tuple[float, float]:
    """Of the provider call alone, and of a whole uncached search. Both include the stub's own work."""
    async with rig(0) as fresh:
        fresh.stubs.latencies[_FIRST] = itertools.repeat(0)
        jobs: list[Callable[[], Awaitable[object]]] = [
            partial(fresh.first.search, Query("topic", count=10)),
            fresh.search,
        ]
        best = [math.inf, math.inf]
        for _, (place, job) in itertools.product(range(10), enumerate(jobs)):
            started = time.process_time()
            for _ in range(_SEARCHES):
                await job()
            best[place] = min(best[place], (time.process_time() - started) / _SEARCHES * 1e6)
        return best[0], best[1]


async def main() -> None:
    print_machine()
    progress(f"Running {_TRIALS} trials side by side, for about half a minute")
    trials = await asyncio.gather(*map(trial, range(_TRIALS)))
    normal, onset, cooling, cold = (sum(phases, Phase([], 0)) for phases in zip(*trials, strict=True))
    shared = await calls_for_identical_searches()
    alone, whole = await cpu_microseconds()
    print_table(
        f"Two providers with log-normal latency (median {_MEDIAN:g} s, sigma {_SIGMA:g}), {_TRIALS} trials",
        ["Phase", "Searches", "p50 ms", "p95 ms", "Slowest ms", "Calls a search"],
        [
            normal.row("no fault"),
            onset.row("the first hangs, until its cooldown"),
            cooling.row("the first cools down"),
            cold.row("the first hangs from start-up, until its cooldown"),
        ],
    )
    judged = (
        ("p95 while the first hangs", onset.p95, 1.5, " s"),
        ("p95 when it hangs from start-up", cold.p95, 1.5, " s"),
        ("p95 in its cooldown, against no fault", cooling.p95 / normal.p95, 1.1, "x"),
        ("calls a search with no fault", normal.calls_each, 1.1, ""),
        (f"calls for {_IDENTICAL} identical searches at once", shared, 1, ""),
    )
    rows = ([name, figure(value), *at_most(bound).cells(value, unit)] for name, value, bound, unit in judged)
    print_table("Targets", ["Measure", "Figure", "Target", "Verdict"], rows)
    print_table(
        "CPU microseconds for ten hits, the stub's included",
        ["Provider call", "Whole search", "Added", "Ratio"],
        [[figure(alone), figure(whole), figure(whole - alone), f"{figure(whole / alone)}x"]],
    )


if __name__ == "__main__":
    asyncio.run(main())
