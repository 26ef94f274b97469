import asyncio

import pytest

from policies.domains import DomainRules
from tests.support.gateway import eventually
from tests.support.internet import hang
from tests.toolkit.search.engines import after, hits, in_turn, search, urls
from toolkit.caller import Caller
from toolkit.state import MemoryState


async def test_a_repeat_comes_from_the_cache_with_its_age(engines, clock):
    kit = engines.kit()
    first = await search(kit)
    clock.ahead += 130
    second = await search(kit)
    assert engines.asked == ["brave"]
    assert (first.cached, second.cached, second.attempts) == (False, True, [])
    assert second.data["results"] == first.data["results"]
    assert (second.data["cache_age_seconds"], second.data["recency"]) == (130, "stable")
    assert "cached 2m" in second.text


@pytest.mark.parametrize(
    ("query", "arguments", "life"),
    [
        ("plain words", {}, 3600),
        ("plain words", {"cache_ttl": 99999}, 3600),
        ("plain words", {"cache_ttl": "20"}, 20),
        ("plain words", {"freshness": "hour"}, 60),
        ("plain words", {"freshness": "day"}, 300),
        ("plain words", {"freshness": "day", "time_range": "week"}, 1800),
        ("latest rust", {"time_range": "year"}, 300),
        ("live election count", {"freshness": "week"}, 60),
        ("最新消息", {}, 300),
    ],
)
async def test_recent_things_expire_sooner(engines, clock, query, arguments, life):
    kit = engines.kit()
    await search(kit, query, **arguments)
    clock.ahead = life - 5
    assert (await search(kit, query, **arguments)).cached
    clock.ahead = life + 1
    assert not (await search(kit, query, **arguments)).cached


async def test_no_cache_neither_reads_nor_writes(engines):
    kit = engines.kit()
    cached = [(await search(kit, no_cache=bypass)).cached for bypass in (True, False, True, False)]
    assert cached == [False, False, False, True]


@pytest.mark.parametrize("nothing", [400, []])
async def test_a_failure_or_an_empty_answer_is_never_kept(engines, nothing):
    engines.replies["brave"] = in_turn(nothing, hits("brave"))
    kit = engines.kit("brave")
    await search(kit)
    assert (await search(kit)).status == "ok"


@pytest.mark.parametrize(
    "other",
    [
        Caller(scope="another"),
        Caller(providers=frozenset({"exa"})),
        Caller(provider_keys={"brave": "their-own-key"}),
        Caller(domains=(DomainRules(deny=["brave0.example"]),)),
    ],
)
async def test_callers_who_differ_share_neither_the_cache_nor_a_call(engines, other):
    kit = engines.kit()
    await search(kit)
    assert not (await search(kit, caller=other)).cached
    await asyncio.gather(search(kit, "other words"), search(kit, "other words", other))
    assert len(engines.asked) == 4


async def test_a_newly_blocked_domain_is_not_served_from_the_old_cache(engines):
    cache = MemoryState()
    await search(engines.kit(cache=cache))
    result = await search(engines.kit(cache=cache, search={"blocked_domains": ["brave0.example"]}))
    assert "https://brave0.example/page" not in urls(result)


async def test_identical_searches_at_once_make_one_call_that_is_billed_once(engines):
    engines.replies["brave"] = after(0.01, hits("brave"))
    kit = engines.kit()
    results = await asyncio.gather(*(search(kit) for _ in range(100)))
    assert engines.asked == ["brave"]
    assert {result.text for result in results} == {results[0].text}
    assert sum(len(result.attempts) for result in results) == 1
    assert sum(result.cost for result in results) == pytest.approx(0.005)


async def test_a_shared_call_outlives_the_caller_who_started_it(engines):
    gate = asyncio.Event()

    async def held(_request):
        await gate.wait()
        return hits("brave")

    engines.replies["brave"] = held
    kit = engines.kit()
    bills = [], []
    calls = (kit.run("web_search_plus", {"query": "tides"}, attempts=bill) for bill in bills)
    starter, joiner = map(asyncio.create_task, calls)
    await eventually(lambda: engines.asked)
    starter.cancel()
    await asyncio.wait([starter])
    gate.set()
    assert (await joiner).status == "ok"
    assert engines.asked == ["brave"]
    assert list(map(len, bills)) == [1, 0]


async def test_a_call_that_nobody_waits_for_is_stopped(engines):
    engines.replies["brave"] = hang
    kit = engines.kit()
    waiter = asyncio.create_task(search(kit))
    await eventually(lambda: engines.asked)
    waiter.cancel()
    await eventually(lambda: engines.cancelled)
    assert engines.cancelled == ["brave"]
    del engines.replies["brave"]
    assert (await search(kit)).status == "ok"


async def test_a_shared_calls_later_attempts_are_billed_to_a_caller_who_still_waits(engines):
    gate = asyncio.Event()

    async def fails_when_released(_request):
        await gate.wait()
        return 500

    engines.replies["brave"] = fails_when_released
    kit = engines.kit("brave", "serper", search={"hedge_seconds": 60})
    starter, joiner = (asyncio.create_task(search(kit)) for _ in range(2))
    await eventually(lambda: engines.asked)
    starter.cancel()
    await asyncio.wait([starter])
    gate.set()
    assert [attempt.provider for attempt in (await joiner).attempts] == ["serper"]


async def test_a_providers_new_options_are_not_answered_from_the_old_cache(engines):
    cache = MemoryState()
    for level in ("off", "off", "strict"):
        await search(engines.kit("brave", cache=cache, options={"brave": {"safesearch": level}}))
    assert [request.url.params["safesearch"] for request in engines.requests["brave"]] == ["off", "strict"]
