"""`GET /v1/tools` and `POST /v1/tools/{name}`, and helpers for other endpoints that run tools."""

from starlette.routing import Route

from gateway.api.endpoint import route
from gateway.api.request import HttpRequest
from gateway.api.run import tools_in_header
from gateway.errors import BadRequest
from gateway.messages import Json
from gateway.offload import offload_if
from gateway.service import Service
from gateway.tools.executor import ToolExecutor, granted_tools
from toolkit.tools.base import Tool, ToolResult


def routes(service: Service) -> list[Route]:
    return [
        route(service, "GET", "/v1/tools", list_tools),
        route(service, "POST", "/v1/tools/{name}", call_tool),
    ]


def tools_of(request: HttpRequest) -> list[Tool]:
    return list(granted_tools(request.runtime.toolkit, request.team, tools_in_header(request)).values())


async def run_tool(request: HttpRequest, name: str, arguments: Json) -> ToolResult:
    """Run a call under the team's policy and limits. Raises ApiError when it may not run."""
    only = tools_in_header(request)
    meter = request.meter or await request.admit(request.end_user())
    executor = ToolExecutor(request.runtime.toolkit, request.team, meter)
    return await executor.run_for_user(name, arguments, only)


async def list_tools(request: HttpRequest) -> None:
    await request.response.json(
        {"object": "list", "data": [tool.schema(full=True) for tool in tools_of(request)]}
    )


async def call_tool(request: HttpRequest) -> None:
    body = await request.body() or b"{}"
    arguments = await offload_if(request.is_large, request.parse, body)
    with request.response.while_connected():
        result = await run_tool(request, request.scope["path_params"]["name"], arguments)
    if result.error and result.status == "invalid":
        return await request.response.json(result.data | BadRequest(result.error.message).openai_body(), 400)
    return await request.response.json(result.data)
