"""Copies a Redis store into a SQLite file and back, with commands that managed servers allow too.

Redis serves nobody else during a transaction, so only what must agree is read in one: records, limit
counters and recent usage. Entries, audit logs and closed days are large, and are read a few at a time.
"""

import asyncio
import math
import re
import sqlite3
import time
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import aclosing
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar

from gateway.store import operations as op
from gateway.store.redis import (
    FORMAT_KEY,
    RedisBackend,
    check_format,
    command_for,
    unquoted,
)
from gateway.store.redis_connection import Command, RedisConnection
from gateway.store.redis_scripts import ENTRY_PREFIX, SHARES_PREFIX
from gateway.store.store import MAX_VALUE_BYTES

Item = TypeVar("Item")

_STAGED = b"seekgate:restoring:"
_STAGED_SECONDS = 3600
_ENTRY = ENTRY_PREFIX.encode()
_DAY = re.compile(rb"\d{4}-\d\d-\d\d")
_HAS_ENTRY = "SELECT 1 FROM entries WHERE name = ? AND expires > ?"
_BATCH = 500
_ANSWER_SECONDS = 30


async def dump(url: str, db: sqlite3.Connection) -> None:
    """Fill an empty database. An entry is kept as its value, and any other key as DUMP gives it."""
    db.execute("CREATE TABLE entries (name BLOB UNIQUE, expires REAL, value BLOB)")
    db.execute("CREATE TABLE others (name BLOB UNIQUE, expires REAL, value BLOB)")
    async with aclosing(RedisConnection(url)) as redis:
        [version] = await _send(redis, [("GET", FORMAT_KEY)])
        if version is None:
            raise op.StoreError(f"{redis.name} holds no store")
        check_format(version)
        master = redis.master
        names = await _other_names(redis)
        recent = [name for name in names if not _is_read_alone(name)]
        _save(db, "others", recent, await _transaction(redis, _reads("DUMP", recent)))
        for name in filter(_is_read_alone, names):
            _save(db, "others", [name], await _send(redis, _reads("DUMP", [name])))
        async for page in _scan(redis, _ENTRY):
            sizes = await _send(redis, [("STRLEN", name) for name in page])
            for batch in _batches(zip(page, sizes, strict=True)):
                _save(db, "entries", batch, await _send(redis, _reads("GET", batch)))
        if redis.master != master:
            raise op.StoreError("Redis failed over meanwhile; try again")


async def load(url: str, db: sqlite3.Connection, max_bytes: int | None, read_kept: op.ReadKept) -> None:
    """Replace all but the entries at one instant, and then the entries, within their teams' shares."""
    async with aclosing(RedisBackend(url, max_bytes)) as backend:
        redis = backend.connection
        await backend.run([op.Maintain()])
        master = redis.master
        await _replace_others(redis, db, read_kept)
        async for page in _scan(redis, _ENTRY):
            # An entry that the backup has too stays readable until it is written again.
            newer = [name for name in page if not db.execute(_HAS_ENTRY, [name, time.time()]).fetchone()]
            await backend.run([op.Maintain(), *(op.Delete(*_scope_and_key(name)) for name in newer)])
        rows = db.execute("SELECT name, expires, value FROM entries")
        puts = (op.Put(*_scope_and_key(name), value, expires - time.time()) for name, expires, value in rows)
        for batch in _batches((put, len(put.value)) for put in puts if put.ttl > 0):
            await backend.run([op.Maintain(), *batch])
        if redis.master != master:
            raise op.StoreError("Redis failed over meanwhile; try again")


async def _replace_others(redis: RedisConnection, db: sqlite3.Connection, read_kept: op.ReadKept) -> None:
    """Load the keys under other names, and then swap them in, so that a failure changes nothing."""
    swap: list[Command] = []
    rows = db.execute("SELECT name, expires, value FROM others WHERE coalesce(expires > ?, 1)", [time.time()])
    for batch in _batches((row, len(row[2])) for row in rows):
        lifetime = _STAGED_SECONDS * 1000
        await _send(
            redis, [("RESTORE", _STAGED + name, lifetime, value, "REPLACE") for name, _, value in batch]
        )
        for name, expires, _ in batch:
            left = expires and math.ceil((expires - time.time()) * 1000)
            swap += [
                ("RENAME", _STAGED + name, name),
                ("PERSIST", name) if left is None else ("PEXPIRE", name, left),
            ]
    if (kept := await read_kept()).changes:
        swap.append(command_for(kept)[0])
    await _transaction(redis, [*(("UNLINK", name) for name in await _other_names(redis)), *swap])


async def _other_names(redis: RedisConnection) -> list[bytes]:
    """List our keys, but for entries and their sizes, which are counted again as entries are written."""
    left_out = _ENTRY, SHARES_PREFIX.encode(), _STAGED
    return list(
        {name async for page in _scan(redis, b"seekgate:") for name in page if not name.startswith(left_out)}
    )


def _is_read_alone(name: bytes) -> bool:
    """Tell whether a key is an audit log, or the usage of a period that is over."""
    if not name.startswith(b"seekgate:tally:"):
        return name.startswith(b"seekgate:journal:")
    day = _DAY.search(name.rpartition(b"/")[2])
    return day is not None and day[0].decode() < f"{datetime.now(UTC) - timedelta(days=1):%Y-%m-%d}"


def _scope_and_key(name: bytes) -> tuple[str, str]:
    scope, _, key = name.removeprefix(_ENTRY).partition(b":")
    return unquoted(scope), op.decode_name(key)


def _reads(command: str, names: Iterable[bytes]) -> list[Command]:
    return [(each, name) for name in names for each in ("PTTL", command)]


def _save(db: sqlite3.Connection, table: str, names: Sequence[bytes], replies: Sequence[Any]) -> None:
    now = time.time()
    db.executemany(
        f"REPLACE INTO {table} VALUES (?, ?, ?)",
        [
            (name, None if left == -1 and table == "others" else now + left / 1000, value)
            for name, left, value in zip(names, replies[::2], replies[1::2], strict=True)
            if value is not None
        ],
    )


def _batches(sized: Iterable[tuple[Item, int]]) -> Iterator[list[Item]]:
    """Group items, so that the server never buffers much more than one large value."""
    batch: list[Item] = []
    total = 0
    for item, size in sized:
        if batch and (total + size > MAX_VALUE_BYTES // 8 or len(batch) == _BATCH):
            yield batch
            batch, total = [], 0
        batch.append(item)
        total += size
    if batch:
        yield batch


async def _scan(redis: RedisConnection, prefix: bytes) -> AsyncIterator[list[bytes]]:
    cursor = 0
    while True:
        [(cursor, names)] = await _send(redis, [("SCAN", cursor, "MATCH", prefix + b"*", "COUNT", _BATCH)])
        if names:
            yield names
        if not int(cursor):
            return


async def _transaction(redis: RedisConnection, commands: Sequence[Command]) -> list[Any]:
    replies: list[Any] = (await _send(redis, [("MULTI",), *commands, ("EXEC",)]))[-1]
    if error := next((reply for reply in replies if isinstance(reply, Exception)), None):
        raise op.StoreError(str(error))
    return replies


async def _send(redis: RedisConnection, commands: Sequence[Command]) -> list[Any]:
    try:
        async with asyncio.timeout(_ANSWER_SECONDS):
            return await redis.send(commands)
    except TimeoutError:
        raise op.StoreError(f"{redis.name} gave no answer in {_ANSWER_SECONDS} s") from None
