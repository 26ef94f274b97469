"""The SQLite backend: one thread does all the work, in one transaction for each batch."""

import asyncio
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, groupby
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import orjson

from gateway.store import operations as op
from gateway.store import shares
from gateway.store.sqlite_file import IS_MARK, connect, error_code, is_blank, when_unlocked
from policies.limits import Denial, LimitCounter, try_charges

_Batch = tuple[Sequence[op.Operation[Any]] | None, asyncio.Future[Any]]
"""A batch whose operations are None tells the thread to close the database."""

_READS = (
    op.Get,
    op.ReadCounters,
    op.ReadUsage,
    op.ScanAuditLog,
    op.ScanRecords,
    op.ReadRecordChanges,
    op.ReadSpace,
)
_ROWS_PER_STEP = 1000
"""One statement reads or erases this many rows, which keeps each transaction short."""
_SWEEP_SECONDS = 60
_SCOPES_PER_STEP = 20
_PROBE_BYTES = 16_000_000
"""After a write has failed for lack of disk, there must be room for the largest batch again."""
_CHECKPOINT_TRIES = 500


class SqliteBackend:
    shared = False
    timeout = 2.0

    def __init__(self, path: Path, max_bytes: int | None = None) -> None:
        self._path = path.expanduser().absolute()
        self.name = str(self._path)
        self._capacity = max_bytes or shares.DEFAULT_CAPACITY
        self._lacks_disk = False
        self._database: Database | None = None
        self._batches: SimpleQueue[_Batch] = SimpleQueue()
        threading.Thread(target=self._work, name="seekgate-store", daemon=True).start()

    async def run(self, operations: Sequence[op.Operation[Any]]) -> list[Any]:
        future: asyncio.Future[list[Any]] = asyncio.get_running_loop().create_future()
        self._batches.put((operations, future))
        return await future

    async def aclose(self) -> None:
        closed = asyncio.get_running_loop().create_future()
        self._batches.put((None, closed))
        await asyncio.wait([closed], timeout=self.timeout)

    def _work(self) -> None:
        while True:
            operations, future = self._batches.get()
            if operations is None:
                self._disconnect()
                _resolve_threadsafe(future, None)
                return
            _resolve_threadsafe(future, self._execute(operations))

    def _execute(self, operations: Sequence[op.Operation[Any]]) -> list[Any] | Exception:
        try:
            self._database = self._database or Database(connect(self._path), self._capacity)
            if self._lacks_disk:  # Otherwise a batch that writes nothing would pass for a recovery.
                when_unlocked(self._database.probe_disk)
                self._lacks_disk = False
            return when_unlocked(partial(self._database.run, operations))
        except Exception as error:
            self._disconnect()
            self._lacks_disk |= error_code(error) in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)
            return op.StoreError(str(error)) if isinstance(error, sqlite3.Error | OSError) else error

    def _disconnect(self) -> None:
        if self._database:
            self._database.close()
            self._database = None


def _resolve_threadsafe(future: asyncio.Future[Any], outcome: object) -> None:
    with suppress(RuntimeError):  # The event loop may have closed.
        future.get_loop().call_soon_threadsafe(_resolve, future, outcome)


def _resolve(future: asyncio.Future[Any], outcome: object) -> None:
    if future.done():
        return
    if isinstance(outcome, Exception):
        future.set_exception(outcome)
    else:
        future.set_result(outcome)


