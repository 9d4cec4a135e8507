"""Finds events by what they name, for erasure and pruning."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from typing import TypeVar

import sqlalchemy as sa

from ampere.bus.encoding.record import ATTACHMENT, CONTROL, FEEDBACK, RUN, Record
from ampere.bus.storage.log import Log
from ampere.projections.references import Reference, positions_by
from ampere.runtime.engine import POLL_SECONDS, Engine

T = TypeVar("T")

PRUNING = "pruning"  # held by whoever prunes, and by whoever needs every position to stay as it is
REWRITING = "rewriting"  # held from choosing events until they are erased or deleted


@asynccontextmanager
async def locked(log: Log, name: str) -> AsyncIterator[None]:
    while not log.locks.acquire(name):
        await asyncio.sleep(POLL_SECONDS)
    try:
        yield
    finally:
        log.locks.release(name)


class Lookup:
    """Make it on the event loop, once the projections have caught up, and use it in a thread."""

    def __init__(self, engine: Engine) -> None:
        self.log = engine.bus.log
        self._projector = engine.projector
        self._loop = asyncio.get_running_loop()
        self._positions: dict[Reference, list[int]] = {}

    def query(self, query: Callable[[sa.Connection], T]) -> T:
        return asyncio.run_coroutine_threadsafe(self._projector.read(query), self._loop).result()

    def positions(self, wanted: Iterable[Reference]) -> set[int]:
        """Asking for many at once makes it free to ask for each later."""
        wanted = set(wanted)
        if new := wanted.difference(self._positions):
            self._positions |= self.query(lambda db: positions_by(db, new))
        return {position for reference in wanted for position in self._positions[reference]}

    def records(self, wanted: Iterable[Reference]) -> list[Record]:
        return self.log.at(list(self.positions(wanted)))

    def of_runs(self, runs: Iterable[str]) -> list[Record]:
        return self.log.streams([it + run for run in set(runs) for it in (RUN, CONTROL, FEEDBACK)])

    def attachments_only_of(self, records: Iterable[Record]) -> list[Record]:
        records = list(records)
        theirs = {record.position for record in records}
        wanted = {("attachment", digest) for record in records for digest in record.attachments}
        self.positions(wanted)
        return self.log.streams(
            [ATTACHMENT + it[1] for it in wanted if self.positions([it]) <= theirs]
        )


def run_of(record: Record) -> str | None:
    """Unlike `Record.run`, also for feedback."""
    is_feedback = record.stream.startswith(FEEDBACK)
    return record.stream.removeprefix(FEEDBACK) if is_feedback else record.run
