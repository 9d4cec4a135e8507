"""Keeps projections up to date. Each store has a thread, so a slow one holds up no other."""

import asyncio
import re
from collections.abc import AsyncIterator, Callable, Collection, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import datetime, timedelta
from inspect import iscoroutinefunction
from typing import Any, TypeVar

import sqlalchemy as sa

from ampere.bus.events.base import Event
from ampere.bus.storage.location import postgres
from ampere.bus.storage.log import Log
from ampere.errors import UsageError
from ampere.journal.call_ids import derive_id
from ampere.projections.base import BuiltinProjection, Projection
from ampere.projections.store import BUILT_IN, FileStore
from ampere.projections.worker import StoreWorker, can_remove, name_of

T = TypeVar("T")

_ABANDONED_AFTER = timedelta(days=1)


class Projector:
    def __init__(self, log: Log, projections: Iterable[Projection]) -> None:
        self._log = log
        self._stores: Any = (
            postgres("projections.postgres").SchemaStore if log.location.url else FileStore
        )
        self._store_of_table: dict[str, str] = {}
        self._built_in = self._new_worker(BUILT_IN)
        self._workers = {BUILT_IN: self._built_in}
        self._worker_of: dict[type[Projection], StoreWorker] = {}
        for projection in projections:
            self._register(projection)

    @property
    def generation(self) -> int:
        """It changes when the built-in tables are emptied."""
        return self._built_in.generation

    def _new_worker(self, store: str) -> StoreWorker:
        return StoreWorker(self._log, self._stores(self._log, store, self._store_of_table))

    def ensure(self, kind: type[Projection]) -> None:
        """Keep this one from now on, if it is not kept already."""
        if kind not in self._worker_of:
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
        for other in self._worker_of:
            if (
                name_of(other) == name_of(kind)
                or other.metadata.tables.keys() & kind.metadata.tables
            ):
                raise UsageError(f"{name_of(other)} and {name_of(kind)} share a name or a table")
        self._log.codec.registry.add(*kind.handles)
        store = _store_of(kind)
        worker = self._workers[store] = self._workers.get(store) or self._new_worker(store)
        worker.projections[kind], self._worker_of[kind] = projection, worker
        self._store_of_table |= dict.fromkeys(kind.metadata.tables, store)

    def _worker(self, kind: type[Projection]) -> StoreWorker:
        if worker := self._worker_of.get(kind):
            return worker
        if not isinstance(kind, type):
            raise UsageError(f"name the projection by its class: {type(kind).__name__}")
        raise UsageError(f"pass projections=[{kind.__name__}()] to Runtime before reading it")

    # Reading

    async def read(self, query: Callable[[sa.Connection], T], *kinds: type[Projection]) -> T:
        """Bring these projections, which share a store, up to the end of the log; then query."""
        return await (self._worker(kinds[0]) if kinds else self._built_in).read(query, kinds)

    async def rows(self, kind: type[Projection], statement: sa.Executable) -> list[dict[str, Any]]:
        return await self.read(lambda db: [*map(dict, db.execute(statement).mappings())], kind)

    def keep_up(self, head: int, *, is_quiet: bool) -> None:
        """Keep later reads short, in the background."""
        for worker in self._workers.values():
            worker.keep_up(head, is_quiet=is_quiet)

    async def catch_up_all(self) -> None:
        await asyncio.gather(*(worker.catch_up() for worker in self._workers.values()))

    # Every store, also those of projections that this process lacks

    @asynccontextmanager
    async def _other_workers(self) -> AsyncIterator[dict[str, StoreWorker]]:
        names = await asyncio.to_thread(self._stores.names, self._log)
        async with AsyncExitStack() as opened:
            others = {name: self._new_worker(name) for name in names if name not in self._workers}
            for worker in others.values():
                opened.push_async_callback(worker.close)
            yield others

    async def _in_every_store(self, work: Callable[[StoreWorker], T]) -> list[T]:
        async with self._other_workers() as others:
            return [await it.in_thread(work, it) for it in (self._workers | others).values()]

    async def rebuild(self, *kinds: type[Projection]) -> None:
        for kind in kinds or list(self._worker_of):
            worker = self._worker(kind)
            await worker.in_thread(worker.drop_cursors, kind)
        for kind in kinds or list(self._worker_of):
            await self.read(lambda _: None, kind)

    async def is_ahead_of_log(self) -> bool:
        """Whether any tables were built from an event that the log does not have."""
        if not await asyncio.to_thread(self._stores.names, self._log):
            return False
        return any(await self._in_every_store(StoreWorker.is_ahead_of_log))

    async def start_over(self) -> None:
        """Have every projection rebuilt when it is next read."""
        await self._in_every_store(lambda worker: worker.store.wipe())

    async def drop_others(self) -> None:
        async with self._other_workers() as others:
            for worker in others.values():
                await worker.in_thread(worker.drop_all)

    async def apply_erasures(self, *, compact: bool) -> None:
        await self._in_every_store(lambda worker: worker.apply_erasures(compact=compact))

    async def apply_pruning(self) -> None:
        for worker in self._workers.values():
            if all(map(can_remove, worker.projections)):
                await worker.catch_up()
                await worker.in_thread(worker.store.shrink)

    async def needed_types(self) -> Collection[str] | None:
        """Of the events that a rebuild of someone's projection would miss. `None` is all."""
        names, kinds = self._log.codec.registry.names, self._worker_of
        needs = [
            [] if Event in k.handles else names(*k.handles) for k in kinds if not can_remove(k)
        ]
        async with self._other_workers() as others:
            for worker in _of_other_projections(others, self._workers):
                rows = await worker.in_thread(worker.cursors)
                needs += [row.types.split() for row in rows if not row.can_remove]
        return {name for types in needs for name in types} if all(needs) else None

    async def drop_old_versions(self, now: datetime) -> None:
        """Those of this process's projections that no other has used for a day."""
        async with self._other_workers() as others:
            for worker in {*others.values()} - {*_of_other_projections(others, self._workers)}:
                await worker.in_thread(worker.wipe_if_unused, now - _ABANDONED_AFTER)

    async def close(self) -> None:
        async with AsyncExitStack() as parts:
            for worker in self._workers.values():
                parts.push_async_callback(worker.close)


def _store_of(kind: type[Projection]) -> str:
    if issubclass(kind, BuiltinProjection):
        return BUILT_IN
    parts = kind.__name__[:20], derive_id(name_of(kind))[:8], str(kind.version)[:12]
    return "_".join(re.sub("[^a-z0-9]", "x", part.lower()) for part in parts)


def _of_other_projections(others: dict[str, StoreWorker], ours: Iterable[str]) -> list[StoreWorker]:
    """As against other versions of ours."""
    known = {store.rpartition("_")[0] for store in ours}
    return [worker for store, worker in others.items() if store.rpartition("_")[0] not in known]
