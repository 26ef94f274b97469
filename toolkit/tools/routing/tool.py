"""`web_routing_config_plus`."""

from collections.abc import Iterator, Mapping
from typing import Any

from policies.tools import ROUTING
from toolkit.caller import Caller
from toolkit.preferences import Preferences, PreferenceStore
from toolkit.providers.account import Account
from toolkit.providers.accounts import Accounts
from toolkit.search.routing import general_order
from toolkit.tools.arguments import quoted, word
from toolkit.tools.base import ArgumentError, Parameter, ToolResult
from toolkit.tools.routing.edit import BeyondConfig, Edit

_ACTIONS = (
    "show",
    "set_default_provider",
    "set_auto_routing",
    "set_auto_allow",
    "set_provider_priority",
    "set_provider_order",
    "set_extract_provider_priority",
    "set_profile",
    "set_fallback_provider",
    "disable_provider",
    "enable_provider",
    "set_confidence_threshold",
    "reset",
)
_SYNONYMS = {"get": "show", "list": "show", "status": "show"} | {
    action.removeprefix("set_").removesuffix("_provider"): action for action in _ACTIONS
}


class RoutingTool:
    name = ROUTING
    description = (
        "Show or change which providers serve searches and page reads, within the operator's config. "
        "A model's changes last for its conversation; a user's apply to the whole team."
    )
    brief = "Show or change search provider routing, when the user asks."
    parameters: tuple[Parameter, ...] = (
        Parameter(
            "action",
            "string",
            f"One of: {', '.join(_ACTIONS)}.",
            required=True,
            brief=", ".join(_ACTIONS),
            aliases=("command", "operation"),
        ),
        Parameter(
            "provider", "string", "The provider that the action is about.", brief="", aliases=("name",)
        ),
        Parameter("providers", "array", "Providers in order, for the two priority actions.", brief=""),
        Parameter(
            "enabled", "boolean", "For set_auto_routing and set_auto_allow.", brief="", aliases=("allow",)
        ),
        Parameter(
            "order",
            "string",
            "For set_provider_order: measured or custom.",
            brief="measured or custom",
            aliases=("provider_order",),
        ),
        Parameter(
            "profile", "string", "For set_profile: standard or self_hosted.", brief="standard or self_hosted"
        ),
        Parameter(
            "confidence_threshold",
            "number",
            "For set_confidence_threshold: from 0 to 1. It is kept but does not affect routing.",
            aliases=("threshold", "confidence"),
        ),
    )

    def __init__(self, accounts: Accounts, preferences: PreferenceStore) -> None:
        self._accounts = accounts
        self._store = preferences

    async def run(self, arguments: Mapping[str, Any], caller: Caller) -> ToolResult:
        action = word(arguments["action"])
        action = _SYNONYMS.get(action, action)
        if action not in _ACTIONS:
            raise ArgumentError(f"unknown action {quoted(action)}; use one of {', '.join(_ACTIONS)}")
        if action != "show" and caller.conversation and not caller.conversation.may_act:
            return ToolResult.error(
                "refused", "routing cannot be changed once web text is in the conversation"
            )
        accounts = self._accounts.for_caller(caller)
        edit = Edit(arguments, accounts, self._store.configured)
        if action == "reset":
            await self._store.reset(caller)
        elif action != "show":
            try:
                await self._store.change(caller, edit.changes(action))
            except BeyondConfig as refusal:
                return ToolResult.error("refused", f"the operator's config {refusal}")
        preferences = await self._store.for_caller(caller)
        warnings = [*edit.warnings, *_still_needed(action, preferences, accounts)]
        return _report(action, preferences, accounts, caller, warnings)


def _still_needed(action: str, preferences: Preferences, accounts: Mapping[str, Account]) -> Iterator[str]:
    """A change that does less than it seems to says so, or a model would report it as made."""
    if action == "set_default_provider" and preferences.auto_routing:
        yield "The default provider serves only after set_auto_routing with enabled false."
    if action == "set_provider_priority" and preferences.provider_order != "custom":
        yield "The priority orders only later fallbacks until set_provider_order with order custom."
    fallback = preferences.fallback_provider or ""
    if action == "set_fallback_provider" and not preferences.allows(accounts[fallback]):
        yield f"{fallback} gets no automatic traffic, so it will not be tried."


def _report(
    action: str,
    preferences: Preferences,
    accounts: Mapping[str, Account],
    caller: Caller,
    warnings: list[str],
) -> ToolResult:
    config = preferences.model_dump(mode="json")
    order = [account.name for account in general_order(accounts, preferences)]
    results = [
        {
            "provider": name,
            "enabled": name not in preferences.disabled,
            "automatic": preferences.allows(account),
        }
        for name, account in accounts.items()
    ]
    applies_to = "conversation" if caller.conversation else "team"
    data = {
        "status": "ok",
        "action": action,
        "applies_to": applies_to,
        "config": config,
        "search_order": order,
        "results": results,
    }
    if warnings:
        data["warnings"] = warnings
    lines = [
        *([] if action == "show" else [f"Done, for this {applies_to}."]),
        f"Providers: {', '.join(accounts) or 'none'}",
        f"Order for a general query: {', '.join(order) or 'none'}",
        *(f"{name}: {_plain(value)}" for name, value in config.items() if value not in (None, [], {})),
        *warnings,
    ]
    return ToolResult(data, "\n".join(lines))


def _plain(value: Any) -> str:
    if isinstance(value, dict):
        value = [f"{name} {_plain(each)}" for name, each in value.items()]
    return ", ".join(value) if isinstance(value, list) else str(value).lower()
