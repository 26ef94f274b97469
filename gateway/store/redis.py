"""The Redis and Valkey backend: one connection, one round trip for each batch."""

import asyncio
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import quote, urlsplit

import orjson
from redis.asyncio import ConnectionPool
from redis.exceptions import RedisError

from gateway.store import operations as op
from gateway.store import redis_scripts as scripts
from policies.limits import Denial

_GIVE_UP_SECONDS = 4
_JOURNALS = "seekgate:journals"

_Step = tuple[tuple[Any, ...], Callable[[Any], Any]]
"""A command, and what turns its reply into the operation's result."""


class RedisBackend:
    shared = True
    patience = 1.0

    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url)
            if "@" in parts.path + parts.query + parts.fragment:
                raise ValueError("the password holds a character that ends it")
            pool = ConnectionPool.from_url(url, socket_timeout=None)
            self._connection = pool.make_connection()  # type: ignore[no-untyped-call]
        except (ValueError, TypeError, RedisError):
            raise op.StoreError(
                "`store` is not a Redis address such as redis://:PASSWORD@host:6379/0; "
                "percent-encode any / ? # in the password"
            ) from None
        self.name = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"

    async def run(self, operations: Sequence[op.Operation[Any]]) -> list[Any]:
        steps = [_step(operation) for operation in operations]
        connection = self._connection
        try:
            async with asyncio.timeout(_GIVE_UP_SECONDS):
                await connection.send_packed_command(connection.pack_commands([step[0] for step in steps]))
                replies = [await connection.read_response() for _ in steps]
        except (RedisError, OSError) as error:
            await self.aclose()  # unread replies would be taken for the next batch's
            raise op.StoreError(str(error) or "no answer") from error
        return [read(reply) for (_, read), reply in zip(steps, replies, strict=True)]

    async def aclose(self) -> None:
        with suppress(RedisError, OSError):
            await self._connection.disconnect(nowait=True)


def _step(operation: op.Operation[Any]) -> _Step:
    command: tuple[Any, ...]
    match operation:
        case op.Get(scope, keys):
            prefix = _entries(scope)
            return ("MGET", *[prefix + op.raw(key) for key in keys]), list
        case op.Put(scope, key, value, ttl):
            return ("SET", _entries(scope) + op.raw(key), value, "PX", math.ceil(ttl * 1000)), _nothing
        case op.Delete(scope, key):
            return ("DEL", _entries(scope) + op.raw(key)), _nothing
        case op.Purge(scope, cursor):
            command = "EVAL", scripts.PURGE, 2, _JOURNALS, _journal(scope), _entries(scope) + b"*", cursor
            return command, lambda reply: (int(reply[0]), reply[1])
        case op.Settle(tickets, now):
            return ("EVAL", scripts.SETTLE, 0, orjson.dumps(tickets, default=tuple), now), _denials
        case op.ReadMeters(keys):
            command = "MGET", *[f"seekgate:meter:{key}" for key in keys]
            return command, lambda reply: [orjson.loads(meter or "{}") for meter in reply]
        case op.Record():
            return _record(operation), _nothing
        case op.ReadTally(period):
            return ("EVAL", scripts.READ_TALLY, 1, _tally(period)), orjson.loads
        case op.ReadJournal(scope, limit):
            command = (
                "EVAL",
                scripts.READ_JOURNAL,
                1,
                _JOURNALS,
                "" if scope is None else _journal(scope),
                limit,
            )
            return command, lambda reply: [line.decode() for line in reply]
    return ("EVAL", scripts.TEND, 2, "seekgate:format", _JOURNALS, op.FORMAT_VERSION), _check_format


def _record(record: op.Record) -> tuple[Any, ...]:
    tallies = [(_tally(period), math.ceil(ttl * 1000), counts) for period, ttl, counts in record.tallies]
    journals = {_journal(scope): lines for scope, lines in record.journals.items()}
    keys = f"seekgate:writer:{record.writer}", _JOURNALS
    data = orjson.dumps((tallies, journals, record.keep_lines, record.keep_seconds))
    return "EVAL", scripts.RECORD, 2, *keys, record.sequence, op.WRITER_SECONDS, data


def _entries(scope: str) -> bytes:
    """Quoted, a scope holds neither the separator nor a character that SCAN's patterns treat specially."""
    return f"seekgate:entry:{quote(op.raw(scope), safe='')}:".encode()


def _journal(scope: str) -> str:
    return f"seekgate:journal:{quote(op.raw(scope), safe='')}"


def _tally(period: str) -> str:
    return f"seekgate:tally:{period}"


def _nothing(_reply: object) -> None:
    return None


def _denials(reply: bytes) -> list[Denial | None]:
    return [Denial(*denial) if denial else None for denial in orjson.loads(reply)]


def _check_format(reply: bytes) -> None:
    if not reply.isdigit():
        raise op.FormatError("its seekgate:format key was not written by Seekgate; use another database")
    op.check_format(int(reply))
