"""Where projections' tables are kept. Beside an SQLite log, each store is a file of its own.

SQLite allows one writer a file, so sharing one would make every step wait for the slowest.
The built-in projections share the store whose name is empty. Each version of any other has its own.
"""

import glob
import re
import sqlite3
import threading
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from pathlib import Path
from typing import Protocol

import sqlalchemy as sa

from ampere.bus.storage import sqlite
from ampere.bus.storage.log import Log
from ampere.bus.storage.table import LOCK_SECONDS
from ampere.errors import StorageError

BUILT_IN = ""

_MOST_ATTACHED = 10  # SQLite's limit

cursors = sa.Table(
    "ampere_cursors",
    sa.MetaData(),
    sa.Column("projection", sa.Text, primary_key=True),
    sa.Column("version", sa.Integer),
    sa.Column("position", sa.BigInteger),
    # Identifies the event at `position`, to notice a log that was replaced or restored.
    sa.Column("landmark", sa.Text),
    sa.Column("built_after", sa.BigInteger),  # erasures up to here have left nothing to take out
    # For processes that lack the class. No types stands for all.
    sa.Column("types", sa.Text),
    sa.Column("can_remove", sa.Boolean),
)
reset_cursors = cursors.update().values(version=None, position=0)


def is_from_format_1(db: sa.Connection, schema: str | None) -> bool:
    return len(sa.inspect(db).get_columns(cursors.name, schema)) < len(cursors.c)


def upgrade_cursors(db: sa.Connection) -> None:
    """Their positions stay, as evidence of what the log has held."""
    for column in cursors.c["built_after", "types", "can_remove"]:
        kind = column.type.compile(db.dialect)
        db.exec_driver_sql(f"ALTER TABLE {cursors.name} ADD {column.name} {kind}")
    db.execute(cursors.update().values(version=None))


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
        """Drop every table, also of projections unknown here. Their cursors keep their types."""

    def keep_no_samples(self, db: sa.Connection, metadata: sa.MetaData) -> None:
        """For a planner's statistics, which would outlast an erasure."""

    def scrub(self, *, compact: bool) -> None:
        """Clear the bytes of the rows that were deleted."""

    def shrink(self) -> None:
        """Give back their space."""

    def close(self) -> None: ...


def file_beside(log: Path, store: str = BUILT_IN) -> Path:
    return Path(f"{log}-projections{'-' * bool(store)}{store}")


class FileStore:
    def __init__(self, log: Log, name: str, elsewhere: Mapping[str, str]) -> None:
        """`elsewhere` has the store of each table that a query may join."""
        self._log = log
        self._name = name
        self._elsewhere = elsewhere
        self._path = self._path_of(name)
        self._db: sa.Connection | None = None
        self._attached: list[str] = []
        self._to_attach: str | None = None

    @staticmethod
    def names(log: Log) -> list[str]:
        if not (path := log.location.path):
            return []
        start = file_beside(path).name
        files = path.parent.glob(f"{glob.escape(start)}*")
        found = (re.fullmatch(r"|-(\w+_\w+_\w+)", file.name[len(start) :]) for file in files)
        return [name[1] or BUILT_IN for name in found if name]

    def _path_of(self, name: str) -> str:
        if path := self._log.location.path:
            return str(file_beside(path, name))
        return f"file:{self._log.instance}-{name}?mode=memory&cache=shared"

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
            store = self._elsewhere.get(str(cause).removeprefix("no such table: "), self._name)
            if store != self._name and store not in self._attached:
                self._to_attach = store
                raise Disconnected(str(cause)) from None
            is_damaged = type(cause) is sqlite3.DatabaseError
            advice = "; delete that file to rebuild it" * is_damaged
            raise StorageError(f"cannot use {self._path}: {cause}{advice}") from error

    def generation(self, db: sa.Connection) -> int:
        return int(db.exec_driver_sql("PRAGMA user_version").scalar_one())

    def next_generation(self, db: sa.Connection) -> None:
        db.exec_driver_sql(f"PRAGMA user_version={self.generation(db) + 1}")

    def wipe(self) -> None:
        with self.writing(None) as db:
            self._drop_tables(db)
            db.execute(reset_cursors)

    def _drop_tables(self, db: sa.Connection) -> None:
        # A virtual table goes first, and takes its own with it.
        listing = "SELECT name FROM sqlite_master WHERE type='table' ORDER BY rootpage"
        for name in db.exec_driver_sql(listing).scalars().all():
            if name != cursors.name and not name.startswith("sqlite_"):
                sa.Table(name, sa.MetaData(), schema="main").drop(db, checkfirst=True)
        self.next_generation(db)

    def keep_no_samples(self, db: sa.Connection, metadata: sa.MetaData) -> None:
        pass  # SQLite takes none

    def scrub(self, *, compact: bool) -> None:
        with self.failures():
            if not sqlite.scrub(_driver(self._connection()), compact=compact):
                raise StorageError(f"a reader keeps erased text in {self._path}; forget again")

    def shrink(self) -> None:
        with self.failures():
            while not sqlite.shrink(_driver(self._connection())):
                pass

    def close(self) -> None:
        if self._db:
            self._db.close()

    @contextmanager
    def _transaction(self, *, write: bool) -> Iterator[sa.Connection]:
        with self.failures():
            db = self._connection()
            self._attach(raw := _driver(db))
            try:
                raw.execute("BEGIN IMMEDIATE" if write and not self._attached else "BEGIN")
                db.begin()
                if write and self._attached:  # IMMEDIATE would lock them too
                    raw.execute(f"DELETE FROM main.{cursors.name} WHERE 0")
                yield db
                if write:
                    db.commit()
            finally:
                db.rollback()

    def _attach(self, db: sqlite3.Connection) -> None:
        store, self._to_attach = self._to_attach, None
        if store is not None:
            if len(self._attached) == _MOST_ATTACHED:
                db.execute("DETACH ?", [f"store {self._attached.pop(0)}"])
            db.execute("ATTACH ? AS ?", [self._path_of(store), f"store {store}"])
            self._attached.append(store)

    def _connection(self) -> sa.Connection:
        if self._db:
            return self._db
        self._log.locks.acquire(lock := f"projections{self._name}", LOCK_SECONDS)
        try:
            _opening.path = self._path
            db = _engine().connect()
            cursors.create(db, checkfirst=True)
            if is_from_format_1(db, None):
                db.exec_driver_sql("BEGIN IMMEDIATE")
                self._drop_tables(db)
                upgrade_cursors(db)
                db.commit()
                sqlite.shrink(_driver(db))
            db.commit()
            self._db = db
            return db
        finally:
            self._log.locks.release(lock)


def _driver(db: sa.Connection) -> sqlite3.Connection:
    raw = db.connection.driver_connection
    assert isinstance(raw, sqlite3.Connection)
    return raw


_opening = threading.local()


@cache
def _engine() -> sa.Engine:
    """It holds no connection. It is kept for the statements that it has compiled."""

    def connect() -> sqlite3.Connection:
        sqlite.set_up(raw := sqlite.connect(_opening.path))
        raw.text_factory = str
        raw.execute("PRAGMA synchronous=NORMAL")  # a commit lost to power is made again
        raw.execute("PRAGMA read_uncommitted=ON")  # in memory, or a join would meet table locks
        return raw

    return sa.create_engine("sqlite://", creator=connect, poolclass=sa.NullPool)
