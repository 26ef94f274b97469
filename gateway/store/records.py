"""Durable records: named collections of JSON objects that never expire and are never evicted or purged."""

import asyncio
from collections.abc import Mapping
from secrets import token_hex
from typing import Any

import orjson

from gateway.store.operations import (
    ReadRecordChanges,
    Revision,
    ScanRecords,
    WriteRecords,
)
from gateway.store.store import Store

Record = dict[str, Any]


class Records:
    """One collection. Every method raises StoreError while the store is down.

    A write that raises may still have been made, if only the store's answer was lost.
    """

    def __init__(self, store: Store, collection: str) -> None:
        self._store = store
        self.collection = _checked(collection)

    async def all(self) -> dict[str, Record]:
        """Read the whole collection, in pages so that other operations get their turn."""
        records: dict[str, Record] = {}
        cursor: str | None = None
        while True:
            cursor, page = await self._store.run(ScanRecords(self.collection, cursor))
            records.update((key, orjson.loads(text)) for key, text in page.items())
            if cursor is None:
                return records

    async def write(
        self, changes: Mapping[str, Record | None], *, expected: Mapping[str, Record | None] | None = None
    ) -> bool:
        """Make all the changes at once, where None deletes a record.

        If any key in `expected` holds something else, where None is no record, this changes nothing
        and returns False.
        """
        return await self._store.run(self.write_operation(changes, expected))

    def write_operation(
        self, changes: Mapping[str, Record | None], expected: Mapping[str, Record | None] | None = None
    ) -> WriteRecords:
        return WriteRecords(self.collection, _dumps(changes), _dumps(expected or {}), token_hex(8))


class RecordMirror:
    """A process's own copy of a collection, which stays readable while the store is down."""

    def __init__(self, store: Store, collection: str) -> None:
        self.source = Records(store, collection)
        self.records: dict[str, Record] = {}
        self.is_loaded = False
        self._store = store
        self._revision: Revision | None = None
        self._refreshing = asyncio.Lock()

    async def refresh(self) -> dict[str, Record | None]:
        """Catch up, and return the records that changed, with None for a deleted one. Raises StoreError.

        This is one small read, unless the copy is new or far behind, or the store was restored or emptied.
        """
        async with self._refreshing:
            revision, texts = await self._store.run(ReadRecordChanges(self.source.collection, self._revision))
            if texts is None:
                # What is written during this scan comes after `revision`, so the next refresh gets it.
                latest = dict.fromkeys(self.records) | await self.source.all()
            else:
                latest = {key: _loads(text) for key, text in texts.items()}
            changes = {key: record for key, record in latest.items() if record != self.records.get(key)}
            for key, record in changes.items():
                if record is None:
                    del self.records[key]
                else:
                    self.records[key] = record
            self._revision, self.is_loaded = revision, True
            return changes


def _checked(name: str) -> str:
    """Refuse here what a backend cannot hold, since a failure there would count as an outage."""
    if b"\0" in name.encode():
        raise ValueError("The name of a record or collection cannot hold a null character")
    return name


def _dumps(records: Mapping[str, Record | None]) -> dict[str, str | None]:
    """Serialise records with their fields sorted, so that equal records are equal texts."""
    return {
        _checked(key): None if record is None else orjson.dumps(record, option=orjson.OPT_SORT_KEYS).decode()
        for key, record in records.items()
    }


def _loads(text: str | None) -> Record | None:
    return None if text is None else orjson.loads(text)
