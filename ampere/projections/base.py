"""The base class of read models."""

from collections.abc import Sequence
from typing import ClassVar

from sqlalchemy import Connection, MetaData

from ampere.bus.encoding.record import Record
from ampere.bus.events.base import Event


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
