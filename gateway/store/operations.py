"""The operations that a store backend runs. Each is atomic, and its type parameter is its result.

Tables and Redis keys call a limit counter a `meter`, usage counts a `tally` and an audit log a `journal`.
"""

import re
from collections.abc import Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, Protocol, TypeVar
from urllib.parse import quote

from policies.limits import ChargeSet, Denial, LimitCounter

FORMAT_VERSION = 1
WRITER_SECONDS = 86_400
"""A writer's latest sequence number is remembered for this long."""
KEPT_REVISIONS = 1000
"""A collection of records lists the keys of this many of its latest writes."""

_TEAM_ID = re.compile(r"#[0-9a-f]{16}\Z")

Result = TypeVar("Result")


class StoreError(Exception):
    """The store cannot be used. The message says why, and holds no password."""


class FormatError(StoreError):
    """The store holds data in a format that this release must not read or change."""


def check_format(version: int) -> None:
    if version != FORMAT_VERSION:
        raise FormatError(
            f"it has format {version} and this release reads format {FORMAT_VERSION}; "
            "upgrade Seekgate, or set `store` to another place"
        )


def encode_name(name: str) -> bytes:
    """Encode a scope or key. Any string is valid, even one with lone surrogates."""
    return name.encode("utf-8", "surrogatepass")


def decode_name(name: bytes) -> str:
    return name.decode("utf-8", "surrogatepass")


def stored_team_scope(name: str, team_id: str) -> str:
    """Return a stored team's scope. The id keeps its data from every other team that ever has its name."""
    return f"{name}#{team_id}"


def team_of(scope: str) -> str:
    """Return the name of a scope's team. A team of the config file has its name for its scope."""
    return _TEAM_ID.sub("", scope)


def scoped_period(scope: str, period: str) -> str:
    """Name a period of usage that belongs to one scope, and that is erased when the scope is purged."""
    return f"{quote(encode_name(scope), safe='')}/{period}"


class Operation(Generic[Result]):
    __slots__ = ()


@dataclass(slots=True)
class Get(Operation[list[bytes | None]]):
    scope: str
    keys: Sequence[str]


@dataclass(slots=True)
class Put(Operation[None]):
    scope: str
    key: str
    value: bytes
    ttl: float


@dataclass(slots=True)
class Extend(Operation[list[bool]]):
    """Keep entries for at least `ttl` more seconds. Returns whether each one exists."""

    scope: str
    keys: Sequence[str]
    ttl: float


@dataclass(slots=True)
class Delete(Operation[None]):
    scope: str
    key: str


@dataclass(slots=True)
class Take(Operation[bool]):
    """Delete an entry, and return whether it existed. Of all who try, one at most gets True."""

    scope: str
    key: str


@dataclass(slots=True)
class Purge(Operation[tuple[int, int]]):
    """Erase part of a scope. Returns the cursor for the next step (0 when done) and the number erased."""

    scope: str
    cursor: int


@dataclass(slots=True)
class TryCharges(Operation[list[Denial | None]]):
    """Apply `policies.limits.try_charges` to each set of charges in turn."""

    charge_sets: Sequence[ChargeSet]
    now: float


@dataclass(slots=True)
class ReadCounters(Operation[list[LimitCounter]]):
    keys: Sequence[str]


class UsageCounts(NamedTuple):
    period: str
    ttl: float
    counts: Mapping[str, int]


@dataclass(slots=True)
class WriteLedger(Operation[None]):
    """Add usage counts and audit records. Sending a writer's latest batch again changes nothing."""

    writer: str
    sequence: int
    usage: Sequence[UsageCounts]
    audit_logs: Mapping[str, Sequence[tuple[float, str]]]
    """Each scope has a list of (Unix time, line) pairs, in which no two lines are alike."""
    keep_lines: int
    keep_seconds: float


@dataclass(slots=True)
class ReadUsage(Operation[dict[str, int]]):
    period: str


@dataclass(slots=True)
class ScanAuditLog(Operation[tuple[list[str], float | None]]):
    """Look through about `rows` of the latest audit lines whose times are in a range.

    Returns those that match, newest first, and the next step's `before`, which is None when none are left.
    """

    scopes: Sequence[str] | None
    """None stands for all."""
    since: float
    before: float
    rows: int
    holds: Sequence[str] = ()
    lacks: Sequence[str] = ()
    """A line matches if it has each text of `holds`, and none of these."""


class Revision(NamedTuple):
    """One write to a collection of records. Before the first write, a collection is at `Revision()`."""

    number: int = 0
    stamp: str = ""
    """The stamp is random, since a store that was restored or emptied gives its numbers out again."""


@dataclass(slots=True)
class WriteRecords(Operation[bool]):
    """Set or delete records if the `expected` ones are as given, and return whether they were."""

    collection: str
    changes: Mapping[str, str | None]
    expected: Mapping[str, str | None]
    stamp: str


ReadKept = Callable[[], Coroutine[Any, Any, WriteRecords]]
"""It reads the live store's records that must outlast a restore, as the write that puts them back."""


@dataclass(slots=True)
class ScanRecords(Operation[tuple[str | None, dict[str, str]]]):
    """Read a page of a collection. Returns the next page's cursor (None when done) and the records."""

    collection: str
    cursor: str | None


@dataclass(slots=True)
class ReadRecordChanges(Operation[tuple[Revision, dict[str, str | None] | None]]):
    """Return the latest revision, and the records written after `since`, or None if that is not known."""

    collection: str
    since: Revision | None


class Share(NamedTuple):
    size: int
    """The bytes of a scope's entries."""
    displaced: int
    """The number of its entries that were ever dropped to make room."""


class Space(NamedTuple):
    capacity: int
    shares: dict[str, Share]
    risk: "Risk | None" = None


class Risk(NamedTuple):
    """A setting of the store's server under which it may lose what Seekgate would keep."""

    problem: str
    fix: str


@dataclass(slots=True)
class ReadSpace(Operation[Space]):
    """Read how much room there is for entries, and who uses it."""


@dataclass(slots=True)
class Maintain(Operation[None]):
    """Check that the store answers and has our format, and clear what has expired or no longer fits."""


class StoreBackend(Protocol):
    name: str
    """The name tells where the store is, in messages."""
    shared: bool
    """A shared store is a server, which other hosts may use and which may come up later."""
    timeout: float
    """The store counts as down after this many seconds without an answer."""

    async def run(self, operations: Sequence[Operation[Any]]) -> list[Any]:
        """Run the operations in order, connecting if needed, or raise StoreError. Calls never overlap."""
        ...

    async def aclose(self) -> None: ...
