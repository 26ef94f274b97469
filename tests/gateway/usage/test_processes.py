"""Real worker processes on one store."""

import asyncio
import sys
from asyncio.subprocess import PIPE

import pytest

from gateway.usage import reports

WORKER = """
import asyncio, sys
from gateway.usage.metering import Metering
from gateway.limits.settings import LimitSettings
from gateway.telemetry.settings import ObservabilitySettings
from gateway.store.connect import open_store

async def main():
    print("imported", flush=True)
    input()
    metering = Metering(await open_store(sys.argv[1], {}), ObservabilitySettings())
    await metering.start()
    limits = LimitSettings(requests_per_minute=100)
    admissions = [metering.admit("support", limits, None, "chat", "req") for _ in range(125)]
    outcomes = await asyncio.gather(*admissions, return_exceptions=True)
    meters = [outcome for outcome in outcomes if not isinstance(outcome, Exception)]
    for meter in meters:
        meter.close(200)
    await metering.flush()
    print(len(meters), flush=True)
    # Writing without a pause could keep a slower worker from the lock until it took the store to be down.
    await asyncio.to_thread(input)
    while True:
        (await metering.admit("busy", LimitSettings(concurrent_requests=9), None, "chat", "req")).close(200)
        print("busy", flush=True)

asyncio.run(main())
"""


@pytest.fixture
async def workers(url):
    command = sys.executable, "-c", WORKER, url
    started = [await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE) for _ in range(4)]
    yield started
    await kill(started)


async def kill(workers):
    for worker in workers:
        if worker.returncode is None:
            worker.kill()
        await worker.communicate()


async def test_workers_that_start_at_once_admit_100_of_500_and_leave_a_whole_store_when_killed(
    workers, url, connect
):
    for worker in workers:
        await worker.stdout.readline()
    for worker in workers:
        worker.stdin.write(b"\n")
    assert sum([int(await worker.stdout.readline()) for worker in workers]) == 100
    for worker in workers:
        worker.stdin.write(b"\n")
    for worker in workers:
        await worker.stdout.readline()
    await kill(workers)
    [row] = await reports.usage(await connect(url), [], team="support")
    assert (row["requests"], row["refusals"]) == (500, 400)
