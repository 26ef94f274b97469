import asyncio

import httpx
import pytest

from tests.support.gateway import eventually
from tests.support.internet import hang
from tests.toolkit.search.engines import BIG_FOUR, after, hit, hits, in_turn, outcomes, search
from toolkit.caller import Caller
from toolkit.providers.types import Attempt

QUICK = {"hedge_seconds": 0.02, "cache_seconds": 0}


def busy(seconds):
    return httpx.Response(429, headers={"Retry-After": str(seconds)}, json={})


def cooldown_of(kit, name="brave"):
    return kit.health.cooldown_seconds(kit.accounts.for_caller(Caller())[name], "search")


@pytest.mark.parametrize(
    ("reply", "outcome"),
    [
        (500, "unavailable"),
        (401, "auth"),
        (429, "rate_limit"),
        ([], "empty"),
        ([hit("https://newbedev.com/copied")], "empty"),
        (httpx.Response(200, text="<html>"), "junk"),
    ],
)
async def test_the_next_provider_serves_when_one_gives_nothing(engines, reply, outcome):
    engines.replies["brave"] = reply
    result = await search(engines.kit())
    assert (result.status, result.data["provider"]) == ("ok", "serper")
    assert outcomes(result) == [("brave", outcome), ("serper", "ok")]


async def test_a_hanging_provider_is_overtaken_and_then_gets_a_cooldown(engines):
    engines.replies["brave"] = hang
    kit = engines.kit(search=QUICK)
    for _ in range(3):
        assert outcomes(await search(kit)) == [("brave", "cancelled"), ("serper", "ok")]
    result = await search(kit)
    await eventually(lambda: engines.cancelled.count("brave") == 3)
    assert engines.asked.count("brave") == 3
    assert result.data["routing"]["cooldown_skips"][0]["provider"] == "brave"


async def test_a_slow_provider_still_wins_if_it_answers_first(engines):
    engines.replies = {"brave": after(0.06, hits("brave")), "serper": hang}
    kit = engines.kit("brave", "serper", search=QUICK)
    for _ in range(4):
        assert (await search(kit)).data["provider"] == "brave"
    assert "serper" in engines.asked
    assert cooldown_of(kit, "serper") == 0


async def test_the_stragglers_of_a_burst_are_no_cooldown_for_a_working_provider(engines):
    async def mostly_quick(request):
        return await hang(request) if "slow" in request.url.params["q"] else hits("brave")

    engines.replies["brave"] = mostly_quick
    kit = engines.kit(search=QUICK)
    await asyncio.gather(*(search(kit, f"{kind} {n}") for n in range(5) for kind in ("slow", "quick")))
    assert engines.asked.count("serper") >= 5
    assert cooldown_of(kit) == 0


async def test_a_provider_that_is_merely_slow_is_heard_out_after_its_cooldown(engines, clock):
    engines.replies["brave"] = after(0.15, hits("brave"))
    kit = engines.kit(search=QUICK | {"hedge_seconds": 0.05})
    await asyncio.gather(*(search(kit, f"query {n}") for n in range(3)))
    assert cooldown_of(kit) > 0
    clock.ahead += 60
    assert (await search(kit)).data["provider"] == "brave"


async def test_patience_follows_the_providers_own_95th_percentile(engines):
    kit = engines.kit()
    brave = kit.accounts.for_caller(Caller())["brave"]
    for tenths in range(1, 101):
        kit.health.record(brave, Attempt("brave", "ok", tenths / 10), capability="search")
        kit.health.record(brave, Attempt("brave", "ok", 30), capability="extract")
    assert kit.health.hedge_delay(brave, 0.8) == 9.5


async def test_one_deadline_covers_every_provider(engines):
    engines.replies = dict.fromkeys(BIG_FOUR, hang)
    result = await search(engines.kit("brave", "serper", search=QUICK | {"deadline_seconds": 0.2}))
    assert result.status == "failed"
    assert outcomes(result) == [("brave", "timeout"), ("serper", "timeout")]


async def test_failed_and_empty_are_told_apart(engines):
    kit = engines.kit("brave", "serper")
    engines.replies = {"brave": 500, "serper": 400}
    failed = await search(kit)
    engines.replies = {"brave": [], "serper": []}
    empty = await search(kit, freshness="day")
    assert (failed.status, empty.status) == ("failed", "empty")
    assert failed.text.startswith("Search failed: brave")
    assert empty.text.startswith("No results (brave: empty, serper: empty)")
    assert "freshness" in empty.data["hint"]
    assert "unavailable" in failed.data["hint"]


async def test_a_hopeless_query_is_not_paid_for_at_every_provider(engines):
    engines.replies = {name: [] for name in BIG_FOUR}
    assert (await search(engines.kit())).status == "empty"
    assert len(engines.asked) == 3


@pytest.mark.parametrize("fault", [503, busy(0.05)])
async def test_a_lone_provider_gets_a_second_chance(engines, fault):
    engines.replies["brave"] = in_turn(fault, hits("brave"))
    result = await search(engines.kit("brave"))
    assert (result.status, len(result.attempts)) == ("ok", 2)


@pytest.mark.parametrize(
    ("reply", "seconds"), [(401, 300), (402, 3600), (429, 60), (busy(7), 7), (500, 0), (400, 0), ([], 0)]
)
async def test_the_cooldown_depends_on_the_kind_of_error(engines, reply, seconds):
    engines.replies["brave"] = reply
    kit = engines.kit()
    await search(kit)
    assert cooldown_of(kit) == pytest.approx(seconds, abs=2)


