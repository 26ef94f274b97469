"""What the loop is asked to do, whichever API the client spoke."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from gateway.messages import Json
from gateway.upstream.native import NativeRequest
from gateway.upstream.profiles import ModelProfile
from gateway.upstream.settings import Api
from policies.domains import DomainRules
from toolkit.tools.base import HostedKind, Source, Tool


@dataclass(frozen=True, slots=True)
class HostedTool:
    """A vendor's own search or fetch, which the client declared and a gateway tool stands in for."""

    spelling: str
    """The client's name for it, to use in messages."""
    max_uses: int | None = None
    domains: DomainRules | None = None
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """Arguments for calls that leave them out."""
    must_search: bool = False
    """Whether the client expects a search on every request."""
    is_live: bool = True
    """Whether pages may be fetched from the web now."""


@dataclass(frozen=True, slots=True)
class PastCall:
    """A search or fetch of an earlier turn, as a client that was shown it sends it back."""

    kind: HostedKind
    arguments: Json
    sources: Sequence[Source] = ()
    outcome: str = "No results."
    """What the model is told if there are no sources."""


@dataclass(slots=True)
class Translation:
    """The client's request in the form that one model takes."""

    api: Api
    """The API that the client spoke."""
    body: Json
    """A checked chat completions request with no hosted tools. `tool_choice` may name a gateway tool."""
    replayed: Mapping[int, list[PastCall]] = field(default_factory=dict)
    """Past calls, by the number of the turn that they led to."""
    notes: Sequence[str] = ()
    """Notes on the parts of the request that could not be translated."""
    other_names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Other spellings of the client's tools, which `deny` binds too. A native request lists all here."""
    loaded_later: Collection[str] = ()
    """The client's tools that were not declared from the start."""
    without: "Callable[[Collection[str]], Translation] | None" = None
    """Translates a native request again, leaving out some tools wherever it declares them."""
    other_models: Sequence[str] = ()
    """Models that the request has the upstream use by itself, such as its own fallbacks."""
    native: NativeRequest | None = None
    """The client's own request, if the model's upstream speaks its protocol. `body` holds it too."""

    @property
    def tools(self) -> list[Json]:
        return (self.native.body if self.native else self.body).get("tools") or []


@dataclass(slots=True)
class RunRequest:
    api: Api
    model: str
    translate: Callable[[str, ModelProfile], Translation]
    """This is called for each model that is tried, so that a fallback never gets another model's fields."""
    situation: Hashable = None
    """What is unusual about the request. A lesson from one situation must not turn search off for others."""
    stream: bool = False
    user: str | None = None
    named_user: str | None = None
    chat_id: str | None = None
    is_large: bool = False
    """Whether its translation takes long enough to be worth a thread."""
    hosted: dict[HostedKind, HostedTool] = field(default_factory=dict)
    only: Collection[str] | None = None
    """The request's own limit on the gateway's tools."""
    reads_usage_as_context: bool = False
    """Whether the client is known to compact its history by the input tokens that it is told of."""
    max_tool_calls: int | None = None
    choices: int = 1
    rules_out_tools: bool = False
    """Whether its `tool_choice` lists the tools that may be called, and none of them is the gateway's."""
    approvals: Mapping[str, bool] = field(default_factory=dict)
    """The user's answers by code, where the API has items for them."""

    def admits(self, tool: Tool) -> bool:
        """Tell whether the request's own limits leave it this gateway tool."""
        if self.hosted and tool.traits.hosted == "fetch" and not all(h.is_live for h in self.hosted.values()):
            return False
        return self.only is None or tool.name in self.only

    def narrow(self, tools: Collection[str]) -> None:
        """Limit the request to these gateway tools, within any earlier limit."""
        self.only = [tool for tool in tools if self.only is None or tool in self.only]
