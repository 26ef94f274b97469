"""The measuring. Contenders take turns within each repeat, so that a machine's noise falls on all alike."""

import argparse
import asyncio
import contextlib
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from statistics import median

import aiohttp

from benchmarks.harness import meters
from benchmarks.harness.load import Asker, Client, WrongReplyError, get_json, keep_asking
from benchmarks.harness.processes import Server
from benchmarks.harness.report import Target, figure, print_table, progress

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

    def offer(self, parser: argparse.ArgumentParser) -> None:
        """Add an option for each field, with these values as the defaults."""
        for name, kind, about in (
            ("repeats", _positive, "measured turns of each"),
            ("seconds", float, "length of a turn"),
            ("concurrency", _positive, "requests at once"),
        ):
            parser.add_argument(
                f"--{name}", type=kind, default=getattr(self, name), help=f"{about} (default: %(default)s)"
            )

    def __str__(self) -> str:
        return f"Medians of {self.repeats} repeats, {self.concurrency} requests at once."


def _positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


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

    def pairs(self, measure: str, first: str, second: str) -> list[tuple[float, float]]:
        samples = self.samples[measure]
        return list(zip(samples.get(first, ()), samples.get(second, ()), strict=False))

    def print_figures(self, title: str, units: Mapping[str, str], names: Iterable[str]) -> None:
        measures = [measure for measure in units if self.samples[measure]]
        header = ["Contender", *(f"{measure}, {units[measure]}".rstrip(", ") for measure in measures)]
        rows = []
        for name in names:
            samples = [self.samples[measure].get(name) for measure in measures]
            if any(samples):
                rows.append([name, *(figure(median(values)) if values else "" for values in samples)])
        print_table(title, header, rows)

    def print_ratios(self, targets: Mapping[tuple[str, str], Mapping[str, Target | None]]) -> None:
        """For each measure, the first contender's figure divided by the second's."""
        rows = []
        for (first, second), measures in targets.items():
            for measure, target in measures.items():
                if ratios := [above / below for above, below in self.pairs(measure, first, second)]:
                    middle, spread = median(ratios), f"{figure(min(ratios))} to {figure(max(ratios))}"
                    verdict = target.cells(middle) if target else ["", ""]
                    rows.append([measure, f"{first} / {second}", f"{figure(middle)}x", spread, *verdict])
        print_table(
            "Ratios within each repeat", ["Measure", "Ratio of", "Median", "Range", "Target", "Verdict"], rows
        )

    def print_failures(self) -> None:
        for name, failures in self.failures.items():
            print(f"\n## FAILED: {name}\n", *failures, sep="\n- ")


@dataclass(slots=True)
class Bench:
    session: aiohttp.ClientSession
    stub: Server
    running: Mapping[str, list[Server]]
    """Each contender's servers. One that has none works in this process and its children."""
    effort: Effort
    results: Results

    async def cpu(self, measure: str, askers: Mapping[str, Asker]) -> None:
        """Milliseconds of CPU for a request."""
        clients = dict(askers)
        readings: dict[str, asyncio.Task[None]] = {}
        for repeat, name in self._turns(measure, clients):
            if name in readings:
                await readings.pop(name)
            async with self._dropping_on_failure(measure, name, clients):
                if not repeat and isinstance(client := clients[name], Client):
                    await client.prepare()
                counts = await self._counts()
                before = self._cpu_seconds(name)
                requests = await keep_asking(clients[name].ask, self.effort.concurrency, self.effort.seconds)
                await self._check_counts(counts, requests, clients[name])
                reading = self._read_cpu(measure if repeat else None, name, before, requests)
                if name in self.running:
                    readings[name] = asyncio.create_task(reading)
                else:
                    await reading
        await asyncio.gather(*readings.values())

    async def first_token(self, measure: str, askers: Mapping[str, Client]) -> None:
        """Milliseconds until the first text of the answer."""
        clients: dict[str, Asker] = dict(askers)
        for repeat, name in self._turns(measure, clients):
            async with self._dropping_on_failure(measure, name, clients):
                counts = await self._counts()
                seconds = await askers[name].ask()
                await self._check_counts(counts, 1, askers[name])
                if repeat:
                    self.results.samples[measure][name].append(seconds * 1000)

    def _cpu_seconds(self, name: str) -> float:
        if name in self.running:
            return meters.cpu_seconds(self.running[name])
        return meters.own_cpu_seconds(
            [self.stub, *(each for servers in self.running.values() for each in servers)]
        )

    def _turns(self, measure: str, clients: Mapping[str, Asker]) -> Iterator[tuple[int, str]]:
        """Repeat 0 is the warm-up."""
        for repeat in range(self.effort.repeats + 1):
            progress(f"{measure}: {f'repeat {repeat} of {self.effort.repeats}' if repeat else 'warm-up'}")
            yield from ((repeat, name) for name in list(clients))

    async def _read_cpu(self, measure: str | None, name: str, before: float, requests: int) -> None:
        await asyncio.sleep(_AFTERMATH_SECONDS if name in self.running else 0)
        if measure:
            used = self._cpu_seconds(name) - before
            self.results.samples[measure][name].append(used * 1000 / requests)

    async def _counts(self) -> dict[str, int]:
        return dict(await get_json(self.session, f"{self.stub.url}/counts"))

    async def _check_counts(self, before: Mapping[str, int], requests: int, asker: Asker) -> None:
        expected = {kind: requests * asker.calls.get(kind, 0) for kind in before}
        served = {kind: count - before[kind] for kind, count in (await self._counts()).items()}
        if served != expected:
            raise WrongReplyError(f"the stub should have served {expected}, and served {served}")

    @contextlib.asynccontextmanager
    async def _dropping_on_failure(
        self, measure: str, name: str, clients: dict[str, Asker]
    ) -> AsyncIterator[None]:
        try:
            yield
        except (WrongReplyError, aiohttp.ClientError, TimeoutError) as error:
            del clients[name]
            self.results.samples[measure].pop(name, None)
            if name in self.running and name not in self.results.failures:
                progress(f"{name} failed. The end of its log:\n{self.running[name][0].last_words()}")
            self.results.failures[name].append(f"{measure}: {type(error).__name__}: {error}")
