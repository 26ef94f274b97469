"""From a routing action to the changes that it makes."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from toolkit.extract.types import LOCAL
from toolkit.preferences import Changes, Preferences
from toolkit.providers.account import Account
from toolkit.search.routing import searchers
from toolkit.tools.arguments import quoted, split_names, word
from toolkit.tools.base import ArgumentError


class BeyondConfig(Exception):
    """The change would exceed the operator's config."""


@dataclass(slots=True)
class Edit:
    """Turns an action into changes, or says why it cannot be done."""

    arguments: Mapping[str, Any]
    accounts: Mapping[str, Account]
    configured: Preferences
    warnings: list[str] = field(default_factory=list)

    def changes(self, action: str) -> Changes:
        match action:
            case "set_default_provider":
                return {"default_provider": self._default_provider()}
            case "set_auto_routing":
                return {"auto_routing": self._auto_routing()}
            case "set_auto_allow":
                return {"auto_allow": self._auto_allow()}
            case "set_provider_priority":
                return {"provider_priority": self._priority(searchers(self.accounts, self.configured))}
            case "set_extract_provider_priority":
                readers = [name for name, account in self.accounts.items() if account.provider.extracts]
                return {"extract_provider_priority": self._priority([*readers, LOCAL])}
            case "set_provider_order":
                return {"provider_order": self._choice("order", ("measured", "custom"))}
            case "set_profile":
                return {"profile": self._profile()}
            case "set_fallback_provider":
                return {"fallback_provider": self._automatic(self._searcher())}
            case "set_confidence_threshold":
                return {"confidence_threshold": self._threshold()}
            case "enable_provider":
                return {"disabled": {self._enabled(self._provider()): False}}
            case _:
                return {"disabled": {self._provider(): True}}

    def _default_provider(self) -> str:
        name = self._searcher()
        if name == self.configured.default_provider:
            return name
        if not (self.configured.auto_routing and self.configured.permits(self._automatic(name))):
            raise BeyondConfig(f"does not let {name} be the default provider")
        return name

    def _auto_routing(self) -> bool:
        enabled: bool = self._needed("enabled")
        if enabled and not self.configured.auto_routing:
            raise BeyondConfig("turns automatic routing off")
        return enabled

    def _auto_allow(self) -> dict[str, bool]:
        name, enabled = self._provider(), self._needed("enabled")
        if enabled and not self.configured.permits(self._automatic(name)):
            raise BeyondConfig(f"keeps automatic traffic away from {name}")
        return {name: enabled}

    def _profile(self) -> str:
        profile = self._choice("profile", ("standard", "self_hosted"))
        if profile == "standard" and self.configured.profile == "self_hosted":
            raise BeyondConfig("sets the self_hosted profile")
        return profile

    def _threshold(self) -> float:
        threshold: float = self._needed("confidence_threshold")
        if not 0 <= threshold <= 1:
            raise ArgumentError("`confidence_threshold` must be from 0 to 1")
        return threshold

    def _priority(self, available: Collection[str]) -> list[str]:
        one = self.arguments.get("provider")
        names = split_names([one] if one and "providers" not in self.arguments else self._needed("providers"))
        if left_out := [name for name in names if name not in available]:
            if len(left_out) == len(names):
                raise ArgumentError(f"`providers` can hold {', '.join(available) or 'nothing here'}")
            self.warnings.append(f"Left out, as not available for this: {quoted(', '.join(left_out))}.")
        return [name for name in names if name in available]

    def _searcher(self) -> str:
        name = self._enabled(self._provider())
        if not self.accounts[name].provider.searches:
            raise ArgumentError(f"{name} does not search")
        return name

    def _automatic(self, name: str) -> str:
        if self.accounts[name].provider.explicit_only:
            raise ArgumentError(f"{name} serves only calls that name it")
        return name

    def _enabled(self, name: str) -> str:
        if name in self.configured.disabled:
            raise BeyondConfig(f"disables {name}")
        return name

    def _provider(self) -> str:
        name: str = self._needed("provider").lower()
        if name not in self.accounts:
            known = ", ".join(self.accounts) or "none"
            raise ArgumentError(f"provider {quoted(name)} is unknown or not set up; these are: {known}")
        return name

    def _choice(self, name: str, choices: tuple[str, ...]) -> str:
        if (choice := word(self._needed(name))) not in choices:
            raise ArgumentError(f"`{name}` must be {' or '.join(choices)}")
        return choice

    def _needed(self, name: str) -> Any:
        if name not in self.arguments:
            raise ArgumentError(f"this action needs `{name}`")
        return self.arguments[name]
