"""Keeps projections up to date, in a thread and a file of their own.

SQLite allows one writer a file, so sharing the log's would make every step wait for them.
"""

import asyncio
import logging
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar, cast

import sqlalchemy as sa

from ampere.bus.log import PAGE, Log
from ampere.bus.sqlite import LOCK_SECONDS
from ampere.errors import AmpereError, StorageError, UsageError, describe
from ampere.projections.base import Projection

T = TypeVar("T")

logger = logging.getLogger("ampere")

_cursors = sa.Table(
    "ampere_cursors",
    sa.MetaData(),
    sa.Column("projection", sa.Text, primary_key=True),
    sa.Column("version", sa.Integer),
    sa.Column("position", sa.BigInteger),
    # Identifies the event at `position`, to notice a log that was replaced or restored.
    sa.Column("landmark", sa.Text),
)
_named = _cursors.c.projection == sa.bindparam("name")
_select_cursor = _cursors.select().where(_named)
_move_cursor = _cursors.update().where(_named)


@dataclass(slots=True)
class _Read:
    query: Callable[[sa.Connection], object]
    kinds: tuple[type[Projection], ...]
    done: asyncio.Future[None]
    result: object = None
    error: Exception | None = None


class Projector:
    def __init__(self, log: Log, projections: Iterable[Projection]) -> None:
        self._log = log
        self._projections: dict[type[Projection], Projection] = {}
        for projection in projections:
            self._register(projection)
        self._positions: dict[type[Projection], int] = {}
        self._generation = 0
        self._reported: set[type[Projection]] = set()
        self._path = f"{log.path}-projections" if log.path else ":memory:"
        self._reads: list[_Read] = []
        self._serving: asyncio.Task[None] | None = None
        self._db: sa.Connection | None = None
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="ampere-projections")

    def ensure(self, kind: type[Projection]) -> None:
        """Keep this one from now on, if it is not kept already."""
        if kind not in self._projections:
            self._register(kind())

    def _register(self, projection: Projection) -> None:
        kind = type(projection)
        if not isinstance(projection, Projection):
            raise UsageError(f"{projection!r} is not an instance of a Projection")
        for attribute in ("metadata", "handles"):
            if not getattr(kind, attribute, None):
                raise UsageError(f"the projection {kind.__name__} must set `{attribute}`")
        for other in self._projections:
            if _name(other) == _name(kind) or other.metadata.tables.keys() & kind.metadata.tables:
                raise UsageError(f"{_name(other)} and {_name(kind)} share a name or a table")
        self._log.codec.registry.add(*kind.handles)
        self._projections[kind] = projection

    async def read(self, query: Callable[[sa.Connection], T], *kinds: type[Projection]) -> T:
        """Bring these projections up to the end of the log, then run `query`."""
        loop = asyncio.get_running_loop()
        read = _Read(query, kinds, loop.create_future())
        self._reads.append(read)
        if self._serving is None:
            self._serving = loop.create_task(self._serve_reads())
        await read.done
        if read.error:
            raise read.error
        return cast(T, read.result)

    async def _serve_reads(self) -> None:
        """Reads that come together share one trip to the thread, and one catching up."""
        while self._reads:
            reads, self._reads = self._reads, []
            try:
                await self._in_thread(partial(self._answer, reads))
            except Exception as error:
                for read in reads:
                    read.error = error
            for read in reads:
                if not read.done.done():
                    read.done.set_result(None)
        self._serving = None

    def _answer(self, reads: list[_Read]) -> None:
        head = self._log.head()
        for read in reads:
            try:
                for kind in read.kinds:
                    self._catch_up(kind, head)
            except Exception as error:
                read.error = error
        with self._transaction(write=False) as db:
            generation = _generation(db)
            stale = generation != self._generation
            for read in () if stale else reads:
                try:
                    with self._failures():
                        read.result = None if read.error else read.query(db)
                except Exception as error:
                    read.error = error
        if stale:  # another process has emptied the tables
            self._generation = generation
            self._positions.clear()
            self._answer(reads)

    async def rows(self, kind: type[Projection], statement: sa.Executable) -> list[dict[str, Any]]:
        return await self.read(lambda db: [*map(dict, db.execute(statement).mappings())], kind)

    async def catch_up_all(self) -> None:
        """Keep later reads short. A broken projection is reported once and holds up no other."""
        for kind in list(self._projections):
            try:
                await self.read(lambda _: None, kind)
            except AmpereError as error:
                if kind not in self._reported:
                    self._reported.add(kind)
                    logger.error("%s", error)

    async def rebuild(self, *kinds: type[Projection]) -> None:
        kinds = kinds or tuple(self._projections)

        def forget() -> None:
            with self._transaction(write=True) as db:
                for kind in kinds:
                    db.execute(_cursors.delete().where(_named), {"name": _name(kind)})
                db.exec_driver_sql(f"PRAGMA user_version={_generation(db) + 1}")

        await self._in_thread(forget)
        await self.read(lambda _: None, *kinds)

    async def wipe(self) -> None:
        """Drop every table, also of projections unknown here, and leave none of their bytes."""

        def drop_all() -> None:
            with self._transaction(write=True) as db:
                # A virtual table goes first, and takes its own with it.
                listing = "SELECT name FROM sqlite_master WHERE type='table' ORDER BY rootpage"
                for name in db.exec_driver_sql(listing).scalars().all():
                    if name != _cursors.name and not name.startswith("sqlite_"):
                        sa.Table(name, sa.MetaData()).drop(db, checkfirst=True)
                db.execute(_cursors.delete())
                db.exec_driver_sql(f"PRAGMA user_version={_generation(db) + 1}")
            with self._failures():
                db.exec_driver_sql("VACUUM")
                if db.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one()[0]:
                    raise StorageError(f"a reader keeps erased text in {self._path}; forget again")

        await self._in_thread(drop_all)

    async def close(self) -> None:
        def disconnect() -> None:
            if self._db:
                self._db.close()

        if self._serving:
            await self._serving
        await self._in_thread(disconnect)
        self._thread.shutdown()

    async def _in_thread(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work)

    def _catch_up(self, kind: type[Projection], head: int) -> None:
        if kind not in self._projections:
            raise UsageError(f"pass projections=[{kind.__name__}()] to Runtime before reading it")
        while (known := self._positions.get(kind, 0)) < head:
            types = self._log.codec.registry.names(*kind.handles)
            with self._transaction(write=True) as db:
                position = self._claim(db, kind, trusted=known)
                records = self._log.read(position, head, types)
                reached = records[-1].position if len(records) == PAGE else max(head, position)
                try:
                    wanted = [record for record in records if kind.forks or not record.fork]
                    self._projections[kind].apply_all(db, wanted)
                except sa.exc.OperationalError:
                    raise
                except Exception as error:
                    raise StorageError(
                        f"the projection {kind.__name__} fails on an event after position "
                        f"{position}: {describe(error)}"
                    ) from error
                moved = {"position": reached, "landmark": self._landmark(reached)}
                db.execute(_move_cursor, {"name": _name(kind), **moved})
            self._positions[kind] = reached

    def _claim(self, db: sa.Connection, kind: type[Projection], trusted: int) -> int:
        """The stored position, which another process may have moved; or 0 after starting over."""
        name = {"name": _name(kind)}
        cursor = db.execute(_select_cursor, name).first()
        if (
            cursor
            and cursor.version == kind.version
            and (cursor.position == trusted or cursor.landmark == self._landmark(cursor.position))
        ):
            return int(cursor.position)
        kind.metadata.drop_all(db)
        kind.metadata.create_all(db)
        db.execute(_cursors.delete().where(_named), name)
        db.execute(_cursors.insert(), {"projection": _name(kind), "version": kind.version})
        return 0

    def _landmark(self, position: int) -> str:
        return "".join(f"{r.id} {r.time}" for r in self._log.read(position - 1, position))

    @contextmanager
    def _transaction(self, *, write: bool) -> Iterator[sa.Connection]:
        with self._failures():
            db = self._db = self._db or self._connect()
            try:
                db.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")
                yield db
                if write:
                    db.commit()
            finally:
                db.rollback()

    @contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except (sa.exc.DBAPIError, sqlite3.Error) as error:
            cause = getattr(error, "orig", error)
            advice = (
                "; delete that file to rebuild it" if type(cause) is sqlite3.DatabaseError else ""
            )
            raise StorageError(f"cannot use {self._path}: {cause}{advice}") from error

    def _connect(self) -> sa.Connection:
        self._log.locks.acquire("projections", LOCK_SECONDS)
        try:
            raw = sqlite3.connect(self._path, timeout=LOCK_SECONDS, isolation_level=None)
            raw.execute("PRAGMA journal_mode=WAL")
            raw.execute("PRAGMA synchronous=NORMAL")  # a commit lost to power is made again
            db = sa.create_engine("sqlite://", creator=lambda: raw, poolclass=sa.NullPool).connect()
            _cursors.create(db, checkfirst=True)
            return db
        finally:
            self._log.locks.release("projections")


def _generation(db: sa.Connection) -> int:
    """How often tables have been emptied, by any process."""
    return int(db.exec_driver_sql("PRAGMA user_version").scalar_one())


def _name(kind: type[Projection]) -> str:
    return f"ampere.{kind.__name__}" if kind.__module__.startswith("ampere.") else kind.__name__
