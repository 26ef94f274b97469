"""What clients see when a model server, a provider, Redis, a worker or the gateway is killed under load.

Every reply is checked, and the exit code is 1 if a promise was broken.
"""

import argparse
import asyncio
import contextlib
import re
import shutil
import sqlite3
import subprocess
import sys
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import aiohttp
import orjson
import psutil
import uvloop

from benchmarks.harness import servers, tool_calls
from benchmarks.harness.apis import CHAT, Json
from benchmarks.harness.load import Asker, Client, Manner, Workload, WrongReplyError, get_json, open_session
from benchmarks.harness.processes import ROOT, Server, serve, tree, workspace
from benchmarks.harness.report import print_machine, print_table

_WORKLOADS = {
    "plain": Workload(words=10, pause_ms=2),
    "stream": Workload(words=30, pause_ms=50, streamed=True),
    "search": Workload(words=10, pause_ms=2, hits=5),
}
_USERS = 8
_PHASE_SECONDS = 3
_CLOSED = "connection closed or refused"
_UNKNOWN = "its outcome is unknown"


@dataclass(frozen=True, slots=True)
class Outcome:
    kind: str
    began: float
    ended: float
    error: str | None


@dataclass(slots=True)
class Trial:
    folder: Path
    stack: contextlib.ExitStack
    session: aiohttp.ClientSession
    outcomes: list[Outcome] = field(default_factory=list)
    promises: dict[str, bool] = field(default_factory=dict)

    def stub(self, name: str) -> Server:
        return self.stack.enter_context(servers.stub(self.folder / name))

    def gateway(self, stub: Server, workers: int = 1, **settings: Any) -> Server:
        config = servers.stub_config(stub.url, {"limits": servers.UNREACHED_LIMITS}) | settings
        return self.stack.enter_context(servers.seekgate(self.folder / "seekgate", config, workers=workers))

    def clients(self, gateway: Server, suffix: str = "", **fields: str) -> dict[str, Client]:
        api = replace(CHAT, text=_unless_failed(CHAT.text), delta=_unless_failed(CHAT.delta))
        manner = Manner(api, fields)
        return {kind + suffix: Client(self.session, gateway.url, manner, w) for kind, w in _WORKLOADS.items()}

    def with_tools(self, workers: int = 1) -> tuple[Server, Server, dict[str, Asker]]:
        """A gateway with a tool server, approvals and evidence, that server, and a client for each."""
        stub, library = self.stack.enter_context(tool_calls.backends(self.folder))
        gateway = self.gateway(stub, workers, **tool_calls.config(stub, library))
        calls = {
            "tool": tool_calls.report(1),
            "approval": tool_calls.payment(pause_ms=500),
            "evidence": tool_calls.evidence(2),
            "file": tool_calls.file(stub, "pdf", 2),
        }
        callers = {
            kind: tool_calls.ToolCaller(self.session, gateway.url, "chat", c) for kind, c in calls.items()
        }
        return gateway, library, dict(callers)

    @contextlib.asynccontextmanager
    async def load(self, clients: Mapping[str, Asker]) -> AsyncIterator[None]:
        """Users of each kind keep asking, from a while before the block to its end."""
        stop = asyncio.Event()

        async def user(kind: str) -> None:
            while not stop.is_set():
                began, error = time.monotonic(), await _failure(clients[kind])
                self.outcomes.append(Outcome(kind, began, time.monotonic(), error))
                await asyncio.sleep(0.05)

        async with asyncio.TaskGroup() as users:
            for kind in [*clients] * _USERS:
                users.create_task(user(kind))
            await asyncio.sleep(_PHASE_SECONDS)
            yield
            stop.set()

    async def outage(self, server: Server, ready_path: str | None = "/healthz") -> float:
        """Kill a server, and start it again on its port after a while. Returns when it was back."""
        server.process.kill()
        await asyncio.sleep(_PHASE_SECONDS)
        command = [str(part) for part in server.process.args]  # type: ignore[union-attr]
        env = {"PYTHONPATH": str(ROOT)}
        again = serve(command, server.port, server.log.parent, ready_path=ready_path, env=env)
        await asyncio.to_thread(self.stack.enter_context, again)
        back = time.monotonic()
        await asyncio.sleep(_PHASE_SECONDS)
        return back

    def expect_errors(self, kinds: set[str], pattern: str, until: float) -> None:
        failed = [outcome for outcome in self.outcomes if outcome.error]
        later = [outcome for outcome in self.outcomes if outcome.began > until]
        self.promises["Only the affected kinds fail"] = {outcome.kind for outcome in failed} <= kinds
        clear = all(re.search(pattern, outcome.error or "") for outcome in failed)
        self.promises[f"Each of {len(failed)} failures is of the expected sort"] = bool(failed) and clear
        resumed = {outcome.kind for outcome in later} >= kinds and not any(each.error for each in later)
        self.promises[f"Service resumes: all {len(later)} later requests succeed"] = resumed

    def answered(self, until: float = float("inf")) -> int:
        return sum(not outcome.error and outcome.ended <= until for outcome in self.outcomes)

    def recorded_requests(self) -> int:
        home = self.folder / "seekgate"
        command = [str(servers.SEEKGATE), "usage", "--json", "--config", str(home / "seekgate.yaml")]
        rows = orjson.loads(subprocess.check_output(command, env={"HOME": str(home)}))
        return sum(row["requests"] for row in rows)


