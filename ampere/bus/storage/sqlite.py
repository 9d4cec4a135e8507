"""Opens an SQLite file as a log, on eventsourcing's recorder."""

import os
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from eventsourcing.persistence import Notification
from eventsourcing.sqlite import (
    SQLiteApplicationRecorder,
    SQLiteConnection,
    SQLiteCursor,
    SQLiteDatastore,
)

from ampere.errors import StorageError

TABLE = "ampere_events"
LOCK_SECONDS = 30

_ROWS_A_STATEMENT = 2000

Row = tuple[str, int, str, bytes]  # stream, sequence number, type and state


class Recorder(SQLiteApplicationRecorder):
    """Adds the reads that the recorder lacks: streams with their positions, and stream names."""

    def __init__(self, path: Path | None, connections: int) -> None:
        store = SQLiteDatastore(
            path.as_uri() if path else ":memory:",
            lock_timeout=LOCK_SECONDS,
            pool_size=connections,
            max_overflow=0,
            pool_timeout=2 * LOCK_SECONDS,
            originator_id_type="text",
        )
        super().__init__(store, TABLE)
        self._writing: Callable[[], AbstractContextManager[SQLiteConnection]] = partial(
            store.get_connection, commit=True
        )

    def keep_connection(self) -> None:
        """For a recorder that one thread uses, only to insert: spare each commit the pool."""
        with self._writing() as connection:
            self._writing = lambda: nullcontext(connection)

    def commit_synchronously(self) -> None:
        """Make commits survive power loss, whatever this build of SQLite defaults to."""
        with self.datastore.get_connection(commit=True) as connection:
            connection.cursor().execute("PRAGMA synchronous=FULL")
            connection.cursor().execute("PRAGMA fullfsync=ON")
            # A short write-ahead file is soon reused, and overwriting syncs faster than growing.
            connection.cursor().execute("PRAGMA wal_autocheckpoint=128")

    def insert_rows(self, rows: Sequence[Row]) -> range:
        """Commit the rows together, and return their positions.

        The recorder's own insert runs a statement a row. Each gives up the GIL, and getting it
        back from a busy event loop costs far more than the row does.
        """
        with self._writing() as connection:
            cursor = connection.cursor()
            if len(rows) <= _ROWS_A_STATEMENT:
                _insert(cursor, rows)
            else:
                with connection.transaction(commit=True) as cursor:
                    for start in range(0, len(rows), _ROWS_A_STATEMENT):
                        _insert(cursor, rows[start : start + _ROWS_A_STATEMENT])
            return range(cursor.lastrowid - len(rows) + 1, cursor.lastrowid + 1)

    def select_after(
        self, after: int, limit: int, through: int | None, types: Sequence[str]
    ) -> Sequence[Notification]:
        among = f" AND topic IN ({','.join('?' * len(types))})" * bool(types)
        last = 2**63 - 1 if through is None else through
        where = f"rowid>? AND rowid<=?{among} ORDER BY rowid LIMIT ?"
        return self._select(where, after, last, *types, limit)

    def select_at(self, positions: Sequence[int]) -> Sequence[Notification]:
        marks = ",".join("?" * len(positions))
        return self._select(f"rowid IN ({marks}) ORDER BY rowid", *positions)

    def select_last(self, stream: str) -> Sequence[Notification]:
        return self._select("originator_id=? ORDER BY originator_version DESC LIMIT 1", stream)

    def select_stream(self, stream: str, first: int, last: int) -> Sequence[Notification]:
        where = "originator_id=? AND originator_version BETWEEN ? AND ? ORDER BY originator_version"
        return self._select(where, stream, first, last)

    def max_notification_id(self) -> int:
        return int(self._fetch(f"SELECT MAX(rowid) FROM {TABLE}")[0][0] or 0)

    def _select(self, where: str, *values: object) -> Sequence[Notification]:
        rows = self._fetch(f"SELECT *, rowid FROM {TABLE} WHERE {where}", *values)
        return [Notification(*row) for row in rows]

    def _fetch(self, statement: str, *values: object) -> list[Any]:
        """One statement sees one state of the log, so it needs no transaction around it."""
        with self.datastore.get_connection(commit=False) as connection:
            cursor = connection.cursor()
            cursor.execute(statement, values)
            return list(cursor.fetchall())

    def select_damage(self) -> list[str]:
        with self.datastore.transaction(commit=False) as cursor:
            cursor.execute("PRAGMA integrity_check")
            return [row[0] for row in cursor.fetchall() if row[0] != "ok"]

    def select_containing(self, needle: bytes) -> Sequence[Notification]:
        return self._select("instr(state, ?)", needle)

    def rewrite(self, states: Sequence[tuple[bytes, int]], new: Row) -> None:
        with self.datastore.transaction(commit=True) as cursor:
            _insert(cursor, [new])
            cursor.executemany(f"UPDATE {TABLE} SET state=? WHERE rowid=?", states)

    def scrub(self) -> bool:
        """Leave no old bytes in free space or the write-ahead file. False if a reader holds it.

        No row is ever deleted, so the row ids, which are positions, come through unchanged.
        """
        with self.datastore.get_connection(commit=True) as connection:
            cursor = connection.cursor()
            cursor.execute("VACUUM")
            cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            return not cursor.fetchall()[0][0]

    def select_stream_names(self, prefix: str, limit: int) -> list[str]:
        with self.datastore.transaction(commit=False) as cursor:
            cursor.execute(
                f"SELECT DISTINCT originator_id FROM {TABLE} "
                "WHERE originator_id >= ? AND originator_id < ? LIMIT ?",
                (prefix, prefix + "\U0010ffff", limit),
            )
            return [row[0] for row in cursor.fetchall()]


def _insert(cursor: SQLiteCursor, rows: Sequence[Row]) -> None:
    marks = ",".join(["(?,?,?,?)"] * len(rows))
    cursor.execute(f"INSERT INTO {TABLE} VALUES {marks}", [*chain.from_iterable(rows)])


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
                f"SELECT state FROM {TABLE} WHERE originator_id=? "
                "ORDER BY originator_version DESC LIMIT 1",
                (stream,),
            ).fetchone()
    except sqlite3.OperationalError as error:
        raise StorageError(f"cannot open {path}: {error}") from None
    except sqlite3.DatabaseError as error:
        raise StorageError(f"{path} is not an Ampere log: {error}") from None
    return row[0] if row else None
