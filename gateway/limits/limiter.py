"""Enforces limits through the store or, while the store is down, with this process's own counts.

One sync with the store runs at a time and carries everything that is waiting, so a claim never overtakes an
earlier release. A slot is one running request. The process reports its total of slots, not each change, so a
lost message does no harm.
"""

import asyncio
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from hashlib import blake2b
from typing import NamedTuple
from uuid import uuid4

from cachetools import LRUCache

from gateway.limits.settings import LimitSettings
from gateway.store.operations import TryCharges, encode_name, team_of
from gateway.store.store import Store
from policies.limits import (
    DAY,
    LEASE_SECONDS,
    MICROS,
    SPEND_LIMITS,
    Charge,
    LimitCounter,
    LimitName,
    current_bucket,
    force_charges,
    retry_after,
    try_charges,
)

ADMISSION: tuple[tuple[LimitName, int], ...] = (
    ("requests_per_minute", 1),
    ("concurrent_requests", 1),
    ("tokens_per_day", 0),
    ("spend_per_month", 0),
)
TOOL_CALL: tuple[tuple[LimitName, int], ...] = (
    ("tool_calls_per_day", 1),
    ("search_spend_per_month", 0),
    ("spend_per_month", 0),
)
"""Each pair is a limit and the amount charged in advance. Tokens and spend are known only afterwards."""

_DESCRIPTIONS: dict[LimitName, str] = {
    "requests_per_minute": "{:,} request{s} a minute",
    "concurrent_requests": "{:,} request{s} at once",
    "tokens_per_day": "{:,} token{s} a day",
    "tool_calls_per_day": "{:,} tool call{s} a day",
    "search_spend_per_month": "${:,} of search spend a month",
    "spend_per_month": "${:,} of spend a month",
}
_TIME_UNITS = (("days", DAY), ("hours", 3600), ("minutes", 60))

_MAX_COUNTERS = 20_000
_BATCH = 500


class LimitRule(NamedTuple):
    name: LimitName
    counter: str
    limit: int
    amount: int
    user: str | None
    """This is None for a limit of the whole team."""

    def message(self) -> str:
        limit = self.limit / MICROS if self.name in SPEND_LIMITS else self.limit
        who = "This user" if self.user else "The team"
        amount = _DESCRIPTIONS[self.name].format(limit, s="" if limit == 1 else "s")
        return f"{who} has reached the limit of {amount}"


def rules_for(
    wanted: tuple[tuple[LimitName, int], ...], limits: LimitSettings, scope: str, user: str | None
) -> list[LimitRule]:
    rules = []
    for quota, who in ((limits, None), (limits.per_user if user else None, user)):
        for name, amount in wanted if quota else ():
            limit = getattr(quota, name)
            if limit is not None:
                limit = round(limit * MICROS) if name in SPEND_LIMITS else limit
                rules.append(LimitRule(name, counter_key(name, scope, who), limit, amount, who))
    return rules


def counter_key(name: LimitName, scope: str, user: str | None) -> str:
    """Return a counter's key in the store. The hash keeps it short, and keeps users' names out of it."""
    if name == "concurrent_requests":  # A slot goes back where it came from, whoever has the name by then.
        scope = team_of(scope)
    owner = encode_name(f"{len(scope)}:{scope}:{user or ''}")
    return f"{name}:{blake2b(owner, digest_size=12).hexdigest()}"


class LimitReached(NamedTuple):
    rule: LimitRule
    retry_after: int

    @property
    def wait(self) -> str:
        """`retry_after` as a person would say it, rounded up."""
        for unit, seconds in _TIME_UNITS:
            if self.retry_after >= 2 * seconds:
                return f"{math.ceil(self.retry_after / seconds)} {unit}"
        return "1 second" if self.retry_after == 1 else f"{self.retry_after} seconds"


Claim = asyncio.Future[LimitReached | None]


