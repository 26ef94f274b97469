"""The URLs that a result's text shows, which a model may go on to read."""

import re
from collections.abc import Iterable

_URL = re.compile(r"https?://(?:[^\s<>\"`\\^|()\[\]，。；、（）]|\([^\s<>()]{0,200}+\)){1,2048}+")
_MOST = 500


def links_in(texts: Iterable[str], *, written: str = "") -> list[str]:
    """Each URL once, in order. One cut short by `…` is no URL, and one in `written` is the caller's echo."""
    found = dict.fromkeys(url.rstrip(".,;:!?*'") for text in texts for url in _URL.findall(text))
    links = (url for url in found if "…" not in url and url.partition("://")[2].rstrip("/") not in written)
    return list(links)[:_MOST]