async def upstream(trial: Trial) -> None:
    """One of two model servers is killed, and started again."""
    healthy, doomed = trial.stub("healthy"), trial.stub("doomed")
    models = {"stub": {"base_url": f"{healthy.url}/v1"}, "doomed": {"base_url": f"{doomed.url}/v1"}}
    models["covered"] = {"base_url": f"{doomed.url}/v1", "fallbacks": ["stub"]}  # type: ignore[dict-item]
    gateway = trial.gateway(healthy, models=models)
    affected = trial.clients(gateway, ", dead model", model="doomed")
    covered = trial.clients(gateway, ", with a fallback", model="covered")
    async with trial.load(trial.clients(gateway) | affected | covered):
        back = await trial.outage(doomed)
    kinds = {*affected, "stream, with a fallback"}  # a stream that has begun cannot change model
    trial.expect_errors(kinds, "The upstream of model '(doomed|covered)' (dropped|cannot be reached)", back)


async def deployment(trial: Trial) -> None:
    """One of a model's three deployments is killed, and started again."""
    stubs = [trial.stub(f"gpu{number}") for number in range(3)]
    gateway = trial.gateway(stubs[0], models={"stub": {"base_url": [f"{each.url}/v1" for each in stubs]}})
    async with trial.load(trial.clients(gateway)):
        served = (await get_json(trial.session, f"{stubs[2].url}/counts"))["model"]
        killed = time.monotonic()
        await trial.outage(stubs[2])
    trial.promises[f"It had taken {served} requests"] = served > 0
    failed = [outcome for outcome in trial.outcomes if outcome.error]
    had_begun = all(outcome.kind == "stream" and outcome.began < killed for outcome in failed)
    trial.promises[f"Each of {len(failed)} failures is a stream that had begun"] = had_begun


async def provider(trial: Trial) -> None:
    """The only search provider is killed, and started again."""
    doomed = trial.stub("doomed")
    gateway = trial.gateway(trial.stub("model"), providers={"searxng": {"base_url": doomed.url}})
    async with trial.load(trial.clients(gateway)):
        back = await trial.outage(doomed)
    trial.expect_errors({"search"}, "answered, and reported a failed search", back)


