"""Where the projections' tables are kept. Beside an SQLite log, that is a file of their own.

SQLite allows one writer a file, so sharing the log's would make every step wait for them.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Protocol

import sqlalchemy as sa

from ampere.bus.storage.log import Log
from ampere.bus.storage.sqlite import LOCK_SECONDS
from ampere.errors import StorageError

cursors = sa.Table(
    "ampere_cursors",
    sa.MetaData(),
    sa.Column("projection", sa.Text, primary_key=True),
    sa.Column("version", sa.Integer),
    sa.Column("position", sa.BigInteger),
    # Identifies the event at `position`, to notice a log that was replaced or restored.
    sa.Column("landmark", sa.Text),
)


class Disconnected(StorageError):
    """The connection was lost, and a new one may do better."""


class Store(Protocol):
    """One thread uses it."""

    def reading(self) -> AbstractContextManager[sa.Connection]: ...

    def writing(self, projection: str | None) -> AbstractContextManager[sa.Connection]:
        """A transaction in which nobody else writes this projection, or with `None`, any."""

    def failures(self) -> AbstractContextManager[None]:
        """Turns the database's errors into ours."""

    def generation(self, db: sa.Connection) -> int:
        """How often tables have been emptied, by any process."""

    def next_generation(self, db: sa.Connection) -> None: ...

    def wipe(self) -> None:
        """Drop every table, also of projections unknown here, and leave none of their bytes."""

    def close(self) -> None: ...


def file_beside(log: Path) -> Path:
    return Path(f"{log}-projections")


class FileStore:
    def __init__(self, log: Log) -> None:
        self._locks = log.locks
        self._path = str(file_beside(log.location.path)) if log.location.path else ":memory:"
        self._db: sa.Connection | None = None

    def reading(self) -> AbstractContextManager[sa.Connection]:
        return self._transaction(write=False)

    def writing(self, projection: str | None) -> AbstractContextManager[sa.Connection]:
        return self._transaction(write=True)

    @contextmanager
    def failures(self) -> Iterator[None]:
        try:
            yield
        except (sa.exc.DBAPIError, sqlite3.Error) as error:
            cause = getattr(error, "orig", error)
            is_damaged = type(cause) is sqlite3.DatabaseError
            advice = "; delete that file to rebuild it" * is_damaged
            raise StorageError(f"cannot use {self._path}: {cause}{advice}") from error

    def generation(self, db: sa.Connection) -> int:
        return int(db.exec_driver_sql("PRAGMA user_version").scalar_one())

    def next_generation(self, db: sa.Connection) -> None:
        db.exec_driver_sql(f"PRAGMA user_version={self.generation(db) + 1}")

    def wipe(self) -> None:
        with self.writing(None) as db:
            # A virtual table goes first, and takes its own with it.
            listing = "SELECT name FROM sqlite_master WHERE type='table' ORDER BY rootpage"
            for name in db.exec_driver_sql(listing).scalars().all():
                if name != cursors.name and not name.startswith("sqlite_"):
                    sa.Table(name, sa.MetaData()).drop(db, checkfirst=True)
            db.execute(cursors.delete())
            self.next_generation(db)
        with self.failures():
            db.exec_driver_sql("VACUUM")
            if db.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one()[0]:
                raise StorageError(f"a reader keeps erased text in {self._path}; forget again")

    def close(self) -> None:
        if self._db:
            self._db.close()

    @contextmanager
    def _transaction(self, *, write: bool) -> Iterator[sa.Connection]:
        with self.failures():
            db = self._db = self._db or self._connect()
            try:
                db.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")
                yield db
                if write:
                    db.commit()
            finally:
                db.rollback()

    def _connect(self) -> sa.Connection:
        self._locks.acquire("projections", LOCK_SECONDS)
        try:
            db = _engine(self._path).connect()
            cursors.create(db, checkfirst=True)
            return db
        finally:
            self._locks.release("projections")


@lru_cache(8)
def _engine(path: str) -> sa.Engine:
    """It holds no connection. It is kept for the statements that it has compiled."""

    def connect() -> sqlite3.Connection:
        raw = sqlite3.connect(path, timeout=LOCK_SECONDS, isolation_level=None)
        raw.execute("PRAGMA journal_mode=WAL")
        raw.execute("PRAGMA synchronous=NORMAL")  # a commit lost to power is made again
        return raw

    return sa.create_engine("sqlite://", creator=connect, poolclass=sa.NullPool)
