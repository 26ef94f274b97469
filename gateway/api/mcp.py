"""`POST /mcp`: the caller's tools over MCP's streamable HTTP, with no session to keep."""

import asyncio
import importlib
from functools import partial

from starlette.routing import Route

from gateway.api.endpoint import route
from gateway.api.request import HttpRequest, check_complexity
from gateway.api.tools import run_tool, tools_of
from gateway.errors import ApiError
from gateway.messages import Json
from gateway.offload import offload_if
from gateway.service import Service
from toolkit.json_text import repair_json

_SERVER_ERROR = -32000


def routes(service: Service) -> list[Route]:
    return [route(service, "POST", "/mcp", _McpHandler(), error_body=_error_body)]


class _McpHandler:
    def __init__(self) -> None:
        self._has_sdk = False

    async def __call__(self, request: HttpRequest) -> None:
        body, tools = await request.body(), tools_of(request)
        await offload_if(request.is_large, check_complexity, body)
        body = await offload_if(request.is_large, repair_json, body)
        if not self._has_sdk:  # importing it takes a second, so that is done on first use, in a thread
            await asyncio.to_thread(importlib.import_module, "gateway.api.mcp_server")
            self._has_sdk = True
        from gateway.api.mcp_server import serve_http, tool_server

        server = tool_server(lambda: tools, partial(run_tool, request))
        with request.response.while_connected():
            response = await serve_http(server, request.scope, body)
        await request.response.whole(bytes(response.body), response.content_type, response.status)


def _error_body(error: ApiError) -> Json:
    details = {"code": _SERVER_ERROR, "message": error.message, "data": {"code": error.code}}
    return {"jsonrpc": "2.0", "id": None, "error": details}
