"""What requests cost, as the admin API reports it and as limits enforce it."""

import asyncio
import csv

import pytest

from tests.gateway.admin.conftest import Admin, bearer
from tests.support.gateway import eventually
from tests.support.model import DROP, after, answers, calls, chunk, fails, says, search, streams

PRICE = {"input": 2, "cached_input": 0.5, "cache_write": 3, "output": 10, "reasoning": 20}
PRICED = {"local": {"price": PRICE}}
A_DOLLAR = {"prompt_tokens": 450_000, "completion_tokens": 10_000}
SEARCH = "/v1/tools/web_search_plus"


async def total(gateway):
    await eventually(lambda: not gateway.service.runtime.requests)
    return (await Admin(gateway)("GET", "/usage"))["total"]


async def abandon(request, once):
    sending = asyncio.create_task(request)
    await eventually(once)
    sending.cancel()
    await asyncio.wait([sending])


async def test_every_kind_of_token_and_the_search_are_booked(start, model):
    gateway = await start(models=PRICED, providers={"searxng": {"price": 0.25}})
    parts = {
        "prompt_tokens": 1_000_000,
        "completion_tokens": 100_000,
        "prompt_tokens_details": {"cached_tokens": 600_000, "cache_write_tokens": 100_000},
        "completion_tokens_details": {"reasoning_tokens": 40_000},
    }
    model.script(calls(search(), usage=A_DOLLAR), says("Snow.", usage=parts))
    await gateway.post()
    expected = {"spend": 3.85, "spend_complete": True, "model_spend": 3.6, "search_spend": 0.25}
    expected |= {"cached_tokens": 600_000, "cache_write_tokens": 100_000, "reasoning_tokens": 40_000}
    assert expected.items() <= (await total(gateway)).items()
    metrics = (await gateway.service.metering.metrics()).decode()
    assert 'seekgate_model_spend_dollars_total{model="local",team="support"} 3.6' in metrics


async def test_claudes_one_hour_cache_is_booked_at_its_rate(start, model):
    claude = {"api": "anthropic", "api_key": "sk-ant-test", "price": PRICE | {"cache_write_1h": 4}}
    gateway = await start(models={"local": claude})
    usage = {"input_tokens": 0, "output_tokens": 100_000, "cache_creation_input_tokens": 2_000_000}
    usage["cache_creation"] = {"ephemeral_5m_input_tokens": 1_000_000, "ephemeral_1h_input_tokens": 1_000_000}
    message = {"type": "message", "role": "assistant", "content": [{"type": "text", "text": "Hi."}]}
    model.script(answers(message | {"stop_reason": "end_turn", "usage": usage}))
    await gateway.post()
    assert (await total(gateway))["spend"] == 8


async def test_an_unknown_price_is_never_zero(gateway, admin, model):
    model.script(says("Hi."))
    await gateway.post()
    assert {"spend": None, "spend_complete": False, "unpriced_tokens": 15}.items() <= (
        await total(gateway)
    ).items()
    [row] = csv.DictReader((await admin.send("GET", "/usage?format=csv")).text.splitlines())
    assert row["spend"] == "unknown"
    metrics = (await gateway.service.metering.metrics()).decode()
    assert 'seekgate_unpriced_tokens_total{model="local",team="support"} 15' in metrics
    assert "seekgate_model_spend_dollars_total{" not in metrics


async def test_a_total_that_is_partly_unknown_says_so(start, model):
    gateway = await start(providers={"searxng": {"price": 0.25}})
    model.script(calls(search()), says("Snow."))
    await gateway.post()
    assert {"spend": 0.25, "spend_complete": False, "model_spend": None}.items() <= (
        await total(gateway)
    ).items()


async def test_a_provider_that_takes_a_key_and_has_no_price_is_not_free(start):
    gateway = await start(providers={"searxng": {"api_key": "a-key-that-someone-bills"}})
    await gateway.http.post(SEARCH, json={"query": "oslo"})
    assert {"spend": None, "unpriced_calls": 1}.items() <= (await total(gateway)).items()


@pytest.mark.parametrize(
    ("limits", "other_user"), [({"spend_per_month": 2}, 429), ({"per_user": {"spend_per_month": 2}}, 200)]
)
async def test_the_monthly_limit_covers_models_and_search(start, model, limits, other_user):
    gateway = await start(
        models=PRICED, providers={"searxng": {"price": 1}}, teams={"support": {"limits": limits}}
    )
    model.script(calls(search(), usage=A_DOLLAR), says("Snow."), says("Hi."))
    assert (await gateway.post(user="ann")).status_code == 200
    assert "$2.0 of spend a month" in (await gateway.post(user="ann")).json()["error"]["message"]
    assert (await gateway.post(user="bob")).status_code == other_user


async def test_a_model_that_the_limit_cannot_count_is_logged_once(start, model, caplog):
    gateway = await start(teams={"support": {"limits": {"spend_per_month": 2}}})
    model.script(says("Hi."), says("Hi."))
    await gateway.post()
    await gateway.post()
    assert caplog.text.count("spend_per_month does not count the model 'local'") == 1


