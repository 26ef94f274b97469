import pytest

from gateway.config.schema import Config
from gateway.store.connect import open_store
from gateway.store.operations import StoreError
from gateway.store.records import Records
from tests.gateway.store.fixtures import until
from tests.support.redis_server import SentinelServer, running, running_redis


@pytest.mark.parametrize("is_planned", [False, True], ids=["killed", "planned"])
async def test_the_store_follows_a_failover(tmp_path, connect, dead_address, is_planned):
    with (
        running_redis(tmp_path, "--repl-diskless-sync-delay", "0") as master,
        running_redis(tmp_path, "--replicaof", "127.0.0.1", str(master.port)) as replica,
    ):
        await until(lambda: replica.client().info()["master_link_status"] == "up")
        with running(SentinelServer(tmp_path, master)) as sentinel:
            store = await connect(f"redis+sentinel://{dead_address},127.0.0.1:{sentinel.port}/main")
            await Records(store, "keys").write({"before": {}})
            await until(lambda: replica.client().exists("seekgate:records:keys"))
            watcher = sentinel.client()
            await until(lambda: [r for r in watcher.sentinel_slaves("main") if r.get("master-port")])
            watcher.sentinel_failover("main") if is_planned else master.kill()
            await until(lambda: watcher.sentinel_master("main")["port"] == replica.port)

            async def writes_reach_the_new_master():
                await store.put("team", "after", b"value", 60)
                return replica.client().exists("seekgate:entry:team:after")

            await until(writes_reach_the_new_master)
            assert await Records(store, "keys").all() == {"before": {}}
            if is_planned:  # The store did not wait for an error from the old master.
                assert master.client().info()["role"] == "master"


async def test_the_master_and_the_sentinels_have_their_own_passwords(tmp_path, connect):
    lines = "sentinel auth-pass main data/horse", "requirepass watch-horse"
    with (
        running_redis(tmp_path, "--requirepass", "data/horse") as master,
        running(SentinelServer(tmp_path, master, *lines)) as sentinel,
    ):
        url = f"redis+sentinel://:data%2Fhorse@127.0.0.1:{sentinel.port}/main/2?sentinel_password=watch-horse"
        assert (await connect(url)).ready()
        refused = await connect(url.replace("watch-", "wrong-"))
    assert "sentinel_password" in refused.problem
    assert "horse" not in refused.problem
    assert Config(store=url).secrets() >= {"data/horse", "watch-horse"}


async def test_the_master_serves_on_without_its_sentinels(tmp_path, redis_server, connect):
    with running(SentinelServer(tmp_path, redis_server)) as sentinel:
        store = await connect(f"redis+sentinel://127.0.0.1:{sentinel.port}/main")
        misnamed = await connect(f"redis+sentinel://127.0.0.1:{sentinel.port}/mane")
    assert "no Sentinel names a master called mane" in misnamed.problem
    assert await Records(store, "keys").write({"key": {}}, expected={"key": None})


@pytest.mark.parametrize("rest", ["127.0.0.1:26379", ":hunter2@/main", ":hunter2@127.0.0.1/main/x"])
async def test_a_bad_address_is_explained(rest):
    with pytest.raises(StoreError, match="not a Sentinel address such as"):
        await open_store(f"redis+sentinel://{rest}", {})
