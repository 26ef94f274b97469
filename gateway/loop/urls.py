"""URLs in running text, and when two of them are the same."""

import re
from collections.abc import Iterator
from string import punctuation
from urllib.parse import quote

_SCHEME = re.compile(r"https?://", re.IGNORECASE)
_URL_TEXT = re.compile(r"(?:(?!\]\()[^\s<>\"`\\，。；！？、「」【】“”]){1,4096}")
_END_OF_HOST = re.compile(r"[/?#]")
_BRACKET = re.compile(r"[()\[\]（）]")
_NON_ASCII = re.compile(r"[^\x00-\x7f]")
_CLOSING_PUNCTUATION = ".,;:!?*_~'|"


def url_key(url: str) -> str:
    """Equal for URLs that differ only in scheme, host case, a last slash or how other scripts are written.

    Nothing else is forgiven: every free variation would let a model encode a message in a known URL.
    """
    url = url.strip()
    if scheme := _SCHEME.match(url):
        url = url[scheme.end() :]
    host = _END_OF_HOST.split(url, maxsplit=1)[0]
    rest = url[len(host) :]
    if not rest.isascii():
        rest = quote(rest, safe=punctuation, errors="replace")
    return host.lower() + rest.removesuffix("/")


def page_key(url: str) -> str:
    return url_key(url.partition("#")[0])


def url_starts(text: str) -> Iterator[int]:
    return (scheme.start() for scheme in _SCHEME.finditer(text))


def readings(text: str, start: int) -> list[str]:
    """The ways to read the URL that starts there, longest first: prose does not mark where one ends."""
    found = _URL_TEXT.match(text, start)
    whole = _before_unmatched_bracket(found[0]) if found else ""
    other_script = _NON_ASCII.search(whole)
    ends = [whole, whole[: other_script.start()]] if other_script else [whole]
    return [reading for end in ends for reading in (end, end.rstrip(_CLOSING_PUNCTUATION)) if reading]


def _before_unmatched_bracket(url: str) -> str:
    depth = 0
    for bracket in _BRACKET.finditer(url):
        depth += 1 if bracket[0] in "([（" else -1
        if depth < 0:
            return url[: bracket.start()]
    return url
