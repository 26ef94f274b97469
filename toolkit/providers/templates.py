"""The `{{placeholders}}` of a REST provider's definition."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

T = TypeVar("T")

PLACEHOLDERS = (
    "query", "raw_query", "category", "max_results", "offset", "start", "page",
    "time_range", "after_date", "before_date", "include_domains", "exclude_domains",
    "country", "language", "region", "api_key",
)  # fmt: skip
_PLACEHOLDER = re.compile(r"\{\{\s*([\w.-]+)\s*\}\}")


def placeholders(template: Any) -> Iterator[str]:
    if isinstance(template, str):
        yield from _PLACEHOLDER.findall(template)
    elif isinstance(template, dict | list):
        for part in template.values() if isinstance(template, dict) else template:
            yield from placeholders(part)


def check_template(template: T) -> T:
    for name in placeholders(template):
        if name not in PLACEHOLDERS and not name.startswith("secret."):
            raise ValueError(
                f"unknown placeholder `{name}`; use secret.NAME or one of {', '.join(PLACEHOLDERS)}"
            )
    return template


def fill(template: Any, values: Mapping[str, str]) -> Any:
    """One pass over an already parsed structure, so a query can neither name a secret nor reshape a body."""
    if isinstance(template, str):
        return _PLACEHOLDER.sub(lambda match: values[match[1]], template)
    if isinstance(template, dict):
        return {name: fill(part, values) for name, part in template.items()}
    if isinstance(template, list):
        return [fill(part, values) for part in template]
    return template
