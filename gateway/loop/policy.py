"""The policy applied to one request and one model: which tools stay, and which are added."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gateway.auth.teams import Team
from gateway.config.problems import some_of
from gateway.errors import ApiError
from gateway.loop.background import is_background_task
from gateway.loop.declared import LOOP_TOOLS
from gateway.loop.request import RunRequest, Translation
from gateway.messages import Json
from gateway.upstream.calls import ToolCall
from gateway.upstream.native import FORWARDED
from gateway.upstream.settings import Api
from gateway.usage.meter import RequestMeter
from policies.tools import Catalog, ToolPolicy
from toolkit.tools.base import HostedKind, Tool
from toolkit.tools.registry import stand_in

_CONSTRAINTS = (
    "guided_json",
    "guided_regex",
    "guided_choice",
    "structured_outputs",
    "grammar",
    "json_schema",
)
_HELD_UPSTREAM = ("conversation", "thread")
FORMAT_FIELDS = ("response_format", *_CONSTRAINTS)
_TOOL_FIELDS = ("tools", "tool_choice", "parallel_tool_calls")


@dataclass(slots=True)
class ResolvedTools:
    body: Json
    """The client's request, without the tools that the policy strips."""
    server_tools: Mapping[str, Tool]
    """The gateway's tools that the model is offered."""
    client_tools: frozenset[str]
    """The names of the client's tools."""
    first_choice: Json | str | None
    """A `tool_choice` that only a gateway tool can satisfy. It applies to the first round alone."""
    has_format: bool
    notes: list[str]
    policy: ToolPolicy
    is_ruled_out: bool
    """Whether the gateway's tools are declared only so that the prompt starts as it did."""
    has_web_tools: bool
    out_of_budget: str | None = None
    """Why the team's budget keeps web tools from a request that would otherwise have them."""

    def is_clients(self, call: ToolCall) -> bool:
        return call.name in self.client_tools or call.extra.get(FORWARDED) is True

    def hides(self, name: str) -> bool:
        """Tell whether a call is kept from a native client. Vendors' toolsets bring undeclared names."""
        is_barred = name in self.policy.catalog or name in LOOP_TOOLS or not self.policy.permits(name)
        return is_barred and name not in self.client_tools

    def stand_in(self, kind: HostedKind) -> Tool | None:
        return next((tool for tool in self.server_tools.values() if tool.traits.hosted == kind), None)


def resolve_tools(
    request: RunRequest,
    translation: Translation,
    team: Team,
    policy: ToolPolicy,
    meter: RequestMeter,
    available: Mapping[str, Tool],
    *,
    api: Api,
    had_tools: bool,
) -> tuple[Translation, ResolvedTools]:
    """Apply the policy. Raises 403 for a tool that it filters out, unless the team has such tools stripped.

    `api` is the upstream's. A conversation that `had_tools` keeps them declared where it can, so that its
    prompt only grows.
    """
    translation, body, client_tools, notes = _filter_tools(request, translation, team, policy, meter)
    server_tools = {
        name: available[name]
        for name in policy.granted
        if name in available and name not in client_tools and request.admits(available[name])
    }
    first_choice = None
    choice = body.get("tool_choice")
    if choice and _needs_server_tools(
        choice, client_tools, policy.catalog, bool(server_tools or request.hosted)
    ):
        body = {name: value for name, value in body.items() if name != "tool_choice"}
        first_choice = choice if isinstance(choice, str) or tool_name(choice) in server_tools else None
    has_format, ruled_out, out_of_budget = _has_format(body), None, None
    if server_tools:
        conflict = _why_tools_conflict(request, translation, body)
        ruled_out = _why_tools_are_ruled_out(request, body, has_format)
        # Many chat servers take no tools under an output format.
        may_stay = had_tools and not conflict and not (ruled_out and has_format and api == "chat")
        # A native client also goes on with an assistant message that the upstream has only paused.
        if body["messages"][-1]["role"] == "assistant" and not (translation.native and may_stay):
            conflict, may_stay = "the request continues an assistant message.", False
        if why := conflict or ruled_out or meter.refuse_tools():
            notes.append(f"Web tools are off for this reply: {why}")
            if not (conflict or ruled_out) and any(tool.traits.hosted for tool in server_tools.values()):
                out_of_budget = why
            server_tools = server_tools if may_stay else {}
    is_ruled_out = bool(server_tools and ruled_out)
    has_web_tools = any(tool.traits.hosted for tool in server_tools.values())
    return translation, ResolvedTools(
        body, server_tools, client_tools, first_choice, has_format, notes, policy, is_ruled_out,
        has_web_tools, out_of_budget,
    )  # fmt: skip


def tool_name(tool: Json) -> str:
    """Return the name in a tool or a tool choice, whichever API's spelling it uses."""
    kind = tool.get("type")
    inner = tool.get("function") or (tool.get(kind) if isinstance(kind, str) else None)
    name = inner.get("name") if isinstance(inner, dict) else None
    return str(name or tool.get("name") or kind or next(iter(tool), ""))


def without_tools(body: Json) -> Json:
    """Remove every tool field, since upstreams refuse an empty list and a choice without tools."""
    return {name: value for name, value in body.items() if name not in _TOOL_FIELDS}


