import asyncio
import random
import time

import pytest

from gateway.store.connect import open_store
from gateway.store.operations import (
    ReadCounters,
    ReadUsage,
    ScanAuditLog,
    StoreError,
    Take,
    TryCharges,
    UsageCounts,
    WriteLedger,
)
from gateway.store.store import MAX_VALUE_BYTES
from policies.limits import Charge, current_total, try_charges
from tests.gateway.store.fixtures import audit_lines

ODD_NAMES = [
    "a",
    "A",
    "a:b",
    "a*",
    "*",
    "[a]",
    "a?",
    "a\\",
    "a%",
    "a%3Ab",
    "_",
    "'",
    "",
    "a\0b",
    "チーム",
    "\ud800",
]


def batch(sequence, usage=(), audit_logs=None, keep_lines=100, keep_seconds=600):
    return WriteLedger("writer", sequence, usage, audit_logs or {}, keep_lines, keep_seconds)


async def test_another_connection_sees_puts_and_deletes(url, store, connect):
    other = await connect(url)
    await store.put("team", "binary", bytes(range(256)), 60)
    await store.put("team", "empty", b"", 60)
    assert await other.get_many("team", ["empty", "none", "binary"]) == [b"", None, bytes(range(256))]
    await other.delete("team", "binary")
    assert await store.get("team", "binary") is None
    assert await store.get_many("team", []) == []


async def test_one_connection_alone_takes_an_entry(url, store, connect):
    other = await connect(url)
    await store.put("team", "key", b"1", 60)
    taken = await asyncio.gather(*(each.run(Take("team", "key")) for each in (store, other) * 5))
    assert taken.count(True) == 1


async def test_an_expired_entry_cannot_be_taken(store):
    await store.put("team", "key", b"1", 0.01)
    await asyncio.sleep(0.05)
    assert not await store.run(Take("team", "key"))


async def test_an_entry_expires(store):
    await store.put("team", "key", b"old", float("inf"))
    assert await store.get("team", "key") == b"old"
    await store.put("team", "key", b"new", 0.01)
    await asyncio.sleep(0.05)
    assert await store.get("team", "key") is None


async def test_extending_tells_which_entries_exist(store):
    keys = [str(number) for number in range(1200)]
    await store.put("team", "1100", b"", 60)
    await store.put("other", "7", b"", 60)
    assert await store.extend("team", keys, 60) == [key == "1100" for key in keys]


async def test_extending_lengthens_a_life_and_never_shortens_one(store):
    await store.put("team", "long", b"1", 60)
    await store.extend("team", ["long"], 0.01)
    await store.put("team", "short", b"2", 0.3)
    [was_in_time] = await store.extend("team", ["short"], float("inf"))
    await asyncio.sleep(0.35)
    assert await store.get_many("team", ["long", "short"]) == [b"1", b"2" if was_in_time else None]


async def test_extending_does_not_revive_an_entry(store):
    await store.put("team", "key", b"old", 0.01)
    await asyncio.sleep(0.05)
    assert await store.extend("team", ["key"], 60) == [False]


@pytest.mark.parametrize(("size", "ttl"), [(MAX_VALUE_BYTES + 1, 60), (1, 0)])
async def test_a_value_that_cannot_be_kept_leaves_no_stale_one(store, size, ttl):
    await store.put("team", "key", b"old", 60)
    await store.put("team", "key", b"x" * size, ttl)
    assert await store.get("team", "key") is None
    assert store.ready()


async def test_thousands_of_operations_at_once_each_get_their_own_answer(store):
    keys = [str(number) for number in range(2500)]
    await asyncio.gather(*(store.put("team", key, key.encode(), 60) for key in keys))
    values = [key.encode() for key in keys]
    assert await asyncio.gather(*(store.get("team", key) for key in keys)) == values
    assert await store.get_many("team", keys) == values
    assert await store.purge("team") == 2500


async def test_a_cancelled_read_disturbs_no_other(store):
    await store.put("team", "key", b"value", 60)
    reads = [asyncio.create_task(store.get("team", key)) for key in ("none", "key")]
    await asyncio.sleep(0)
    reads[0].cancel()
    assert await reads[1] == b"value"


