"""How providers have been answering: latency, errors and cooldowns, in this process."""

import math
import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Literal

from toolkit.providers.types import Attempt

if TYPE_CHECKING:
    from toolkit.providers.account import Account

Job = Literal["search", "extract"]

_JOBS: tuple[Job, ...] = ("search", "extract")
_ANSWERED = ("ok", "empty")
_WINDOW = 200
_ENOUGH_SAMPLES = 40
_LEAST_PATIENCE = 0.3  # below this, a second paid call saves nothing that a person would notice
_BENEFIT_OF_DOUBT = 5
_STRIKES = 3
_LADDER = (60, 300, 1500, 3600)
_FORGET_SECONDS = 1800
# These faults are the credential's, so they rest it at once and for every job.
_REST_AT_ONCE = {"auth": 300, "quota": 3600, "rate_limit": 60, "blocked": 300}


def percentile(samples: Iterable[float], share: float) -> float:
    ordered = sorted(samples)
    return ordered[math.ceil(len(ordered) * share) - 1]


@dataclass(slots=True)
class Tally:
    """Outcomes so far, and the latency of the latest answers."""

    outcomes: Counter[str] = field(default_factory=Counter)
    seconds: deque[float] = field(default_factory=lambda: deque(maxlen=_WINDOW))

    def add(self, attempt: Attempt) -> None:
        self.outcomes[attempt.outcome] += 1
        if attempt.outcome in _ANSWERED:
            self.seconds.append(attempt.seconds)

    def summary(self) -> dict[str, Any]:
        errors = (n for outcome, n in self.outcomes.items() if outcome not in (*_ANSWERED, "cancelled"))
        return {
            "calls": self.outcomes.total(),
            "errors": sum(errors),
            "outcomes": dict(self.outcomes),
            "p50_ms": round(percentile(self.seconds, 0.5) * 1000) if self.seconds else None,
            "p95_ms": round(percentile(self.seconds, 0.95) * 1000) if self.seconds else None,
        }


@dataclass(slots=True)
class Activity:
    """What one scope's own calls have seen."""

    providers: defaultdict[str, Tally] = field(default_factory=lambda: defaultdict(Tally))
    quality: Counter[str] = field(default_factory=Counter)


@dataclass(frozen=True, slots=True)
class Cooldown:
    until: float
    reason: str
    demanded: bool
    """Whether the provider itself named the time, with `Retry-After`."""

    @property
    def seconds_left(self) -> float:
        return max(0.0, self.until - time.monotonic())


@dataclass(slots=True)
class _Track:
    """One credential at one job. Reading pages is slower and fails more than searching."""

    seconds: deque[float] = field(default_factory=lambda: deque(maxlen=_WINDOW))
    overtaken: deque[float] = field(default_factory=lambda: deque(maxlen=_STRIKES))
    newest_answered: float = -math.inf
    """When the latest call to have been answered started."""
    strikes: int = 0
    rests: int = 0
    cooldown: Cooldown | None = None

    def answered(self, seconds: float) -> None:
        # The calls given up on were slow, not hung. Without them the percentile would drift down.
        self.seconds.extend(self.overtaken)
        self.overtaken.clear()
        self.seconds.append(seconds)
        self.newest_answered = max(self.newest_answered, time.monotonic() - seconds)
        self.strikes = self.rests = 0
        if self.cooldown and not self.cooldown.demanded:
            self.cooldown = None

    def strike(self, reason: str, seconds: float) -> None:
        if time.monotonic() - seconds < self.newest_answered:
            return  # a later call was answered: these are the stragglers of a burst, which always end last
        if self.cooldown:
            idle = time.monotonic() - self.cooldown.until
            if idle < 0:
                return  # calls that were in flight together are one fault
            if idle > _FORGET_SECONDS:
                self.strikes, self.rests, self.cooldown = 0, 0, None
        self.strikes += 1
        if self.strikes >= _STRIKES:
            self.rest(_LADDER[min(self.rests, len(_LADDER) - 1)], reason, demanded=False)
            self.rests += 1

    def rest(self, seconds: float, reason: str, *, demanded: bool) -> None:
        self.cooldown = Cooldown(time.monotonic() + min(seconds, _LADDER[-1]), reason, demanded)


