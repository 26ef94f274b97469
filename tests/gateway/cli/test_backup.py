import asyncio
import json
import os
import resource
import subprocess
import sys
import time
from contextlib import aclosing

import pytest

from gateway.config.keys import hash_of, id_of
from gateway.store.connect import open_store
from gateway.store.operations import (
    ReadCounters,
    ReadSpace,
    ReadUsage,
    TryCharges,
    UsageCounts,
    WriteLedger,
    scoped_period,
)
from gateway.store.records import RecordMirror, Records
from policies.limits import Charge, current_total
from tests.gateway.store.fixtures import audit_lines, connect, redis_server, store, url  # noqa: F401
from tests.support.redis_server import running_redis

# ruff: noqa: F811 - the fixtures are imported


@pytest.fixture
def run(seekgate, config_file, url):
    config_file.write_text(json.dumps({"store": url, "providers": {}}))
    return lambda *arguments: asyncio.to_thread(seekgate, *arguments)


async def fill(store, number):
    now = time.time()
    usage = [UsageCounts(period, 600, {"requests": number}) for period in ("2020-01-01", "2100-01-01")]
    await store.run(WriteLedger("writer", number, usage, {"team": [(now, f"line {number}")]}, 10, 600))
    await store.run(TryCharges([[Charge("spend", "month", now + 600, number)]], now))
    await Records(store, "keys").write({f"key {number}": {}})
    await store.put("a: team\ud800", f"turn:{number}", bytes(range(256)) * 5000, 600)


async def contents(store):
    return {
        "usage": [await store.run(ReadUsage(period)) for period in ("2020-01-01", "2100-01-01")],
        "audit": await audit_lines(store, "team"),
        "spend": current_total((await store.run(ReadCounters(["spend"])))[0], time.time()),
        "keys": await Records(store, "keys").all(),
        "turns": await store.get_many("a: team\ud800", ["turn:1", "turn:2"]),
        "shares": (await store.run(ReadSpace())).shares,
    }


async def test_a_restore_takes_a_running_store_back_to_its_backup(run, store):
    await fill(store, 1)
    before, mirror = await contents(store), RecordMirror(store, "keys")
    assert (await run("backup", "backup.db")).code == 0
    await fill(store, 2)
    await mirror.refresh()
    assert (await run("restore", "backup.db", "--yes")).code == 0
    assert await contents(store) == before
    assert await mirror.refresh() == {"key 2": None}


async def test_a_restore_brings_no_revoked_key_back_and_is_audited(run, store, config_file, url, tmp_path):
    teams = {"support": {"keys": ["in-the-file", "${UNSET_KEY}"]}}
    config_file.write_text(json.dumps({"store": url, "teams": teams}))
    config_file.chmod(0o444)
    kept, revoked = [(await run("keys", "make", "--team", "support", "--json")).json["id"] for _ in range(2)]
    await run("backup", "backup.db")
    await run("keys", "make", "--team", "support")
    for key in (revoked, "in-the-file"):
        await run("keys", "revoke", key)
    assert (await run("restore", "backup.db", "--yes")).code == 0
    statuses = {key["id"]: key["status"] for key in (await run("keys", "list", "--revoked", "--json")).json}
    assert statuses[kept] == "active"
    assert statuses[revoked] == "revoked"
    assert statuses[id_of(hash_of("in-the-file"))] == "revoked"
    assert "store.restore" in (await run("audit", "--kind", "admin")).out
    assert not list(tmp_path.glob(".restoring*"))


@pytest.mark.parametrize("command", [["keys", "list"], ["usage"]])
async def test_a_command_keeps_to_the_stores_size_in_the_config(
    run, store, config_file, url, monkeypatch, command
):
    await fill(store, 1)
    monkeypatch.setattr("gateway.store.shares.DEFAULT_CAPACITY", 1000)
    config_file.write_text(json.dumps({"store": url, "store_max_mb": 10}))
    await store.aclose()
    assert (await run(*command)).code == 0
    async with aclosing(await open_store(url, {}, 10)) as reopened:
        assert await reopened.get("a: team\ud800", "turn:1")


