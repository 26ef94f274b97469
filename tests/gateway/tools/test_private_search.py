"""A private provider beside a public one. Both are loopback servers, so no page is public here."""

import pytest

from gateway.config.problems import ConfigError
from tests.support.apps import MessagesApp, Round, reading, searching
from tests.support.audit import recent_records
from tests.support.gateway import KEY, QUESTION, Stream, as_sent_back, user
from tests.support.model import call, calls, read, says, search
from tests.support.rerank_server import RerankServer
from tests.support.servers import serving
from tests.support.tools import BENCHMARK, EXTRACT, HEALTH, ROUTING, SEARCH
from tests.support.web import FakeWeb

TOOL = "intranet_search"
SALES = "sales-team-key-1"
PLAN = "The layoff list names forty people at the Leeds warehouse, who will be told in March."


@pytest.fixture
async def intranet():
    fake = FakeWeb()
    async with serving(fake.handle) as fake.url:
        fake.plan = fake.page("/PROJ-123456", PLAN)
        fake.hits = [{"title": "Layoff list", "url": fake.plan, "content": "HR only."}]
        yield fake


@pytest.fixture(autouse=True)
def company(base_config, intranet):
    endpoint = {
        "path": "/search",
        "query": [{"name": "q", "value": "{{query}}"}],
        "response": {"results_path": "results", "item": {"snippet": "content"}},
    }
    provider = {"private": True, "base_url": intranet.url, "endpoints": {"web": endpoint}}
    base_config["providers"] = {"intranet": provider, **base_config["providers"]}
    base_config["extract"] = {}
    base_config["tools"] = {"profile": "full", "alsoAllow": ["group:web"]}
    base_config["teams"] = {
        "support": {"keys": [KEY], "tools": {"alsoAllow": [TOOL]}},
        "sales": {"keys": [SALES]},
    }


async def rest(gateway, tool, key=KEY, **arguments):
    headers = {"authorization": f"Bearer {key}"}
    return await gateway.http.post(f"/v1/tools/{tool}", json=arguments, headers=headers)


def find(query="layoff list"):
    return call(TOOL, {"query": query})


async def test_it_is_a_tool_of_the_team_that_names_it(gateway, intranet):
    assert (await rest(gateway, TOOL, query="layoffs")).json()["results"][0]["url"] == intranet.plan
    assert (await rest(gateway, TOOL, SALES, query="layoffs")).status_code == 403


async def test_the_model_is_told_what_it_holds(start, model):
    gateway = await start(providers={"intranet": {"description": "HR policies."}})
    model.script(says("Hello."))
    await gateway.ask()
    assert model.requests[0]["tools"][-1]["function"]["description"].startswith("Search HR policies. ")


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"provider": "intranet"},
        {"routing_override_provider": "intranet"},
        {"queries": [{"query": "plans", "provider": "intranet"}]},
        {"fan_out": True},
        {"mode": "research", "research_providers": ["intranet", "searxng"]},
    ],
)
async def test_no_web_search_reaches_it(start, web, intranet, arguments):
    gateway = await start(
        search={"routing": {"provider_priority": ["intranet"], "fallback_provider": "intranet"}}
    )
    web.hits = []
    await rest(gateway, TOOL, query="layoffs")
    reply = await rest(gateway, SEARCH, query="layoffs", **arguments)
    assert "Layoff list" not in reply.text
    assert intranet.queries == ["layoffs"]


@pytest.mark.parametrize("arguments", [{}, {"provider": "searxng", "fan_out": True, "mode": "research"}])
@pytest.mark.parametrize("status", ["empty", "failed"])
async def test_its_queries_go_nowhere_else(start, web, intranet, dead_address, status, arguments):
    intranet.hits = []
    gateway = await start(
        providers={"intranet": {"base_url": f"http://{dead_address}"} if status == "failed" else {}}
    )
    assert (await rest(gateway, TOOL, query="layoff list", **arguments)).json()["status"] == status
    assert web.searches == []


async def test_the_web_tools_do_not_know_it(gateway):
    await rest(gateway, TOOL, query="layoffs")
    health = await rest(gateway, HEALTH)
    assert "intranet" not in health.text
    assert health.json()["shadow_quality"]["searches"] == 0
    assert "intranet" not in (await rest(gateway, ROUTING, action="show")).text
    assert (
        await rest(gateway, ROUTING, action="set_default_provider", provider="intranet")
    ).status_code == 400


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        (HEALTH, {}),
        (ROUTING, {"action": "show"}),
        (ROUTING, {"action": "disable_provider", "provider": "unknown"}),
        (SEARCH, {"query": "tides", "provider": "unknown"}),
        (SEARCH, {"query": "tides", "quality_report": True}),
        ("no_such_tool", {}),
    ],
)
async def test_a_team_without_it_is_never_told_its_name(gateway, intranet, tool, arguments):
    await rest(gateway, TOOL, query="layoffs")
    assert "intranet" not in (await rest(gateway, tool, SALES, **arguments)).text
    assert intranet.queries == ["layoffs"]


