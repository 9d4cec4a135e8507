"""The log in an SQLite file."""

import os
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

from eventsourcing.sqlite import SQLiteDatastore

from ampere.bus.storage.rows import NewRow
from ampere.bus.storage.table import (
    COLUMNS,
    GAPS,
    LOCK_SECONDS,
    SMALL_BYTES,
    TABLE,
    Execute,
    Table,
    pages_of,
)
from ampere.errors import StorageError

_READERS = 4
_INCREMENTAL = 2
_PAGES_AT_ONCE = 1000

_CREATE = (
    f"CREATE TABLE IF NOT EXISTS {TABLE} (originator_id TEXT, originator_version INTEGER, "
    "topic TEXT, state BLOB, checksum BLOB, notification_id INTEGER PRIMARY KEY, "
    "UNIQUE (originator_id, originator_version))",
    f"CREATE TABLE IF NOT EXISTS {GAPS} (first INTEGER PRIMARY KEY, size INTEGER, digest BLOB)",
)
_SELECT = (
    "SELECT coalesce(CAST(originator_id AS TEXT), ''), originator_version, "
    "coalesce(CAST(topic AS TEXT), ''), coalesce(CAST(state AS BLOB), x''), {}, rowid FROM {}"
)


class SqliteTable(Table):
    """It writes through one connection, and reads a file through a pool of others."""

    _select = _SELECT.format("coalesce(CAST(checksum AS BLOB), x'')", TABLE)
    _contains = "instr(state, ?)"

    def __init__(self, path: Path | None) -> None:
        self._db = connect(str(path or ":memory:"))
        self._turn = threading.RLock()
        self._lock_seconds: float = LOCK_SECONDS
        self._readers = (
            None
            if path is None
            else SQLiteDatastore(
                f"{path.as_uri()}?mode=rw",  # a reader must not create a file that was deleted
                lock_timeout=LOCK_SECONDS,
                pool_size=_READERS,
                max_overflow=0,
                pool_timeout=2 * LOCK_SECONDS,
            )
        )

    def set_up(self) -> None:
        set_up(self._db)
        # So that commits survive power loss, whatever this build of SQLite defaults to.
        self._execute("PRAGMA synchronous=FULL")
        self._execute("PRAGMA fullfsync=ON")
        # A short write-ahead file is soon reused, and overwriting syncs faster than growing.
        self._execute("PRAGMA wal_autocheckpoint=128")

    def _execute(self, statement: str, *values: object) -> list[Any]:
        with self._writing() as db:
            return db.execute(statement, values).fetchall()

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        with self._turn:
            self._wait_for_locks(LOCK_SECONDS)
            yield self._db

    def _wait_for_locks(self, seconds: float) -> None:
        if seconds != self._lock_seconds:
            self._db.execute(f"PRAGMA busy_timeout={int(1000 * seconds)}").fetchall()
            self._lock_seconds = seconds

    def _fetch(self, statement: str, *values: object) -> list[Any]:
        if self._readers is None:
            return self._execute(statement, *values)
        with self._readers.get_connection(commit=False) as connection:
            cursor = connection.cursor().sqlite_cursor
            cursor.row_factory, cursor.connection.text_factory = None, _text
            return cursor.execute(statement, values).fetchall()

    @contextmanager
    def transaction(self) -> Iterator[Execute]:
        with self._turn, self._db:
            self._execute("BEGIN IMMEDIATE")
            yield self._execute

    def append(self, rows: Sequence[NewRow], within: Execute | None = None) -> range:
        pages = list(pages_of(rows))
        if pages[1:] and not within:
            with self.transaction() as execute:
                return self.append(rows, execute)
        with self._writing():
            last = [self._insert(page) for page in pages][-1]
        return range(last - len(rows) + 1, last + 1)

    def append_at_once(self, rows: Sequence[NewRow]) -> range:
        """Like `append` for a few rows, but it fails rather than wait for another writer."""
        if not self._turn.acquire(blocking=False):
            raise sqlite3.OperationalError("database is locked")
        try:
            self._wait_for_locks(0)
            last = self._insert(rows)
        finally:
            self._turn.release()
        return range(last - len(rows) + 1, last + 1)

    def _insert(self, rows: Sequence[NewRow]) -> int:
        return self._db.execute(_insert(len(rows)), [*chain(*rows)]).lastrowid or 0

    def create(self, execute: Execute) -> None:
        for statement in _CREATE:
            execute(statement)

    def has_checksums(self, execute: Execute | None = None) -> bool:
        return any(row[1] == "checksum" for row in self._execute(f"PRAGMA table_info({TABLE})"))

    @contextmanager
    def upgrading(self, execute: Execute) -> Iterator[str]:
        """Format 1 had bare row ids for positions, which a VACUUM may close up."""
        execute(f"ALTER TABLE {TABLE} RENAME TO {TABLE}_1")
        self.create(execute)
        yield _SELECT.format("x''", f"{TABLE}_1") + " WHERE rowid > ? ORDER BY rowid LIMIT ?"
        execute(f"DROP TABLE {TABLE}_1")

    def scrub(self, *, compact: bool) -> bool:
        with self._writing() as db:
            return scrub(db, compact=compact)

    def shrink(self) -> None:
        is_done = False
        while not is_done:
            with self._writing() as db:
                is_done = shrink(db)

    def damage(self) -> list[str]:
        return [fault for (fault,) in self._fetch("PRAGMA integrity_check") if fault != "ok"]

    def close(self) -> None:
        with self._turn, closing(self._db):
            if self._readers:
                self._readers.close()


