from contextlib import AsyncExitStack

import pytest
import pytest_asyncio

from tests.support.redis_server import running_redis
from tests.system.fleet import Fleet, Outside


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def outside():
    async with Outside().running() as servers:
        yield servers


@pytest.fixture(autouse=True)
def model(outside):
    outside.reset()
    return outside.model


@pytest.fixture
def web(outside, model):
    return outside.web


@pytest_asyncio.fixture(scope="module", loop_scope="module", params=["redis", "sqlite"])
async def fleet(request, outside, tmp_path_factory):
    """Two replicas on Redis, or two workers on SQLite, with the module's SETTINGS."""
    fleet = Fleet(tmp_path_factory.mktemp("fleet"), outside, request.module.SETTINGS)
    async with AsyncExitStack() as stack:
        if request.param == "redis":
            fleet.redis = stack.enter_context(running_redis(fleet.folder))
            fleet.edit(store=fleet.redis.url)
            yield await stack.enter_async_context(fleet.running(replicas=2))
        else:
            fleet.redis = None
            yield await stack.enter_async_context(fleet.running(workers=2))
        assert "Traceback" not in fleet.log


@pytest_asyncio.fixture(loop_scope="module")
async def start(outside, tmp_path):
    """Starts a gateway for one test."""
    async with AsyncExitStack() as stack:

        async def start(workers=1, **settings):
            fleet = Fleet(tmp_path, outside, settings)
            return await stack.enter_async_context(fleet.running(workers=workers, connections=4))

        yield start
