"""The Kagi Search API, v1."""

from collections.abc import Iterable
from typing import Any

from toolkit.http import Request
from toolkit.providers import periods
from toolkit.providers.base import Provider
from toolkit.providers.failures import Reply, Verdict
from toolkit.providers.fields import Fields, listed
from toolkit.providers.types import DATES, DOMAINS, Hit, Query

_HIT = Fields(published="time")
_IMAGE = Fields(image_url="image.url")


class Kagi(Provider):
    summary = "Kagi's results, billed by use."
    base_url = "https://kagi.com"
    key_variables = ("KAGI_API_KEY",)
    verticals = ("web", "news", "images")
    filters = (*DATES, *DOMAINS, "filetype", "country")
    max_count = 100

    def request(self, query: Query) -> Request:
        relative = query.freshness if query.freshness != "year" else None
        first, last = (None, None) if relative else periods.days(query)
        return self.post(
            "/api/v1/search",
            {
                "query": query.text,
                "limit": query.count,
                "workflow": "search" if query.vertical == "web" else query.vertical,
                "filters": {
                    "after": first,
                    "before": last,
                    "region": query.country and query.country.upper(),
                },
                "lens": {
                    "time_relative": relative,
                    "sites_included": query.include_domains,
                    "sites_excluded": query.exclude_domains,
                    "file_type": query.filetype,
                },
            },
        )

    def parse(self, data: Any, query: Query) -> Iterable[Hit]:
        if query.vertical == "images":
            return _IMAGE.hits(listed(data, "data.image"))
        return _HIT.hits(listed(data, "data.news" if query.vertical == "news" else "data.search"))

    def verdict(self, reply: Reply) -> Verdict:
        code = reply.text("error.0.code|errors.0.code")
        if code == "general.invalid_token":
            return "auth"
        return "unavailable" if code and reply.status == 200 else None
