"""All that one search turned up."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from toolkit.extract.types import Reading
from toolkit.providers.types import DOMAINS, Attempt
from toolkit.search.failover import Harvest
from toolkit.search.intent import QueryClass
from toolkit.search.ranking import Ranking
from toolkit.search.request import SearchRequest
from toolkit.search.routing import Route


@dataclass(slots=True)
class Findings:
    request: SearchRequest
    query_class: QueryClass
    route: Route
    recency: str
    harvest: Harvest = field(default_factory=Harvest)
    age: float | None = None
    """Seconds that the hits have been in the cache, if they came from it."""
    billed: Sequence[Attempt] = ()
    """The provider calls that are this search's to pay for."""
    ranking: Ranking = field(default_factory=lambda: Ranking([]))
    reading: Reading | None = None

    @property
    def attempts(self) -> Sequence[Attempt]:
        """The requests that this very call made, to search and to read."""
        return [*self.billed, *self.reading.attempts] if self.reading else self.billed

    @property
    def cost(self) -> float:
        """A provider does not know that we stopped waiting, so it charges for a cancelled call too."""
        accounts = {account.name: account for account in self.route.accounts}
        charged = (each.provider for each in self.billed if each.outcome in ("ok", "empty", "cancelled"))
        searching = sum(accounts[name].price_of(self.request.query) for name in charged)
        return searching + (self.reading.cost if self.reading else 0)

    @property
    def served_by(self) -> list[str]:
        return [answer.provider for answer in self.harvest.answers if answer.candidates]

    @property
    def status(self) -> str:
        if not self.ranking.candidates:
            return "empty" if self.harvest.answers else "failed"
        # A failover that worked is a whole answer. A merge that lost a provider is not.
        partial = (self.request.merges and self.harvest.failures) or (self.reading and self.reading.failures)
        return "degraded" if partial else "ok"

    def unapplied(self) -> list[str]:
        """Filters that a provider who served could not apply. The domain filters are enforced here."""
        served_by = self.served_by
        names = {
            name: None
            for account in self.route.accounts
            if account.name in served_by
            for name in account.unapplied(self.request.query)
        }
        return [name for name in names if name not in DOMAINS]
