"""The limiter, ledger, metrics and log that all of a worker's requests report to."""

import logging
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from gateway.limits.limiter import Limiter
from gateway.store.store import Store
from gateway.telemetry.logs import LogBatch
from gateway.telemetry.metrics import Metrics
from gateway.telemetry.scrub import BoundedLabels, Scrubber, escape_controls
from gateway.telemetry.settings import ObservabilitySettings
from gateway.usage.ledger import Ledger
from policies.limits import DAY

_MAX_WAITING_LINES = 500
_MAX_CLIENT_ID = 128

log = logging.getLogger("gateway.events")


class Telemetry:
    def __init__(self, store: Store, settings: ObservabilitySettings, clock: Callable[[], float]) -> None:
        self.settings = settings
        self.clock = clock
        self.limiter = Limiter(store, clock)
        self.ledger = Ledger(store, clock)
        self.metrics = Metrics()
        self.scrubber = Scrubber(())
        self.model_labels = BoundedLabels()
        self._user_labels = BoundedLabels()
        self._labels_day = 0.0
        self._unpriced_models: set[str] = set()
        self._lines: list[dict[str, Any]] = []

    def request_ids(self, ours: str, clients: str | None) -> dict[str, str]:
        """Return the fields that identify a request in the log, the audit records and its trace."""
        if not clients:
            return {"request_id": ours}
        plain = escape_controls(self.scrubber.scrub(clients, _MAX_CLIENT_ID))
        return {"request_id": ours, "client_request_id": plain[:_MAX_CLIENT_ID]}

    def user_label(self, team: str, user: str, *, is_admitted: bool) -> str:
        """Return the name that a user's usage goes under. Clients can invent names, so a day has a cap."""
        if (day := self.clock() // DAY) != self._labels_day:
            self._labels_day, self._user_labels = day, BoundedLabels()
        return self._user_labels.of(team, user, is_admitted, self.settings.usage_users)

    def warn_of_missing_price(self, model: str) -> None:
        if model not in self._unpriced_models:
            self._unpriced_models.add(model)
            log.warning("spend_per_month does not count the model %r, whose cost is unknown", model)

    def audit(self, kind: str, team: str, fields: dict[str, Any]) -> None:
        now, time = self._now()
        record = {"time": time, "kind": kind, "team": team, **fields}
        self.ledger.audit(team, now, record)
        self._add_line({"time": None, "level": "info", "message": "audit", **record})

    def record_request(self, fields: dict[str, Any], details: dict[str, Any] | None = None) -> None:
        """Log a request. With `details`, also store its audit record, which is not logged again."""
        now, time = self._now()
        if self.settings.request_log:
            self._add_line({"time": time, "level": "info", "message": "request", **fields})
        if details and self.settings.audit:
            self.ledger.audit(fields["team"], now, {"time": time, "kind": "request", **fields, **details})

    def flush_log(self) -> None:
        if self._lines:
            lines, self._lines = self._lines, []
            log.info(LogBatch(lines))

    def _now(self) -> tuple[float, datetime]:
        """Whole microseconds make the store sort records just as their `time` does."""
        now = round(self.clock() * 1e6) / 1e6
        return now, datetime.fromtimestamp(now, UTC)

    def _add_line(self, line: dict[str, Any]) -> None:
        self._lines.append(line)
        if len(self._lines) >= _MAX_WAITING_LINES:
            self.flush_log()
