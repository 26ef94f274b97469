"""Making and opening the SQLite file, which several processes may do at once."""

import sqlite3
import time
from pathlib import Path

from gateway.store.operations import FORMAT_VERSION, FormatError, check_format

_APPLICATION_ID = int.from_bytes(b"Seek")
_LOCK_SECONDS = 10
_ADVICE = "move it away, or set `store` to another place"

_SCHEMA = (
    "CREATE TABLE entries (scope BLOB, key BLOB, expires REAL, value BLOB, UNIQUE (scope, key))",
    "CREATE INDEX entries_by_expiry ON entries (expires)",
    "CREATE TABLE meters (key TEXT PRIMARY KEY, expires REAL, parts TEXT) WITHOUT ROWID",
    "CREATE TABLE tallies (period TEXT, name TEXT, count INTEGER, PRIMARY KEY (period, name)) WITHOUT ROWID",
    "CREATE TABLE periods (period TEXT PRIMARY KEY, expires REAL) WITHOUT ROWID",
    "CREATE TABLE journal (scope BLOB, number INTEGER, at REAL, expires REAL, line TEXT)",
    "CREATE INDEX journal_by_scope ON journal (scope, number)",
    "CREATE INDEX journal_by_expiry ON journal (expires)",
    "CREATE TABLE writers (name TEXT PRIMARY KEY, sequence INTEGER, expires REAL) WITHOUT ROWID",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)


def connect(path: Path) -> sqlite3.Connection:
    """A file that is not a store of this format is refused before anything is written to it."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not path.exists():  # closing a descriptor of the file would drop this process's locks on it
        path.touch(mode=0o600)
    db = sqlite3.connect(path, timeout=_LOCK_SECONDS, isolation_level=None)
    try:
        _prepare(db)
    except Exception as error:
        db.close()
        if getattr(error, "sqlite_errorcode", None) in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT):
            raise FormatError(f"it is damaged or is not a Seekgate store; {_ADVICE}") from error
        raise
    return db


def is_blank(db: sqlite3.Connection) -> bool:
    """Raises FormatError unless the file is blank or a store of this format."""
    application, version, tables = db.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if not (application or version or tables):
        return True
    if application != _APPLICATION_ID:
        raise FormatError(f"it is another program's database; {_ADVICE}")
    check_format(version)
    return False


def _prepare(db: sqlite3.Connection) -> None:
    blank = is_blank(db)
    if blank:
        # Halves the cost of a large entry, and adds little to a small one.
        db.execute("PRAGMA page_size = 16384")
    _use_wal(db)
    db.execute("PRAGMA synchronous = NORMAL")  # with WAL, a commit outlives the process without an fsync
    db.execute("PRAGMA secure_delete = ON")
    db.execute("PRAGMA journal_size_limit = 16000000")
    if blank:
        db.execute("BEGIN IMMEDIATE")
        if is_blank(db):
            for statement in _SCHEMA:
                db.execute(statement)
        db.execute("COMMIT")


def _use_wal(db: sqlite3.Connection) -> None:
    """SQLite does not wait for the lock that this takes, as it does for others."""
    deadline = time.monotonic() + _LOCK_SECONDS
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
