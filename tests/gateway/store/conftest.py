from tests.gateway.store.fixtures import connect, redis_server, store, url  # noqa: F401
