"""Querit search."""

from collections.abc import Iterable
from typing import Any

from toolkit.http import Request
from toolkit.providers import periods
from toolkit.providers.base import Provider
from toolkit.providers.failures import Reply, Verdict, kind_of_code
from toolkit.providers.fields import Fields, listed
from toolkit.providers.locales import COUNTRY_NAMES, codes
from toolkit.providers.types import DATES, DOMAINS, Hit, Query

_HIT = Fields(published="page_time|page_age", source="site_name")
_LANGUAGES = {
    "de": "german",
    "en": "english",
    "es": "spanish",
    "fr": "french",
    "ja": "japanese",
    "ko": "korean",
    "pt": "portuguese",
}


class Querit(Provider):
    summary = "Multilingual search."
    base_url = "https://api.querit.ai"
    key_variables = ("QUERIT_API_KEY",)
    guarded = True
    filters = (*DATES, *DOMAINS, "country", "language")
    countries = codes("ar au br ca co de es fr gb id in jp kr mx ng ph us")
    languages = _LANGUAGES

    def request(self, query: Query) -> Request:
        filters = {
            "timeRange": {"date": periods.joined_range(query, "to") or periods.lettered(query, "{}1")},
            "sites": {"include": query.include_domains, "exclude": query.exclude_domains},
            "geo": {"countries": {"include": query.country and [COUNTRY_NAMES[query.country]]}},
            "languages": {"include": query.language and [_LANGUAGES[query.language]]},
        }
        return self.post("/v1/search", {"query": query.text, "count": query.count, "filters": filters})

    def parse(self, data: Any, query: Query) -> Iterable[Hit]:
        return _HIT.hits(listed(data, "results.result"))

    def verdict(self, reply: Reply) -> Verdict:
        kind = kind_of_code(reply, "error_code", successes=("", "0", "200"))
        return kind or ("unavailable" if reply.status == 200 and reply.text("error_msg") else None)

    def detail(self, reply: Reply) -> str:
        return reply.text("error_msg") or super().detail(reply)
