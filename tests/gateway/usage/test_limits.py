import asyncio

import pytest

from gateway.errors import ApiError
from gateway.limits.settings import LimitSettings
from gateway.usage import reports
from gateway.usage.tokens import TokenUsage
from policies.limits import DAY, LEASE_SECONDS
from tests.gateway.store.fixtures import until
from toolkit.providers.types import Attempt
from toolkit.tools.base import ToolResult
from toolkit.tools.search.tool import SearchTool

SEARCH = "web_search_plus"
FOUND = ToolResult("", attempts=[Attempt("brave", "ok", cost=0.1)])


async def knock(metering, limits, user=None, team="support"):
    """The request's meter, or the error."""
    try:
        return await metering.admit(team, LimitSettings(**limits), user, "chat", "req_1")
    except ApiError as error:
        return error


async def admitted(meterings, limits, count, user=None):
    outcomes = await asyncio.gather(
        *(knock(meterings[n % len(meterings)], limits, user) for n in range(count))
    )
    return [outcome for outcome in outcomes if not isinstance(outcome, ApiError)]


@pytest.mark.parametrize("name", ["requests_per_minute", "concurrent_requests"])
async def test_two_replicas_admit_exactly_100_of_500(url, new_metering, name):
    assert len(await admitted([await new_metering(url), await new_metering(url)], {name: 100}, 500)) == 100


async def test_a_burst_across_a_minute_boundary_gets_one_minutes_worth(url, new_metering, clock):
    meterings, limits = [await new_metering(url)], {"requests_per_minute": 100}
    clock.now += 29.9
    assert len(await admitted(meterings, limits, 60)) == 60
    clock.now += 0.2
    assert len(await admitted(meterings, limits, 440)) == 40


async def test_retry_after_is_the_first_second_with_room(url, new_metering, clock):
    metering, limits = await new_metering(url), {"requests_per_minute": 2}
    for _ in range(2):
        await knock(metering, limits)
        clock.now += 10.25
    error = await knock(metering, limits)
    assert (error.status, error.headers["Retry-After"]) == (429, "40")
    assert "2 requests a minute" in error.message
    clock.now += 39
    assert not await admitted([metering], limits, 1)
    clock.now += 1
    assert len(await admitted([metering], limits, 5)) == 1


async def test_a_request_refused_for_its_user_costs_the_team_nothing(url, new_metering):
    meterings = [await new_metering(url)]
    limits = {"requests_per_minute": 5, "concurrent_requests": 5, "per_user": {"requests_per_minute": 2}}
    assert len(await admitted(meterings, limits, 50, "ann")) == 2
    assert "This user" in (await knock(meterings[0], limits, "ann")).message
    assert len(await admitted(meterings, limits, 50)) == 3


async def test_teams_and_users_with_confusable_names_count_apart(url, new_metering):
    metering, limits = await new_metering(url), {"per_user": {"requests_per_minute": 1}}
    for team, user in [("a", "b:c"), ("a:b", "c"), ("a", "\ud800"), ("a", "\0" * 100_000)]:
        assert not isinstance(await knock(metering, limits, user, team), ApiError)
        assert isinstance(await knock(metering, limits, user, team), ApiError)


async def test_a_slot_is_freed_once_however_often_it_is_closed(url, new_metering):
    meterings, limits = [await new_metering(url), await new_metering(url)], {"concurrent_requests": 2}
    first, _ = await admitted(meterings[:1], limits, 2)
    assert (await knock(meterings[1], limits)).headers["Retry-After"] == "1"
    first.close(200)
    first.close(200)
    await meterings[0].flush()
    assert len(await admitted(meterings, limits, 10)) == 1


async def test_a_long_stream_keeps_its_slot_and_a_silent_workers_lapses(url, new_metering, clock):
    holder, other, limits = await new_metering(url), await new_metering(url), {"concurrent_requests": 1}
    await knock(holder, limits)
    for _ in range(3):
        clock.now += LEASE_SECONDS - 1
        await holder.flush()
        assert not await admitted([other], limits, 1)
    clock.now += LEASE_SECONDS
    assert await admitted([other], limits, 1)


