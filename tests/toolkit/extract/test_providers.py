import json

import httpx
import pytest

from policies.domains import DomainRules
from tests.support.internet import hang
from tests.toolkit.extract.site import prose
from toolkit.caller import Caller, Conversation
from toolkit.extract.readers import ORDER
from toolkit.providers.vendors.tavily import Tavily
from toolkit.tools.arguments import ArgumentError

TAVILY, EXA = "https://api.tavily.com/extract", "https://api.exa.ai/contents"
SERPER = "https://scrape.serper.dev/"


def reads(route, field, pages):
    """Have a provider that takes `urls` answer for those paths in `pages` that it is asked for."""

    def answer(request):
        asked = json.loads(request.content)["urls"]
        found = [
            {"url": url, field: text} for url in asked for path, text in pages.items() if url.endswith(path)
        ]
        return httpx.Response(200, json={"results": found})

    return route.mock(side_effect=answer)


def asked(route):
    return [json.loads(call.request.content)["urls"] for call in route.calls]


def tried(result):
    return [attempt.provider for attempt in result.attempts]


async def test_each_url_falls_back_on_its_own(make_tools, site, vendors):
    a, b, c = (site.serve(path, "by local") for path in ("/a", "/b", "/c"))
    reads(vendors.post(TAVILY), "raw_content", {"/b": "by tavily", "/c": "Verify you are human."})
    exa = reads(vendors.post(EXA), "text", {"/c": "by exa"})

    result = await make_tools(["exa", "tavily"]).extract([a, b, c])

    assert [page["content"] for page in result.data["results"]] == ["by local", "by tavily", "by exa"]
    assert asked(exa) == [[a, c]]
    assert (result.status, tried(result)) == ("ok", ["tavily", "exa"])


@pytest.mark.parametrize(
    ("routing", "order"),
    [
        ({}, ["tavily", "exa", "linkup", "parallel", "firecrawl", "you", "keenable", "serper"]),
        ({"extract_provider_priority": ["you", "exa", "local"]}, ["you", "exa"]),
        ({"disabled": ORDER[:7], "auto_allow": {"donsetch": True}}, ["serper", "donsetch"]),
        ({"profile": "self_hosted"}, ["keenable"]),
        ({"disabled": ORDER[:5], "auto_allow": {"you": False}}, ["keenable", "serper"]),
    ],
)
async def test_the_order_follows_the_preferences_and_ends_locally(make_tools, site, vendors, routing, order):
    vendors.route().respond(500)
    result = await make_tools(reversed(ORDER), routing).extract(site.serve("/a", "by local"))
    assert (tried(result), result.data["results"][0]["provider"]) == (order, "local")


async def test_local_first_leaves_providers_only_what_it_cannot_read(make_tools, site, vendors):
    tavily = reads(vendors.post(TAVILY), "raw_content", {"/walled": "by tavily"})
    urls = [
        site.serve("/a", "by local"),
        site.serve("/walled", "", status=403),
        site.redirect("/go", "//10.0.0.7/"),
    ]

    result = await make_tools(["tavily"], local_first=True).extract(urls)

    assert [page["provider"] for page in result.data["results"]] == ["local", "tavily"]
    assert asked(tavily) == [[urls[1]]]


@pytest.mark.parametrize("argument", ["provider", "routing_override_provider"])
async def test_a_named_provider_is_strict_and_may_be_outside_the_automatic_pool(
    make_tools, site, vendors, argument
):
    vendors.post(EXA).respond(500)
    tools = make_tools(["tavily", "exa", "brave"], {"auto_allow": {"exa": False}, "disabled": ["tavily"]})
    url = site.serve("/a", "by local")

    result = await tools.extract(url, **{argument: "Exa"})

    assert (result.status, tried(result), site.requests) == ("failed", ["exa"], [])
    assert result.data["routing"]["override_provider"] == (None if argument == "provider" else "exa")
    for name in ("tavily", "brave", "nonesuch"):
        with pytest.raises(ArgumentError, match="can be exa, local"):
            await tools.extract(url, **{argument: name})


async def test_a_provider_with_a_bad_key_gets_a_cooldown_and_the_key_stays_secret(make_tools, site, vendors):
    vendors.post(TAVILY).respond(401, json={"detail": {"error": "bad key tavily-secret-key"}})
    tools = make_tools(["tavily"])

    first, second = [await tools.extract(f"http://site.example/{path}") for path in "ab"]

    assert (tried(first), tried(second)) == (["tavily"], [])
    assert "HTTP 404" in first.text
    assert "secret-key" not in first.text + str(first.data)


async def test_a_provider_that_hangs_leaves_time_for_the_next(make_tools, site, vendors):
    vendors.post(TAVILY).mock(side_effect=hang)
    reads(vendors.post(EXA), "text", {"/a": "by exa"})
    result = await make_tools(["tavily", "exa"]).extract("http://site.example/a", deadline_seconds=1)
    assert [attempt.outcome for attempt in result.attempts] == ["timeout", "ok"]


