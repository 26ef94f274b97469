"""Limits that providers put on their own domain filters."""

from collections.abc import Iterator

from toolkit.providers.types import Filter, Query


def unfit_domains(query: Query, *, include: int, exclude: int, together: bool = True) -> Iterator[Filter]:
    """The lists that are too long, or hold a bare suffix such as `gov`. Of two that clash, `exclude` goes."""
    includes = _fits(query.include_domains, include)
    if not includes:
        yield "include_domains"
    if not _fits(query.exclude_domains, exclude) or (includes and query.include_domains and not together):
        yield "exclude_domains"


def _fits(domains: tuple[str, ...], most: int) -> bool:
    return len(domains) <= most and all("." in domain for domain in domains)