async def redis(trial: Trial) -> None:
    """Redis is killed, and started again empty."""
    store = trial.stack.enter_context(servers.redis(trial.folder / "redis"))
    gateway = trial.gateway(trial.stub("stub"), store=store.url.replace("http", "redis"))
    states = []
    async with trial.load(trial.clients(gateway)):
        killed = time.monotonic()
        outage = asyncio.create_task(trial.outage(store, ready_path=None))
        while not outage.done():
            await asyncio.wait([outage], timeout=0.2)
            states.append((await get_json(trial.session, f"{gateway.url}/readyz"))["status"])
    await asyncio.sleep(1)
    trial.promises["No request fails"] = trial.answered() == len(trial.outcomes)
    trial.promises["/readyz says degraded, then ready"] = "degraded" in states and states[-1] == "ready"
    log = gateway.log.read_text()
    trial.promises["The log says down once, and back once"] = (
        log.count("is down") == log.count('is back"') == 1
    )
    since, recorded = trial.answered() - trial.answered(killed), trial.recorded_requests()
    trial.promises[f"The new Redis has {recorded} requests, for {since} since the kill"] = recorded >= since


async def worker(trial: Trial) -> None:
    """The busier of two workers is killed."""
    gateway = trial.gateway(trial.stub("stub"), workers=2)
    async with trial.load(trial.clients(gateway)):
        await asyncio.sleep(_PHASE_SECONDS)
        victim = max(_workers(gateway), key=lambda each: len(each.net_connections()))
        held = sum(connection.laddr.port == gateway.port for connection in victim.net_connections()) - 1
        victim.kill()
        killed = time.monotonic()
        await asyncio.sleep(2 * _PHASE_SECONDS)
    trial.expect_errors({*_WORKLOADS}, _CLOSED, killed + 0.1)
    failed = len(trial.outcomes) - trial.answered()
    trial.promises[f"No more fail than the {held} connections that it held"] = failed <= held
    trial.promises["It is replaced"] = len(_workers(gateway)) == 2 and victim not in _workers(gateway)


async def approval(trial: Trial) -> None:
    """One of two workers is killed while approved calls run, and their clients send the approvals again."""
    gateway, library, clients = trial.with_tools(workers=2)
    async with trial.load(clients):
        await asyncio.sleep(_PHASE_SECONDS)
        max(_workers(gateway), key=lambda each: len(each.net_connections())).kill()
        killed = time.monotonic()
        await asyncio.sleep(3 * _PHASE_SECONDS)
    trial.expect_errors({*clients}, f"{_CLOSED}|{_UNKNOWN}", killed + 0.1)
    payments = await get_json(trial.session, f"{library.url}/payments")
    repeated = sum(_UNKNOWN in (outcome.error or "") for outcome in trial.outcomes)
    trial.promises[f"{repeated} approvals were sent again after their calls had begun"] = repeated > 0
    trial.promises[f"None of {len(payments)} calls ran twice"] = len(payments) == len(set(payments))


async def tool_server(trial: Trial) -> None:
    """An MCP server is killed, and started again."""
    _, library, clients = trial.with_tools()
    async with trial.load(clients):
        back = await trial.outage(library)
    trial.expect_errors({"tool", "approval"}, "the server library (broke off|cannot be reached)", back)


async def parser(trial: Trial) -> None:
    """Every parser worker is killed."""
    gateway, _, clients = trial.with_tools()
    async with trial.load(clients):
        await asyncio.sleep(_PHASE_SECONDS)
        parsers = tree(gateway.process.pid)[1:]
        for process in parsers:
            process.kill()
        await asyncio.sleep(2 * _PHASE_SECONDS)
    failed = [outcome.kind for outcome in trial.outcomes if outcome.error]
    trial.promises["Only reads fail"] = set(failed) <= {"file", "evidence"}
    trial.promises[f"{len(failed)} fail, for {len(parsers)} parsers"] = len(failed) <= len(parsers) > 0