def _filter_tools(
    request: RunRequest, translation: Translation, team: Team, policy: ToolPolicy, meter: RequestMeter
) -> tuple[Translation, Json, frozenset[str], list[str]]:
    """Hold the request's own tools to the policy. Returns what is left, its tools' names, and notes."""
    body, other_names = translation.body, translation.other_names
    if not (body.get("tools") or body.get("functions") or other_names or request.hosted):
        return translation, body, frozenset(), []
    brought = {
        *_names(body.get("tools")),
        *_names(body.get("functions")),
        *(other_names if translation.native else ()),
    }
    denied = {
        name: spelling
        for name in brought
        if (spelling := _denied_as(name, other_names.get(name, ()), policy)) is not None
    }
    notes = _refuse(request, sorted(denied.values()), team, policy, meter)
    if denied and translation.without:
        translation = translation.without(denied)
        body = translation.body
    elif denied:
        body = _without(body, set(denied))
    return translation, body, frozenset(brought - denied.keys()), notes


def _denied_as(name: str, other_names: Sequence[str], policy: ToolPolicy) -> str | None:
    """Return the spelling of a client's tool that the filter stops, if there is one."""
    return next(filter(policy.denies, other_names), None if policy.permits(name) else name)


def _refuse(
    request: RunRequest, denied: list[str], team: Team, policy: ToolPolicy, meter: RequestMeter
) -> list[str]:
    """Raise 403 over what the policy filters out, or return notes on what the request will go without."""
    notes = []
    spellings = {name: name for name in denied}
    for kind, hosted in request.hosted.items():
        if not policy.permits(name := stand_in(kind)):
            spellings[name] = hosted.spelling
        elif name not in policy.granted:
            meter.record_refusal(hosted.spelling, "not granted")
            notes.append(f"{hosted.spelling} is off: your team is not granted {name}.")
    if not spellings:
        return notes
    names = ", ".join(spellings.values())
    meter.record_refusal(
        names, policy.explain(next(iter(spellings))).rule, is_gateway_tool=names in policy.catalog.names
    )
    if team.on_denied != "strip":
        message = (
            f"Your team's policy does not allow {some_of(list(spellings.values()), 5)}. Send the request "
            "without, or ask the operator to allow that or to set `tools.on_denied: strip`, "
            "which removes such tools and answers."
        )
        raise ApiError(403, "tool_not_allowed", message, param="tools")
    return [f"Removed by your team's policy: {names}.", *notes]


def _names(tools: list[Json] | None) -> list[str]:
    return [name for tool in tools for name in all_names(tool)] if tools else []


def all_names(tool: Json) -> list[str]:
    """List every name in a tool. Upstreams differ in which they read, so the policy must see them all."""
    nested = [tool, *(value for value in tool.values() if isinstance(value, dict))]
    for group in ("tools", "function_declarations", "functionDeclarations"):
        if isinstance(members := tool.get(group), list):
            nested += [member for member in members if isinstance(member, dict)]
    names = (value for each in nested for key, value in each.items() if key.casefold() == "name")
    return [tool_name(tool), *(name for name in names if isinstance(name, str))]


def _without(body: Json, denied: set[str]) -> Json:
    body = dict(body)
    for tools_field, choice_field in (("tools", "tool_choice"), ("functions", "function_call")):
        kept = [tool for tool in body.pop(tools_field, None) or () if denied.isdisjoint(all_names(tool))]
        choice = body.get(choice_field)
        if kept:
            body[tools_field] = kept
        if choice != "none" and (not kept or (isinstance(choice, dict) and tool_name(choice) in denied)):
            body.pop(choice_field, None)
    return body


def _needs_server_tools(
    choice: Json | str, client_tools: frozenset[str], catalog: Catalog, has_server_tools: bool
) -> bool:
    if isinstance(choice, dict):
        return tool_name(choice) in catalog.names and tool_name(choice) not in client_tools
    return choice == "required" and not client_tools and has_server_tools


def _has_format(body: Json) -> bool:
    response_format = body.get("response_format")
    if isinstance(response_format, dict) and response_format.get("type") != "text":
        return True
    return any(map(body.get, _CONSTRAINTS))


def _why_tools_are_ruled_out(request: RunRequest, body: Json, has_format: bool) -> str | None:
    """Say why the gateway's tools may not be called, if they may not."""
    choice = body.get("tool_choice")
    if choice == "none" or isinstance(choice, dict) or request.rules_out_tools:
        return "the request's tool_choice rules them out."
    if has_format and not request.hosted:
        return "the request sets an output format. Ask for search too, as with `:online`, to search first."
    return None


def _why_tools_conflict(request: RunRequest, translation: Translation, body: Json) -> str | None:
    """Say why the gateway's tools cannot even be declared, if they cannot."""
    if translation.native and any(map(translation.native.body.get, _HELD_UPSTREAM)):
        return "the upstream keeps this conversation, and would keep the hidden rounds too."
    if request.choices > 1:
        return "they cannot serve several choices (n > 1)."
    if body.get("functions"):
        return "they cannot be mixed with `functions`. Send `tools` instead."
    if is_background_task(body["messages"]):
        return "it is a chat app's background task."
    return None
