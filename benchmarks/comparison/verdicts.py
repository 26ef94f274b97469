"""The targets, and the report of a run against them."""

from collections.abc import Iterator, Mapping
from statistics import median

from benchmarks.comparison.measure import FINAL_MEMORY, IDLE_MEMORY, START_UP, START_UP_CPU, Results
from benchmarks.comparison.workloads import CPU_WORKLOADS, FIRST_TOKEN
from benchmarks.harness.report import Target, at_least, at_most, figure, print_table

_UNITS = {FIRST_TOKEN: "ms", START_UP: "s", START_UP_CPU: "s", IDLE_MEMORY: "MB", FINAL_MEMORY: "MB"}

# The first contender's figure divided by the second's.
_RATIOS: Mapping[tuple[str, str], Mapping[str, Target | None]] = {
    ("seekgate", "relay"): {
        "short": at_most(2),
        "history": at_most(1.3),
        "stream": at_most(1.3),
        "search": at_most(3.5),
    },
    ("litellm", "seekgate"): {
        "short": at_least(35),
        "history": at_least(12),
        "stream": at_least(10),
        "search": at_least(25),
        FIRST_TOKEN: at_least(50),
        IDLE_MEMORY: at_least(4),
        START_UP: at_least(10),
    },
    ("responses", "seekgate"): dict.fromkeys(CPU_WORKLOADS, at_most(1.25)),
    ("responses-stored", "seekgate"): dict.fromkeys(CPU_WORKLOADS),
    ("messages", "seekgate"): dict.fromkeys(CPU_WORKLOADS, at_most(1.25)),
    ("messages", "litellm-rust"): {"short": at_most(0.5), "history": at_most(1), "stream": None},
}
_LIMITS = {"SQLite": ("sqlite-limits", "seekgate"), "Redis": ("redis-limits", "redis")}


def print_report(results: Results, contenders: list[str]) -> None:
    _print_figures("CPU for a request, ms", dict.fromkeys(CPU_WORKLOADS, ""), results, contenders)
    _print_figures("Waiting and memory", _UNITS, results, contenders)
    header = ["Measure", "Ratio of", "Median", "Range", "Target", "Verdict"]
    print_table("Ratios within each repeat", header, _ratio_rows(results))
    header = ["Workload", "Store", "Added CPU, ms", "Ratio"]
    print_table("The cost of limits", header, _limit_rows(results))
    for name, failures in results.failures.items():
        print(f"\n## FAILED: {name}\n", *failures, sep="\n- ")


def _print_figures(title: str, units: Mapping[str, str], results: Results, contenders: list[str]) -> None:
    measures = [measure for measure in units if results.samples[measure]]
    header = ["Contender", *(f"{measure}, {units[measure]}".rstrip(", ") for measure in measures)]
    rows = []
    for name in contenders:
        samples = [results.samples[measure].get(name) for measure in measures]
        if any(samples):
            rows.append([name, *(figure(median(values)) if values else "" for values in samples)])
    print_table(title, header, rows)


def _pairs(results: Results, measure: str, first: str, second: str) -> list[tuple[float, float]]:
    samples = results.samples[measure]
    return list(zip(samples.get(first, ()), samples.get(second, ()), strict=False))


def _ratio_rows(results: Results) -> Iterator[list[str]]:
    for (first, second), targets in _RATIOS.items():
        for measure, target in targets.items():
            if ratios := [above / below for above, below in _pairs(results, measure, first, second)]:
                middle, spread = median(ratios), f"{figure(min(ratios))} to {figure(max(ratios))}"
                verdict = target.cells(middle) if target else ["", ""]
                yield [measure, f"{first} / {second}", f"{figure(middle)}x", spread, *verdict]


def _limit_rows(results: Results) -> Iterator[list[str]]:
    for store, (limited, free) in _LIMITS.items():
        for measure in CPU_WORKLOADS:
            if pairs := _pairs(results, measure, limited, free):
                added = median(above - below for above, below in pairs)
                ratio = median(above / below for above, below in pairs)
                yield [measure, store, f"{added:+.3f}", f"{figure(ratio)}x"]