async def sigkill(trial: Trial) -> None:
    """Every process of a gateway with two workers on SQLite gets `kill -9`."""
    gateway = trial.gateway(trial.stub("stub"), workers=2)
    async with trial.load(trial.clients(gateway)):
        await asyncio.sleep(_PHASE_SECONDS)
        processes = tree(gateway.process.pid)
        left_behind = {each.environ().get("PROMETHEUS_MULTIPROC_DIR") for each in processes} - {None}
        for process in processes:
            process.kill()
        killed = time.monotonic()
    for folder in left_behind:
        shutil.rmtree(folder)
    due, recorded, answered = trial.answered(killed - 1), trial.recorded_requests(), trial.answered()
    promise = f"Usage has {recorded} of {answered} requests, of which {due} ended over a second before"
    trial.promises[promise] = 0 < due <= recorded <= len(trial.outcomes)
    with contextlib.closing(sqlite3.connect(next(trial.folder.rglob("store.db")))) as store:
        trial.promises["The store is whole"] = store.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


async def sigterm(trial: Trial) -> None:
    """A gateway with two workers on SQLite gets SIGTERM."""
    gateway = trial.gateway(trial.stub("stub"), workers=2)
    async with trial.load(trial.clients(gateway)):
        await asyncio.sleep(_PHASE_SECONDS)
        gateway.process.terminate()
        signalled = time.monotonic()
        trial.promises["It exits with 0"] = await asyncio.to_thread(gateway.process.wait, 30) == 0
    running = [outcome for outcome in trial.outcomes if outcome.began < signalled < outcome.ended]
    finished = bool(running) and not any(outcome.error for outcome in running)
    trial.promises[f"All {len(running)} running requests finish"] = finished
    recorded, answered = trial.recorded_requests(), trial.answered()
    trial.promises[f"Usage has {recorded} of {answered} requests"] = recorded == answered


def _workers(gateway: Server) -> list[psutil.Process]:
    children = psutil.Process(gateway.process.pid).children()
    return [each for each in children if "spawn_main" in " ".join(each.cmdline())]


def _unless_failed(read: Callable[[Json], str]) -> Callable[[Json], str]:
    def checked(body: Json) -> str:
        if "error" in body:
            raise WrongReplyError(f"error event: {body['error']['message']}")
        if any(call["status"] == "failed" for call in body.get("seekgate", {}).get("calls", ())):
            raise WrongReplyError("answered, and reported a failed search")
        return read(body)

    return checked


async def _failure(client: Asker) -> str | None:
    try:
        await client.ask()
    except WrongReplyError as error:
        return re.sub(r'\{"error":\{"message":"([^"]*)".*', r"\1", str(error))
    except aiohttp.ClientError:
        return _CLOSED
    return None


SCENARIOS = {
    each.__name__: each
    for each in (
        upstream,
        deployment,
        provider,
        redis,
        worker,
        approval,
        tool_server,
        parser,
        sigkill,
        sigterm,
    )
}


async def _run(name: str, folder: Path) -> bool:
    """Whether every promise was kept."""
    with contextlib.ExitStack() as stack:
        async with open_session() as session:
            trial = Trial(folder, stack, session)
            await SCENARIOS[name](trial)
    counts = Counter((outcome.kind, outcome.error or "whole answer") for outcome in trial.outcomes)
    rows = [[kind, f"{count:,}", result] for (kind, result), count in sorted(counts.items())]
    print_table(f"{name}: {SCENARIOS[name].__doc__}", ["Kind", "Requests", "Result"], rows)
    print()
    for promise, kept in trial.promises.items():
        print(f"- {'kept' if kept else 'BROKEN'}: {promise}")
    return all(trial.promises.values())


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.failures", description=__doc__)
    parser.add_argument("-s", "--scenarios", nargs="+", choices=SCENARIOS, default=[*SCENARIOS])
    options = parser.parse_args()
    print_machine()
    with workspace() as folder:
        passed = [uvloop.run(_run(name, folder / name)) for name in options.scenarios]
    print(f"\n{_USERS} users of each kind.")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
