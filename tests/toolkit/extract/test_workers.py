import asyncio
import os
import subprocess
import sys

import psutil
import pytest

from tests.support.gateway import eventually
from tests.toolkit.extract.processes import has_ended
from toolkit.extract.settings import ExtractSettings
from toolkit.extract.types import Unreadable
from toolkit.extract.workers.pool import WorkerPool

# No `if __name__ == "__main__"` guard, as in a user's first script.
SCRIPT = """
import asyncio, os
from toolkit.extract.settings import ExtractSettings
from toolkit.extract.workers.pool import WorkerPool

async def main():
    workers = WorkerPool(ExtractSettings(workers=1))
    print(await workers.run("os:getpid"), flush=True)
    await workers.run("builtins:exec", f"import os, time; os.kill({os.getpid()}, 9); time.sleep(60)")

asyncio.run(main())
"""


@pytest.fixture
async def make_workers():
    made = []

    def make(**settings):
        made.append(WorkerPool(ExtractSettings(**{"workers": 1} | settings)))
        return made[-1]

    yield make
    for workers in made:
        await workers.aclose()


async def ends(pid):
    await eventually(lambda: has_ended(pid), seconds=10)


async def test_a_worker_starts_on_first_use_is_reused_and_ends_on_close(make_workers):
    before = psutil.Process().children()
    workers = make_workers()
    assert psutil.Process().children() == before

    pid = await workers.run("os:getpid")
    assert await workers.run("os:getpid") == pid != os.getpid()
    await workers.aclose()
    assert not psutil.pid_exists(pid)


async def test_a_worker_has_no_secrets_and_a_lower_priority(make_workers, monkeypatch):
    monkeypatch.setenv("TAVILY_API_KEY", "secret")
    workers = make_workers()
    assert await workers.run("os:getenv", "TAVILY_API_KEY") is None
    assert await workers.run("os:nice", 0) == min(os.nice(0) + 10, 19)


@pytest.mark.parametrize(
    ("job", "cause"),
    [
        (("os:abort",), "crashed"),
        (("re:fullmatch", "(a+)+b", "a" * 60), "timed out after 0.2 s"),
        (("builtins:bytearray", 2**30), "too much memory"),
        (("builtins:int", "page text"), r"could not be parsed \(ValueError\)$"),
    ],
)
async def test_a_job_that_goes_wrong_fails_alone(make_workers, job, cause):
    workers = make_workers(parse_seconds=0.2, worker_memory_mb=256)
    with pytest.raises(Unreadable, match=cause):
        await workers.run(*job)
    assert await workers.run("builtins:len", "next") == 4


async def test_a_job_that_prints_does_not_garble_its_reply(make_workers):
    assert await make_workers().run("os:write", 1, b"noise") == 5


async def test_a_worker_that_died_while_idle_is_replaced(make_workers):
    workers = make_workers()
    pid = await workers.run("os:getpid")
    psutil.Process(pid).kill()
    await ends(pid)
    assert await workers.run("os:getpid") != pid


async def test_a_cancelled_call_frees_its_worker(make_workers, monkeypatch):
    monkeypatch.setattr("toolkit.extract.workers.pool.GRACE_SECONDS", 0.05)
    workers = make_workers()
    pid = await workers.run("os:getpid")
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(workers.run("time:sleep", 600), 0.05)
    assert await workers.run("os:getpid") != pid
    assert not psutil.pid_exists(pid)


async def test_a_cancelled_call_that_ends_soon_costs_no_new_worker(make_workers, monkeypatch):
    monkeypatch.setattr("toolkit.extract.workers.pool.GRACE_SECONDS", 60)
    workers = make_workers()
    pid = await workers.run("os:getpid")
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(workers.run("time:sleep", 0.2), 0.02)
    assert await workers.run("os:getpid") == pid


async def test_closing_ends_a_cancelled_call(make_workers, monkeypatch):
    monkeypatch.setattr("toolkit.extract.workers.pool.GRACE_SECONDS", 600)
    workers = make_workers()
    pid = await workers.run("os:getpid")
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(workers.run("time:sleep", 600), 0.02)
    await workers.aclose()
    assert not psutil.pid_exists(pid)


async def test_an_idle_worker_leaves(make_workers):
    await ends(await make_workers(worker_idle_seconds=0.05).run("os:getpid"))


async def test_a_busy_worker_ends_with_its_parent_whose_script_it_never_runs(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(SCRIPT)
    done = await asyncio.to_thread(subprocess.run, [sys.executable, script], capture_output=True, check=False)
    (pid,) = done.stdout.split()
    await ends(int(pid))


@pytest.mark.parametrize("slow", [False, True])
async def test_one_teams_jobs_leave_a_worker_for_another_team(make_workers, slow):
    workers = make_workers(workers=3)
    jobs = [asyncio.create_task(workers.run("time:sleep", 600, scope="a", slow=slow)) for _ in range(5)]
    await asyncio.sleep(0)
    try:
        assert await workers.run("builtins:len", "next", scope="b", slow=slow) == 4
    finally:
        for task in jobs:
            task.cancel()
        await asyncio.wait(jobs)


async def test_slow_jobs_leave_a_worker_for_the_others(make_workers):
    workers = make_workers(workers=3)
    slow = [asyncio.create_task(workers.run("time:sleep", 600, slow=True)) for _ in range(3)]
    await asyncio.sleep(0)
    try:
        assert await asyncio.wait_for(workers.run("builtins:len", "next"), 20) == 4
    finally:
        for task in slow:
            task.cancel()
        await asyncio.wait(slow)
