import asyncio
import random
import time

import pytest

from gateway.store.operations import (
    Maintain,
    Put,
    ReadCounters,
    ReadSpace,
    ReadUsage,
    Take,
    TryCharges,
    UsageCounts,
    WriteLedger,
)
from gateway.store.records import Records
from gateway.store.shares import ENTRY_OVERHEAD
from policies.limits import Charge, current_total
from tests.gateway.store.fixtures import until
from tests.support.model import says
from tests.support.redis_server import running_redis

PHOTO = b"x" * 50_000
"""Twenty of these fill the store."""


@pytest.fixture
async def small(url, connect):
    return await connect(url, max_mb=1)


async def flood(store, team, count=60, value=PHOTO):
    for number in range(count):
        await store.put(team, str(number), value, 600 + number)


async def kept(store, team, count=60):
    values = await store.get_many(team, [str(number) for number in range(count)])
    return [number for number, value in enumerate(values) if value]


async def write_durable_data(store):
    await Records(store, "keys").write({"key": {"team": "sales"}})
    await store.run(TryCharges([[Charge("spend", "month", time.time() + 60, 7)]], time.time()))
    await store.run(WriteLedger("writer", 1, [UsageCounts("day", 60, {"requests": 3})], {}, 10, 600))
    await store.put("support", "approval", b"1", 60)


async def assert_durable_data_is_whole(store):
    assert await store.run(Take("support", "approval"))
    assert await Records(store, "keys").all() == {"key": {"team": "sales"}}
    assert current_total((await store.run(ReadCounters(["spend"])))[0], time.time()) == 7
    assert await store.run(ReadUsage("day")) == {"requests": 3}


async def test_a_lone_team_fills_the_store_and_keeps_its_newest(small):
    await flood(small, "support")
    assert await kept(small, "support") == list(range(40, 60))


async def test_a_flood_spares_another_teams_older_entries(small):
    await flood(small, "sales", 8)
    await flood(small, "support")
    assert await kept(small, "sales") == list(range(8))


async def test_a_newcomer_gets_its_share_of_a_full_store(small):
    await flood(small, "support")
    await flood(small, "sales")
    assert len(await kept(small, "sales")) == pytest.approx(10, abs=1)
    assert len(await kept(small, "support")) == pytest.approx(10, abs=1)


async def test_a_flood_spares_records_counters_usage_and_marks(small):
    await write_durable_data(small)
    await flood(small, "support")
    await assert_durable_data_is_whole(small)


async def test_marks_alone_cannot_overfill_the_store(small):
    await asyncio.gather(*(small.put("support", str(number), b"1", 60) for number in range(4000)))
    assert (await small.run(ReadSpace())).shares["support"].size <= 2**20


async def test_an_entry_that_was_extended_goes_last(small):
    await flood(small, "support", 15)
    await small.extend("support", ["0"], 6000)
    for number in range(15, 60):
        await small.put("support", str(number), PHOTO, 600 + number)
    assert await kept(small, "support") == [0, *range(41, 60)]


async def test_displacement_is_counted_and_logged_once(small, caplog):
    await flood(small, "support")
    assert (await small.run(ReadSpace())).shares["support"].displaced == 40
    [line] = caplog.messages
    assert "team support is over its share" in line


async def test_an_entry_larger_than_the_store_harms_no_other_team(small):
    await flood(small, "sales", 8)
    await small.put("support", "huge", b"x" * 2_000_000, 600)
    assert await small.get("support", "huge") is None
    assert await kept(small, "sales") == list(range(8))


async def test_a_lower_limit_applies_to_what_is_stored(url, connect):
    await flood(await connect(url), "support")
    assert await kept(await connect(url, max_mb=1), "support") == list(range(40, 60))


