import asyncio
import json
import shutil
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import aiohttp
import pytest

from tests.support.gateway import QUESTION, eventually, user
from tests.support.model import DONE, DROP, after, calls, chunk, says, search, streams
from tests.support.redis_server import running_redis
from tests.support.web import BERGEN
from tests.system.fleet import teams, until

pytestmark = pytest.mark.asyncio(loop_scope="module")


def held_at(gate, *ending):
    return streams(chunk(content="before"), gate, *(ending or (chunk(content="after"), chunk("stop"), DONE)))


async def last_event(stream):
    return (await stream.text()).rstrip().rpartition("data: ")[2]


def awaits_a_sign_of_life(supervisor):
    """It polls a worker's pipe then, and otherwise waits on a lock. Only Linux shows which."""
    waiting_in = Path(f"/proc/{supervisor.pid}/wchan")
    return not waiting_in.exists() or "poll" in waiting_in.read_text()


async def recorded_requests(fleet):
    return sum(row["requests"] for row in await fleet.report("usage"))


async def test_a_failing_upstream_or_provider_touches_only_its_own_requests(start, model, web):
    (worker,) = (await start(**teams(a={}))).workers
    gate, drop = asyncio.Event(), asyncio.Event()
    model.script(held_at(gate), held_at(drop, DROP), *[calls(search()), says("An answer.")] * 2)
    bystander, victim = await worker.begin_stream("a"), await worker.begin_stream("a")
    drop.set()
    assert "'local' dropped the connection" in json.loads(await last_event(victim))["error"]["message"]

    hits, web.hits = web.hits, "not what SearXNG sends"
    during = await worker.chat("a")
    web.hits = hits
    later = await worker.chat("a")
    assert [reply.json["seekgate"]["calls"][0]["status"] for reply in (during, later)] == ["failed", "ok"]
    gate.set()
    assert await last_event(bystander) == "[DONE]"


async def test_without_redis_chat_and_limits_go_on_and_nothing_is_lost(start, model, tmp_path):
    with running_redis(tmp_path) as redis:
        fleet = await start(store=redis.url, **teams(a={}, capped={"limits": {"requests_per_minute": 1}}))
        (worker,) = fleet.workers
        redis.kill()
        model.script(calls(search()), says("Snow."), says("Hello."))
        assert (await worker.chat("a")).message["content"] == "Snow."
        assert [(await worker.chat("capped")).status for _ in range(2)] == [200, 429]
        assert (await worker.get("/readyz")).json["status"] == "degraded"
        assert await worker.metric("seekgate_store_up") == 0

        redis.start()
        await eventually(lambda: f"{redis.url} is back" in fleet.log)
        assert (await worker.get("/readyz?strict")).status == 200
        model.script(calls(search()), says("Snow."), says("More."))
        await worker.chat("a", [*QUESTION, (await worker.chat("a")).message, user("More?")])
        assert BERGEN in model.results()[0]
        fleet.signal(signal.SIGTERM)
        assert await fleet.exit_codes() == [0]
        assert (await recorded_requests(fleet), fleet.log.count("is down")) == (5, 1)


async def test_a_killed_worker_takes_only_its_own_streams_and_is_replaced(start, model, tmp_path):
    fleet = await start(workers=2, **teams(a={}, capped={"limits": {"requests_per_minute": 1}}))
    doomed, survivor = fleet.workers
    gate = asyncio.Event()
    model.script(says("Hello."), held_at(gate), held_at(gate), says("Hello."))
    assert (await doomed.chat("capped")).status == 200
    lost, kept = await doomed.begin_stream("a"), await survivor.begin_stream("a")
    fleet.edit(store=f"sqlite://{tmp_path}/next.db", **teams(newcomer={}))
    await eventually(lambda: fleet.log.count("takes effect at the next start") == 2)

    doomed.process.suspend()
    await eventually(lambda: awaits_a_sign_of_life(doomed.process.parent()))
    doomed.process.kill()
    with pytest.raises(aiohttp.ClientPayloadError):
        await lost.text()
    gate.set()
    assert await last_event(kept) == "[DONE]"

    await fleet.connect()
    (replacement,) = [worker for worker in fleet.workers if worker.process != survivor.process]
    assert (await replacement.chat("capped")).status == 429, "it must share the others' store"
    assert (await replacement.chat("newcomer")).status == 200


