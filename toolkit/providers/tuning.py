"""Applying a call's `extra` to a provider's options."""

import copy
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError
from pydantic.alias_generators import to_camel

from toolkit.providers.base import Provider
from toolkit.section import Section


def tuned(provider: Provider, extra: Mapping[str, Any], *, allow_dearer: bool) -> tuple[Provider, list[str]]:
    """The provider as this call wants it, and the keys that are unlisted, invalid or too dear."""
    if not extra:
        return provider, []
    names = {spelling: name for name in provider.extras for spelling in (name, to_camel(name))}
    result = copy.copy(provider)
    refused = []
    for key, value in extra.items():
        options = _with(result.options, names[key], value) if key in names else None
        if options is not None and (allow_dearer or not _is_dearer(options, provider)):
            result.options = options
        else:
            refused.append(f"extra.{key}")
    return result, refused


def _with(options: Section, name: str, value: Any) -> Section | None:
    try:
        return options.model_validate({**options.model_dump(), name: value})
    except ValidationError:
        return None


def _is_dearer(options: Section, provider: Provider) -> bool:
    if not provider.tier:
        return False
    wanted, usual = getattr(options, provider.tier), getattr(provider.options, provider.tier)
    return bool(wanted != usual and provider.tiers.get(wanted, float("inf")) > provider.tiers.get(usual, 1))


def tier_multiple(provider: Provider) -> float:
    return provider.tiers.get(getattr(provider.options, provider.tier), 1) if provider.tier else 1