async def test_a_backup_restores_to_a_new_store(run, store, url, connect, config_file, tmp_path):
    await fill(store, 1)
    await run("backup", "backup.db")
    new = f"sqlite://{tmp_path}/new/store.db" if url.startswith("sqlite") else url.replace("/0", "/1")
    config_file.write_text(json.dumps({"store": new}))
    await run("restore", "backup.db", "--yes")
    assert await contents(await connect(new)) == await contents(store)


async def test_a_backup_among_writes_is_of_one_instant(run, store):
    periods = "2100-01-01", scoped_period("1st team", "2100-01-01")

    async def count(numbers):
        for number in numbers:
            usage = [UsageCounts(period, 600, {"requests": 1}) for period in periods]
            await store.run(WriteLedger("writer", number, usage, {}, 10, 600))

    await count([1])
    counting = asyncio.create_task(count(range(2, 10**6)))
    await run("backup", "backup.db")
    counting.cancel()
    await store.get("team", "key")
    await run("restore", "backup.db", "--yes")
    assert (await store.run(ReadUsage(periods[0])))["requests"] > 0
    assert await store.run(ReadUsage(periods[0])) == await store.run(ReadUsage(periods[1]))


async def test_a_backup_is_private_and_replaces_a_file_only_when_told(run, store, tmp_path):
    (file := tmp_path / "backup.db").write_text("An earlier backup")
    assert "--force" in (await run("backup", "backup.db")).err
    assert (await run("backup", "backup.db", "--force", "--json")).json["bytes"] == file.stat().st_size
    assert file.stat().st_mode & 0o777 == 0o600


async def test_a_backup_that_runs_out_of_room_leaves_the_earlier_one(run, store, tmp_path):
    await fill(store, 1)
    (folder := tmp_path / "backups").mkdir()
    (folder / "backup.db").write_text("An earlier backup")
    done = await asyncio.to_thread(
        subprocess.run,
        [sys.executable, "-B", "-m", "gateway.cli", "backup", "backups/backup.db", "--force"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000)),
        capture_output=True,
    )
    assert b"No backup was written" in done.stderr
    assert {file.name: file.read_text() for file in folder.iterdir()} == {"backup.db": "An earlier backup"}


async def test_there_is_no_backup_of_a_store_that_does_not_exist(run, tmp_path):
    assert (await run("backup", "backup.db")).code == 1
    assert not list(tmp_path.glob("*.db*"))


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
async def test_the_store_is_not_replaced_by_its_own_backup(run, store):
    assert "the store itself" in (await run("backup", "store.db", "--force")).err


@pytest.mark.parametrize("size", [0, 50, 700_000])
async def test_a_backup_that_was_cut_short_changes_nothing(run, store, tmp_path, size):
    await fill(store, 1)
    await run("backup", "backup.db")
    await fill(store, 2)
    before = await contents(store)
    os.truncate(tmp_path / "backup.db", size)
    assert "damaged" in (await run("restore", "backup.db", "--yes")).err
    assert await contents(store) == before


@pytest.mark.parametrize("url", ["redis"], indirect=True)
async def test_a_backup_of_the_other_kind_is_refused(run, store, config_file):
    await run("backup", "backup.db")
    config_file.write_text("{}")
    assert "a backup of a Redis store" in (await run("restore", "backup.db", "--yes")).err


def test_doctor_warns_of_a_redis_that_evicts(seekgate, config_file, tmp_path, dead_address):
    with running_redis(tmp_path, "--maxmemory-policy", "allkeys-lru") as server:
        providers = {"searxng": {"base_url": f"http://{dead_address}"}}
        config_file.write_text(json.dumps({"store": server.url, "providers": providers}))
        check = seekgate("doctor", "--json").json["checks"][-1]
    assert check["status"] == "warning"
    assert "noeviction" in check["fix"]