class Limiter:
    def __init__(self, store: Store, clock: Callable[[], float]) -> None:
        self._store = store
        self._clock = clock
        self._worker = uuid4().hex[:12]
        self._claims: list[tuple[Sequence[LimitRule], Claim]] = []
        self._pending_usage: defaultdict[tuple[LimitName, str, str | None], int] = defaultdict(int)
        self._slots: dict[str, int] = {}
        self._unreported_slots: set[str] = set()
        self._renewed = clock()
        self._local: LRUCache[str, LimitCounter] = LRUCache(_MAX_COUNTERS)
        self._unsent: LRUCache[str, LimitCounter] = LRUCache(_MAX_COUNTERS)
        self._sender: asyncio.Task[None] | None = None

    def claim(self, rules: Sequence[LimitRule]) -> Claim:
        """Charge each rule's amount if all the rules have room. Slots are held until `release`."""
        claim: Claim = asyncio.get_running_loop().create_future()
        self._claims.append((rules, claim))
        self.send_soon()
        return claim

    def release(self, rules: Sequence[LimitRule]) -> None:
        for counter in _slot_counters(rules):
            self._slots[counter] -= 1
            if not self._slots[counter]:
                del self._slots[counter]
            self._slot_changed(counter)
            self.send_soon()

    def add_usage(self, name: LimitName, scope: str, user: str | None, amount: int) -> None:
        """Count usage that has already happened. It is sent with the next sync."""
        self._pending_usage[name, scope, user] += amount

    def tick(self) -> None:
        now = self._clock()
        if abs(now - self._renewed) >= LEASE_SECONDS / 5:
            self._renewed = now
            self._unreported_slots.update(self._slots)
        if self._has_work():
            self.send_soon()

    def send_soon(self) -> None:
        if self._sender is None:
            self._sender = asyncio.create_task(self._send())

    async def flush(self) -> None:
        self.tick()
        if self._sender:
            await asyncio.shield(self._sender)

    def _has_work(self) -> bool:
        updates = self._store.ready() and (self._unreported_slots or self._unsent)
        return bool(self._claims or self._pending_usage or updates)

    async def _send(self) -> None:
        try:
            while self._has_work():
                await self._sync()
        finally:
            self._sender = None

    async def _sync(self) -> None:
        now = self._clock()
        claims = [(rules, claim) for rules, claim in self._claims[:_BATCH] if not claim.done()]
        del self._claims[:_BATCH]
        charge_sets = [[self._charge(rule, now) for rule in rules] for rules, _ in claims]
        updates = self._take_updates(now)
        denials = await self._store.try_run(TryCharges([updates, *charge_sets], now))
        if denials is None:
            self._queue_for_retry(updates, now)
        for index, ((rules, claim), charges) in enumerate(zip(claims, charge_sets, strict=True)):
            slots = _slot_counters(rules)
            if denials is None:
                force_charges(self._local, [self._slot_charge(counter, now) for counter in slots], now)
                denial = try_charges(self._local, charges, now)
                self._queue_for_retry([] if denial else charges, now)
            elif not (denial := denials[index + 1]):
                force_charges(self._local, charges, now)
            if claim.done():  # The request was cancelled during the sync.
                self._unreported_slots.update(slots)
            elif denial:
                rule = rules[denial.position]
                claim.set_result(LimitReached(rule, retry_after(rule.name, denial)))
            else:
                self._slots.update({counter: self._slots.get(counter, 0) + 1 for counter in slots})
                claim.set_result(None)

    def _take_updates(self, now: float) -> list[Charge]:
        """Collect what the store has not been told yet: new usage, usage during an outage, and slots."""
        updates = [
            Charge(counter_key(name, scope, user), *current_bucket(name, now, self._worker), amount)
            for (name, scope, user), amount in self._pending_usage.items()
        ]
        self._pending_usage.clear()
        force_charges(self._local, updates, now)
        if self._store.ready():
            for _ in range(min(_BATCH, len(self._unsent))):
                key, counter = self._unsent.popitem()
                updates += [
                    Charge(key, bucket, end, amount) for bucket, (amount, end) in counter.items() if end > now
                ]
            updates += [self._slot_charge(counter, now) for counter in self._unreported_slots]
            self._unreported_slots.clear()
        return updates

    def _queue_for_retry(self, charges: Iterable[Charge], now: float) -> None:
        for charge in charges:
            if charge.bucket == self._worker:
                self._slot_changed(charge.counter)
            else:
                force_charges(self._unsent, [charge], now)

    def _slot_changed(self, counter: str) -> None:
        # Past this bound, a slot count expires or is reported at the next renewal.
        if len(self._unreported_slots) < _MAX_COUNTERS:
            self._unreported_slots.add(counter)

    def _charge(self, rule: LimitRule, now: float) -> Charge:
        return Charge(rule.counter, *current_bucket(rule.name, now, self._worker), rule.amount, rule.limit)

    def _slot_charge(self, counter: str, now: float) -> Charge:
        lease = current_bucket("concurrent_requests", now, self._worker)
        return Charge(counter, *lease, self._slots.get(counter, 0), replaces=True)


def _slot_counters(rules: Sequence[LimitRule]) -> list[str]:
    return [rule.counter for rule in rules if rule.name == "concurrent_requests"]
