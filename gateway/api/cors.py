"""CORS for the origins in the current config."""

from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from gateway.service import Service


class Cors:
    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app = app
        self._service = service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http" and (origins := self._service.setup.config.server.cors_origins):
            exposed = ["x-request-id", "retry-after", "mcp-session-id"]
            app = CORSMiddleware(
                app, origins, allow_methods=["*"], allow_headers=["*"], expose_headers=exposed
            )
        await app(scope, receive, send)
