"""When two URLs are the same page, and which site a page is on."""

import re
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tldextract import TLDExtract

# Looser than the domain rules' parser and several times faster. It only ever groups hits.
_PARTS = re.compile(
    r"(?:[^:/?#]*+://)?(?:[^/?#@]*+@)?(?:(?:www|m|amp)\.(?=[^./?#]+\.))?([^/?#]*+)([^?#]*+)\??([^#]*+)(.*)",
    re.IGNORECASE | re.DOTALL,
)
_TRACKING = re.compile(
    r"(?:utm_\w+|[fg]b?clid|[gw]braid|dclid|msclkid|yclid|srsltid|igshid|mc_[ce]id|ref_src|_ga|spm)(?:=|\Z)",
    re.IGNORECASE,
)


def identify(url: str) -> tuple[str, str]:
    """The URL's domain without `www.`, and a form of the URL that its variants share."""
    parts = _PARTS.match(url)
    assert parts  # every part is optional
    domain, path, query, fragment = parts.groups()
    host = domain = domain.lower().removesuffix(".")
    if ":" in domain:
        host = domain.removesuffix(":443").removesuffix(":80")
        domain = domain.rstrip("0123456789").removesuffix(":")
    canonical = host + path.rstrip("/")
    if query and (kept := sorted(pair for pair in query.split("&") if pair and not _TRACKING.match(pair))):
        canonical += "?" + "&".join(kept)
    if fragment.startswith(("#/", "#!")):  # a single-page app's route
        canonical += fragment
    return domain, canonical


def listed_under(domain: str, listed: frozenset[str]) -> bool:
    while domain and domain not in listed:
        domain = domain.partition(".")[2]
    return bool(domain)


def registrable_domain(domain: str) -> str:
    """Blocks on first use, while the list of public suffixes loads."""
    return _public_suffixes()(domain).top_domain_under_public_suffix or domain


@cache
def _public_suffixes() -> "TLDExtract":
    from tldextract import TLDExtract

    return TLDExtract(cache_dir=None, suffix_list_urls=(), include_psl_private_domains=True)
