"""Which gateway tools are granted, and which tools of any origin pass the filter."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from types import MappingProxyType
from typing import Literal, NamedTuple

from policies.patterns import matches

SEARCH = "web_search_plus"
EXTRACT = "web_extract_plus"
ROUTING = "web_routing_config_plus"
HEALTH = "web_search_health_plus"
BENCHMARK = "web_extract_benchmark_plus"
WEB_TOOLS = (SEARCH, EXTRACT, ROUTING, HEALTH, BENCHMARK)
PAID_CALL = "qveris_call"
QVERIS_TOOLS = ("qveris_discover", PAID_CALL, "qveris_inspect")
GATEWAY_TOOLS = WEB_TOOLS + QVERIS_TOOLS

Profile = Literal["none", "search", "web", "full"]
PROFILES = MappingProxyType({"none": (), "search": (SEARCH,), "web": (SEARCH, EXTRACT), "full": WEB_TOOLS})
GROUPS = MappingProxyType({"group:web": WEB_TOOLS, "qveris": QVERIS_TOOLS, "group:qveris": QVERIS_TOOLS})


class Decision(NamedTuple):
    allowed: bool
    rule: str


@dataclass(frozen=True, slots=True)
class ToolRules:
    """One `tools` block. Entries are names, `*` patterns or groups, in any letter case."""

    profile: Profile | None = None
    also_allow: Sequence[str] = ()
    allow: Sequence[str] | None = None
    deny: Sequence[str] = ()

    def __post_init__(self) -> None:
        for entry in (*(self.allow or ()), *self.deny):
            check_entry(entry)
        for entry in self.also_allow:
            check_grant(entry, self.allow)


def check_entry(entry: str) -> str:
    """Refuse an unknown group, which in `deny` would quietly deny nothing."""
    if _normal(entry).startswith("group:") and _normal(entry) not in GROUPS:
        raise ValueError(f"there is no {entry!r}: the groups are group:web and qveris")
    return entry


def check_grant(entry: str, allow: Sequence[str] | None = None) -> str:
    """Refuse an `alsoAllow` entry that could never take effect beside the same block's `allow`."""
    tools = [tool for tool in GATEWAY_TOOLS if _first_match([entry], tool)]
    if not tools:
        nearest = get_close_matches(_normal(entry), [*GATEWAY_TOOLS, *GROUPS], n=1)
        hint = f"did you mean {nearest[0]}?" if nearest else "a client's own tools need no grant"
        raise ValueError(f"alsoAllow entry {entry!r} names no gateway tool: {hint}")
    if allow is not None and not any(_first_match(allow, tool) for tool in tools):
        raise ValueError(
            f"alsoAllow entry {entry!r} is ruled out by the same block's allow: add it there, or remove it"
        )
    return entry


class ToolPolicy:
    """The top, team and model blocks taken together."""

    def __init__(
        self,
        top: ToolRules,
        team: ToolRules | None = None,
        model: ToolRules | None = None,
        *,
        has_teams: bool,
    ) -> None:
        blocks = {"top": top, "team": team, "model": model}
        self._filters = [
            (level, rules)
            for level, rules in blocks.items()
            if rules and (rules.allow is not None or rules.deny)
        ]
        self._grants: dict[str, str] = {}
        self._not_granted = "no profile or alsoAllow grants it"
        if team:
            self._grants.update(_grants("team", team, allow_grants=True))
        if team and team.profile:
            self._not_granted = f"team profile: {team.profile} leaves it out"
        else:
            self._grants = dict(_grants("top", top, allow_grants=not has_teams)) | self._grants
        self.granted = tuple(tool for tool in GATEWAY_TOOLS if self.explain(tool).allowed)

    def permits(self, name: str) -> bool:
        """Whether a tool that the client brings passes the filter."""
        return self._refusal(name) is None

    def explain(self, name: str) -> Decision:
        """Whether a gateway tool is injected, or a client's tool passes, and the rule that decided."""
        name = _normal(name)
        if refusal := self._refusal(name):
            return Decision(False, refusal)
        if name not in GATEWAY_TOOLS:
            return Decision(True, "no allow or deny rules it out")
        return Decision(name in self._grants, self._grants.get(name, self._not_granted))

    def _refusal(self, name: str) -> str | None:
        for level, rules in self._filters:
            if entry := _first_match(rules.deny, name):
                return f"{level} deny: {entry}"
            if rules.allow is not None and not _first_match(rules.allow, name):
                return f"{level} allow does not list it"
        return None


def _grants(level: str, rules: ToolRules, *, allow_grants: bool) -> Iterator[tuple[str, str]]:
    """Each tool that the block grants, with the rule that does."""
    # A pattern in `allow` is there for the client's tools: `allow: ["*"]` must not hand out paid ones.
    named = [entry for entry in rules.allow or () if allow_grants and "*" not in entry]
    for tool in GATEWAY_TOOLS:
        if tool in PROFILES[rules.profile or "none"]:
            yield tool, f"{level} profile: {rules.profile}"
        elif entry := _first_match(rules.also_allow, tool):
            yield tool, f"{level} alsoAllow: {entry}"
        elif entry := _first_match(named, tool):
            yield tool, f"{level} allow: {entry}"


def _first_match(entries: Sequence[str], name: str) -> str | None:
    name = _normal(name)
    for entry in map(_normal, entries):
        if name in GROUPS[entry] if entry in GROUPS else matches(entry, name):
            return entry
    return None


def _normal(text: str) -> str:
    return text.strip().casefold()
