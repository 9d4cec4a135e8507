"""Keeps projections up to date, in a thread of their own."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from inspect import iscoroutinefunction
from typing import Any, TypeVar, cast

import sqlalchemy as sa

from ampere.bus.storage.location import postgres
from ampere.bus.storage.log import PAGE, Log
from ampere.bus.storage.sqlite import LOCK_SECONDS
from ampere.errors import AmpereError, StorageError, UsageError, describe
from ampere.idle import awaiting_thread
from ampere.projections.base import Projection
from ampere.projections.store import Disconnected, FileStore, Store, cursors

T = TypeVar("T")

logger = logging.getLogger("ampere")

_PAUSE_SECONDS = 0.1

_named = cursors.c.projection == sa.bindparam("name")
_select_cursor = cursors.select().where(_named)
_move_cursor = cursors.update().where(_named)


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
        self.generation = 0  # it changes when tables are emptied, and then a query is run again
        self._reported: set[type[Projection]] = set()
        is_shared = log.location.url is not None
        self._store: Store = (
            postgres("projections.postgres").SchemaStore if is_shared else FileStore
        )(log)
        self._closing = False
        self._reads: list[_Read] = []
        self._serving: asyncio.Task[None] | None = None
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
        if isinstance(kind.handles, type):
            raise UsageError(f"{kind.__name__}.handles is a tuple: ({kind.handles.__name__},)")
        if iscoroutinefunction(projection.apply):
            raise UsageError(f"{kind.__name__}.apply runs in a thread, and cannot be async")
        for other in self._projections:
            if _name(other) == _name(kind) or other.metadata.tables.keys() & kind.metadata.tables:
                raise UsageError(f"{_name(other)} and {_name(kind)} share a name or a table")
        self._log.codec.registry.add(*kind.handles)
        self._projections[kind] = projection

    async def read(self, query: Callable[[sa.Connection], T], *kinds: type[Projection]) -> T:
        """Bring these projections up to the end of the log, then run `query`."""
        if self._closing:
            raise StorageError("the runtime is closed")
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
                with awaiting_thread():
                    await self._in_thread(partial(self._answer, reads))
            except Exception as error:
                for read in reads:
                    read.error = error
            for read in reads:
                if not read.done.done():
                    read.done.set_result(None)
        self._serving = None

    def _answer(self, reads: list[_Read]) -> None:
        """Waits out a restart of the server, as the log does."""
        deadline = time.monotonic() + LOCK_SECONDS
        while True:
            try:
                if self._try_to_answer(reads):
                    return
            except Disconnected:
                if self._closing or time.monotonic() > deadline:
                    raise
                time.sleep(_PAUSE_SECONDS)

    def _try_to_answer(self, reads: list[_Read]) -> bool:
        head = self._log.head()
        for read in reads:
            read.error = None
            with _noting_failure(read):
                for kind in read.kinds:
                    self._catch_up(kind, head)
        with self._store.reading() as db:
            for read in reads:
                with _noting_failure(read), self._store.failures():
                    read.result = None if read.error else read.query(db)
            known, self.generation = self.generation, self._store.generation(db)
        if known != self.generation:  # another process has emptied the tables
            self._positions.clear()
        return known == self.generation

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
            else:
                self._reported.discard(kind)

    async def rebuild(self, *kinds: type[Projection]) -> None:
        kinds = kinds or tuple(self._projections)
        await self._drop_cursors(cursors.c.projection.in_([_name(kind) for kind in kinds]))
        await self.read(lambda _: None, *kinds)

    async def is_ahead_of_log(self) -> bool:
        """Whether the tables were built from an event that the log does not have."""

        def compare() -> bool:
            with self._store.reading() as db:
                known = set(db.execute(sa.select(cursors.c.position, cursors.c.landmark)))
            return any(self._fingerprint_at(position) != landmark for position, landmark in known)

        return await self._in_thread(compare)

    async def start_over(self) -> None:
        """Have every projection rebuilt when it is next read, also those unknown here."""
        await self._drop_cursors(sa.true())

    async def _drop_cursors(self, which: sa.ColumnElement[bool]) -> None:
        def drop() -> None:
            with self._store.writing(None) as db:
                db.execute(cursors.delete().where(which))
                self._store.next_generation(db)

        await self._in_thread(drop)

    async def wipe(self) -> None:
        await self._in_thread(self._store.wipe)

    async def close(self) -> None:
        self._closing = True
        async with AsyncExitStack() as parts:
            parts.callback(self._thread.shutdown)
            parts.push_async_callback(self._in_thread, self._store.close)
            if self._serving:
                await self._serving

    async def _in_thread(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work)

    def _catch_up(self, kind: type[Projection], head: int) -> None:
        if kind not in self._projections:
            if not isinstance(kind, type):
                raise UsageError(f"name the projection by its class: {type(kind).__name__}")
            raise UsageError(f"pass projections=[{kind.__name__}()] to Runtime before reading it")
        while (known := self._positions.get(kind, 0)) < head:
            types = self._log.codec.registry.names(*kind.handles)
            with self._store.writing(_name(kind)) as db:
                position = self._claim(db, kind, trusted=known)
                if position >= head:  # another process has done the work
                    self._positions[kind] = position
                    return
                records = self._log.read(position, head, types)
                reached = records[-1].position if len(records) == PAGE else head
                try:
                    wanted = [record for record in records if kind.forks or not record.fork]
                    self._projections[kind].apply_all(db, wanted)
                except (sa.exc.OperationalError, sa.exc.InternalError):
                    raise
                except Exception as error:
                    raise StorageError(
                        f"the projection {kind.__name__} fails on an event after position "
                        f"{position}: {describe(error)}"
                    ) from error
                moved = {"position": reached, "landmark": self._fingerprint_at(reached)}
                db.execute(_move_cursor, {"name": _name(kind), **moved})
            self._positions[kind] = reached

    def _claim(self, db: sa.Connection, kind: type[Projection], trusted: int) -> int:
        """The stored position, which another process may have moved; or 0 after starting over."""
        name = {"name": _name(kind)}
        cursor = db.execute(_select_cursor, name).first()
        if (
            cursor
            and cursor.version == kind.version
            and (
                cursor.position == trusted
                or cursor.landmark == self._fingerprint_at(cursor.position)
            )
        ):
            return int(cursor.position)
        kind.metadata.drop_all(db)
        kind.metadata.create_all(db, checkfirst=False)
        db.execute(cursors.delete().where(_named), name)
        db.execute(cursors.insert(), {"projection": _name(kind), "version": kind.version})
        return 0

    def _fingerprint_at(self, position: int) -> str:
        return "".join(r.fingerprint for r in self._log.read(position - 1, position))


@contextmanager
def _noting_failure(read: _Read) -> Iterator[None]:
    """One read's failure is no other's."""
    try:
        yield
    except Disconnected:
        raise
    except Exception as error:
        read.error = error


def _name(kind: type[Projection]) -> str:
    return f"ampere.{kind.__name__}" if kind.__module__.startswith("ampere.") else kind.__name__
