from contextlib import AsyncExitStack

import anthropic
import pytest

from tests.gateway.api.messages.client import Client
from tests.support.anthropic_model import through_litellm
from tests.support.gateway import KEY
from toolkit.network import ssl_context


@pytest.fixture
async def connect(start):
    """Starts a gateway with the given changes, and returns a client for it."""
    async with AsyncExitStack() as stack:

        async def connect(**changes):
            gateway = await start(**changes)
            sdk = anthropic.AsyncAnthropic(
                base_url=gateway.url,
                api_key=KEY,
                max_retries=0,
                http_client=anthropic.DefaultAsyncHttpxClient(verify=ssl_context()),
                _strict_response_validation=True,
            )
            return Client(gateway, await stack.enter_async_context(sdk))

        yield connect


@pytest.fixture
async def client(connect):
    return await connect()


@pytest.fixture
async def claude(connect, model):
    """A client of a gateway whose model `claude` is the scripted server, through litellm."""
    return await connect(models={"claude": through_litellm(model)})
