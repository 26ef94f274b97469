from datetime import UTC, datetime

import pytest

from gateway.telemetry.settings import ObservabilitySettings
from gateway.usage.metering import Metering
from tests.gateway.store.fixtures import connect, redis_server, store, url  # noqa: F401


class Clock:
    now = datetime(2099, 3, 10, 12, 0, 30, tzinfo=UTC).timestamp()

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
async def new_metering(connect, clock):  # noqa: F811
    """Each metering has its own connection, as a worker or replica has. It writes out only when flushed."""
    meterings = []

    async def make(where, secrets=(), **options):
        settings = ObservabilitySettings(**options)
        backing = await connect(where) if isinstance(where, str) else where
        meterings.append(Metering(backing, settings, clock=clock))
        meterings[-1].configure(settings, secrets)
        return meterings[-1]

    yield make
    for metering in meterings:
        await metering.aclose()


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite://{tmp_path}/store.db"
