"""What the contenders are given to do."""

from benchmarks.harness.load import Workload

FIRST_TOKEN = "first-token"
START = "start"

CPU_WORKLOADS = {
    "short": Workload("a short request, no tool call"),
    "history": Workload("200 kB of history in about 200 messages", history_chars=200_000),
    "stream": Workload("200 chunks, 10 ms apart", words=200, pause_ms=10, streamed=True),
    "search": Workload("one uncached search round, ten hits", hits=10),
    "remembered": Workload(
        "the same 200 kB, then eight searched turns that are restored",
        history_chars=200_000,
        earlier_searches=8,
    ),
    "agent": Workload("200 kB of history in 200 tool calls and their results", agent_calls=200),
}
LONE_SEARCH = Workload(
    "a lone request's wait for a two-second answer after a search",
    words=200,
    pause_ms=10,
    hits=10,
    streamed=True,
)
WORKLOADS = {
    **{name: workload.about for name, workload in CPU_WORKLOADS.items()},
    FIRST_TOKEN: LONE_SEARCH.about,
    START: "start-up time and idle memory",
}
