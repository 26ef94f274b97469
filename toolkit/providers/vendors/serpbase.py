"""SerpBase: Google's results as JSON. It reports its failures inside HTTP 200."""

from collections.abc import Iterable
from typing import Any

from toolkit.http import Request
from toolkit.providers.base import Provider
from toolkit.providers.failures import Reply, Verdict, kind_of_status
from toolkit.providers.fields import Fields, listed
from toolkit.providers.types import Hit, Query

_FIELDS = {
    "web": Fields(url="link|url"),
    "news": Fields(
        url="link|url", published="published_at|time", source="source", thumbnail_url="thumbnail_url"
    ),
    "images": Fields(
        title="title|source",
        url="link",
        source="source",
        image_url="image_url",
        thumbnail_url="thumbnail_url",
    ),
}
_VERDICTS: dict[str, Verdict] = {
    "": None,
    "0": None,
    "1000": "request",
    "1001": "auth",
    "1020": "quota",
    "1029": "rate_limit",
}


class Serpbase(Provider):
    summary = "Google's results."
    base_url = "https://api.serpbase.dev"
    key_variables = ("SERPBASE_API_KEY",)
    key_header = "X-API-Key"
    guarded = True
    verticals = ("web", "news", "images")
    filters = ("country", "language")
    operators = ("include_domains", "exclude_domains", "filetype")
    max_count = 100
    paging = "tens"

    def request(self, query: Query) -> Request:
        body = {"q": query.text, "page": self.page(query) + 1, "gl": query.country, "hl": query.language}
        return self.post("/google/search" if query.vertical == "web" else f"/google/{query.vertical}", body)

    def parse(self, data: Any, query: Query) -> Iterable[Hit]:
        return _FIELDS[query.vertical].hits(
            listed(data, "organic" if query.vertical == "web" else query.vertical)
        )

    def verdict(self, reply: Reply) -> Verdict:
        return _VERDICTS.get(reply.text("status"), kind_of_status(reply.status) or "unavailable")