@pytest.mark.parametrize("limit", ["search_spend_per_month", "spend_per_month"])
async def test_stopped_searches_count_against_the_limit(start, web, limit):
    gateway = await start(providers={"searxng": {"price": 0.5}}, teams={"support": {"limits": {limit: 1}}})
    web.gate.clear()
    for number in range(5):
        sending = asyncio.create_task(gateway.http.post(SEARCH, json={"query": f"query {number}"}))
        await eventually(lambda: sending.done() or len(web.searches) > number)  # noqa: B023
        sending.cancel()
        await total(gateway)
    assert len(web.searches) == 2
    assert (await total(gateway))["spend"] == 1


async def test_a_search_that_runs_out_of_time_is_booked(idle_clock, start, model, web):
    gateway = await start(providers={"searxng": {"price": 0.5}}, loop={"max_seconds": 0.1})
    web.gate.clear()
    model.script(calls(search()), says("No idea."))
    await gateway.post()
    assert (await total(gateway))["search_spend"] == 0.5


@pytest.mark.parametrize("stream", [False, True])
async def test_a_round_whose_client_disconnects_is_booked(start, model, stream):
    gateway = await start(models=PRICED)
    model.script(after(asyncio.Event(), says("Never.")))
    await abandon(gateway.post(stream=stream), lambda: model.requests)
    assert (await total(gateway))["model_spend"] > 0


@pytest.mark.parametrize(
    "reply",
    [
        after(asyncio.Event(), says("Never.")),
        streams(DROP),
        streams(chunk(content="The"), DROP),
        says("Hi.", usage=None),
        says("Hi.", usage={"prompt_tokens": 0, "completion_tokens": 0}),
        says("Hi.", usage={"prompt_tokens": 0, "completion_tokens": 7}),
    ],
    ids=["times out", "hangs up", "breaks off", "no counts", "zeros", "no input"],
)
async def test_a_delivered_request_that_is_not_counted_is_estimated(idle_clock, start, model, reply):
    gateway = await start(models={"local": {"price": PRICE, "timeout": 0.3}})
    model.script(reply)
    await gateway.post()
    assert (await total(gateway))["input_tokens"] > 10


async def test_a_request_that_is_refused_or_never_arrives_costs_nothing(start, model, dead_address):
    gateway = await start(models={"dead": {"base_url": f"http://{dead_address}/v1"}})
    model.script(fails(429, "Slow down."))
    await gateway.post()
    await gateway.post(model="dead")
    assert {"requests": 2, "input_tokens": 0, "spend": 0}.items() <= (await total(gateway)).items()


async def test_a_tiny_embedding_is_booked(start, model):
    gateway = await start(models={"local": {"price": {"input": 0.02, "output": 0}}})
    model.script(answers({"data": [], "usage": {"prompt_tokens": 3, "total_tokens": 3}}))
    await gateway.http.post("/v1/embeddings", json={"model": "local", "input": "Oslo"})
    assert (await total(gateway))["spend"] == pytest.approx(6e-8)


async def test_an_embedding_whose_client_disconnects_is_booked(start, model):
    gateway = await start(models=PRICED)
    model.script(after(asyncio.Event(), answers({})))
    body = {"model": "local", "input": "Oslo " * 100}
    await abandon(gateway.http.post("/v1/embeddings", json=body), lambda: model.requests)
    assert (await total(gateway))["input_tokens"] > 100


@pytest.mark.parametrize(("price", "spend"), [(PRICE, None), ({"input": 0, "output": 0}, 0)])
async def test_an_image_has_no_tokens_and_so_no_known_cost_unless_free(start, model, price, spend):
    gateway = await start(models={"local": {"price": price}})
    model.script(answers({"data": []}))
    await gateway.http.post("/v1/images/generations", json={"model": "local", "prompt": "Oslo"})
    assert (await total(gateway))["spend"] == spend


async def test_usage_is_paged_by_user_and_key(gateway, admin, model):
    made = await admin("POST", "/keys", {"team": "support"})
    model.script(*[says("Hi.")] * 4)
    for user in ("ann", "ann", "bob", None):
        await gateway.post(user=user, headers=bearer(made["key"]))
    first = await admin("GET", "/usage?by=user,key&team=Support&limit=2")
    second = await admin("GET", f"/usage?by=user,key&team=Support&limit=2&after={first['next']}")
    rows = [(row["user"], row["key"], row["requests"]) for row in first["data"] + second["data"]]
    assert rows == [("", made["id"], 1), ("ann", made["id"], 2), ("bob", made["id"], 1)]
    assert second["next"] is None
    assert (await admin("GET", "/usage?by=model&user=ann"))["total"]["input_tokens"] == 20


@pytest.mark.parametrize(
    "query",
    [
        "usage?by=week",
        "usage?by=hour,user",
        "usage?since=2030-01-02&until=2030-01-01",
        "usage?usr=ann",
        "audit?after=x",
        "audit?since=yesterday",
        "audit?status=(",
        "audit?kind=call",
    ],
)
async def test_a_bad_query_is_a_400(admin, query):
    assert (await admin.send("GET", f"/{query}")).status_code == 400


@pytest.mark.parametrize("path", ["usage", "audit", "requests/req_1"])
async def test_a_teams_key_reads_no_report(gateway, path):
    assert (await gateway.http.get(f"/admin/{path}")).status_code == 401