class Health:
    """Kept by credential, so that one caller's bad key rests nobody else's provider."""

    def __init__(self) -> None:
        self.started = datetime.now(UTC)
        self.activity: defaultdict[str, Activity] = defaultdict(Activity)
        """By scope."""
        self._tracks: defaultdict[tuple[str, str, Job], _Track] = defaultdict(_Track)
        self._tallies: defaultdict[tuple[str, str], Tally] = defaultdict(Tally)

    def cooldown(self, account: "Account", job: Job) -> Cooldown | None:
        cooldown = self._track(account, job).cooldown
        return cooldown if cooldown and cooldown.seconds_left else None

    def resting(self, account: "Account", job: Job) -> float:
        """Seconds until the account should be tried again."""
        cooldown = self.cooldown(account, job)
        return cooldown.seconds_left if cooldown else 0.0

    def record(
        self,
        account: "Account",
        attempt: Attempt,
        retry_after: float | None = None,
        *,
        job: Job,
        may_rest: bool = True,
    ) -> None:
        self._tallies[account.name, account.credential].add(attempt)
        track, outcome = self._track(account, job), attempt.outcome
        if outcome in _ANSWERED:
            track.answered(attempt.seconds)
        elif not may_rest or outcome in ("request", "cancelled"):
            return
        elif outcome in _REST_AT_ONCE:
            seconds = _REST_AT_ONCE[outcome] if retry_after is None else retry_after
            for each in _JOBS:
                self._track(account, each).rest(seconds, outcome, demanded=retry_after is not None)
        elif retry_after:
            track.rest(retry_after, outcome, demanded=True)
        else:
            track.strike(outcome, attempt.seconds)

    def overtaken(self, account: "Account", seconds: float) -> None:
        """A search that started later answered first. Several in a row mean that the provider hangs."""
        track = self._track(account, "search")
        track.overtaken.append(seconds)
        track.strike("slow", seconds)

    def patience(self, account: "Account", default: float) -> float:
        """How long a search may run before it counts as slow for this account."""
        track = self._track(account, "search")
        if len(track.seconds) >= _ENOUGH_SAMPLES:
            return max(_LEAST_PATIENCE, percentile(track.seconds, 0.95))
        if track.seconds:
            # Too few for a percentile: the slowest so far, unless that one was a freak.
            return max(default, min(max(track.seconds), 3 * percentile(track.seconds, 0.5)))
        # It has never been heard out and may just be slow, so it gets longer each time.
        return default * _BENEFIT_OF_DOUBT if track.rests else max((default, *track.overtaken))

    def snapshot(self, accounts: Iterable["Account"], scope: str | None = None) -> list[dict[str, Any]]:
        """A row for each account. With a scope, the figures count that scope's calls alone."""
        rows = []
        for account in accounts:
            if scope is None:
                tally = self._tallies[account.name, account.credential]
            else:
                tally = self.activity[scope].providers[account.name]
            cooldown = self.cooldown(account, "search") or self.cooldown(account, "extract")
            rest = {
                "cooldown_seconds": round(cooldown.seconds_left, 1) if cooldown else 0,
                "cooldown_reason": cooldown.reason if cooldown else None,
            }
            rows.append({"provider": account.name, **tally.summary(), **rest})
        return rows

    def attribute(self, scope: str, attempts: Sequence[Attempt]) -> None:
        for attempt in attempts:
            self.activity[scope].providers[attempt.provider].add(attempt)

    def _track(self, account: "Account", job: Job) -> _Track:
        return self._tracks[account.name, account.credential, job]
