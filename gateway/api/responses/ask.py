"""A Responses request, as the loop takes it."""

from dataclasses import dataclass
from functools import cached_property

from gateway.api import fields
from gateway.api.converse import narrow
from gateway.api.request import Request
from gateway.api.responses.history import History
from gateway.api.responses.options import chat_options, end_user
from gateway.api.responses.searches import RESULTS, SOURCES
from gateway.api.responses.toolset import ClientTool, Toolset
from gateway.api.translation import model_name
from gateway.loop.ask import Ask
from gateway.messages import Json
from gateway.upstream.models import Model
from policies.tools import EXTRACT, GATEWAY_TOOLS, SEARCH, ToolPolicy, ToolRules


@dataclass(slots=True)
class Order:
    """What the loop is asked, and how the client wants it shown."""

    ask: Ask
    tools: dict[str, ClientTool]
    """By the name that the model sees."""
    include: list[str]
    shows_searches: bool
    """A client that did not ask for search may fail on its items."""
    notes: list[str]


def input_items(body: Json) -> list[Json]:
    given = body.get("input")
    if isinstance(given, str):
        return [{"role": "user", "content": given}]
    if not isinstance(given, list | None):
        raise fields.wrong("input", "a string or an array of items")
    return fields.objects(body, "input")


def read_order(request: Request, body: Json, earlier: list[Json], items: list[Json]) -> Order:
    """`earlier` is what `previous_response_id` stands for."""
    model = request.setup.models.get(model_name(body))
    toolset = Toolset(_DenyRules(request, model).match)
    toolset.add(body)
    history = History(toolset, model.name, fields.optional(body, "instructions", str))
    history.add(earlier, "previous_response_id.input")
    history.add(items)
    notes = list(toolset.notes)
    chat = chat_options(body, model, notes) | toolset.chat_fields(body)
    all_reasoning = (body.get("reasoning") or {}).get("context") == "all_turns"
    chat["messages"], replayed = history.fold(all_reasoning=all_reasoning)

    ask = Ask(chat, end_user(body), toolset.hosted, replayed=replayed)
    ask.max_tool_calls = fields.count(body, "max_tool_calls")
    if (allowed := toolset.allowed) is not None:
        # In this API, opening a page is part of the search tool.
        narrow(
            ask,
            [name for name in GATEWAY_TOOLS if name in allowed or (name == EXTRACT and SEARCH in allowed)],
        )
    include = fields.strings(body, "include")
    shows_searches = bool(ask.hosted) or SOURCES in include or RESULTS in include
    return Order(ask, toolset.by_function, include, shows_searches, notes)


class _DenyRules:
    """Those of every block that may apply. Most requests never need them."""

    def __init__(self, request: Request, model: Model) -> None:
        self._request = request
        self._model = model

    def match(self, name: str) -> bool:
        return not self._policy.permits(name)

    @cached_property
    def _policy(self) -> ToolPolicy:
        setup = self._request.setup
        models = [setup.config.models[m.entry] for m in (self._model, *setup.models.fallbacks(self._model))]
        blocks = [setup.config.tools, self._request.team.settings.tools, *(model.tools for model in models)]
        return ToolPolicy(ToolRules(deny=[entry for block in blocks for entry in block.deny]), has_teams=True)
