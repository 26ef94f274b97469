import itertools
import json
import socket
import sys
from contextlib import AsyncExitStack
from types import ModuleType

import pytest

from gateway.config.loader import load_config
from tests.support.apps import MODELS
from tests.support.gateway import KEY, merged, running
from tests.support.model import ScriptedModel
from tests.support.servers import serving
from tests.support.web import FakeWeb


@pytest.fixture
async def model():
    scripted = ScriptedModel()
    async with serving(scripted.handle) as scripted.url:
        yield scripted


@pytest.fixture
async def web():
    fake = FakeWeb()
    async with serving(fake.handle) as fake.url:
        yield fake


@pytest.fixture
def dead_address():
    """A port of our own on which nothing listens."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{reserved.getsockname()[1]}"


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Installs tool classes as a package's entry points."""

    def install(*tools):
        package = ModuleType("shop")
        vars(package).update({tool.__name__: tool for tool in tools})
        monkeypatch.setitem(sys.modules, "shop", package)
        (info := tmp_path / "shop-1.0.dist-info").mkdir()
        (info / "METADATA").write_text("Name: shop\nVersion: 1.0\n")
        lines = [f"{tool.__name__} = shop:{tool.__name__}" for tool in tools]
        (info / "entry_points.txt").write_text("\n".join(["[seekgate.tools]", *lines]))
        monkeypatch.syspath_prepend(tmp_path)

    return install


@pytest.fixture
def base_config(model, web, tmp_path):
    return {
        "store": f"sqlite://{tmp_path}/store.db",
        "models": {"local": {"base_url": f"{model.url}/v1", "model": "upstream-model"}},
        "providers": {"searxng": {"base_url": web.url}},
        "search": {"read_pages": 0},  # the hits are made up
        "extract": {"allow_private_urls": True},
        "tools": {"profile": "web"},
        "teams": {"support": {"keys": [KEY]}},
    }


@pytest.fixture
async def start(base_config, tmp_path):
    """Starts a gateway on `base_config` with the given changes. Several share one store."""
    numbers = itertools.count()
    async with AsyncExitStack() as stack:

        async def start(env=None, **changes):
            path = tmp_path / f"config-{next(numbers)}.yaml"
            path.write_text(json.dumps(merged(base_config, changes)))
            return await stack.enter_async_context(running(path, env or {}))

        yield start


@pytest.fixture
def reload(base_config, tmp_path):
    """Reloads a gateway with `base_config` and the given changes."""

    async def reload(gateway, **changes):
        path = tmp_path / "edited.yaml"
        path.write_text(json.dumps(merged(base_config, changes)))
        await gateway.service.reload(load_config(path, {}))

    return reload


@pytest.fixture
async def upstreams(base_config):
    """A strict model for each protocol, by its `api`. Every gateway that starts later serves them."""
    models = {api: kind() for api, kind in MODELS.items()}
    async with AsyncExitStack() as stack:
        for api, each in models.items():
            url = await stack.enter_async_context(serving(each.server.handle))
            base_config["models"][each.name] = {"api": api, "base_url": f"{url}/v1", "api_key": "sk-upstream"}
        yield models


@pytest.fixture
async def gateway(start):
    return await start()


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def stream(request):
    return request.param


@pytest.fixture
def quick_servers(monkeypatch):
    """Gateways follow their tool servers and the pins without the usual pauses."""
    monkeypatch.setattr("gateway.tools.servers.PAUSE_SECONDS", 0.02)


@pytest.fixture
async def crm(base_config, quick_servers, request):
    """An MCP server whose tools every gateway that starts later grants. Its parameter gives it sessions."""
    from tests.support.tool_servers import Crm  # the SDK is slow to import

    async with Crm(has_sessions=getattr(request, "param", False)).serving() as server:
        base_config["mcp_servers"] = {"crm": {"url": server.url, "read_only": ["lookup", "list_*"]}}
        base_config["tools"] = {"profile": "search", "alsoAllow": ["group:crm"]}
        yield server