async def test_sizes_follow_replacing_deleting_purging_and_expiry(store):
    chance, sizes = random.Random(1), {}
    for _ in range(200):
        key, size = chance.choice("abcdef"), chance.randrange(1, 5000)
        if chance.random() < 0.3:
            await store.delete("support", key)
            sizes.pop(key, None)
        else:
            await store.put("support", key, b"x" * size, 600)
            sizes[key] = size + ENTRY_OVERHEAD
    await flood(store, "purged", 3)
    await store.purge("purged")
    await store.run(Put("expired", "key", PHOTO, 0.001))
    await store.run(Put("expired", "mark", b"1", 0.001))

    async def sizes_agree():
        await store.run(Maintain())
        shares = (await store.run(ReadSpace())).shares
        found = {team: share.size for team, share in shares.items() if share.size and team != "(store)"}
        return found == {"support": sum(sizes.values())}

    await until(sizes_agree)


@pytest.mark.parametrize("policy", ["noeviction", "volatile-lru", "allkeys-lru"])
@pytest.mark.parametrize("size", [20_000, 3_000_000, 7_000_000])
async def test_redis_never_reaches_its_maxmemory(tmp_path, connect, policy, size):
    options = "--maxmemory", "20mb", "--maxmemory-policy", policy, "--rename-command", "CONFIG", ""
    with running_redis(tmp_path, *options) as server:
        store = await connect(server.url)
        await write_durable_data(store)
        await flood(store, "sales", 8)
        await flood(store, "support", 30_000_000 // size, b"x" * size)
        await assert_durable_data_is_whole(store)
        assert await kept(store, "sales") == list(range(8))
        assert server.client().info()["evicted_keys"] == 0


async def test_entries_make_way_when_other_data_fills_redis(tmp_path, connect):
    with running_redis(tmp_path, "--maxmemory", "20mb") as server:
        store = await connect(server.url)
        await flood(store, "support", 200)
        before = len(await kept(store, "support", 200))
        server.client().mset({f"another-program:{number}": PHOTO for number in range(100)})
        for _ in range(2):
            await store.run(Maintain())
        assert len(await kept(store, "support", 200)) < before - 40


@pytest.mark.parametrize(
    ("options", "warning"),
    [
        (["--maxmemory-policy", "volatile-lru"], "volatile-lru, so it drops limit counters"),
        (["--maxmemory-policy", "allkeys-lfu"], "allkeys-lfu, so it drops keys"),
        (["--rename-command", "INFO", ""], "does not tell its memory limit"),
    ],
)
async def test_a_redis_that_may_evict_is_reported_once_at_start(tmp_path, connect, caplog, options, warning):
    with running_redis(tmp_path, "--rename-command", "CONFIG", "", *options) as server:
        store = await connect(server.url)
        await store.run(Maintain())
    [line] = caplog.messages
    assert warning in line


async def test_one_teams_photos_displace_only_its_own_responses(start, url, model):
    teams = {"sales": {"keys": ["sk-test-sales-key-0001"]}}
    gateway = await start(store=url, store_max_mb=1, teams=teams, observability={"metrics": "public"})
    sales = {"authorization": "Bearer sk-test-sales-key-0001"}

    async def create(text, **options):
        model.script(says("Seen."))
        body = {"model": "local", "input": text}
        return (await gateway.http.post("/v1/responses", json=body, **options)).json()

    async def continues(response, **options):
        model.script(says("Yes."))
        body = {"model": "local", "input": "More.", "previous_response_id": response["id"]}
        return (await gateway.http.post("/v1/responses", json=body, **options)).is_success

    theirs = await create("A question. " * 1000, headers=sales)
    ours = [await create(f"{number} " + "x" * 200_000) for number in range(8)]
    assert await continues(theirs, headers=sales)
    assert await continues(ours[-1])
    assert not await continues(ours[0])
    assert (await create("x" * 2_000_000))["store"] is False
    metrics = (await gateway.http.get("/metrics")).text
    assert 'seekgate_store_displaced_total{team="sales"} 0.0' in metrics
    assert 'seekgate_store_displaced_total{team="support"} 0.0' not in metrics
