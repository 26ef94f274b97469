"""Each operation in SQL.

Many rows travel as one JSON value: Python gives up its lock for every row that it steps through, and a busy
event loop is slow to give it back, while other workers wait for the transaction.
"""

import sqlite3
import time
from collections.abc import Callable, Sequence
from itertools import chain, groupby
from typing import Any

import orjson

from gateway.store import operations as op
from gateway.store.sqlite_file import is_blank
from policies.limits import Denial, Meter, settle

_READS = (op.Get, op.ReadMeters, op.ReadTally, op.ReadJournal)
_STEP = 1000
"""Rows erased in one go, which keeps each transaction short."""
_SWEEP_SECONDS = 60
_LINE_BYTES = 600


class Tables:
    def __init__(self, db: sqlite3.Connection, max_bytes: int) -> None:
        self._db = db
        self._max_bytes = max_bytes
        self._next_sweep = 0.0
        self._handlers: dict[type, Callable[[Any], Any]] = {
            op.Get: self._get,
            op.Delete: self._delete,
            op.Purge: self._purge,
            op.Settle: self._settle,
            op.ReadMeters: self._read_meters,
            op.Record: self._record,
            op.ReadTally: self._read_tally,
            op.ReadJournal: self._read_journal,
            op.Tend: self._tend,
        }

    def run(self, operations: Sequence[op.Operation[Any]]) -> list[Any]:
        results: list[Any] = []
        for kind, group in groupby(operations, type):
            alike = list(group)
            if not (self._db.in_transaction or issubclass(kind, _READS)):
                self._db.execute("BEGIN IMMEDIATE")
            results += self._put_all(alike) if kind is op.Put else map(self._handlers[kind], alike)
        self._db.commit()
        return results

    def close(self) -> None:
        self._db.close()

    def _one(self, sql: str, *values: object) -> Any:
        rows = self._db.execute(sql, values).fetchall()
        return rows[0][0] if rows else None

    def _change(self, sql: str, *values: object) -> int:
        return self._db.execute(sql, values).rowcount

    def _erase(self, table: str, which: str, *values: object, rows: int = _STEP) -> int:
        chosen = f"SELECT rowid FROM {table} {which} LIMIT {rows}"
        return self._change(f"DELETE FROM {table} WHERE rowid IN ({chosen})", *values)

    def _get(self, get: op.Get) -> list[bytes | None]:
        keys = [op.raw(key) for key in get.keys]
        found: dict[bytes, bytes] = {}
        for start in range(0, len(keys), _STEP):
            some = keys[start : start + _STEP]
            marks = ",".join("?" * len(some))
            sql = f"SELECT key, value FROM entries WHERE scope = ? AND key IN ({marks}) AND +expires > ?"
            found.update(self._db.execute(sql, (op.raw(get.scope), *some, time.time())))
        return [found.get(key) for key in keys]

    def _put_all(self, puts: list[Any]) -> list[None]:
        """In one statement, since each one makes this thread and the event loop trade the GIL."""
        rows = [(op.raw(put.scope), op.raw(put.key), time.time() + put.ttl, put.value) for put in puts]
        marks = ",".join(["(?, ?, ?, ?)"] * len(rows))
        self._change(f"REPLACE INTO entries VALUES {marks}", *chain.from_iterable(rows))
        return [None] * len(rows)

    def _delete(self, delete: op.Delete) -> None:
        self._change(
            "DELETE FROM entries WHERE scope = ? AND key = ?", op.raw(delete.scope), op.raw(delete.key)
        )

    def _purge(self, purge: op.Purge) -> tuple[int, int]:
        scope = op.raw(purge.scope)
        erased = sum(self._erase(table, "WHERE scope = ?", scope) for table in ("entries", "journal"))
        if erased:
            return 1, erased
        self._db.commit()
        busy = self._one("PRAGMA wal_checkpoint(TRUNCATE)")  # the write-ahead log holds old copies of pages
        if busy and purge.cursor > 3:
            raise op.StoreError("another program is reading it, so its write-ahead log cannot be erased")
        return (purge.cursor + 1 if busy else 0), 0

    def _meters(self, keys: Sequence[str]) -> dict[str, Meter]:
        meters: dict[str, Meter] = orjson.loads(
            self._one(
                """SELECT '{' || coalesce(group_concat(json_quote(meters.key) || ':' || parts), '') || '}'
                FROM json_each(?) AS wanted CROSS JOIN meters ON meters.key = wanted.value""",
                _json(keys),
            )
        )
        return meters

    def _read_meters(self, read: op.ReadMeters) -> list[Meter]:
        meters = self._meters(read.keys)
        return [meters.get(key, {}) for key in read.keys]

    def _settle(self, request: op.Settle) -> list[Denial | None]:
        meters = self._meters(list({charge.meter for ticket in request.tickets for charge in ticket}))
        denials = [settle(meters, ticket, request.now) for ticket in request.tickets]
        changed = {
            charge.meter
            for ticket, denial in zip(request.tickets, denials, strict=True)
            for charge in ticket
            if denial is None and (charge.amount or charge.replaces)
        }
        if changed:
            skew = time.time() - request.now
            self._change(
                """REPLACE INTO meters
                SELECT key, json_extract(value, '$[0]'), json_extract(value, '$[1]') FROM json_each(?)""",
                _json({key: (_last_expiry(meters[key]) + skew, _json(meters[key])) for key in changed}),
            )
        return denials

    def _record(self, record: op.Record) -> None:
        if self._one("SELECT sequence FROM writers WHERE name = ?", record.writer) == record.sequence:
            return
        writer = record.writer, record.sequence, time.time() + op.WRITER_SECONDS
        self._change("REPLACE INTO writers VALUES (?, ?, ?)", *writer)
        for tally in record.tallies:
            self._change("REPLACE INTO periods VALUES (?, ?)", tally.period, time.time() + tally.ttl)
            self._change(
                """INSERT INTO tallies SELECT ?, key, value FROM json_each(?) WHERE true
                ON CONFLICT (period, name) DO UPDATE SET count = count + excluded.count""",
                tally.period,
                _json(tally.counts),
            )
        for scope, lines in record.journals.items():
            self._append(op.raw(scope), lines, record)

    def _append(self, scope: bytes, lines: Sequence[tuple[float, str]], record: op.Record) -> None:
        first = self._one("SELECT coalesce(max(number) + 1, 0) FROM journal WHERE scope = ?", scope)
        self._change(
            """INSERT INTO journal SELECT ?, ? + key, json_extract(value, '$[0]'),
            ? + json_extract(value, '$[0]'), json_extract(value, '$[1]') FROM json_each(?)""",
            scope,
            first,
            record.keep_seconds,
            _json(lines),
        )
        oldest = first + len(lines) - record.keep_lines
        self._change("DELETE FROM journal WHERE scope = ? AND number < ?", scope, oldest)

    def _read_tally(self, read: op.ReadTally) -> dict[str, int]:
        sql = """SELECT json_group_object(name, count) FROM periods JOIN tallies USING (period)
            WHERE period = ? AND expires > ?"""
        counts: dict[str, int] = orjson.loads(self._one(sql, read.period, time.time()))
        return counts

    def _read_journal(self, read: op.ReadJournal) -> list[str]:
        which = "ORDER BY rowid" if read.scope is None else "AND scope = :scope ORDER BY number"
        latest = f"SELECT at, line FROM journal WHERE +expires > :now {which} DESC LIMIT :limit"
        values = {"scope": op.raw(read.scope or ""), "now": time.time(), "limit": read.limit}
        return [line for _, line in sorted(self._db.execute(latest, values), reverse=True)]

    def _tend(self, _tend: op.Tend) -> None:
        is_blank(self._db)
        now = time.time()
        for table in ("entries", "journal"):
            self._erase(table, "WHERE expires <= ?", now, rows=5 * _STEP)
        if self._used_bytes() > self._max_bytes:
            self._make_room()
        if now >= self._next_sweep:
            self._next_sweep = now + _SWEEP_SECONDS
            self._change(
                "DELETE FROM tallies WHERE period IN (SELECT period FROM periods WHERE expires <= ?)", now
            )
            for table in ("periods", "meters", "writers"):
                self._change(f"DELETE FROM {table} WHERE expires <= ?", now)

    def _make_room(self) -> None:
        """Journals give way first if they take more than about half of the file."""
        excess = self._one("SELECT count(*) FROM journal") - self._max_bytes // 2 // _LINE_BYTES
        self._erase("journal", "ORDER BY expires", rows=max(0, min(excess, 10 * _STEP)))
        while self._used_bytes() > self._max_bytes and self._erase("entries", "ORDER BY expires", rows=50):
            pass

    def _used_bytes(self) -> int:
        pages = self._one("PRAGMA page_count") - self._one("PRAGMA freelist_count")
        return int(pages * self._one("PRAGMA page_size"))


def _last_expiry(meter: Meter) -> float:
    return max([expires for _, expires in meter.values()])


def _json(value: object) -> str:
    return orjson.dumps(value).decode()
