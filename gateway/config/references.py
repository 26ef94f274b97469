"""Checks across blocks. They read plain values, so they run even when something else is wrong."""

from collections.abc import Iterator
from typing import Any

from gateway.config.keys import entry_hash
from gateway.config.problems import Location, Problem, printable, suggest
from policies.patterns import matches, overlap
from toolkit.extract.types import LOCAL
from toolkit.providers import registry

_ROUTING_NAMES = (
    "default_provider",
    "fallback_provider",
    "provider_priority",
    "extract_provider_priority",
    "auto_allow",
    "disabled",
)


def broken_references(values: dict[str, Any]) -> list[Problem]:
    return [*_models(values), *_providers(values), *_shared_keys(values)]


def _models(values: dict[str, Any]) -> Iterator[Problem]:
    models = values.get("models", {})
    for entry, model in models.items():
        for at, name in _names(model, ("models", entry, "fallbacks")):
            if "*" in name:
                yield Problem(at, "a fallback is one model's name, not a pattern")
            elif name.casefold() == entry.casefold():
                yield Problem(at, "a model cannot be its own fallback")
            elif not any(matches(other, name) for other in models):
                yield Problem(at, f"{name} is not under models: {suggest(name, models)}")
    for team, settings in values.get("teams", {}).items():
        for at, name in _names(settings, ("teams", team, "models")):
            if not any(overlap(entry, name) for entry in models):
                yield Problem(at, f"{name} is not under models: {suggest(name, models)}")


def _providers(values: dict[str, Any]) -> Iterator[Problem]:
    search = values.get("search", {})
    listed = list(values.get("providers", {}))
    usable = listed + list(registry.KEYLESS if "keyless_fallback" in search else ())
    for team, settings in values.get("teams", {}).items():
        for field in ("providers", "provider_keys"):
            for at, name in _names(settings, ("teams", team, field)):
                if name.lower() not in usable:
                    yield Problem(at, f"{printable(name)} is not under providers: {suggest(name, usable)}")
    for field in _ROUTING_NAMES:
        for at, name in _names(search.get("routing", {}), ("search", "routing", field)):
            if name.lower() not in (*listed, LOCAL) and name.lower() not in (known := registry.names()):
                yield Problem(at, f"{name} is not a provider: {suggest(name, listed + known)}")


def _shared_keys(values: dict[str, Any]) -> Iterator[Problem]:
    holders: list[tuple[str, Location, dict[str, Any]]] = [
        (f"team {team}", ("teams", team, "keys"), settings)
        for team, settings in values.get("teams", {}).items()
    ]
    holders.append(("admin", ("admin", "keys"), values.get("admin", {})))
    owners: dict[str, str] = {}
    for holder, location, settings in holders:
        for at, key in _names(settings, location):
            if key and (owner := owners.setdefault(entry_hash(key), holder)) != holder:
                yield Problem(at, f"is also a key of {owner}: give each its own")


def _names(block: dict[str, Any], at: Location) -> list[tuple[Location, str]]:
    """The names in the block's setting that `at` ends with, whether it holds one, a list or a mapping."""
    value = block.get(str(at[-1])) or []
    if isinstance(value, str):
        return [(at, value)]
    return [((*at, name if isinstance(value, dict) else index), name) for index, name in enumerate(value)]