@lru_cache(128)
def _insert(rows: int) -> str:
    return f"INSERT INTO {TABLE} ({COLUMNS}) VALUES {','.join(['(?,?,?,?,?,NULL)'] * rows)}"


def _text(stored: bytes) -> str:
    return stored.decode(errors="replace")


def connect(name: str) -> sqlite3.Connection:
    db = sqlite3.connect(
        name, timeout=LOCK_SECONDS, isolation_level=None, check_same_thread=False, uri=True
    )
    db.text_factory = _text
    return db


def set_up(db: sqlite3.Connection) -> None:
    if db.execute("PRAGMA page_count").fetchone() == (0,):
        db.execute("PRAGMA auto_vacuum=INCREMENTAL")
    db.execute("PRAGMA journal_mode=WAL")
    db.execute(f"PRAGMA journal_size_limit={2**22}")
    db.execute("PRAGMA secure_delete=ON")  # so that what is erased is overwritten


def scrub(db: sqlite3.Connection, *, compact: bool) -> bool:
    """False if a reader holds the write-ahead file."""
    pages, size, mode = (
        db.execute(f"PRAGMA {it}").fetchone()[0]
        for it in ("page_count", "page_size", "journal_mode")
    )
    if mode == "wal" and (compact or pages * size <= SMALL_BYTES):
        db.execute("VACUUM")
    return not db.execute("PRAGMA main.wal_checkpoint(TRUNCATE)").fetchone()[0]


def shrink(db: sqlite3.Connection) -> bool:
    """Cut off some free pages, and say whether that was all."""
    if db.execute("PRAGMA auto_vacuum").fetchone() != (_INCREMENTAL,):  # it was made in format 1
        db.execute("PRAGMA auto_vacuum=INCREMENTAL")
        db.execute("VACUUM")
    db.executescript(f"PRAGMA incremental_vacuum({_PAGES_AT_ONCE})")
    if db.execute("PRAGMA freelist_count").fetchone()[0]:
        return False
    db.execute("PRAGMA main.wal_checkpoint(PASSIVE)").fetchall()
    return True


def check_place(path: Path) -> None:
    """Refuse a path that cannot hold a log, before anything is created beside it."""
    if path.is_dir():
        raise StorageError(f"{path} is a folder, not a log")
    if not path.parent.is_dir():
        raise StorageError(f"cannot open {path}: the folder {path.parent} does not exist")
    for place in (path.parent, path):
        if place.exists() and not os.access(place, os.W_OK):
            raise StorageError(f"cannot open {path}: {place} is read-only")


def peek(path: Path, stream: str) -> bytes | None:
    """The last state in `stream`, read without changing the file. `None` for a new log."""
    if not path.exists():
        return None
    try:
        with closing(sqlite3.connect(path, timeout=LOCK_SECONDS)) as db:
            tables = {name for (name,) in db.execute("SELECT name FROM sqlite_master")}
            if not tables:
                return None
            if TABLE not in tables:
                raise StorageError(f"{path} is not an Ampere log: it is another SQLite database")
            row = db.execute(
                f"SELECT CAST(state AS BLOB) FROM {TABLE} WHERE originator_id=? "
                "ORDER BY originator_version DESC LIMIT 1",
                (stream,),
            ).fetchone()
    except sqlite3.OperationalError as error:
        raise StorageError(f"cannot open {path}: {error}") from None
    except sqlite3.DatabaseError as error:
        raise StorageError(f"{path} is not an Ampere log: {error}") from None
    return row[0] if row else None
