"""Seekgate beside a bare relay and LiteLLM, in one run against one stub model and search provider.

Every reply is checked, and the exit code is 1 if one was wrong. Trust only ratios from one run.
"""

import argparse
import contextlib
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

import uvloop

from benchmarks.comparison.contenders import CONTENDERS
from benchmarks.comparison.measure import FINAL_MEMORY, Bench, Effort, Results
from benchmarks.comparison.verdicts import print_report
from benchmarks.comparison.workloads import CPU_WORKLOADS, FIRST_TOKEN, START, WORKLOADS
from benchmarks.harness import meters, servers
from benchmarks.harness.load import open_session
from benchmarks.harness.processes import Server, SetupError, exit_on_sigterm
from benchmarks.harness.report import machine, progress

_TIMED_STARTS = ("seekgate", "relay", "litellm")


def main() -> int:
    options = _options()
    effort = Effort(options.repeats, options.seconds, options.concurrency)
    results = Results()
    exit_on_sigterm()
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="seekgate-benchmark-")))
        stub = stack.enter_context(servers.stub(folder / "stub"))
        running = _start(options.contenders, folder, stub, stack, results)
        uvloop.run(_run(options.workloads, stub, running, effort, results))
        if START in options.workloads:
            _time_starts([name for name in running if name in _TIMED_STARTS], folder, stub, effort, results)
    print(f"{machine()}. Medians of {effort.repeats} repeats, {effort.concurrency} requests at once.")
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
        bench = Bench(session, stub, running, effort, results)
        for name in workloads:
            if name in CPU_WORKLOADS:
                await bench.cpu(name, CPU_WORKLOADS[name])
            elif name == FIRST_TOKEN:
                await bench.first_token()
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
    parser.add_argument("--repeats", type=_positive, default=5, help="measured turns of each (default: 5)")
    parser.add_argument("--seconds", type=float, default=1.5, help="length of a turn (default: 1.5)")
    parser.add_argument("--concurrency", type=_positive, default=32, help="requests at once (default: 32)")
    parser.add_argument(
        "--quick", action="store_true", help="default to seekgate and relay, 3 turns of 0.7 s, CPU only"
    )
    if parser.parse_args().quick:
        parser.set_defaults(
            contenders=["seekgate", "relay"], workloads=[*CPU_WORKLOADS], repeats=3, seconds=0.7
        )
    return parser.parse_args()


def _positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


if __name__ == "__main__":
    sys.exit(main())
