import pytest
from prometheus_client.parser import text_string_to_metric_families

from gateway.errors import ApiError
from gateway.limits.settings import LimitSettings
from gateway.telemetry.metrics import Metrics
from gateway.usage.tokens import TokenUsage


async def scrape(metering, name):
    families = text_string_to_metric_families((await metering.metrics()).decode())
    samples = [
        sample for family in families for sample in family.samples if sample.name == f"seekgate_{name}"
    ]
    return {tuple(value for _, value in sorted(sample.labels.items())): sample.value for sample in samples}


async def begin(metering, team="support"):
    return await metering.admit(team, LimitSettings(), "ann", "chat", "req_1")


async def test_a_request_over_a_limit_counts_once_under_its_team(sqlite_url, new_metering):
    metering = await new_metering(sqlite_url)
    with pytest.raises(ApiError):
        await metering.admit("support", LimitSettings(requests_per_minute=0), None, "chat", "req_1")
    assert await scrape(metering, "requests_total") == {("chat", "429", "support"): 1}
    assert await scrape(metering, "running_requests") == {("support",): 0}


async def test_histograms_are_cumulative(sqlite_url, new_metering):
    metering = await new_metering(sqlite_url)
    meter = await begin(metering)
    for seconds in (0.5, 0.75, 1000):
        meter.record_round("m", TokenUsage.from_json({}), seconds)
    buckets = await scrape(metering, "round_seconds_bucket")
    assert [buckets[bound, "m"] for bound in ("0.25", "0.5", "1.0", "300.0", "+Inf")] == [0, 1, 2, 2, 3]
    assert await scrape(metering, "round_seconds_sum") == {("m",): 1001.25}


async def test_names_from_clients_stay_text_and_cannot_multiply_labels(sqlite_url, new_metering):
    metering, odd = await new_metering(sqlite_url), 'a"} 1\nfake{b="\\'
    for number in range(200):
        meter = await begin(metering)
        meter.model = f"missing-{number}"
        meter.close(404)
    for team, model in [("support", odd), *(("support", f"m{n}") for n in range(200)), ("sales", "local")]:
        (await begin(metering, team)).record_round(model, TokenUsage.from_json({"prompt_tokens": 1}), 1)
    tokens = await scrape(metering, "tokens_total")
    assert (tokens["input", odd, "support"], tokens["input", "local", "sales"]) == (1, 1)
    assert tokens["input", "(other)", "support"] == 151


def test_a_flush_that_fails_counts_nothing_twice_and_does_not_stop_the_next():
    metrics = Metrics()
    metrics.spend_dollars["a", "brave"] += 1
    metrics.spend_dollars["b", "brave"] -= 1  # which a counter refuses
    with pytest.raises(ValueError, match="non-negative"):
        metrics.flush()
    metrics.flush()
    assert b'seekgate_spend_dollars_total{provider="brave",team="a"} 1.0' in metrics.render(True, True)
