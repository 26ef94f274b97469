"""Pages that were read: the cache by URL, and the references for reading on."""

import hashlib
import re
from dataclasses import replace

import orjson

from toolkit.caller import Caller
from toolkit.extract.settings import ExtractSettings
from toolkit.extract.types import LOCAL, Document, Options
from toolkit.state import State

_REFERENCE = re.compile(r"ref:[0-9a-f]{16}")


class Library:
    """Both belong to the caller's scope, and give a page only to a caller who could have read it."""

    def __init__(self, settings: ExtractSettings, state: State, cache: State) -> None:
        self._settings = settings
        self._state = state
        self._cache = cache
        # What was read while private URLs were allowed must not outlast that setting.
        self._prefix = "page:private" if settings.allow_private_urls else "page"

    async def cached(self, url: str, options: Options, caller: Caller) -> Document | None:
        if options.no_cache or not self._settings.cache_seconds:
            return None
        return _visible(await self._cache.get(caller.scope, self._cache_key(url, options)), caller)

    async def keep(self, document: Document, caller: Caller, *, cache_as: Options | None) -> str | None:
        """The document's reference, or None if it is too long to keep."""
        if len(document.content) + len(document.raw_content or "") > self._settings.cache_max_chars:
            if document.raw_content is None:
                return None
            return await self.keep(replace(document, raw_content=None), caller, cache_as=cache_as)
        stored = orjson.dumps(document)
        reference = f"ref:{hashlib.sha256(stored).hexdigest()[:16]}"
        await self._state.put(
            caller.scope, f"{self._prefix}:{reference}", stored, self._settings.reference_seconds
        )
        if cache_as and not cache_as.no_cache and self._settings.cache_seconds:
            key = self._cache_key(document.trail[0], cache_as)
            await self._cache.put(caller.scope, key, stored, self._settings.cache_seconds)
        return reference

    async def referred(self, reference: str, caller: Caller) -> Document | None:
        if not _REFERENCE.fullmatch(reference):
            return None
        return _visible(await self._state.get(caller.scope, f"{self._prefix}:{reference}"), caller)

    def _cache_key(self, url: str, options: Options) -> str:
        request = orjson.dumps((url, options.provider, options.links, options.images))
        return f"{self._prefix}:{hashlib.sha256(request).hexdigest()[:32]}"


def _visible(stored: bytes | None, caller: Caller) -> Document | None:
    """Domain rules can differ within a scope, by request or after a reload."""
    if stored is None:
        return None
    fields = orjson.loads(stored)
    document = Document(**fields | {"trail": tuple(fields["trail"])})
    if any(caller.domains) and not (document.reader == LOCAL and all(map(caller.may_reach, document.trail))):
        return None
    return document
