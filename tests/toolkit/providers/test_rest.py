"""Providers that the config defines."""

from datetime import date

import pytest
from pydantic import TypeAdapter, ValidationError

from tests.toolkit.providers.harness import BASE_URL, KEY, Rig
from toolkit.providers.registry import ListedProviders
from toolkit.providers.types import Hit, ProviderError, Query

Q = {"name": "q", "value": "{{query}}"}
WEB = {
    "path": "/find",
    "headers": {"Authorization": "Token {{api_key}}", "X-Org": "{{ secret.org }}"},
    "query": [
        Q,
        {"name": "n", "value": "{{max_results}}", "clampMax": 20},
        {"name": "from", "value": "{{start}}"},
        {"name": "age", "value": "{{time_range}}", "map": {"d": "day", "w": "week"}},
        {"name": "market", "value": "x-{{region}}"},
        {"name": "safe", "value": True},
    ],
    "response": {
        "resultsPath": "data.hits|hits",
        "item": {"title": "name", "url": "links.0", "snippet": "text|summary", "publishedDate": "at"},
        "filter": {"path": "kind", "equals": 1},
        "errorPath": "fault.code",
        "errorKinds": {17: "quota"},
    },
}
POST = {
    "method": "POST",
    "body": [
        {"name": "search", "value": {"match": ["{{raw_query}}"], "fuzzy": False}},
        {"name": "page.size", "value": "{{max_results}}", "type": "int"},
        {"name": "page.number", "value": "{{page}}", "type": "int"},
        {"name": "sites", "value": "{{include_domains}}", "type": "string_array"},
        {"name": "after", "value": "{{after_date}}"},
        {"name": "before", "value": "{{before_date}}", "omitIfEmpty": False},
    ],
}
NO_HITS = {"data": {"hits": []}}


def rig_for(*replies, **endpoints):
    return Rig("wiki", *replies, endpoints={"web": WEB, **endpoints}, secrets={"org": "org-secret-1"})


async def test_builds_a_get_request():
    rig = rig_for(NO_HITS)
    query = Query("tides", count=50, offset=4, freshness="week", include_domains=("a.fr",), country="fr")
    await rig.account.search(query)
    [request] = rig.requests
    assert rig.sent == {
        "q": "tides site:a.fr",
        "n": "20",
        "from": "5",
        "age": "week",
        "market": "x-fr-en",
        "safe": "true",
    }
    assert (request.url.path, request.headers["authorization"], request.headers["x-org"]) == (
        "/find",
        f"Token {KEY}",
        "org-secret-1",
    )
    assert rig.account.unapplied(query) == ["count"]


async def test_a_filter_that_the_definition_cannot_express_is_left_out_and_reported():
    rig = rig_for(NO_HITS)
    query = Query("tides", freshness="year", language="fr", vertical="news")
    await rig.account.search(query)
    assert set(rig.sent) == {"q", "n", "from", "safe"}
    assert rig.account.unapplied(query) == ["freshness", "language", "vertical"]


async def test_builds_a_nested_typed_body():
    rig = rig_for([], news=POST)
    dates = (date(2026, 1, 2), date(2026, 3, 4))
    query = Query(
        "tides", vertical="news", include_domains=("a.fr", "b.fr"), date_range=dates, filetype="pdf"
    )
    await rig.account.search(query)
    assert rig.sent == {
        "search": {"match": ["tides"], "fuzzy": False},
        "page": {"size": 5, "number": 1},
        "sites": ["a.fr", "b.fr"],
        "after": "2026-01-02",
        "before": "2026-03-04",
    }
    assert rig.account.unapplied(query) == ["filetype"]


async def test_one_endpoints_domain_parameter_does_not_take_operators_from_another():
    rig = rig_for(NO_HITS, news=POST)
    await rig.account.search(Query("tides", include_domains=("a.fr",)))
    assert rig.sent["q"] == "tides site:a.fr"


async def test_a_query_can_neither_name_a_secret_nor_reshape_the_body():
    text = '{{api_key}} {{secret.org}} "], "fuzzy": true, "x": ["'
    rig = rig_for([], news=POST)
    await rig.account.search(Query(text, vertical="news"))
    assert rig.sent["search"] == {"match": [text], "fuzzy": False}


@pytest.mark.parametrize("wrap", [lambda hits: {"hits": hits}, lambda hits: {"data": {"hits": hits}}])
async def test_reads_hits_by_their_paths(wrap):
    hit = {
        "kind": 1,
        "name": 1984,
        "links": ["https://a.fr/"],
        "text": None,
        "summary": ["a", "b"],
        "at": 1777881600,
    }
    rig = rig_for(wrap([{**hit, "kind": 2}, hit]), wrap([]))
    assert await rig.account.search(Query("x")) == [Hit("1984", "https://a.fr/", "a … b", "2026-05-04")]
    assert await rig.account.search(Query("x")) == []


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        ({"fault": {"code": 17}, **NO_HITS}, "quota"),
        ({"fault": {"code": "other org-secret-1"}}, "unavailable"),
        ({"unrelated": 1}, "junk"),
        ((403, {}), "auth"),
        ((429, {}, {"Retry-After": "3"}), "rate_limit"),
    ],
)
async def test_a_failure_is_never_taken_for_no_hits(reply, kind):
    with pytest.raises(ProviderError) as caught:
        await rig_for(reply).account.search(Query("x"))
    assert caught.value.kind == kind
    assert "org-secret-1" not in str(caught.value)


async def test_a_missing_list_may_be_declared_to_mean_no_hits():
    endpoint = {"query": [Q], "response": {"resultsPath": "hits", "resultsOptional": True}}
    assert await rig_for({}, web=endpoint).account.search(Query("x")) == []


@pytest.mark.parametrize(
    ("name", "endpoints", "words"),
    [
        ("wiki", {"web": {"query": [{"name": "q", "value": "{{qeury}}"}]}}, "unknown placeholder `qeury`"),
        ("wiki", {"web": {"query": [Q], "headers": {"A": "{{secret.org}}"}}}, "no value under `secrets`"),
        ("wiki", {"web": {"query": [{"name": "q", "value": "fixed"}]}}, "must send either"),
        ("wiki", {"web": {"body": [Q]}}, "needs `method: POST`"),
        ("wiki", {"web": {"method": "POST", "body": [Q, {"name": "q.x", "value": 1}]}}, "`q` is both"),
        ("wiki", {"web": {"query": [Q], "path": "/{{query}}"}}, "path"),
        ("wiki", {"news": {"query": [Q]}}, "endpoints.web"),
        ("brave", {"web": {"query": [Q]}}, "built-in"),
        ("My Wiki", {"web": {"query": [Q]}}, "lower-case"),
    ],
)
def test_a_bad_definition_says_what_is_wrong(name, endpoints, words):
    with pytest.raises(ValidationError, match=words):
        TypeAdapter(ListedProviders).validate_python({name: {"base_url": BASE_URL, "endpoints": endpoints}})