async def test_repeated_faults_lengthen_the_cooldown_until_one_success(engines, clock):
    engines.replies["brave"] = 500
    kit = engines.kit(search={"cache_seconds": 0})
    await asyncio.gather(*(search(kit, f"query {n}") for n in range(10)))
    for seconds in (60, 300, 1500):
        assert cooldown_of(kit) == pytest.approx(seconds, abs=2)
        clock.ahead += seconds
        await search(kit)
    clock.ahead += 3600
    engines.replies["brave"] = in_turn(hits("brave"), 500)
    assert (await search(kit)).data["provider"] == "brave"
    await search(kit)
    assert cooldown_of(kit) == 0


async def test_a_provider_in_cooldown_is_tried_when_there_is_no_other(engines):
    engines.replies["brave"] = in_turn(401, hits("brave"))
    kit = engines.kit("brave")
    assert [(await search(kit)).status for _ in range(2)] == ["failed", "ok"]


async def test_retry_after_is_honoured_even_when_there_is_no_other(engines, clock):
    engines.replies["brave"] = in_turn(busy(30), hits("brave"))
    kit = engines.kit("brave")
    await search(kit)
    assert "in cooldown for 30 s" in (await search(kit)).text
    assert engines.asked == ["brave"]
    clock.ahead += 30
    assert (await search(kit)).status == "ok"


async def test_naming_a_provider_neither_starts_nor_obeys_a_cooldown(engines):
    engines.replies["brave"] = 401
    kit = engines.kit()
    await search(kit, provider="brave")
    assert cooldown_of(kit) == 0
    await search(kit)
    await search(kit, provider="brave")
    assert engines.asked.count("brave") == 3


async def test_one_callers_bad_key_is_no_cooldown_for_another(engines):
    async def check_key(request):
        return 401 if request.headers["X-Subscription-Token"] == "revoked-key" else hits("brave")

    engines.replies["brave"] = check_key
    kit = engines.kit()
    careless = Caller(scope="a", provider_keys={"brave": "revoked-key"})
    assert (await search(kit, caller=careless)).data["provider"] == "serper"
    assert (await search(kit, caller=Caller(scope="b"))).data["provider"] == "brave"


FIREWALL = httpx.Response(403, text="<h1>Request blocked</h1>")


def only_for(words, fault):
    """Brave fails like this for queries with these words, and answers all others."""

    async def answer(request):
        if words not in request.url.params["q"]:
            return hits("brave")
        return await fault(request) if callable(fault) else fault

    return answer


async def served(kit, team, query="plain words", **arguments):
    return (await search(kit, query, Caller(scope=team), **arguments)).data["provider"]


@pytest.mark.parametrize(
    "fault",
    [
        FIREWALL,
        httpx.Response(403, json={"error": "Blocked"}, headers={"Retry-After": "600"}),
        406,
        429,
        500,
        httpx.Response(200, text="<p>Are you human?</p>"),
        hang,
    ],
    ids=["firewall", "firewall with a wait", "406", "429", "500", "junk", "hang"],
)
async def test_what_one_teams_queries_meet_is_no_cooldown_for_another(engines, fault):
    engines.replies["brave"] = only_for("<script>", fault)
    kit = engines.kit(search=QUICK)
    for _ in range(4):
        await served(kit, "a", "<script> tag")
    assert await served(kit, "b") == "brave"


async def test_one_refused_query_is_no_cooldown_even_for_its_own_team(engines):
    engines.replies["brave"] = only_for("<script>", FIREWALL)
    kit = engines.kit()
    await served(kit, "a", "<script> tag")
    assert await served(kit, "a") == "brave"


@pytest.mark.parametrize("arguments", [{"search_type": "news"}, {"extra": {"tier": "best"}}])
async def test_a_feature_that_the_plan_lacks_is_no_cooldown_for_another_team(engines, arguments):
    engines.replies["brave"] = in_turn(402, hits("brave"))
    kit = engines.kit()
    await served(kit, "a", **arguments)
    assert await served(kit, "b") == "brave"


@pytest.mark.parametrize("fault", [401, 402, busy(30)])
async def test_what_the_provider_says_of_a_shared_key_holds_for_every_team(engines, fault):
    engines.replies["brave"] = fault
    kit = engines.kit()
    await served(kit, "a")
    await served(kit, "b")
    assert engines.asked.count("brave") == 1


@pytest.mark.parametrize("teams", ["aaaaa", "abcde"])
@pytest.mark.parametrize("fault", [403, 500])
async def test_a_provider_that_fails_every_query_gets_three(engines, teams, fault):
    engines.replies["brave"] = fault
    kit = engines.kit(search={"cache_seconds": 0})
    for team in teams:
        await served(kit, team)
    assert engines.asked.count("brave") == 3


async def test_another_teams_answer_ends_a_cooldown(engines):
    engines.replies["brave"] = in_turn(500, 500, 500, hits("brave"))
    kit = engines.kit(search={"cache_seconds": 0})
    assert [await served(kit, team) for team in "aaaaba"] == ["serper"] * 4 + ["brave"] * 2


@pytest.mark.parametrize("name", ["bocha", "hn", "bing", "wikipedia"])
async def test_no_provider_takes_a_firewalls_page_for_a_fault_of_the_key(engines, name):
    engines.replies[name] = FIREWALL
    kit = engines.kit(name, search={"routing": {"auto_allow": {name: True}}})
    await served(kit, "a")
    assert kit.health.cooldown_seconds(kit.accounts.for_caller(Caller())[name], "search", "b") == 0
