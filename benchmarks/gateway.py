"""Seekgate beside a bare relay and LiteLLM, in one run against one stub model and search provider.

Every reply is checked, and the exit code is 1 if one was wrong. Trust only ratios from one run.
"""

import argparse
import contextlib
import sys
from collections.abc import Mapping
from pathlib import Path

import uvloop

from benchmarks.comparison.contenders import CONTENDERS
from benchmarks.comparison.verdicts import print_report
from benchmarks.comparison.workloads import CPU_WORKLOADS, FIRST_TOKEN, LONE_SEARCH, START, WORKLOADS
from benchmarks.harness import meters, servers
from benchmarks.harness.load import Client, Workload, open_session
from benchmarks.harness.measure import FINAL_MEMORY, Bench, Effort, Results
from benchmarks.harness.processes import Server, SetupError, workspace
from benchmarks.harness.report import print_machine, progress

_TIMED_STARTS = ("seekgate", "relay", "litellm")


def main() -> int:
    options = _options()
    effort = Effort(options.repeats, options.seconds, options.concurrency)
    results = Results()
    print_machine()
    with workspace() as folder, contextlib.ExitStack() as stack:
        stub = stack.enter_context(servers.stub(folder / "stub"))
        running = _start(options.contenders, folder, stub, stack, results)
        uvloop.run(_run(options.workloads, stub, running, effort, results))
        if START in options.workloads:
            _time_starts([name for name in running if name in _TIMED_STARTS], folder, stub, effort, results)
    print(effort)
    print_report(results, options.contenders)
    return 1 if results.failures else 0


def _start(
    names: list[str], folder: Path, stub: Server, stack: contextlib.ExitStack, results: Results
) -> dict[str, list[Server]]:
    running = {}
    for name in names:
        try:
            running[name] = stack.enter_context(CONTENDERS[name].start(folder / name, stub.url))
        except SetupError as error:
            results.failures[name].append(str(error))
        else:
            progress(f"{name}: process {running[name][0].process.pid}")
            meters.wait_until_idle(running[name])
    return running


async def _run(
    workloads: list[str], stub: Server, running: Mapping[str, list[Server]], effort: Effort, results: Results
) -> None:
    async with open_session() as session:

        def clients(workload: Workload) -> dict[str, Client]:
            return {
                name: Client(session, processes[0].url, CONTENDERS[name].manner, workload)
                for name, processes in running.items()
                if CONTENDERS[name].searches or not (workload.hits or workload.earlier_searches)
            }

        bench = Bench(session, stub, running, effort, results)
        for name in workloads:
            if name in CPU_WORKLOADS:
                await bench.cpu(name, clients(CPU_WORKLOADS[name]))
            elif name == FIRST_TOKEN:
                await bench.first_token(name, clients(LONE_SEARCH))
    for name, processes in running.items():
        if name not in results.failures:
            results.samples[FINAL_MEMORY][name].append(meters.megabytes(processes))


def _time_starts(names: list[str], folder: Path, stub: Server, effort: Effort, results: Results) -> None:
    """Each has started once already, so all find their files in the page cache."""
    for repeat in range(1, effort.repeats + 1):
        progress(f"{START}: repeat {repeat} of {effort.repeats}")
        for name in names:
            with CONTENDERS[name].start(folder / f"{name}-{repeat}", stub.url) as processes:
                results.note_start(name, processes)


def _options() -> argparse.Namespace:
    lists = {"contenders": {name: each.about for name, each in CONTENDERS.items()}, "workloads": WORKLOADS}
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.gateway",
        description=__doc__,
        epilog="\n\n".join(
            f"{title}:\n" + "\n".join(f"  {name:18}{about}" for name, about in entries.items())
            for title, entries in lists.items()
        ),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    for title, entries in lists.items():
        flags = (f"-{title[0]}", f"--{title}")
        parser.add_argument(
            *flags, nargs="+", choices=entries, default=[*entries], metavar="NAME", help="default: all"
        )
    Effort(repeats=5, seconds=1.5, concurrency=32).offer(parser)
    parser.add_argument(
        "--quick", action="store_true", help="default to seekgate and relay, 3 turns of 0.7 s, CPU only"
    )
    if parser.parse_args().quick:
        parser.set_defaults(
            contenders=["seekgate", "relay"], workloads=[*CPU_WORKLOADS], repeats=3, seconds=0.7
        )
    return parser.parse_args()


if __name__ == "__main__":
    sys.exit(main())
