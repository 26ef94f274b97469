"""What a request meets first: CORS, and a short cut to its endpoint."""

from collections.abc import Iterable

from starlette.middleware.cors import CORSMiddleware
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from gateway.service import Service

_EXPOSED_HEADERS = ("x-request-id", "request-id", "x-should-retry", "retry-after", "mcp-session-id")


class Front:
    def __init__(self, framework: ASGIApp, service: Service, routes: Iterable[Route]) -> None:
        self._framework = framework
        self._service = service
        # Endpoints report their own errors, so the framework's layers would only add to each chunk's cost.
        self._endpoints: dict[tuple[str, str], ASGIApp] = {
            (method, route.path): route.app
            for route in routes
            if not route.param_convertors
            for method in route.methods or ()
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._framework
        if scope["type"] == "http":
            if endpoint := self._endpoints.get((scope["method"], scope["path"])):
                app, scope["path_params"] = endpoint, {}  # as the router would leave them
            if origins := self._service.setup.config.server.cors_origins:
                app = CORSMiddleware(
                    app, origins, allow_methods=["*"], allow_headers=["*"], expose_headers=_EXPOSED_HEADERS
                )
        await app(scope, receive, send)
