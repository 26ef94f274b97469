"""The ASGI app."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path

from fastapi import FastAPI

from gateway.api import chat_apps, mcp, models, operations, tools
from gateway.api.admin.mount import mount
from gateway.api.chat import routes as chat
from gateway.api.endpoint import App, no_such_route
from gateway.api.messages import routes as messages
from gateway.api.relay import routes as relay
from gateway.api.responses import routes as responses
from gateway.config.schema import Config
from gateway.console import routes as console
from gateway.service import Service

_ENDPOINT_GROUPS = (
    chat,
    responses,
    messages,
    models,
    tools,
    relay,
    mcp,
    chat_apps,
    operations,
    console,
)
_ADMIN_APPS = {"/admin": "gateway.api.admin.app", "/console/api": "gateway.console.app"}


def create_app(config: Config, env: Mapping[str, str], config_path: Path | None = None) -> FastAPI:
    service = Service(config, env, config_path)

    @asynccontextmanager
    async def lifespan(_app: FastAPI) -> AsyncIterator[None]:
        async with service.running():
            yield

    routes = [route for group in _ENDPOINT_GROUPS for route in group.routes(service)]
    return App(
        service,
        [*routes, *(mount(service, *each) for each in _ADMIN_APPS.items())],
        lifespan=lifespan,
        exception_handlers={404: no_such_route, 405: no_such_route},
        openapi_url=None,
        redirect_slashes=False,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
