import asyncio

import pytest

from gateway.store.operations import KEPT_REVISIONS, Maintain, Put, ReadRecordChanges, StoreError
from gateway.store.records import RecordMirror, Records
from gateway.store.sqlite import SqliteBackend
from gateway.store.store import Store


@pytest.mark.parametrize("key", ["", "a:b", "1", "*", "'\"\\", "チーム\n"])
async def test_a_record_is_read_back_by_another_process(url, connect, key):
    record = {"text": 'a\0b/é"', "nested": {"list": [1, 2.5, None]}, "big": 2**60}
    await Records(await connect(url), "things").write({key: record})
    things = Records(await connect(url), "things")
    assert await things.all() == {key: record}


async def test_collections_are_separate(store):
    await Records(store, "one").write({"key": {}})
    assert await Records(store, "two").all() == {}


async def test_only_one_of_many_creators_wins(url, connect):
    creators = [Records(await connect(url), "things") for _ in range(4)]
    made = await asyncio.gather(
        *(things.write({"key": {"by": n}}, expected={"key": None}) for n, things in enumerate(creators))
    )
    assert made.count(True) == 1
    assert await creators[0].all() == {"key": {"by": made.index(True)}}


async def test_a_write_whose_expectation_fails_changes_nothing(store):
    things = Records(store, "things")
    await things.write({"a": {"x": 1, "y": 2}})
    assert not await things.write({"a": None, "b": {}}, expected={"a": {"x": 0}})
    assert await things.all() == {"a": {"x": 1, "y": 2}}
    assert await things.write({"a": None, "b": {}}, expected={"a": {"y": 2, "x": 1}})
    assert await things.all() == {"b": {}}


@pytest.mark.parametrize("key", ["a\0", "\ud800"])
async def test_a_key_that_cannot_be_stored_is_no_outage(store, key):
    with pytest.raises(ValueError, match=r"null|surrogate"):
        await Records(store, "things").write({key: {}})
    assert store.ready()


async def test_a_mirror_reads_only_what_changed(store):
    mirror = RecordMirror(store, "things")
    await mirror.source.write({"kept": {}, "changed": {"v": 1}, "deleted": {}})
    await mirror.refresh()
    before, _ = await store.run(ReadRecordChanges("things", None))
    await mirror.source.write({"changed": {"v": 2}})
    await mirror.source.write({"deleted": None})
    _, read = await store.run(ReadRecordChanges("things", before))
    assert read.keys() == {"changed", "deleted"}
    assert await mirror.refresh() == {"changed": {"v": 2}, "deleted": None}
    assert mirror.records == {"kept": {}, "changed": {"v": 2}}
    assert await mirror.refresh() == {}


async def test_a_mirror_that_is_far_behind_catches_up(store):
    mirror = RecordMirror(store, "things")
    await mirror.source.write({"deleted": {}})
    await mirror.refresh()
    await mirror.source.write({"deleted": None})
    wanted = {str(n): {"n": n} for n in range(KEPT_REVISIONS + 200)}
    await asyncio.gather(*(mirror.source.write({key: record}) for key, record in wanted.items()))
    await mirror.refresh()
    assert mirror.records == wanted


async def test_a_mirror_notices_that_the_store_was_replaced(redis_server, connect):
    mirror = RecordMirror(await connect(redis_server.url), "things")
    await mirror.source.write({"old": {}})
    await mirror.refresh()
    redis_server.client().flushall()
    await mirror.source.write({"new": {}})
    assert await mirror.refresh() == {"old": None, "new": {}}


async def test_in_an_outage_a_write_is_an_error_and_the_mirror_keeps_its_copy(redis_server, connect):
    mirror = RecordMirror(await connect(redis_server.url), "things")
    await mirror.source.write({"key": {}})
    await mirror.refresh()
    redis_server.kill()
    with pytest.raises(StoreError):
        await mirror.source.write({"key": None})
    with pytest.raises(StoreError):
        await mirror.refresh()
    assert mirror.records == {"key": {}}


async def test_records_outlast_a_purge(store):
    await Records(store, "team").write({"team": {}})
    await store.purge("team")
    assert await Records(store, "team").all() == {"team": {}}


async def test_records_outlast_a_full_file(tmp_path):
    store = Store(SqliteBackend(tmp_path / "store.db", max_bytes=300_000))
    await Records(store, "things").write({"key": {}})
    await store.run(Put("team", "bulk", b"x" * 1_000_000, 60))
    await store.run(Maintain())
    assert await Records(store, "things").all() == {"key": {}}
    await store.aclose()