class Database:
    """Runs each operation as SQL.

    Many rows travel as one JSON value. Python gives up the GIL for every row that it steps through, and a
    busy event loop is slow to give it back, while other workers wait for the transaction.
    """

    def __init__(self, db: sqlite3.Connection, capacity: int) -> None:
        self._db = db
        self._capacity = capacity
        self._room = 0
        """The bytes that were free at the last look, less those that this process has written since."""
        self._displacements = shares.DisplacementLog()
        self._next_sweep = 0.0
        self._handlers: dict[type, Callable[[Any], Any]] = {
            op.Get: self._get,
            op.Extend: self._extend,
            op.Delete: self._delete,
            op.Take: self._take,
            op.Purge: self._purge,
            op.TryCharges: self._try_charges,
            op.ReadCounters: self._read_counters,
            op.WriteLedger: self._write_ledger,
            op.ReadUsage: self._read_usage,
            op.ScanAuditLog: self._scan_audit_log,
            op.WriteRecords: self._write_records,
            op.ScanRecords: self._scan_records,
            op.ReadRecordChanges: self._read_record_changes,
            op.ReadSpace: self._read_space,
            op.Maintain: self._maintain,
        }

    def run(self, operations: Sequence[op.Operation[Any]]) -> list[Any]:
        order = _reads_first(operations)
        results: list[Any] = []
        # A record, such as a key's revocation, must survive a power cut too.
        if must_sync := op.WriteRecords in map(type, operations):
            self._db.execute("PRAGMA synchronous = FULL")
        with self._db:
            for kind, group in groupby(map(operations.__getitem__, order), type):
                alike = list(group)
                if not (self._db.in_transaction or issubclass(kind, _READS)):
                    self._db.execute("BEGIN IMMEDIATE")
                results += self._put_all(alike) if kind is op.Put else map(self._handlers[kind], alike)
        if must_sync:
            self._db.execute("PRAGMA synchronous = NORMAL")
        return [result for _, result in sorted(zip(order, results, strict=True))]

    def probe_disk(self) -> None:
        """Raise unless a large write fits. Its pages overflow the cache into the log, and are rolled back."""
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            self._write("CREATE TABLE probe AS SELECT zeroblob(?)", _PROBE_BYTES)
            self._db.rollback()

    def close(self) -> None:
        self._db.close()

    def _scalar(self, sql: str, *values: object) -> Any:
        rows = self._db.execute(sql, values).fetchall()
        return rows[0][0] if rows else None

    def _write(self, sql: str, *values: object) -> int:
        return self._db.execute(sql, values).rowcount

    def _erase_entries(self, which: str, *values: object, size: int = shares.STEP_BYTES) -> int:
        """Erase the chosen entries nearest to expiry, up to the one that reaches `size` bytes.

        Erasing overwrites every byte while it holds the write lock, so a count of rows is no bound.
        """
        return self._write(
            f"""DELETE FROM entries WHERE rowid IN (SELECT id FROM (
                SELECT id, sum(size) OVER (ORDER BY expires, id) - size AS before FROM (
                    SELECT rowid AS id, expires, length(value) + {shares.ENTRY_OVERHEAD} AS size
                    FROM entries WHERE {which} ORDER BY expires LIMIT {shares.STEP_ENTRIES}
                )
            ) WHERE before < ?)""",
            *values,
            size,
        )

    def _erase_from(self, scope: bytes, size: int) -> int:
        erase = partial(self._erase_entries, f"scope = ? AND {IS_MARK} = ?", scope, size=size)
        return erase(False) or erase(True)

    def _erase_audit_lines(self, which: str, *values: object, rows: int = 5 * _ROWS_PER_STEP) -> int:
        chosen = f"SELECT rowid FROM journal WHERE {which} LIMIT {rows}"
        return self._write(f"DELETE FROM journal WHERE rowid IN ({chosen})", *values)

    def _get(self, get: op.Get) -> list[bytes | None]:
        keys = [op.encode_name(key) for key in get.keys]
        found: dict[bytes, bytes] = {}
        for which, values in _live_entries(get.scope, keys):
            found.update(self._db.execute(f"SELECT key, value FROM entries {which}", values))
        return [found.get(key) for key in keys]

    def _extend(self, extend: op.Extend) -> list[bool]:
        keys = [op.encode_name(key) for key in extend.keys]
        found: set[str] = set()
        for which, values in _live_entries(extend.scope, keys):
            self._write(
                f"UPDATE entries SET expires = max(expires, ?) {which}", time.time() + extend.ttl, *values
            )
            found.update(
                orjson.loads(self._scalar(f"SELECT json_group_array(hex(key)) FROM entries {which}", *values))
            )
        return [key.hex().upper() in found for key in keys]

    def _put_all(self, puts: list[Any]) -> list[None]:
        """Write all the entries in one statement, since each statement competes for the GIL."""
        rows = [
            (op.encode_name(put.scope), op.encode_name(put.key), time.time() + put.ttl, put.value)
            for put in puts
        ]
        marks = ",".join(["(?, ?, ?, ?)"] * len(rows))
        self._write(f"REPLACE INTO entries VALUES {marks}", *chain.from_iterable(rows))
        self._room -= sum(len(put.value) + shares.ENTRY_OVERHEAD for put in puts)
        if self._room < 0:
            self._make_room()
        return [None] * len(rows)

    def _make_room(self) -> None:
        """Apply the rule of `gateway.store.shares`, for one step."""
        used = self._used_bytes()
        if used > self._capacity and self._erase_entries("expires <= ?", time.time()):
            used = self._used_bytes()
        goal = max(shares.low_water(self._capacity), used - shares.STEP_BYTES)
        for _ in range(_SCOPES_PER_STEP if used > self._capacity else 0):
            scope, size = self._db.execute("SELECT scope, max(size) FROM shares").fetchall()[0]
            # After a tenth, another scope may be the largest.
            erased = self._erase_from(scope, min(used - goal, size // 10))
            self._write("UPDATE shares SET displaced = displaced + ? WHERE scope = ?", erased, scope)
            self._displacements.add(op.decode_name(scope), erased)
            used = self._used_bytes()
            if used <= goal or (erased == shares.STEP_ENTRIES and used <= self._capacity):
                break
        self._room = self._capacity - used

    def _used_bytes(self) -> int:
        return int(self._scalar("SELECT total(size) FROM shares"))

    def _read_space(self, _operation: op.ReadSpace) -> op.Space:
        rows = orjson.loads(
            self._scalar("SELECT json_group_array(json_array(hex(scope), size, displaced)) FROM shares")
        )
        found = {op.decode_name(bytes.fromhex(scope)): op.Share(*share) for scope, *share in rows}
        return op.Space(self._capacity, found)

    def _delete(self, delete: op.Delete) -> None:
        scope, key = op.encode_name(delete.scope), op.encode_name(delete.key)
        self._write("DELETE FROM entries WHERE scope = ? AND key = ?", scope, key)

    def _take(self, take: op.Take) -> bool:
        ((which, values),) = _live_entries(take.scope, [op.encode_name(take.key)])
        return bool(self._write(f"DELETE FROM entries {which}", *values))

    def _purge(self, purge: op.Purge) -> tuple[int, int]:
        scope = op.encode_name(purge.scope)
        erased = self._erase_from(scope, shares.STEP_BYTES) + self._erase_audit_lines("scope = ?", scope)
        period = self._scalar(
            "SELECT period FROM periods WHERE period GLOB ? LIMIT 1", op.scoped_period(purge.scope, "*")
        )
        for table in ("tallies", "periods") if period else ():
            self._write(f"DELETE FROM {table} WHERE period = ?", period)
        if erased or period:
            return 1, erased
        self._db.commit()
        # The write-ahead log still holds old copies of the erased pages.
        busy = self._scalar("PRAGMA wal_checkpoint(TRUNCATE)")
        if busy and purge.cursor > _CHECKPOINT_TRIES:
            raise op.StoreError("another program is reading it, so its write-ahead log cannot be erased")
        return (purge.cursor + 1 if busy else 0), 0

    def _counters(self, keys: Sequence[str]) -> dict[str, LimitCounter]:
        counters: dict[str, LimitCounter] = orjson.loads(
            self._scalar(
                """SELECT '{' || coalesce(group_concat(json_quote(meters.key) || ':' || parts), '') || '}'
                FROM json_each(?) AS wanted CROSS JOIN meters ON meters.key = wanted.value""",
                _json(keys),
            )
        )
        return counters

    def _read_counters(self, read: op.ReadCounters) -> list[LimitCounter]:
        counters = self._counters(read.keys)
        return [counters.get(key, {}) for key in read.keys]

    def _try_charges(self, request: op.TryCharges) -> list[Denial | None]:
        keys = {charge.counter for charges in request.charge_sets for charge in charges}
        counters = self._counters(list(keys))
        denials = [try_charges(counters, charges, request.now) for charges in request.charge_sets]
        changed = {
            charge.counter
            for charges, denial in zip(request.charge_sets, denials, strict=True)
            for charge in charges
            if denial is None and (charge.amount or charge.replaces)
        }
        if changed:
            skew = time.time() - request.now
            self._write(
                """REPLACE INTO meters
                SELECT key, json_extract(value, '$[0]'), json_extract(value, '$[1]') FROM json_each(?)""",
                _json({key: (_last_expiry(counters[key]) + skew, _json(counters[key])) for key in changed}),
            )
        return denials

    def _write_ledger(self, batch: op.WriteLedger) -> None:
        if self._scalar("SELECT sequence FROM writers WHERE name = ?", batch.writer) == batch.sequence:
            return
        writer = batch.writer, batch.sequence, time.time() + op.WRITER_SECONDS
        self._write("REPLACE INTO writers VALUES (?, ?, ?)", *writer)
        if batch.usage:
            ends = {usage.period: time.time() + usage.ttl for usage in batch.usage}
            self._write("REPLACE INTO periods SELECT key, value FROM json_each(?)", _json(ends))
            self._write(
                """INSERT INTO tallies SELECT period.key, counts.key, counts.value
                FROM json_each(?) AS usage, json_each(usage.value) AS period,
                json_each(period.value) AS counts WHERE true
                ON CONFLICT (period, name) DO UPDATE SET count = count + excluded.count""",
                _json([{usage.period: usage.counts} for usage in batch.usage]),
            )
        if batch.audit_logs:
            self._append_audit_logs(batch)

    def _append_audit_logs(self, batch: op.WriteLedger) -> None:
        """Append to all the scopes' logs in two statements, however many scopes there are."""
        rows = [(op.encode_name(scope), _json(lines)) for scope, lines in batch.audit_logs.items()]
        logs = f"""logs (scope, lines, next) AS (
            SELECT column1, column2, (SELECT coalesce(max(number) + 1, 0) FROM journal WHERE scope = column1)
            FROM (VALUES {",".join(["(?, ?)"] * len(rows))})
        )"""
        values = list(chain.from_iterable(rows))
        self._write(
            f"""WITH {logs} INSERT INTO journal SELECT scope, next + key, json_extract(value, '$[0]'),
            ? + json_extract(value, '$[0]'), json_extract(value, '$[1]') FROM logs, json_each(lines)""",
            *values,
            batch.keep_seconds,
        )
        self._write(
            f"""WITH {logs} DELETE FROM journal WHERE rowid IN (
                SELECT journal.rowid FROM logs CROSS JOIN journal USING (scope) WHERE number < next - ?
            )""",
            *values,
            batch.keep_lines,
        )

    def _read_usage(self, read: op.ReadUsage) -> dict[str, int]:
        sql = """SELECT json_group_object(name, count) FROM periods JOIN tallies USING (period)
            WHERE period = ? AND expires > ?"""
        counts: dict[str, int] = orjson.loads(self._scalar(sql, read.period, time.time()))
        return counts

    def _scan_audit_log(self, scan: op.ScanAuditLog) -> tuple[list[str], float | None]:
        scopes = [op.encode_name(scope) for scope in scan.scopes or ()]
        which = f"AND scope IN ({','.join('?' * len(scopes))})" if scopes else ""
        rows = f"FROM journal INDEXED BY journal_by_time WHERE at >= ? AND at < ? {which}"
        sql = f"SELECT at {rows} ORDER BY at DESC LIMIT 1 OFFSET {scan.rows}"
        reached = self._scalar(sql, scan.since, scan.before, *scopes)
        texts = " AND instr(line, ?)" * len(scan.holds) + " AND NOT instr(line, ?)" * len(scan.lacks)
        sql = f"""SELECT json_group_array(line)
            FROM (SELECT line {rows} AND expires > ? {texts} ORDER BY at DESC)"""
        values = reached or scan.since, scan.before, *scopes, time.time(), *scan.holds, *scan.lacks
        return orjson.loads(self._scalar(sql, *values)), reached

    def _write_records(self, write: op.WriteRecords) -> bool:
        collection, changes = write.collection, _json(write.changes)
        if self._get_records(collection, list(write.expected)) != write.expected:
            return False
        self._write(
            "REPLACE INTO records SELECT ?, key, value FROM json_each(?) WHERE value IS NOT NULL",
            collection,
            changes,
        )
        self._write(
            """DELETE FROM records
            WHERE collection = ? AND key IN (SELECT key FROM json_each(?) WHERE value IS NULL)""",
            collection,
            changes,
        )
        number = self._latest_revision(collection).number + 1
        revision = collection, number, write.stamp, _json(list(write.changes))
        self._write("INSERT INTO revisions VALUES (?, ?, ?, ?)", *revision)
        oldest = number - op.KEPT_REVISIONS
        self._write("DELETE FROM revisions WHERE collection = ? AND number <= ?", collection, oldest)
        return True

    def _get_records(self, collection: str, keys: list[str]) -> dict[str, str | None]:
        sql = """SELECT json_group_object(wanted.value, records.value) FROM json_each(?) AS wanted
            LEFT JOIN records ON collection = ? AND records.key = wanted.value"""
        found: dict[str, str | None] = orjson.loads(self._scalar(sql, _json(keys), collection))
        return found

    def _scan_records(self, scan: op.ScanRecords) -> tuple[str | None, dict[str, str]]:
        after = ">=" if scan.cursor is None else ">"
        sql = f"""SELECT json_group_object(key, value) FROM (SELECT key, value FROM records
            WHERE collection = ? AND key {after} ? ORDER BY key LIMIT {_ROWS_PER_STEP})"""
        page: dict[str, str] = orjson.loads(self._scalar(sql, scan.collection, scan.cursor or ""))
        return max(page) if len(page) == _ROWS_PER_STEP else None, page

    def _read_record_changes(
        self, read: op.ReadRecordChanges
    ) -> tuple[op.Revision, dict[str, str | None] | None]:
        latest = self._latest_revision(read.collection)
        if read.since is None or read.since == latest:
            return latest, None if read.since is None else {}
        sql = """SELECT json_group_array(json_array(number, stamp, json(keys))) FROM revisions
            WHERE collection = ? AND number >= ?"""
        rows = sorted(orjson.loads(self._scalar(sql, read.collection, read.since.number)))
        if not rows or op.Revision(*rows[0][:2]) != read.since:
            return latest, None
        keys = {key for _, _, written in rows[1:] for key in written}
        return latest, self._get_records(read.collection, list(keys))

    def _latest_revision(self, collection: str) -> op.Revision:
        sql = "SELECT number, stamp FROM revisions WHERE collection = ? ORDER BY number DESC LIMIT 1"
        rows = self._db.execute(sql, (collection,)).fetchall()
        return op.Revision(*rows[0]) if rows else op.Revision()

    def _maintain(self, _operation: op.Maintain) -> None:
        is_blank(self._db)
        now = time.time()
        self._erase_entries("expires <= ?", now)
        self._erase_audit_lines("expires <= ?", now)
        self._make_room()
        if now >= self._next_sweep:
            self._next_sweep = now + _SWEEP_SECONDS
            self._write(
                "DELETE FROM tallies WHERE period IN (SELECT period FROM periods WHERE expires <= ?)", now
            )
            for table in ("periods", "meters", "writers"):
                self._write(f"DELETE FROM {table} WHERE expires <= ?", now)
            self._shorten_audit_logs()

    def _shorten_audit_logs(self) -> None:
        """Keep all the logs together within bounds, at the cost of the longest ones."""
        if (excess := self._scalar("SELECT count(*) FROM journal") - shares.MAX_AUDIT_LINES) > 0:
            # A line's age is the number of later lines in its log, so only the longest logs have old ones.
            self._write(
                """DELETE FROM journal WHERE rowid IN (
                    SELECT journal.rowid FROM (SELECT scope, max(number) AS last FROM journal GROUP BY scope)
                    CROSS JOIN journal USING (scope) ORDER BY last - number DESC LIMIT ?
                )""",
                min(excess, 50 * _ROWS_PER_STEP),
            )


def _reads_first(operations: Sequence[op.Operation[Any]]) -> list[int]:
    """Return the order to run a batch in. Reads of entries that it does not write need not hold the lock."""
    early, late = [], []
    written: set[tuple[str, str]] = set()
    may_overtake = True
    for position, operation in enumerate(operations):
        match operation:
            case op.Get(scope, keys) if may_overtake and written.isdisjoint((scope, key) for key in keys):
                early.append(position)
                continue
            case op.Put(scope, key) | op.Delete(scope, key) | op.Take(scope, key):
                written.add((scope, key))
            case op.Purge():
                may_overtake = False
        late.append(position)
    return early + late


def _live_entries(scope: str, keys: Sequence[bytes]) -> Iterator[tuple[str, tuple[object, ...]]]:
    """Yield WHERE clauses, with their values, that together select the unexpired entries with these keys."""
    for start in range(0, len(keys), _ROWS_PER_STEP):
        some = keys[start : start + _ROWS_PER_STEP]
        marks = ",".join("?" * len(some))
        yield (
            f"WHERE scope = ? AND key IN ({marks}) AND +expires > ?",
            (op.encode_name(scope), *some, time.time()),
        )


def _last_expiry(counter: LimitCounter) -> float:
    return max([expires for _, expires in counter.values()])


def _json(value: object) -> str:
    return orjson.dumps(value).decode()
