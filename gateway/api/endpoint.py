"""What every endpoint does around its handler: authenticate, report errors and record usage.

These are plain ASGI routes. FastAPI's own would cost more than the rest of a short request.
"""

import asyncio
import logging
import re
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Literal

from fastapi import FastAPI
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import BaseRoute, Route
from starlette.types import ASGIApp, Receive, Scope, Send

from gateway.api.request import MAX_DEPTH, HttpRequest
from gateway.api.response import ClientGone
from gateway.errors import CLIENT_GONE, ApiError, BadRequest, NotRepeatable
from gateway.messages import Json
from gateway.service import Service
from gateway.telemetry.logs import current_request_id

logger = logging.getLogger(__name__)

Handler = Callable[[HttpRequest], Awaitable[None]]
Access = Literal["team", "admin", "anyone"]
ErrorBody = Callable[[ApiError], Json]


def _openai_body(error: ApiError) -> Json:
    return error.openai_body()


def route(
    service: Service,
    method: str | Sequence[str],
    path: str,
    handler: Handler,
    *,
    access: Access = "team",
    error_body: ErrorBody = _openai_body,
) -> Route:
    methods = [method] if isinstance(method, str) else list(method)
    return Route(path, _Endpoint(service, path, handler, access, error_body), methods=methods, name=path)


class _Endpoint:
    def __init__(
        self, service: Service, path: str, handler: Handler, access: Access, error_body: ErrorBody
    ) -> None:
        self._service = service
        self._path = path
        self._handler = handler
        self._access = access
        self.error_body = error_body

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = HttpRequest(self._service, self._path, scope, receive, send)
        current_request_id.set(request.id)
        request.runtime.requests += 1
        status = CLIENT_GONE
        try:
            status = await self._serve(request)
        finally:
            request.runtime.requests -= 1
            request.release_room()
            if request.meter:
                request.meter.close(status)
            elif status >= 400 and self._access != "anyone":
                request.count_failure(status)

    async def _serve(self, request: HttpRequest) -> int:
        try:
            if self._access == "team":
                await request.authenticate()
                request.take_room()
            elif self._access == "admin":
                await request.require_admin()
            await self._handler(request)
        except ClientGone:
            return CLIENT_GONE
        except ApiError as error:
            return await self._fail(request, error)
        except asyncio.CancelledError:  # the server's time to shut down has run out
            if request.meter:
                request.meter.close(503)  # first, as a stalled client would hold up the write
            message = "The gateway is shutting down. Send the request again."
            return await self._fail(request, ApiError(503, "shutting_down", message))
        except Exception as error:
            # orjson raises a plain TypeError for deep nesting, so only the body shows if that is the cause.
            if isinstance(error, TypeError | RecursionError) and request.is_too_deep():
                message = f"The request is nested over {MAX_DEPTH} levels deep. Flatten it."
                return await self._fail(request, BadRequest(message))
            logger.exception("A request failed inside the gateway")
            message = f"The gateway failed. Its log has the cause under {request.id}."
            return await self._fail(request, ApiError(500, "internal_error", message))
        return request.response.status or 200

    async def _fail(self, request: HttpRequest, error: ApiError) -> int:
        response = request.response
        if meter := request.meter:
            meter.record_error(error)
            if (meter.may_have_paid or meter.may_have_acted) and error.is_retryable:
                error = NotRepeatable(error, paid=meter.may_have_paid)
        if response.status is None:
            await response.json(self.error_body(error), error.status, error.headers)
        elif request.error_event and not response.is_complete:
            await response.write(request.error_event(error), last=True)
        return error.status  # an unfinished response makes the server drop the connection


async def no_such_route(request: Request, error: HTTPException) -> JSONResponse:
    """Answer 404 or 405 in the error format of the API that the path belongs to."""
    path = request.scope["path"]
    if error.status_code == 405:
        allowed = (error.headers or {}).get("Allow")
        problem = ApiError(405, "method_not_allowed", f"Use {allowed} for this endpoint.")
    else:
        problem = ApiError(404, "not_found", f"There is no such endpoint.{_base_url_hint(path)}")
    above = (each.app for each in request.app.routes if f"{path}/".startswith(f"{each.path}/"))
    error_body = next((each.error_body for each in above if isinstance(each, _Endpoint)), _openai_body)
    return JSONResponse(error_body(problem), problem.status, error.headers)


def _base_url_hint(path: str) -> str:
    if path == "/admin":
        return " /admin/docs lists the routes of the admin API."
    if path.startswith("/v1/v1/"):
        return " Anthropic clients need a base URL without /v1."
    return "" if path.startswith("/v1/") else " OpenAI clients need a base URL that ends in /v1."


_EXPOSED_HEADERS = ("x-request-id", "request-id", "x-should-retry", "retry-after", "mcp-session-id")
_AZURE_PATH = re.compile(
    r"/openai/(?:v1/)?(?:deployments/(?P<deployment>.{1,256}?)/)?"
    r"(?P<endpoint>(?:chat|responses|models|embeddings|moderations|audio|images)(?:/.*)?)"
)


class App(FastAPI):
    """Sends requests for fixed paths straight to their endpoints, maps Azure's paths and applies CORS."""

    def __init__(self, service: Service, routes: list[BaseRoute], **options: Any) -> None:
        super().__init__(routes=routes, **options)
        self.state.service = self._service = service
        self._framework: ASGIApp = super().__call__
        # Endpoints report their own errors, and skipping the framework saves a tenth of a request's CPU.
        self._endpoints: dict[tuple[str, str], ASGIApp] = {
            (method, route.path): route.app
            for route in routes
            if isinstance(route, Route) and not route.param_convertors
            for method in route.methods or ()
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._framework
        if scope["type"] == "http":
            if azure := _AZURE_PATH.fullmatch(scope["path"]):
                scope = {**scope, "path": f"/v1/{azure['endpoint']}", "deployment": azure["deployment"]}
            if endpoint := self._endpoints.get((scope["method"], scope["path"])):
                app, scope["path_params"] = endpoint, {}  # as the router would leave them
            if origins := self._service.runtime.config.server.cors_origins:
                app = CORSMiddleware(
                    app, origins, allow_methods=["*"], allow_headers=["*"], expose_headers=_EXPOSED_HEADERS
                )
        await app(scope, receive, send)
