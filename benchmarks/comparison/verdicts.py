"""The targets, and the report of a run against them."""

from collections.abc import Iterator, Mapping
from statistics import median

from benchmarks.comparison.workloads import CPU_WORKLOADS, FIRST_TOKEN
from benchmarks.harness.measure import FINAL_MEMORY, IDLE_MEMORY, START_UP, START_UP_CPU, Results
from benchmarks.harness.report import Target, at_least, at_most, figure, print_table

_UNITS = {FIRST_TOKEN: "ms", START_UP: "s", START_UP_CPU: "s", IDLE_MEMORY: "MB", FINAL_MEMORY: "MB"}

_UNJUDGED: dict[str, Target | None] = {"remembered": None, "agent": None}
_AS_CHAT = {**dict.fromkeys(CPU_WORKLOADS, at_most(1.25)), **_UNJUDGED}
_RATIOS: Mapping[tuple[str, str], Mapping[str, Target | None]] = {
    ("seekgate", "relay"): {
        "short": at_most(2),
        "history": at_most(1.3),
        "stream": at_most(1.3),
        "search": at_most(3.5),
        **_UNJUDGED,
    },
    **{(name, "relay"): {"short": at_most(2)} for name in ("stored-keys", "tokens")},
    ("litellm", "seekgate"): {
        "short": at_least(35),
        "history": at_least(12),
        "stream": at_least(10),
        "search": at_least(25),
        **_UNJUDGED,
        FIRST_TOKEN: at_least(50),
        IDLE_MEMORY: at_least(4),
        START_UP: at_least(10),
    },
    **{
        (name, "seekgate"): _AS_CHAT
        for name in ("responses", "responses-stored", "responses-native", "messages")
    },
    ("messages-native", "seekgate"): dict.fromkeys(("short", "history", "stream", "agent"), at_most(1)),
    ("messages-native", "litellm-rust"): {
        "short": at_most(0.5),
        "history": at_most(1),
        "stream": at_most(1),
        **_UNJUDGED,
    },
    **{
        (name, "litellm-rust"): {"stream": at_most(1)}
        for name in ("seekgate", "messages", "responses", "responses-native")
    },
}
_LIMITS = {"SQLite": ("sqlite-limits", "seekgate"), "Redis": ("redis-limits", "redis")}


def print_report(results: Results, contenders: list[str]) -> None:
    results.print_figures("CPU for a request, ms", dict.fromkeys(CPU_WORKLOADS, ""), contenders)
    results.print_figures("Waiting and memory", _UNITS, contenders)
    results.print_ratios(_RATIOS)
    print_table("The cost of limits", ["Workload", "Store", "Added CPU, ms", "Ratio"], _limit_rows(results))
    results.print_failures()


def _limit_rows(results: Results) -> Iterator[list[str]]:
    for store, (limited, free) in _LIMITS.items():
        for measure in CPU_WORKLOADS:
            if pairs := results.pairs(measure, limited, free):
                added = median(above - below for above, below in pairs)
                ratio = median(above / below for above, below in pairs)
                yield [measure, store, f"{added:+.3f}", f"{figure(ratio)}x"]
