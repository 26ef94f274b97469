"""The Redis and Valkey backend, which uses one connection, and one round trip for each batch."""

import asyncio
import logging
import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from typing import Any
from urllib.parse import quote, unquote_to_bytes

import orjson

from gateway.store import operations as op
from gateway.store import redis_scripts as lua
from gateway.store import shares
from gateway.store.redis_connection import Command, RedisConnection
from policies.limits import Denial

FORMAT_KEY = "seekgate:format"

_DISCONNECT_SECONDS = 4
_AUDIT_LINE_BYTES = 800
_COUNTED_TOGETHER_BYTES = 64_000
_AUDIT_LOG_INDEX = "seekgate:journals"

_Step = tuple[Command, Callable[[Any], Any]]
"""This is a Redis command, and the function that turns its reply into the operation's result."""

log = logging.getLogger(__name__)


class RedisBackend:
    shared = True
    timeout = 1.0

    def __init__(self, url: str, max_bytes: int | None = None) -> None:
        self.connection = RedisConnection(url)
        self.name = self.connection.name
        self._max_bytes = max_bytes
        self._capacity = max_bytes or shares.DEFAULT_CAPACITY
        self._risk: op.Risk | None = None
        self._displacements = shares.DisplacementLog()
        self._turn = 0
        self._max_audit_lines = shares.MAX_AUDIT_LINES

    async def run(self, operations: Sequence[op.Operation[Any]]) -> list[Any]:
        plans = list(self._plans(operations))
        try:
            async with asyncio.timeout(_DISCONNECT_SECONDS):
                replies = iter(await self.connection.send([args for steps in plans for args, _ in steps]))
        except TimeoutError as error:
            raise op.StoreError("no answer") from error
        return [[read(next(replies)) for _, read in steps][-1] for steps in plans]

    async def aclose(self) -> None:
        await self.connection.aclose()

    def _plans(self, operations: Sequence[op.Operation[Any]]) -> Iterator[list[_Step]]:
        """Yield each operation's commands, of which the last gives its result."""
        for kind, group in groupby(operations, type):
            alike: list[Any] = list(group)
            yield from self._put_plans(alike) if kind is op.Put else map(self._steps_for, alike)

    def _put_plans(self, puts: Sequence[op.Put]) -> Iterator[list[_Step]]:
        """Set each value, and then count it and make room. Small values share that script's cost.

        A value stays out of the script, which would copy it. It is in memory before room is made for it, so
        one that could fill the server is never sent.
        """
        uncounted: list[object] = []
        size = 0
        for position, put in enumerate(puts, 1):
            names, milliseconds = _entry_names(put.scope, put.key), math.ceil(put.ttl * 1000)
            fits = len(put.value) <= self._capacity // 2
            steps: list[_Step] = []
            if fits:
                steps.append(
                    (("SET", _entry_key(put.scope, put.key), put.value, "PX", milliseconds), _nothing)
                )
                uncounted += [*names, len(put.value), milliseconds]
                size += len(put.value)
            if uncounted and (not fits or size >= _COUNTED_TOGETHER_BYTES or position == len(puts)):
                steps.append((("EVAL", lua.COUNT, 0, *self._room, *uncounted), self._note_displaced))
                uncounted, size = [], 0
            if not fits:
                steps.append((("EVAL", lua.REFUSE, 0, *names), self._note_displaced))
            yield steps

    @property
    def _room(self) -> tuple[int, int]:
        return self._capacity, shares.low_water(self._capacity)

    def _steps_for(self, operation: op.Operation[Any]) -> list[_Step]:
        match operation:
            case op.ReadSpace():
                return [(("EVAL", lua.READ_SPACE, 0), self._space)]
            case op.Maintain():
                self._turn += 1
                sweep = "EVAL", lua.SWEEP, 1, FORMAT_KEY, op.FORMAT_VERSION, self._turn, *self._room
                maintain = "EVAL", lua.MAINTAIN, 2, FORMAT_KEY, _AUDIT_LOG_INDEX, op.FORMAT_VERSION
                # Room is made first, since a full server refuses the other scripts.
                return [(sweep, self._adapt), ((*maintain, self._max_audit_lines), check_format)]
        return [command_for(operation)]

    def _note_displaced(self, reply: bytes) -> None:
        for scope, entries in orjson.loads(reply).items():
            self._displacements.add(unquoted(scope), entries)

    def _adapt(self, reply: list[Any]) -> None:
        """Fit the capacity to the server's memory, and report a setting that puts durable data at risk."""
        displaced, used, info = reply
        self._note_displaced(displaced)
        memory = dict(line.partition(":")[::2] for line in info.decode().splitlines())
        self._capacity = self._max_bytes or shares.DEFAULT_CAPACITY
        if limit := int(memory.get("maxmemory", 0)):
            others = int(memory["used_memory"]) - int(memory.get("mem_not_counted_for_evict", 0)) - used
            # The other half is for counters and records to grow in, and for the server's buffers.
            self._capacity = min(self._max_bytes or limit, max(0, limit - max(0, others)) // 2)
            self._max_audit_lines = min(shares.MAX_AUDIT_LINES, limit // 4 // _AUDIT_LINE_BYTES)
        risk = _risk(memory.get("maxmemory_policy"), is_bounded=self._max_bytes is not None)
        if risk and risk != self._risk:
            log.warning("The store at %s %s. %s", self.name, *risk)
        self._risk = risk

    def _space(self, reply: bytes) -> op.Space:
        found = {unquoted(scope): op.Share(*share) for scope, share in orjson.loads(reply).items()}
        return op.Space(self._capacity, found, self._risk)


def _risk(policy: str | None, *, is_bounded: bool) -> op.Risk | None:
    if policy is None and not is_bounded:
        return op.Risk(
            "does not tell its memory limit and eviction policy",
            "Allow the INFO command, or check that its maxmemory-policy is noeviction and set `store_max_mb` "
            "to half its maxmemory.",
        )
    if policy in (None, "noeviction"):
        return None
    durable = "keys, teams, " if policy.startswith("allkeys") else ""
    return op.Risk(
        f"has maxmemory-policy {policy}, so it drops {durable}limit counters and usage if anything fills it",
        "Set its maxmemory-policy to noeviction.",
    )


def command_for(operation: op.Operation[Any]) -> _Step:
    command: Command
    match operation:
        case op.Get(scope, keys):
            prefix = _entry_prefix(scope)
            return ("MGET", *[prefix + op.encode_name(key) for key in keys]), list
        case op.Extend(scope, keys, ttl):
            command = "EVAL", lua.EXTEND, 0, _quoted(scope), math.ceil(ttl * 1000)
            return (*command, *map(op.encode_name, keys)), lambda reply: list(map(bool, reply))
        case op.Delete(scope, key):
            return ("EVAL", lua.DELETE, 0, *_entry_names(scope, key)), _nothing
        case op.Take(scope, key):
            return ("EVAL", lua.DELETE, 0, *_entry_names(scope, key)), bool
        case op.Purge(scope, cursor):
            command = "EVAL", lua.PURGE, 2, _AUDIT_LOG_INDEX, _audit_log_key(scope), _quoted(scope), cursor
            return command, lambda reply: (int(reply[0]), reply[1])
        case op.TryCharges(charge_sets, now):
            return ("EVAL", lua.TRY_CHARGES, 0, orjson.dumps(charge_sets, default=tuple), now), _denials
        case op.ReadCounters(keys):
            command = "MGET", *[f"seekgate:meter:{key}" for key in keys]
            return command, lambda reply: [orjson.loads(counter or "{}") for counter in reply]
        case op.WriteLedger():
            return _write_ledger(operation), _nothing
        case op.ReadUsage(period):
            return ("EVAL", lua.READ_USAGE, 1, _usage_key(period)), orjson.loads
        case op.ScanAuditLog(scopes, since, before, rows, holds, lacks):
            wanted = orjson.dumps((list(map(_audit_log_key, scopes or ())), holds, lacks))
            command = "EVAL", lua.SCAN_AUDIT_LOG, 1, _AUDIT_LOG_INDEX, since, before, rows, wanted
            return command, lambda reply: (
                orjson.loads(reply[0]) or [],
                float(reply[1]) if reply[1] else None,
            )
        case op.WriteRecords(collection, changes, expected, stamp):
            data = orjson.dumps((changes, expected))
            revision = orjson.dumps((stamp, list(changes)))
            command = "EVAL", lua.WRITE_RECORDS, 2, *_records_keys(collection)
            return (*command, data, revision, op.KEPT_REVISIONS), bool
        case op.ScanRecords(collection, cursor):
            command = "EVAL", lua.SCAN_RECORDS, 2, *_records_keys(collection), cursor or 0
            return command, lambda reply: (
                reply[0].decode() if int(reply[0]) else None,
                orjson.loads(reply[1]),
            )
        case op.ReadRecordChanges(collection, since):
            command = "EVAL", lua.READ_RECORD_CHANGES, 2, *_records_keys(collection), *(since or (-1, ""))
            return command, _record_changes
    raise TypeError(f"Redis has no command for {type(operation).__name__}")


def _write_ledger(batch: op.WriteLedger) -> Command:
    usage = [(_usage_key(period), math.ceil(ttl * 1000), counts) for period, ttl, counts in batch.usage]
    audit_logs = {_audit_log_key(scope): lines for scope, lines in batch.audit_logs.items()}
    keys = f"seekgate:writer:{batch.writer}", _AUDIT_LOG_INDEX
    data = orjson.dumps((usage, audit_logs, batch.keep_lines, batch.keep_seconds))
    return "EVAL", lua.WRITE_LEDGER, 2, *keys, batch.sequence, op.WRITER_SECONDS, data


@lru_cache(maxsize=4096)
def _quoted(scope: str) -> str:
    """Return a scope as it is in keys. Quoting removes colons and the wildcards of SCAN's patterns."""
    return quote(op.encode_name(scope), safe="")


def unquoted(scope: str | bytes) -> str:
    return op.decode_name(unquote_to_bytes(scope))


def _entry_names(scope: str, key: str) -> tuple[str, bytes]:
    return _quoted(scope), op.encode_name(key)


def _entry_prefix(scope: str) -> bytes:
    return f"{lua.ENTRY_PREFIX}{_quoted(scope)}:".encode()


def _entry_key(scope: str, key: str) -> bytes:
    return _entry_prefix(scope) + op.encode_name(key)


def _audit_log_key(scope: str) -> str:
    return f"seekgate:journal:{_quoted(scope)}"


def _usage_key(period: str) -> str:
    return lua.USAGE_PREFIX + period


def _records_keys(collection: str) -> tuple[str, str]:
    return f"seekgate:records:{collection}", f"seekgate:revisions:{collection}"


def _record_changes(reply: list[Any]) -> tuple[op.Revision, dict[str, str | None] | None]:
    number, stamp, changes = reply
    return op.Revision(number, stamp.decode()), orjson.loads(changes)


def _nothing(_reply: object) -> None:
    return None


def _denials(reply: bytes) -> list[Denial | None]:
    return [Denial(*denial) if denial else None for denial in orjson.loads(reply)]


def check_format(reply: bytes) -> None:
    if not reply.isdigit():
        raise op.FormatError("its seekgate:format key was not written by Seekgate; use another database")
    op.check_format(int(reply))