async def test_nor_does_its_benchmark_of_a_page_name_it(start, web):
    gateway = await start(extract={"allow_private_urls": True})
    reply = await rest(gateway, BENCHMARK, SALES, urls=[web.page("/a", "High tide is at six.")])
    assert web.fetched == ["/a"]
    assert "intranet" not in reply.text


@pytest.fixture
async def reranker():
    server = RerankServer("cohere", "Leeds")
    async with serving(server.handle) as server.url:
        yield server


@pytest.mark.parametrize("is_own", [False, True])
@pytest.mark.parametrize("way", ["search", "read"])
async def test_only_the_companys_own_reranker_is_sent_its_pages(
    start, model, intranet, reranker, way, is_own
):
    intranet.page("/PROJ-123456", " ".join(f"Row {n}. {PLAN}" for n in range(200)))
    settings = {"reranker": reranker.settings(private=is_own), "read_seconds": 20}
    gateway = await start(search=settings | {"read_pages": 3 * (way == "search")})
    reads = [calls(call(EXTRACT, {"urls": [intranet.plan], "query": "layoff list"}))] * (way == "read")
    model.script(calls(find()), *reads, says("Forty."))
    await gateway.ask()
    assert "Leeds" in model.results()[-1]
    assert bool(reranker.bodies) == is_own


async def test_a_reads_query_is_guarded_on_its_way_to_a_public_reranker(start, reranker, web):
    gateway = await start(search={"reranker": reranker.settings()}, extract={"allow_private_urls": True})
    reply = await rest(gateway, EXTRACT, urls=[web.page("/a", "Rules.")], query="ssn 219-09-9999")
    assert "query_guard" in reply.text


@pytest.mark.parametrize("title", ["Layoff list", ""])
async def test_open_webui_is_given_no_private_url_that_it_would_ask_google_about(
    gateway, model, intranet, title
):
    intranet.hits[0]["title"] = title
    model.script(calls(find()), calls(read(intranet.plan)), says("Forty [1]."), says("In March [1]."))
    first = await gateway.stream()
    second = await gateway.stream([*QUESTION, {"role": "assistant", "content": first.text}, user("When?")])
    for reply in (first, second):
        events = [each["event"]["data"] for each in reply.events if "event" in each]
        notes = [note for each in reply.events for note in each["choices"][0]["delta"].get("annotations", ())]
        listed = [about for each in events for about in each.get("metadata", ())]
        names = {each[name] for each in listed for name in ("source", "name")}
        names |= {note["url_citation"][name] for note in notes for name in ("url", "title")}
        assert intranet.plan.replace("http", "HTTP") in names
        assert not any(name.startswith("http") for name in names)
        assert not any("items" in each for each in events)


async def test_nor_is_open_webui_given_one_over_responses(gateway, model, intranet):
    model.script(calls(find()), says("Forty [1]."))
    body, headers = {"model": "local", "input": "Who?", "stream": True}, {"X-OpenWebUI-Chat-Id": "1"}
    events = Stream(await gateway.http.post("/v1/responses", json=body, headers=headers)).events
    *_, message = (each["item"] for each in events if each["type"] == "response.output_item.done")
    assert message["content"][0]["annotations"][0]["url"] == intranet.plan.replace("http", "HTTP")


async def test_a_page_that_a_client_sends_back_is_private_without_a_record(
    upstreams, start, web, intranet, tmp_path
):
    model, app = upstreams["chat"], MessagesApp("qwen", has_tools=False, declares_search=True)
    app.tools.append({"type": "web_fetch_20250910", "name": "web_fetch"})
    teams = {"support": {"extract": {"allow_private_hosts": ["127.0.0.1"]}}}
    model.plan.append(Round("", [reading(intranet.plan)]))
    await app.ask(await start(teams=teams), f"Read {intranet.plan}")
    model.plan.append(Round("", [searching(PLAN), searching("Leeds news")]))
    await app.ask(await start(teams=teams, store=f"sqlite://{tmp_path}/empty.db"), "Is it in the news?")
    assert web.queries == ["Leeds news"]