async def test_a_refused_url_goes_to_no_provider(make_tools, site, vendors):
    site.names["inside.example"] = ["10.0.0.7"]
    tools = make_tools(["tavily"])
    model = Caller(conversation=Conversation(lambda url: False, may_act=True, state={}))
    limited = Caller(domains=(DomainRules(allow=["other.example"]),))
    calls = [
        ("http://inside.example/", None),
        ("http://site.example/", model),
        ("http://site.example/", limited),
    ]

    for url, caller in calls:
        assert (await tools.extract(url, caller, provider="tavily")).status == "refused"
        assert (await tools.benchmark(url, caller)).status == "refused"
    assert not vendors.calls


async def test_private_urls_and_domain_rules_use_the_local_reader_alone(make_tools, site, vendors):
    tavily = reads(vendors.post(TAVILY), "raw_content", {"/a": "by tavily"})
    public, private = site.serve("/a", "by local"), "http://10.0.0.7/a"
    tools = make_tools(["tavily"], allow_private_urls=True)
    limited = Caller(domains=(DomainRules(deny=["other.example"]),))

    mixed = await tools.extract([public, private])
    assert [page["provider"] for page in mixed.data["results"]] == ["tavily", "local"]
    assert (await tools.page(public, limited))["provider"] == "local"
    assert "local reader alone" in (await tools.extract(private, provider="tavily")).text
    assert [row["provider"] for row in (await tools.benchmark([public, private])).data["results"]] == [
        "local"
    ]
    assert asked(tavily) == [[public]]


async def test_a_name_that_does_not_resolve_here_may_still_be_read_by_a_provider(make_tools, site, vendors):
    site.names["site.example"] = []
    tavily = reads(vendors.post(TAVILY), "raw_content", {"/a": "See ![a map](data:image/png;base64,AAAA)"})

    result = await make_tools(["tavily"]).extract("site.example/a#part")

    assert result.data["results"][0]["content"] == "See [IMAGE: a map]"
    assert asked(tavily) == [["https://site.example/a"]] == [[source.url for source in result.sources]]


async def test_raw_text_is_kept_behind_the_reference(make_tools, vendors):
    vendors.post(SERPER).respond(json={"markdown": "# Clean", "text": "the raw words"})
    tools = make_tools(["serper"])
    page = await tools.page("http://site.example/a")
    assert page["raw_content"] == "# Clean"

    again = await tools.page(full_content_ref=page["full_content_ref"])
    assert (again["raw_content_available"], again["raw_content_chars"]) == (True, 13)
    raw = await tools.extract(
        full_content_ref=page["full_content_ref"], raw_content_start=4, raw_content_end=7
    )
    assert raw.data["results"][0]["raw_content"] == "raw"
    assert "\nraw\n" in raw.text


async def test_the_benchmark_makes_at_most_three_uncached_calls_and_recommends_an_order(
    make_tools, site, vendors
):
    vendors.post(TAVILY).respond(500)
    reads(vendors.post(EXA), "text", {"/a": "thin"})
    vendors.post(SERPER).respond(json={"markdown": prose(20)})
    tools = make_tools(["tavily", "exa", "serper"])
    await tools.page("http://site.example/a")
    vendors.reset()

    result = await tools.benchmark(["http://site.example/a", "http://site.example/b"], max_provider_calls=9)

    assert len(vendors.calls) == len(result.attempts) == 3
    assert (result.status, result.data["recommended_priority"]) == ("degraded", ["serper", "exa"])
    assert "ordinary weather" not in result.text + str(result.data)
    assert tried(await tools.extract("http://site.example/a", no_cache=True)) == ["tavily", "exa"]


async def test_the_benchmark_keeps_to_the_automatic_pool(make_tools, site, vendors):
    reads(vendors.post(EXA), "text", {"/a": "by exa"})
    tools = make_tools(["tavily", "exa"], {"auto_allow": {"tavily": False}})
    url = site.serve("/a", "by local")

    assert (await tools.benchmark(url, max_provider_calls=1)).data["recommended_priority"] == ["exa"]
    assert (await tools.benchmark(url, providers="local")).data["recommended_priority"] == ["local"]
    with pytest.raises(ArgumentError, match="can be exa, local"):
        await tools.benchmark(url, providers=["tavily"])


async def test_a_data_file_goes_to_the_local_reader_first_to_stay_untouched(make_tools, site, vendors):
    tavily = reads(vendors.post(TAVILY), "raw_content", {".csv": "a | b"})
    urls = [site.serve("/a.csv", "a,b\r\n"), "http://site.example/missing.csv"]

    result = await make_tools(["tavily"]).extract(urls)

    assert [page["content"] for page in result.data["results"]] == ["a,b\r\n", "a | b"]
    assert asked(tavily) == [urls[1:]]


async def test_a_call_costs_the_pages_that_providers_returned_and_a_cached_one_nothing(
    make_tools, site, vendors
):
    reads(vendors.post(TAVILY), "raw_content", {"/a": "one", "/b": "two"})
    tools, urls = make_tools(["tavily"]), [site.serve(path, "by local") for path in ("/a", "/b", "/c")]
    assert [(await tools.extract(urls)).cost for _ in range(2)] == [2 * Tavily.page_price, 0]
