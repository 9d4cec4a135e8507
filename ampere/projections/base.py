"""The base class of read models."""

from collections.abc import Sequence
from typing import Any, ClassVar

from sqlalchemy import Column, Connection, MetaData

from ampere.bus.encoding.record import CONTROL, FEEDBACK, RUN, Record
from ampere.bus.events.base import Event
from ampere.bus.storage.log import Log
from ampere.bus.storage.table import Selection, pages_of


class Projection:
    """Tables derived from the log. They can be dropped and rebuilt at any time.

    Declare the tables on `metadata`, name the events in `handles`, and write `apply`.
    Raise `version` after changing any of the three, and the tables are rebuilt.
    """

    metadata: ClassVar[MetaData]
    handles: ClassVar[tuple[type[Event], ...]]
    version: ClassVar[int] = 1
    forks: ClassVar[bool] = False

    def apply(self, db: Connection, record: Record) -> None:
        """Update the tables for one event. This runs in a worker thread."""
        raise NotImplementedError

    def apply_all(self, db: Connection, records: Sequence[Record]) -> None:
        """Apply a batch, in log order. Events whose payload was erased are left out."""
        for record in records:
            if record.payload is not None:
                self.apply(db, record)

    def remove_events(self, db: Connection, positions: Sequence[int]) -> bool:
        """Take out what the events at these positions added, which were erased or pruned.

        Return whether that worked. Without this method, an erasure has the tables rebuilt,
        and pruning leaves the events that they are built from.
        """
        return False


class BuiltinProjection(Projection):
    """One of those that share a store and a thread, since they are read together."""

    is_live: ClassVar[bool] = True  # runs read it, so it does not wait for a quiet moment

    def __init__(self, log: Log) -> None:
        self._log = log

    def selection(self) -> Selection:
        return Selection(self._log.codec.registry.names(*self.handles))

    def remove_events(self, db: Connection, positions: Sequence[int]) -> bool:
        for table in self.metadata.tables.values():
            delete_at(db, table.c.position, positions)
        return True

    def _reapply(self, db: Connection, starts: Sequence[int]) -> None:
        """The runs that began at these positions, but for those that have been pruned."""
        runs = [first.run or "" for first in self._log.at(starts)]
        records = self._log.streams([it + run for run in runs for it in (RUN, CONTROL, FEEDBACK)])
        self.apply_all(db, sorted(filter(self.takes, records), key=lambda record: record.position))

    def takes(self, record: Record) -> bool:
        return record.is_a(self.handles)


def rows_at(db: Connection, column: Column[Any], values: Sequence[object]) -> list[Any]:
    query = column.table.select()
    return [row for page in pages_of(values) for row in db.execute(query.where(column.in_(page)))]


def delete_at(db: Connection, column: Column[Any], values: Sequence[object]) -> None:
    for page in pages_of(values):
        db.execute(column.table.delete().where(column.in_(page)))