async def test_purge_erases_exactly_one_scope_whatever_its_name(store):
    for number, name in enumerate(ODD_NAMES):
        await store.put(name, "b:c", b"x", 60)
        await store.put(name, "c", b"x", 60)
        await store.run(batch(number, audit_logs={name: [(time.time(), f"line {number}")]}))
    for number, name in enumerate(ODD_NAMES):
        assert await audit_lines(store, name) == [f"line {number}"]
        assert await store.purge(name) == 3
        assert await store.get(name, "c") is None
    assert await audit_lines(store, None) == []


async def test_a_batch_sent_twice_counts_once(store):
    usage = [UsageCounts("day", 60, {'["a\\u0000", "é"]': 3_000_000_000})]
    for sequence in (1, 1, 2):
        await store.run(batch(sequence, usage))
    assert await store.run(ReadUsage("day")) == {'["a\\u0000", "é"]': 6_000_000_000}
    assert await store.run(ReadUsage("other day")) == {}


async def test_a_busy_scope_pushes_out_only_its_own_lines(store):
    now = time.time()
    await store.run(batch(1, audit_logs={"quiet": [(now - 50, "quiet")]}))
    await store.run(batch(2, audit_logs={"busy": [(now - 40 + n, str(n)) for n in range(30)]}, keep_lines=3))
    assert await audit_lines(store, None) == ["29", "28", "27", "quiet"]
    assert (await store.run(ScanAuditLog(None, 0, 2**40, 1)))[0] == ["29", "28"]


async def test_old_lines_and_usage_counts_go(store):
    lines = {"team": [(time.time() - 700, "old"), (time.time(), "new")]}
    await store.run(batch(1, [UsageCounts("day", 0.01, {"requests": 1})], lines))
    await asyncio.sleep(0.05)
    assert await audit_lines(store, "team") == ["new"]
    assert await store.run(ReadUsage("day")) == {}


async def test_the_store_applies_charges_as_the_policy_does(store):
    pick, counters, now = random.Random(5), {}, 1_900_000_000.0

    def charge():
        limit, expires = pick.choice([None, 0, 3, 8]), now + pick.randint(20, 90)
        return Charge(
            pick.choice("abc"), pick.choice("wxyz"), expires, pick.randint(0, 3), limit, pick.random() < 0.2
        )

    for _ in range(200):
        now += pick.choice([0, 0.25, 7, 30])
        charge_sets = [[charge() for _ in range(pick.randint(0, 3))] for _ in range(4)]
        assert await store.run(TryCharges(charge_sets, now)) == [
            try_charges(counters, charges, now) for charges in charge_sets
        ]
        stored = await store.run(ReadCounters(list("abc")))
        assert [current_total(counter, now) for counter in stored] == [
            current_total(counters.get(key, {}), now) for key in "abc"
        ]


async def test_closing_finishes_queued_writes_and_then_reads_miss(url, store, connect):
    writing = asyncio.create_task(store.put("team", "key", b"value", 60))
    await asyncio.sleep(0)
    await store.aclose()
    await writing
    assert await store.get("team", "key") is None
    assert await (await connect(url)).get("team", "key") == b"value"


@pytest.mark.parametrize(
    "address",
    ["postgres://u:hunter2@127.0.0.1/db", "sqlite://", "redis://:hunter2/x@127.0.0.1", "redis://u:hunter2"],
)
async def test_a_bad_address_is_explained_without_its_password(address):
    with pytest.raises(StoreError, match="`store`") as raised:
        await open_store(address, {})
    assert "hunter2" not in str(raised.value)


async def test_writes_that_nobody_waits_for_are_read_at_once_and_outlast_a_close(url, connect):
    store = await connect(url)
    for key in "abc":
        store.put_soon("team", key, key.encode(), 60)
    assert await store.get("team", "b") == b"b"
    store.put_soon("team", "d", b"d", 60)
    await store.aclose()
    assert await (await connect(url)).get_many("team", "acd") == [b"a", b"c", b"d"]
