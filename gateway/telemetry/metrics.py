"""Prometheus metrics. Several workers share theirs through prometheus_client's multiprocess mode."""

import os
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    disable_created_metrics,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.multiprocess import MultiProcessCollector

from gateway.store.operations import Share, Space, team_of

_BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0)
_FOLDER_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"


@contextmanager
def shared_metrics() -> Iterator[Path]:
    """Make the folder through which workers that start inside this block add up their metrics."""
    with tempfile.TemporaryDirectory(prefix="seekgate-metrics-", ignore_cleanup_errors=True) as folder:
        os.environ[_FOLDER_VARIABLE] = folder
        try:
            yield Path(folder)
        finally:
            del os.environ[_FOLDER_VARIABLE]


_Labels = str | tuple[object, ...]


class Metrics:
    """Requests add to plain dicts, keyed by the labels' values, and `flush` passes these on.

    The library's own updates take locks and, with several workers, write to a file.
    """

    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = CollectorRegistry()
        self._sums: dict[Counter | Gauge, dict[_Labels, float]] = {}
        self._samples: dict[Histogram, dict[_Labels, list[float]]] = {}
        self._series = cache(_series)
        shared: dict[str, Any] = {"namespace": "seekgate", "registry": self._registry}

        def counter(name: str, about: str, labels: list[str]) -> dict[_Labels, float]:
            return self._sums.setdefault(Counter(name, about, labels, **shared), defaultdict(int))

        def gauge(name: str, about: str, labels: list[str]) -> dict[_Labels, float]:
            metric = Gauge(name, about, labels, multiprocess_mode="livesum", **shared)
            return self._sums.setdefault(metric, defaultdict(int))

        def histogram(name: str, about: str, labels: list[str]) -> dict[_Labels, list[float]]:
            metric = Histogram(name, about, labels, buckets=_BUCKETS, **shared)
            return self._samples.setdefault(metric, defaultdict(list))

        self.requests = counter("requests", "Finished requests.", ["team", "endpoint", "status"])
        self.running_requests = gauge("running_requests", "Requests being served.", ["team"])
        self.refusals = counter("refusals", "Refusals under a limit or a policy.", ["team", "kind"])
        self.tokens = counter("tokens", "Model tokens.", ["team", "model", "direction"])
        self.tool_calls = counter("tool_calls", "Gateway tool calls.", ["team", "tool", "status"])
        self.cache_hits = counter("cache_hits", "Tool calls answered from the cache.", ["tool"])
        self.provider_calls = counter("provider_calls", "Requests to providers.", ["provider", "outcome"])
        self.spend_dollars = counter(
            "spend_dollars", "Search spend at the providers' prices.", ["team", "provider"]
        )
        self.model_spend_dollars = counter(
            "model_spend_dollars", "Spend on models whose price is known.", ["team", "model"]
        )
        self.token_parts = counter(
            "token_parts", "Model tokens that were cached or were reasoning.", ["team", "model", "part"]
        )
        self.unpriced_tokens = counter("unpriced_tokens", "Tokens whose price is unknown.", ["team", "model"])
        self.unpriced_calls = counter(
            "unpriced_calls",
            "Other requests to vendors whose cost is unknown.",
            ["team", "model", "provider"],
        )
        self.request_seconds = histogram("request_seconds", "Time to the end of a reply.", ["endpoint"])
        self.round_seconds = histogram("round_seconds", "Time of one request to a model.", ["model"])
        self.tool_call_seconds = histogram("tool_call_seconds", "Time of one tool call.", ["tool"])
        self.provider_call_seconds = histogram(
            "provider_call_seconds", "Time of one request to a provider.", ["provider"]
        )

    def flush(self) -> None:
        """Take each figure out as it is passed on, so that a failure midway counts nothing twice."""
        for metric, sums in self._sums.items():
            for labels in list(sums):
                self._series(metric, labels).inc(sums.pop(labels))
        for histogram, samples in self._samples.items():
            for labels in list(samples):
                observe = self._series(histogram, labels).observe
                for value in samples.pop(labels):
                    observe(value)

    def render(self, store_up: bool, config_ok: bool) -> bytes:
        """Return all workers' metrics in Prometheus's text format. This blocks while it reads their files."""
        folder = os.environ.get(_FOLDER_VARIABLE)
        totals = MultiProcessCollector(None, folder) if folder else self._registry  # type: ignore[no-untyped-call]
        return generate_latest(_WorkerHealth(store_up, config_ok)) + generate_latest(totals)


def _series(metric: Counter | Gauge | Histogram, labels: _Labels) -> Any:
    return metric.labels(labels) if isinstance(labels, str) else metric.labels(*labels)


@dataclass(frozen=True, slots=True)
class _WorkerHealth:
    """These gauges are the scraped worker's own view, so they stay out of the shared files."""

    store_up: bool
    config_ok: bool

    def collect(self) -> list[GaugeMetricFamily]:
        return [
            GaugeMetricFamily("seekgate_store_up", "Whether the store answers.", self.store_up),
            GaugeMetricFamily("seekgate_config_ok", "Whether the config file was accepted.", self.config_ok),
        ]


def render_space(space: Space) -> bytes:
    """Return the metrics of the store's shares. The store keeps these, so all replicas report the same."""
    return generate_latest(_SpaceMetrics(space))


@dataclass(frozen=True, slots=True)
class _SpaceMetrics:
    space: Space

    def collect(self) -> list[Metric]:
        capacity = GaugeMetricFamily(
            "seekgate_store_capacity_bytes", "Room for bulk data.", self.space.capacity
        )
        sizes = GaugeMetricFamily("seekgate_store_bytes", "Bulk data in the store.", labels=["team"])
        displaced = CounterMetricFamily(
            "seekgate_store_displaced", "Entries dropped early to make room.", labels=["team"]
        )
        by_team: dict[str, list[Share]] = {}
        for scope, share in self.space.shares.items():
            by_team.setdefault(team_of(scope), []).append(share)
        for team, shares in by_team.items():
            sizes.add_metric([team], sum(share.size for share in shares))
            displaced.add_metric([team], sum(share.displaced for share in shares))
        return [capacity, sizes, displaced]
