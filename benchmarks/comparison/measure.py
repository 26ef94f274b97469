"""The measuring. Contenders take turns within each repeat, so that a machine's noise falls on all alike."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator, Mapping
from dataclasses import dataclass, field

import aiohttp

from benchmarks.comparison.contenders import CONTENDERS
from benchmarks.comparison.workloads import FIRST_TOKEN, LONE_SEARCH
from benchmarks.harness import meters
from benchmarks.harness.load import Client, Workload, WrongReplyError, get_json
from benchmarks.harness.processes import Server
from benchmarks.harness.report import progress

START_UP = "start-up"
START_UP_CPU = "start-up CPU"
IDLE_MEMORY = "idle memory"
FINAL_MEMORY = "memory after the run"

# Work that is put off, such as writing usage once a second, belongs to the requests that caused it.
_AFTERMATH_SECONDS = 1.2


@dataclass(frozen=True, slots=True)
class Effort:
    repeats: int
    seconds: float
    concurrency: int


@dataclass(slots=True)
class Results:
    samples: dict[str, dict[str, list[float]]] = field(
        default_factory=lambda: defaultdict(lambda: defaultdict(list))
    )
    """By measure, then by contender, one for each repeat."""
    failures: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """By contender."""

    def note_start(self, name: str, servers: list[Server]) -> None:
        self.samples[START_UP][name].append(servers[0].start_seconds)
        meters.wait_until_idle(servers)
        self.samples[START_UP_CPU][name].append(meters.cpu_seconds(servers))
        self.samples[IDLE_MEMORY][name].append(meters.megabytes(servers))


@dataclass(slots=True)
class Bench:
    session: aiohttp.ClientSession
    stub: Server
    running: Mapping[str, list[Server]]
    effort: Effort
    results: Results

    async def cpu(self, measure: str, workload: Workload) -> None:
        """Milliseconds of CPU for a request."""
        clients = self._clients(workload)
        readings: dict[str, asyncio.Task[None]] = {}
        for repeat, name in self._turns(measure, clients):
            if name in readings:
                await readings.pop(name)
            async with self._dropping_on_failure(measure, name, clients):
                counts = await self._counts()
                before = meters.cpu_seconds(self.running[name])
                requests = await clients[name].keep_asking(self.effort.concurrency, self.effort.seconds)
                await self._check_counts(counts, requests, workload)
                reading = self._read_cpu(measure if repeat else None, name, before, requests)
                readings[name] = asyncio.create_task(reading)
        await asyncio.gather(*readings.values())

    async def first_token(self) -> None:
        """Milliseconds until the first text of the answer."""
        clients = self._clients(LONE_SEARCH)
        for repeat, name in self._turns(FIRST_TOKEN, clients):
            async with self._dropping_on_failure(FIRST_TOKEN, name, clients):
                counts = await self._counts()
                seconds = await clients[name].ask()
                await self._check_counts(counts, 1, LONE_SEARCH)
                if repeat:
                    self.results.samples[FIRST_TOKEN][name].append(seconds * 1000)

    def _clients(self, workload: Workload) -> dict[str, Client]:
        return {
            name: Client(self.session, servers[0].url, CONTENDERS[name].manner, workload)
            for name, servers in self.running.items()
            if CONTENDERS[name].searches or not workload.hits
        }

    def _turns(self, measure: str, clients: Mapping[str, Client]) -> Iterator[tuple[int, str]]:
        """Repeat 0 is the warm-up."""
        for repeat in range(self.effort.repeats + 1):
            progress(f"{measure}: {f'repeat {repeat} of {self.effort.repeats}' if repeat else 'warm-up'}")
            yield from ((repeat, name) for name in list(clients))

    async def _read_cpu(self, measure: str | None, name: str, before: float, requests: int) -> None:
        await asyncio.sleep(_AFTERMATH_SECONDS)
        if measure:
            used = meters.cpu_seconds(self.running[name]) - before
            self.results.samples[measure][name].append(used * 1000 / requests)

    async def _counts(self) -> dict[str, int]:
        return dict(await get_json(self.session, f"{self.stub.url}/counts"))

    async def _check_counts(self, before: Mapping[str, int], requests: int, workload: Workload) -> None:
        searches = requests if workload.hits else 0
        expected = {"model": requests + searches, "search": searches}
        served = {kind: count - before[kind] for kind, count in (await self._counts()).items()}
        if served != expected:
            raise WrongReplyError(f"the stub should have served {expected}, and served {served}")

    @contextlib.asynccontextmanager
    async def _dropping_on_failure(
        self, measure: str, name: str, clients: dict[str, Client]
    ) -> AsyncIterator[None]:
        try:
            yield
        except (WrongReplyError, aiohttp.ClientError, TimeoutError) as error:
            del clients[name]
            self.results.samples[measure].pop(name, None)
            if name not in self.results.failures:
                progress(f"{name} failed. The end of its log:\n{self.running[name][0].last_words()}")
            self.results.failures[name].append(f"{measure}: {type(error).__name__}: {error}")
