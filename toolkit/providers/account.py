"""A provider with one credential: the only way in which the toolkit calls one."""

import asyncio
import hashlib
from collections.abc import Coroutine, Sequence
from typing import Any, TypeVar

from toolkit.http import timed_out
from toolkit.providers.base import Provider
from toolkit.providers.fitting import fit, paged
from toolkit.providers.settings import ProviderSettings
from toolkit.providers.tuning import tier_multiple, tuned
from toolkit.providers.types import Hit, Page, PageFailure, ProviderError, Query
from toolkit.redaction import redact

T = TypeVar("T")


class Account:
    """Calls end within the provider's timeout, are never retried, and raise only a redacted ProviderError."""

    def __init__(self, provider: Provider, settings: ProviderSettings) -> None:
        self.name = provider.name
        self.provider = provider
        self.price = provider.price * tier_multiple(provider) if settings.price is None else settings.price
        identity = repr((provider.name, provider.base_url, provider.key, sorted(provider.secrets)))
        self.credential = hashlib.sha256(identity.encode()).hexdigest()[:16]
        self.tuning = hashlib.sha256(repr((provider.options, settings)).encode()).hexdigest()[:16]
        """Changes with the settings, such as `safesearch`, that decide what the provider answers."""
        self._allow_dearer = settings.allow_dearer_tiers

    def unapplied(self, query: Query) -> list[str]:
        """The fields, and each `extra.KEY`, that are not applied in full. `text` means that it is cut."""
        provider, refused = self._tuned(query)
        too_many = ["count"] if query.count > provider.max_count else []
        return fit(query, provider).unapplied + too_many + refused

    def price_of(self, query: Query) -> float:
        """`price`, at the tier that the query's `extra` chooses."""
        return self.price * tier_multiple(self._tuned(query)[0]) / tier_multiple(self.provider)

    async def search(self, query: Query) -> list[Hit]:
        return await self._guarded(self._search(query))

    async def extract(self, urls: Sequence[str]) -> list[Page | PageFailure]:
        """One outcome for each URL, in order. Raises only when the provider, not a page, is at fault."""
        size = self.provider.urls_per_request
        if not size:
            raise ProviderError("request", "it does not read pages")
        batches = [urls[start : start + size] for start in range(0, len(urls), size)]
        results = await asyncio.gather(*map(self._extract, batches))
        faults = [
            result for result in results if isinstance(result, ProviderError) and result.kind != "request"
        ]
        if faults and len(faults) == len(results):
            raise faults[0]
        outcomes: list[Page | PageFailure] = []
        for batch, result in zip(batches, results, strict=True):
            outcomes += (
                result if isinstance(result, list) else [PageFailure(url, str(result)) for url in batch]
            )
        return outcomes

    def _tuned(self, query: Query) -> tuple[Provider, list[str]]:
        return tuned(self.provider, query.extra, allow_dearer=self._allow_dearer)

    async def _search(self, query: Query) -> list[Hit]:
        provider, _ = self._tuned(query)
        if not provider.searches:
            raise ProviderError("request", "it does not search")
        request, skip = paged(fit(query, provider).query, provider)
        if not request.text and not request.similar_to:
            raise ProviderError("request", "the query is empty")
        return (await provider.search(request))[skip : skip + query.count]

    async def _extract(self, urls: Sequence[str]) -> list[Page | PageFailure] | ProviderError:
        try:
            return await self._guarded(self.provider.extract(urls))
        except ProviderError as error:
            return error

    async def _guarded(self, call: Coroutine[Any, Any, T]) -> T:
        try:
            async with asyncio.timeout(self.provider.timeout):
                return await call
        except TimeoutError:
            failure = timed_out(self.provider.timeout)
        except ProviderError as error:
            failure = ProviderError(error.kind, redact(str(error), self.provider.secrets), error.retry_after)
        except Exception as error:
            # Parsers, a plugin's included, may assume the documented shape and let any other raise.
            failure = ProviderError("junk", f"the reply could not be read ({type(error).__name__})")
        # Raised out here so that it carries no earlier exception, whose text is not redacted.
        raise failure