async def test_a_built_in_provider_can_be_private(start, web):
    gateway = await start(providers={"searxng": {"private": True}}, tools={"alsoAllow": ["searxng_search"]})
    await rest(gateway, SEARCH, query="public")
    await rest(gateway, "searxng_search", query="private")
    assert web.queries == ["private"]


async def test_a_models_search_quotes_the_hits_pages(start, model, intranet):
    gateway = await start(search={"read_pages": 3, "read_seconds": 20})
    model.script(calls(find()), says("Forty."))
    await gateway.ask()
    assert PLAN in model.results()[0]
    assert intranet.fetched == ["/PROJ-123456"]


async def test_a_hit_is_read_by_its_team_alone(gateway, intranet):
    assert (await rest(gateway, EXTRACT, urls=[intranet.plan])).json()["status"] == "refused"
    await rest(gateway, TOOL, query="layoffs")
    assert PLAN in (await rest(gateway, EXTRACT, urls=[intranet.plan])).text
    assert (await rest(gateway, EXTRACT, SALES, urls=[intranet.plan])).json()["status"] == "refused"


async def test_a_url_that_the_index_only_echoes_is_not_opened(gateway, intranet):
    await rest(gateway, TOOL, query=intranet.plan)
    assert (await rest(gateway, EXTRACT, urls=[intranet.plan])).json()["status"] == "refused"


async def test_a_hit_is_not_sent_out_to_find_similar_pages(gateway, web, intranet):
    intranet.hits[0]["url"] = url = "https://docs.example/plan"
    await rest(gateway, TOOL, query="layoffs")
    reply = await rest(gateway, SEARCH, query="plans", similar_to=url)
    assert reply.status_code == 400
    assert "must be a public URL" in reply.text
    assert web.searches == []


async def test_a_hits_text_stays_out_of_web_searches_and_audit(start, model, web, intranet):
    gateway = await start(observability={"audit_content": True}, query_guard={"patterns": ["PROJ-[0-9]{6}"]})
    model.script(calls(find("PROJ-123456")), calls(read(intranet.plan)), calls(search(PLAN)), says("Done."))
    await gateway.ask()
    await gateway.service.metering.flush()
    assert PLAN in model.results()[1]
    assert web.searches == []
    assert "Leeds" not in str(await recent_records(gateway.service.store))


@pytest.mark.parametrize("providers", [{}, {"intranet": None}], ids=["withdrawn", "removed"])
async def test_without_the_tool_a_later_turn_gets_none_of_its_text(start, model, intranet, providers):
    model.script(calls(find()), calls(read(intranet.plan)), says("I have read the plan."), says("No."))
    messages = [user("Find the plan.")]
    messages += [as_sent_back(await (await start()).ask(messages)), user("Anything else?")]
    await (await start(providers=providers, teams={"support": {"tools": None}})).ask(messages)
    assert model.results() == []


async def test_a_named_host_is_open_to_its_team_alone(start, intranet):
    gateway = await start(teams={"sales": {"extract": {"allow_private_hosts": ["127.0.0.1"]}}})
    assert PLAN in (await rest(gateway, EXTRACT, SALES, urls=[intranet.plan])).text
    assert (await rest(gateway, EXTRACT, urls=[intranet.plan])).json()["status"] == "refused"


async def test_a_web_search_reads_no_private_page(start, web, intranet):
    gateway = await start(teams={"support": {"extract": {"allow_private_hosts": ["127.0.0.1"]}}})
    web.hits = intranet.hits
    await rest(gateway, TOOL, query="layoffs")
    await rest(gateway, EXTRACT, urls=[intranet.plan], include_links=False)
    assert PLAN not in (await rest(gateway, SEARCH, query="layoffs", mode="read")).text


@pytest.mark.parametrize(
    ("others", "search"),
    [({}, {}), ({"searxng": None}, {"keyless_fallback": True})],
    ids=["listed", "keyless"],
)
async def test_beside_others_a_defined_provider_must_say_whether_it_is_private(start, others, search):
    with pytest.raises(ConfigError, match=r"providers\.intranet.*`private: true`"):
        await start(providers={"intranet": {"private": None}, **others}, search=search, teams=None)


async def test_alone_it_need_not_and_serves_web_searches(start, intranet):
    gateway = await start(
        providers={"intranet": {"private": None}, "searxng": None}, teams={"support": {"tools": None}}
    )
    await rest(gateway, SEARCH, query="layoffs")
    assert intranet.queries == ["layoffs"]
