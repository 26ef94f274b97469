import json

import pytest

from tests.toolkit.qveris.service import NO_CONTRACT, WEATHER, model, sent
from toolkit.caller import Caller

HINT = "Worked before for this query: example.weather.v1"


@pytest.fixture(params=[Caller, model], ids=["user", "model"])
def caller(request):
    return request.param()


def search_ids(qveris):
    return [body.get("search_id") for body in sent(qveris.execute)]


async def test_an_undiscovered_tool_needs_the_opt_in(qveris, caller):
    assert "not discovered" in (await qveris.call(caller)).text
    assert (await qveris.call(caller, allow_uncorrelated=True)).status == "ok"
    assert search_ids(qveris) == [None]


async def test_the_search_id_is_not_guessed_between_two_queries(qveris, caller):
    await qveris.discover(caller)
    await qveris.discover(caller, "forecast API")
    assert "several queries" in (await qveris.call(caller)).text
    assert (await qveris.call(caller, search_id="srch_9")).status == "invalid"
    await qveris.call(caller, allow_uncorrelated=True)
    await qveris.call(caller, search_id="srch_2")
    assert search_ids(qveris) == [None, "srch_2"]


async def test_asking_the_same_query_again_is_not_ambiguous(qveris, caller):
    await qveris.discover(caller)
    await qveris.discover(caller, "Weather API", limit=3)
    await qveris.call(caller)
    assert search_ids(qveris) == ["srch_2"]


async def test_only_a_new_discovery_revives_an_expired_route(qveris, caller, wait):
    await qveris.discover(caller)
    wait(1801)
    await qveris.inspect(caller)
    assert "expired" in (await qveris.call(caller, allow_uncorrelated=True)).text
    await qveris.discover(caller, "forecast API")
    await qveris.call(caller)
    assert search_ids(qveris) == ["srch_2"]


async def test_a_cached_discovery_keeps_its_age(qveris, caller, wait):
    await qveris.discover(caller)
    wait(80)
    assert (await qveris.discover(caller)).cached
    wait(1721)
    assert "expired" in (await qveris.call(caller)).text


async def test_an_omitted_contract_needs_an_inspection(qveris, caller):
    qveris.tools = [NO_CONTRACT]
    assert "qveris_inspect" in (await qveris.discover(caller)).text
    assert "qveris_inspect" in (await qveris.call(caller, allow_uncorrelated=True)).text
    await qveris.inspect(caller)
    await qveris.discover(caller, refresh=True)
    await qveris.call(caller)
    assert search_ids(qveris) == ["srch_2"]


async def test_an_empty_contract_takes_no_parameters(qveris, caller):
    qveris.tools = [WEATHER | {"params": []}]
    await qveris.discover(caller)
    await qveris.call(caller, params_to_tool=None)
    assert [body["parameters"] for body in sent(qveris.execute)] == [{}]


async def test_a_contract_is_renewed_by_inspection_and_not_by_success(qveris, caller, wait):
    qveris.configure(contract_ttl_seconds=100)
    await qveris.discover(caller)
    wait(99)
    assert (await qveris.call(caller)).status == "ok"
    wait(2)
    assert "qveris_inspect" in (await qveris.call(caller)).text
    await qveris.inspect(caller)
    assert (await qveris.call(caller)).status == "ok"


async def test_a_cached_discovery_does_not_undo_a_later_inspection(qveris, caller, wait):
    qveris.by_ids.respond(json={"results": [WEATHER | {"params": [{"name": "zip", "required": True}]}]})
    await qveris.discover(caller)
    wait(1)
    await qveris.inspect(caller)
    await qveris.discover(caller)
    assert "required zip" in (await qveris.call(caller)).text


async def test_a_success_is_hinted_for_the_same_query_until_it_expires(qveris, caller, wait):
    assert HINT not in (await qveris.discover(caller)).text
    await qveris.call(caller)
    await qveris.call(caller)
    wait(1799)
    result = await qveris.discover(caller, "WEATHER api")
    assert HINT in result.text
    [hint] = result.data["capability_memory"]
    assert (hint["uses"], hint["search_id"], hint["required_params"]) == (2, "srch_1", ["city"])
    assert HINT not in (await qveris.discover(caller, "weather API for Europe")).text
    wait(2)
    assert HINT not in (await qveris.discover(caller)).text


async def test_hints_can_be_cleared(qveris, caller):
    await qveris.discover(caller)
    await qveris.call(caller)
    assert HINT not in (await qveris.discover(caller, clear_capability_memory=True)).text
    assert HINT not in (await qveris.discover(caller)).text


@pytest.mark.parametrize(
    "off", [{"rememberSuccessfulCapabilities": False}, {"capabilityMemoryTtlSeconds": 0}]
)
async def test_hints_can_be_turned_off(qveris, off):
    qveris.configure(**off)
    await qveris.discover()
    assert (await qveris.call()).status == "ok"
    assert (await qveris.discover()).data["capability_memory"] == []


async def test_a_failure_leaves_no_hint(qveris):
    qveris.execute.respond(json={"success": False})
    await qveris.discover()
    await qveris.call()
    assert (await qveris.discover()).data["capability_memory"] == []


async def test_provenance_reaches_no_other_team_or_conversation(qveris):
    await qveris.discover(Caller("a"))
    await qveris.discover(model("b"))
    for other in (Caller("b"), model("a"), model("b")):
        assert "not discovered" in (await qveris.call(other)).text


async def test_provenance_outlives_a_reload_but_not_a_change_of_key(qveris, caller):
    await qveris.discover(caller)
    qveris.configure()
    assert (await qveris.call(caller)).status == "ok"
    qveris.configure(api_key="another-key")
    assert "not discovered" in (await qveris.call(caller)).text
    assert not (await qveris.discover(caller)).cached


async def test_a_conversation_keeps_little_and_no_values(qveris):
    caller = model()
    for page in range(5):
        qveris.tools = [WEATHER | {"tool_id": f"tool.{page}.{n}"} for n in range(100)]
        await qveris.discover(caller, f"weather {page}", limit=100)
    await qveris.call(caller, tool_id="tool.4.0")
    stored = json.dumps(caller.conversation.state, separators=(",", ":"))
    assert len(stored) < 24_100
    assert not any(value in stored for value in ("Lisbon", "temperature", "weather", "qv-secret"))
    assert (await qveris.call(model(state=json.loads(stored)), tool_id="tool.4.99")).status == "ok"
