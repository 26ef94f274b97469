"""`GET /v1/tools` and `POST /v1/tools/{name}`, and the way in for any caller that is not a model."""

from starlette.routing import Route

from gateway.api.converse import narrowing
from gateway.api.endpoint import route
from gateway.api.request import Request, parse_object
from gateway.errors import ApiError, BadRequest
from gateway.messages import Json
from gateway.metered import run_metered
from gateway.service import Service
from policies.tools import EXTRACT
from toolkit.tools.base import ToolResult


def routes(service: Service) -> list[Route]:
    return [
        route(service, "GET", "/v1/tools", list_tools),
        route(service, "POST", "/v1/tools/{name}", call_tool),
    ]


def granted_tools(request: Request) -> list[str]:
    narrowed = narrowing(request)
    granted = (name for name in request.team.policy().granted if name in request.setup.toolkit.tools)
    return [name for name in granted if not narrowed or narrowed.permits(name)]


async def run_tool(request: Request, name: str, arguments: Json) -> ToolResult:
    """Under the team's policy and limits. Raises ApiError when the call may not run."""
    toolkit, granted = request.setup.toolkit, granted_tools(request)
    visit = request.visit or await request.admit(request.end_user())
    if name not in toolkit.tools:
        raise ApiError(
            404, "tool_not_found", f"There is no tool {name[:100]!r}. Yours: {', '.join(granted) or 'none'}."
        )
    if name not in granted:
        visit.refusal(name, request.team.policy().explain(name).rule)
        raise ApiError(
            403, "tool_not_allowed", f"Your team may not use {name}. Ask the operator to grant it."
        )
    result = await run_metered(
        toolkit, visit, name, arguments, request.team.caller(may_read_pages=EXTRACT in granted)
    )
    if result.data.get("reason") == "budget":
        raise ApiError(429, "tool_budget_spent", result.data["error"], headers={"x-should-retry": "false"})
    return result


async def list_tools(request: Request) -> None:
    schemas = [request.setup.toolkit.schema(name, full=True) for name in granted_tools(request)]
    await request.response.json({"object": "list", "data": schemas})


async def call_tool(request: Request) -> None:
    arguments = parse_object(await request.body() or b"{}")
    result = await request.response.watching(
        run_tool(request, request.scope["path_params"]["name"], arguments)
    )
    if result.status == "invalid":
        return await request.response.json(result.data | BadRequest(result.data["error"]).openai_body(), 400)
    return await request.response.json(result.data)
