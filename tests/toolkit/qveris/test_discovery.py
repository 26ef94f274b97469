import asyncio
import json
from contextlib import aclosing

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.toolkit.qveris.service import KEY, WEATHER, FakeQveris, model, sent
from toolkit.caller import Caller


async def test_discovery_gives_a_model_what_a_call_needs(qveris):
    result = await qveris.discover(model())
    assert sent(qveris.search) == [{"query": "weather API", "limit": 10}]
    assert result.text == (
        "[1] example.weather.v1 (Example; cost: 5 credits; 98% success)\n"
        "Current weather.\n"
        "- city (string, required) City name.\n"
        "Optional: units\n"
        'Example: {"city":"Paris"}'
    )
    assert [(attempt.provider, attempt.outcome) for attempt in result.attempts] == [("qveris", "ok")]
    assert (result.status, result.data["search_id"], result.untrusted) == ("ok", "srch_1", False)


async def test_nothing_found_is_empty(qveris):
    qveris.tools = []
    assert (await qveris.discover()).status == "empty"


@pytest.mark.parametrize(
    ("status", "body", "outcome", "words"),
    [
        (200, {"search_id": "srch_failed", "results": []}, "unavailable", "failed"),
        (200, {"results": [], "error_message": "index down"}, "unavailable", "index down"),
        (200, ["not", "a", "reply"], "junk", "format"),
        (401, {"message": f"bad key {KEY}"}, "auth", "check the key"),
        (402, {"results": [], "error_message": "No credits"}, "quota", "No credits"),
        (504, {"error": "slow"}, "timeout", "slow"),
    ],
)
async def test_a_failure_names_its_cause_and_is_not_cached(qveris, status, body, outcome, words):
    qveris.search.mock(side_effect=None).respond(status, json=body)
    await qveris.discover()
    result = await qveris.discover()
    assert (result.status, result.attempts[0].outcome, qveris.search.call_count) == ("failed", outcome, 2)
    assert words in result.text
    assert KEY not in repr(result)


async def test_the_same_query_and_limit_are_answered_from_the_cache_for_90_seconds(qveris, wait):
    first = await qveris.discover()
    wait(89)
    again = await qveris.discover(query="  Weather   api ")
    assert (again.cached, again.attempts, again.text) == (True, [], first.text)
    assert again.data["acquired_at"] == first.data["acquired_at"]
    assert again.data["discovery_cache"] == {"hit": True, "scope": "team", "match": "exact_query_and_limit"}
    assert not (await qveris.discover(limit=3)).cached
    wait(2)
    assert not (await qveris.discover()).cached


async def test_refresh_replaces_the_cached_answer(qveris):
    await qveris.discover()
    await qveris.discover(refresh=True)
    result = await qveris.discover()
    assert (result.cached, result.data["search_id"]) == (True, "srch_2")


async def test_the_cache_belongs_to_one_team_and_one_conversation(qveris):
    callers = [Caller("a"), Caller("b"), model("a"), model("a")]
    assert [(await qveris.discover(caller)).cached for caller in callers * 2] == [False] * 4 + [True] * 4


@pytest.mark.parametrize("list_name", ["results", "tools"])
async def test_inspection_gives_every_parameter(qveris, list_name):
    qveris.by_ids.respond(json={list_name: [WEATHER]})
    await qveris.discover()
    result = await qveris.inspect()
    assert sent(qveris.by_ids) == [{"tool_ids": ["example.weather.v1"], "search_id": "srch_1"}]
    assert '- units (string, optional, one of ["c","f"]) Scale.' in result.text
    assert (result.status, result.untrusted) == ("ok", False)


async def test_inspection_names_the_tools_that_it_did_not_find(qveris):
    result = await qveris.inspect(tool_ids="example.weather.v1, gone.v1,gone.v1")
    assert sent(qveris.by_ids) == [{"tool_ids": ["example.weather.v1", "gone.v1"]}]
    assert (result.status, result.data["not_found"]) == ("degraded", ["gone.v1"])


async def test_a_long_result_is_cut_to_whole_entries(qveris):
    qveris.tools = [WEATHER | {"tool_id": f"tool.{n}"} for n in range(10)]
    result = await qveris.discover(Caller(max_chars=400))
    assert len(result.text) <= 400
    assert result.text.endswith('{"city":"Paris"}\n\n(No room for the rest.)')
    assert len(result.data["results"]) == 10


async def test_a_call_that_started_early_keeps_to_its_share_of_the_room(qveris):
    qveris.tools = [WEATHER | {"tool_id": f"tool.{n}"} for n in range(10)]
    share = asyncio.Future()
    share.set_result(400)
    assert len((await qveris.discover(Caller(max_chars=8000, share=share))).text) <= 400


async def test_bad_arguments_send_nothing(qveris):
    results = [
        await qveris.discover(query="x" * 1001),
        await qveris.inspect(tool_ids=","),
        await qveris.inspect(tool_ids=[f"t{n}" for n in range(21)]),
        await qveris.call(tool_id="two words", allow_uncorrelated=True),
        await qveris.call(params_to_tool="{not json", allow_uncorrelated=True),
    ]
    assert {result.status for result in results} == {"invalid"}
    assert not qveris.router.calls


_NAMES = st.sampled_from([*WEATHER, "type", "required", "enum", "en", "success_rate", "sample_parameters"])
_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-9, 9) | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_NAMES, inner, max_size=4),
    max_leaves=8,
)


@settings(derandomize=True, max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.dictionaries(_NAMES, _VALUES, max_size=5), _VALUES)
async def test_entries_of_any_shape_are_read(internet, fields, junk):
    caller = model()
    async with aclosing(FakeQveris(internet)) as qveris:
        qveris.tools = [fields | {"tool_id": "odd.v1"}, junk, WEATHER | {"params": [junk]}]
        result = await qveris.discover(caller)
    assert result.status == "ok"
    assert "[1] odd.v1" in result.text
    assert json.loads(json.dumps(caller.conversation.state)) == caller.conversation.state
