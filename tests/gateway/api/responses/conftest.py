import pytest

from tests.gateway.api.responses.client import Client


@pytest.fixture
def client(gateway, stream):
    return Client(gateway, stream)


@pytest.fixture
def plain(gateway):
    """For behaviour that is the same in a stream."""
    return Client(gateway)