async def test_a_killed_worker_leaves_the_gauge_and_keeps_its_counts(start, model):
    fleet = await start(workers=2, **teams(a={}))
    doomed, survivor = fleet.workers
    gate = asyncio.Event()
    model.script(says("Hello."), held_at(gate))
    await doomed.chat("a")
    stream = await doomed.begin_stream("a")

    async def counts_are(running):
        names = "seekgate_requests_total", "seekgate_running_requests"
        return [await survivor.metric(name, team="a") for name in names] == [1, running]

    await until(lambda: counts_are(1))
    doomed.process.kill()
    await until(lambda: counts_are(0))
    gate.set()
    stream.close()


async def test_workers_serve_after_their_metrics_folder_is_removed(start, model):
    fleet = await start(workers=2, **teams(a={}))
    (folder,) = fleet.folder.glob("seekgate-metrics-*")
    shutil.rmtree(folder)
    await eventually(folder.exists)
    model.script(says("Hello."))
    assert (await fleet.workers[0].chat("a")).status == 200


async def test_a_replacement_that_cannot_start_stops_no_other_worker(start, model, tmp_path):
    fleet = await start(workers=2, **teams(a={}))
    doomed, survivor = fleet.workers
    with closing(sqlite3.connect(tmp_path / "store.db")) as store:
        (version,) = store.execute("PRAGMA user_version").fetchone()
        store.execute(f"PRAGMA user_version = {version + 1}")
        doomed.process.kill()
        await eventually(lambda: "failed to start" in fleet.log, 40)
        store.execute(f"PRAGMA user_version = {version}")
    await fleet.connect()
    model.script(*[says("Hello.")] * 2)
    assert [(await worker.chat("a")).status for worker in fleet.workers] == [200, 200]
    assert survivor.process in [worker.process for worker in fleet.workers]


async def test_after_kill_9_a_new_gateway_has_the_memory_limits_and_usage(start, model):
    settings = teams(a={"limits": {"requests_per_minute": 2}})
    fleet = await start(**settings)
    model.script(calls(search()), says("Snow."), says("More."))
    history = [*QUESTION, (await fleet.workers[0].chat("a")).message, user("More?")]
    await until(lambda: recorded_requests(fleet))
    fleet.signal(signal.SIGKILL)
    await fleet.exit_codes()

    (worker,) = (await start(**settings)).workers
    assert [(await worker.chat("a", history)).status for _ in range(2)] == [200, 429]
    assert BERGEN in model.results()[0]


@pytest.mark.parametrize("workers", [1, 2])
async def test_sigterm_finishes_streams_within_its_time_and_loses_no_usage(start, model, workers):
    fleet = await start(workers=workers, server={"shutdown_seconds": 2}, **teams(a={}))
    first, last = fleet.workers[0], fleet.workers[-1]
    gate, never = asyncio.Event(), asyncio.Event()
    model.script(held_at(gate), held_at(never), after(never, says("Too late.")))
    quick, endless = await first.begin_stream("a"), await last.begin_stream("a")
    waiting = asyncio.create_task(last.chat("a"))
    await eventually(lambda: len(model.requests) == 3)
    fleet.signal(signal.SIGTERM)
    await eventually(lambda: all(each.status != "LISTEN" for each in first.process.net_connections()))
    gate.set()
    assert await last_event(quick) == "[DONE]"
    assert await fleet.exit_codes() == [0]
    assert await recorded_requests(fleet) == 3
    assert "shutting down" in json.loads(await last_event(endless))["error"]["message"]
    assert ((await waiting).status, (await waiting).json["error"]["code"]) == (503, "shutting_down")
    assert "Traceback" not in fleet.log
