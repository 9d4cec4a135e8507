"""Brings the projections of one store up to date, and reads them, in a thread of its own."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypeVar, cast

import sqlalchemy as sa

from ampere.bus.encoding.record import Record, fingerprint_of
from ampere.bus.events.builtin import EventsRemoved, KeyForgotten, RunEnded, RunStarted
from ampere.bus.storage.log import PAGE, Log
from ampere.bus.storage.table import LOCK_SECONDS, Selection, pages_of
from ampere.errors import AmpereError, StorageError, describe
from ampere.idle import awaiting_thread
from ampere.projections.base import BuiltinProjection, Projection
from ampere.projections.store import Disconnected, Store, cursors

T = TypeVar("T")

logger = logging.getLogger("ampere")

_PAUSE_SECONDS = 0.1
_SLOW_SECONDS = 2  # for one transaction, after which the next takes fewer events
_MOST_BEHIND = 50_000  # events, for a projection that waits for a quiet moment
_STRIDE = 5000  # events that are caught up with in the background, between two reads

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


class StoreWorker:
    def __init__(self, log: Log, store: Store) -> None:
        self.store = store
        self.projections: dict[type[Projection], Projection] = {}
        self.generation = 0  # it changes when tables are emptied, and then a query is run again
        self._log = log
        self._positions: dict[type[Projection], int] = {}
        self._reported: set[type[Projection]] = set()
        self._page = PAGE
        self._closing = False
        self._reads: list[_Read] = []
        self._serving: asyncio.Task[None] | None = None
        self._keeping_up: asyncio.Task[None] | None = None
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="ampere-projections")

    async def in_thread(self, work: Callable[..., T], *arguments: object) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work, *arguments)

    async def close(self) -> None:
        self._closing = True
        async with AsyncExitStack() as parts:
            parts.callback(self._thread.shutdown)
            parts.push_async_callback(self.in_thread, self.store.close)
            await asyncio.gather(*filter(None, [self._serving, self._keeping_up]))

    # Reading

    async def read(
        self, query: Callable[[sa.Connection], T], kinds: tuple[type[Projection], ...]
    ) -> T:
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
                    await self.in_thread(self._retrying, self._try_to_answer, reads)
            except Exception as error:
                for read in reads:
                    read.error = error
            for read in reads:
                if not read.done.done():
                    read.done.set_result(None)
        self._serving = None

    def _retrying(self, attempt: Callable[..., bool], *arguments: object) -> None:
        """Waits out a restart of the server, as the log does."""
        deadline = time.monotonic() + LOCK_SECONDS
        while True:
            try:
                if attempt(*arguments):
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
        with self.store.reading() as db:
            for read in reads:
                with _noting_failure(read), self.store.failures():
                    read.result = None if read.error else read.query(db)
            known, self.generation = self.generation, self.store.generation(db)
        if known != self.generation:  # another process has emptied the tables
            self._positions.clear()
        return known == self.generation

    # In the background

    def keep_up(self, head: int, *, is_quiet: bool) -> None:
        def is_due(kind: type[Projection]) -> bool:
            can_wait = issubclass(kind, BuiltinProjection) and not (is_quiet or kind.is_live)
            return head - self._positions.get(kind, 0) > _MOST_BEHIND * can_wait

        due = list(filter(is_due, self.projections))
        if due and not self._closing and (self._keeping_up is None or self._keeping_up.done()):
            self._keeping_up = asyncio.create_task(self.catch_up(due))

    async def catch_up(self, kinds: Sequence[type[Projection]] = ()) -> None:
        """A broken projection is reported once and holds up no other."""
        for kind in kinds or list(self.projections):
            try:
                head = await self.in_thread(self._log.head)
                while self._positions.get(kind, 0) < head and not self._closing:
                    await self.in_thread(self._retrying, self._stride, kind, head)
            except Exception as error:
                if kind not in self._reported and not self._closing:
                    self._reported.add(kind)
                    logger.error("%s", error, exc_info=not isinstance(error, AmpereError))
            else:
                self._reported.discard(kind)

    def _stride(self, kind: type[Projection], head: int) -> bool:
        self._advance(kind, head, _STRIDE)
        return True

    # The rest runs in the thread

    def _catch_up(self, kind: type[Projection], head: int) -> None:
        while self._positions.get(kind, 0) < head:
            self._advance(kind, head, head)

    def _advance(self, kind: type[Projection], head: int, most: int) -> None:
        began = time.monotonic()
        try:
            with self.store.writing(name_of(kind)) as db:
                position, built_after = self._claim(db, kind)
                if position < head:  # or else another process has done the work
                    position = self._apply_page(
                        db, kind, position, min(head, position + most), built_after
                    )
            self._positions[kind] = position
        finally:
            is_slow = time.monotonic() - began > _SLOW_SECONDS
            self._page = max(1, self._page // 10) if is_slow else min(PAGE, 2 * self._page)

    def _apply_page(
        self, db: sa.Connection, kind: type[Projection], after: int, through: int, built_after: int
    ) -> int:
        """Returns the position that it has reached."""
        projection, names = self.projections[kind], self._log.codec.registry.names
        types, takes = names(*kind.handles), _handled_by(projection)
        which = (
            projection.selection()
            if isinstance(projection, BuiltinProjection)
            else Selection(types)
        )
        if which.types and not which.but:
            which = which._replace(types=[*which.types, *names(EventsRemoved)])
        records = self._log.select(after, through, which, self._page)
        reached = records[-1].position if len(records) == self._page else through
        try:
            batch: list[Record] = []
            for record in records:
                if record.position > built_after and record.payload and record.is_a(EventsRemoved):
                    _apply(projection, db, batch)
                    batch, positions = [], record.expect(EventsRemoved).positions
                    if not _remove(projection, db, positions) and self._erases(record, types):
                        return self._start_over(db, kind)[0]
                if takes(record) and (kind.forks or not record.fork) and _is_plausible(record):
                    batch.append(record)
            _apply(projection, db, batch)
        except (sa.exc.OperationalError, sa.exc.InternalError):
            raise
        except Exception as error:
            raise StorageError(
                f"the projection {kind.__name__} fails on an event after position "
                f"{after}: {describe(error)}"
            ) from error
        landmark = next(iter(self._log.at([reached])), None)
        moved = {"position": reached, "landmark": landmark and fingerprint_of(landmark)}
        db.execute(_move_cursor, {"name": name_of(kind), "types": " ".join(types), **moved})
        return reached

    def _erases(self, mark: Record, types: Sequence[str]) -> bool:
        if not (mark.payload and mark.is_a(KeyForgotten)):
            return False
        erased = self._log.at(positions := mark.expect(KeyForgotten).positions)
        has_pruned = len(erased) < len(positions)  # and what those were is not known
        return has_pruned or any(not types or record.type in types for record in erased)

    def _claim(self, db: sa.Connection, kind: type[Projection]) -> tuple[int, int]:
        """The stored position, which another process may have moved, and its `built_after`."""
        cursor = db.execute(_select_cursor, {"name": name_of(kind)}).first()
        is_usable = cursor and cursor.version == kind.version
        if (
            cursor
            and is_usable
            and (cursor.position == self._positions.get(kind) or self._fits(cursor))
        ):
            return cursor.position, cursor.built_after
        return self._start_over(db, kind)

    def _fits(self, cursor: Any) -> bool:
        return not cursor.position or self._log.has(cursor.position, cursor.landmark)

    def _start_over(self, db: sa.Connection, kind: type[Projection]) -> tuple[int, int]:
        kind.metadata.drop_all(db)
        kind.metadata.create_all(db, checkfirst=False)
        if issubclass(kind, BuiltinProjection):
            self.store.keep_no_samples(db, kind.metadata)
        db.execute(cursors.delete().where(_named), {"name": name_of(kind)})
        types, head = " ".join(self._log.codec.registry.names(*kind.handles)), self._log.head()
        about = {
            "projection": name_of(kind),
            "version": kind.version,
            "can_remove": can_remove(kind),
        }
        db.execute(cursors.insert(), about | {"position": 0, "built_after": head, "types": types})
        return 0, head

    def cursors(self) -> Sequence[Any]:
        with self.store.reading() as db:
            return db.execute(cursors.select()).all()

    def drop_cursors(self, kind: type[Projection]) -> None:
        with self.store.writing(None) as db:
            db.execute(cursors.delete().where(_named), {"name": name_of(kind)})
            self.store.next_generation(db)

    def drop_all(self) -> None:
        """Also the record of which events its projections need."""
        self.store.wipe()
        with self.store.writing(None) as db:
            db.execute(cursors.delete())

    def is_ahead_of_log(self) -> bool:
        return not all(map(self._fits, self.cursors()))

    def apply_erasures(self, *, compact: bool) -> None:
        """Tables that cannot lose single events are dropped, if they may hold any of these."""
        stored, head = self.cursors(), self._log.head()
        able = {name_of(kind): kind for kind in self.projections if can_remove(kind)}
        self._positions.clear()
        for cursor in (it for it in stored if it.version is not None):
            if kind := able.get(cursor.projection):
                with suppress(StorageError):  # one that is broken must lose the text all the same
                    self._catch_up(kind, head)
                    continue
            if self._may_hold_erased(cursor):
                self.store.wipe()
                break
        self.store.scrub(compact=compact)

    def _may_hold_erased(self, cursor: Any) -> bool:
        after = max(cursor.position, cursor.built_after)
        while marks := self._log.read(after, None, [KeyForgotten.__wire_name__]):
            if any(self._erases(mark, cursor.types.split()) for mark in marks):
                return True
            after = marks[-1].position
        return False

    def wipe_if_unused(self, since: datetime) -> None:
        for cursor in self.cursors():
            unread = self._log.read(cursor.position, limit=1)
            if unread and unread[0].time < since:
                self.drop_all()
                self.store.shrink()


def _apply(projection: Projection, db: sa.Connection, records: Sequence[Record]) -> None:
    if records:
        projection.apply_all(db, records)


def _remove(projection: Projection, db: sa.Connection, positions: Sequence[int]) -> bool:
    """A user's gets no more at once than one statement can take."""
    pages = [positions] if isinstance(projection, BuiltinProjection) else pages_of(positions)
    return all(projection.remove_events(db, page) for page in pages)


def _handled_by(projection: Projection) -> Callable[[Record], bool]:
    if isinstance(projection, BuiltinProjection):
        return projection.takes
    return lambda record: record.is_a(projection.handles)


def _is_plausible(record: Record) -> bool:
    """Of a damaged record even the type is in doubt. A run still needs its start and its end."""
    is_start = record.damaged and record.is_a(RunStarted) and record.seq == 1
    return not record.damaged or (bool(record.run) and (is_start or record.is_a(RunEnded)))


@contextmanager
def _noting_failure(read: _Read) -> Iterator[None]:
    """One read's failure is no other's."""
    try:
        yield
    except Disconnected:
        raise
    except Exception as error:
        read.error = error


def name_of(kind: type[Projection]) -> str:
    return f"ampere.{kind.__name__}" if kind.__module__.startswith("ampere.") else kind.__name__


def can_remove(kind: type[Projection]) -> bool:
    return kind.remove_events is not Projection.remove_events