async def test_a_request_cancelled_at_any_moment_of_admission_leaves_no_slot(url, new_metering, store, clock):
    metering, limits = await new_metering(url), {"concurrent_requests": 1000}
    for turns in range(80):
        task = asyncio.create_task(knock(metering, limits))
        for _ in range(turns):
            await asyncio.sleep(0 if turns < 60 else 0.0001)
        task.cancel()
        await asyncio.wait([task])
        if not task.cancelled():
            task.result().close(200)
    await metering.flush()
    use = await reports.limit_usage(store, {"support": LimitSettings(**limits)}, now=clock.now)
    assert use["support"]["concurrent_requests"] == {"used": 0, "limit": 1000}


async def test_tokens_run_out_until_midnight(url, new_metering, clock):
    metering, limits = await new_metering(url), {"tokens_per_day": 100}
    (await knock(metering, limits)).record_round(
        "m", TokenUsage.from_json({"prompt_tokens": 90, "completion_tokens": 9}), 1
    )
    (await knock(metering, limits)).record_round("m", TokenUsage.from_json({"input_tokens": 1}), 1)
    wait = int((await knock(metering, limits)).headers["Retry-After"])
    assert wait == DAY / 2 - 30
    clock.now += wait
    assert await admitted([metering], limits, 1)


async def test_a_new_limit_counts_the_days_earlier_use(url, new_metering):
    metering = await new_metering(url)
    (await knock(metering, {})).record_round("m", TokenUsage.from_json({"total_tokens": 100}), 1)
    await metering.flush()
    assert not await admitted([await new_metering(url)], {"tokens_per_day": 100}, 1)


async def test_tool_budget_is_exact_and_running_out_is_no_error(url, new_metering):
    meterings, limits = [await new_metering(url), await new_metering(url)], {"tool_calls_per_day": 7}
    meters = await admitted(meterings, limits, 30)
    assert [meter.tools_exhausted for meter in meters] == [None] * 30
    reasons = await asyncio.gather(*(meter.claim_tool_call(SEARCH) for meter in meters))
    assert reasons.count(None) == 7
    assert "7 tool calls a day" in (await knock(meterings[0], limits)).tools_exhausted


async def test_spend_adds_up_without_rounding_and_lasts_the_month(url, new_metering, clock):
    metering, limits = await new_metering(url), {"per_user": {"search_spend_per_month": 1}}
    meter, calls = await knock(metering, limits, "ann"), 0
    while calls < 20 and await meter.claim_tool_call(SEARCH) is None:
        meter.record_tool_call(SearchTool, {}, FOUND, 0.1)
        calls += 1
    assert calls == 10
    assert (await knock(metering, limits, "bob")).tools_exhausted is None
    clock.now += 21 * DAY
    assert "$1" in (await knock(metering, limits, "ann")).tools_exhausted
    clock.now += DAY
    assert (await knock(metering, limits, "ann")).tools_exhausted is None


async def test_a_team_without_limits_never_waits(sqlite_url, new_metering):
    admission = (await new_metering(sqlite_url)).admit("support", LimitSettings(), "ann", "chat", "req_1")
    with pytest.raises(StopIteration) as finished:
        admission.send(None)
    with pytest.raises(StopIteration):
        finished.value.value.claim_tool_call(SEARCH).send(None)


@pytest.mark.parametrize("name", ["requests_per_minute", "concurrent_requests"])
async def test_in_an_outage_a_process_counts_on_and_then_tells_the_store(
    redis_server, connect, new_metering, name
):
    store, limits = await connect(redis_server.url), {name: 10}
    metering = await new_metering(store)
    assert len(await admitted([metering], limits, 4)) == 4
    redis_server.kill()
    assert len(await admitted([metering], limits, 50)) == 6
    redis_server.start()
    await until(store.ready)
    await metering.flush()
    # The restarted server has forgotten the first four requests, but slots are stated in full.
    room = 4 if name == "requests_per_minute" else 0
    assert len(await admitted([await new_metering(redis_server.url)], limits, 50)) == room
