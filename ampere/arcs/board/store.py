"""Appends to the board. Each item is a stream, so a change made on stale facts fails."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

import sqlalchemy as sa
from pydantic import ValidationError

from ampere.arcs.board.changes import BoardChanged
from ampere.arcs.board.items import Meeting, Task, Ticket
from ampere.arcs.board.tables import BoardTables, items, shown, tasks
from ampere.bus.bus import Bus
from ampere.bus.encoding.record import Record
from ampere.bus.events.attachment import AttachmentMap
from ampere.bus.events.base import BUILTIN_PREFIX
from ampere.errors import ConflictError, NotFoundError, UsageError, describe
from ampere.projections.projector import Projector

T = TypeVar("T")

Decide = Callable[[Ticket | Meeting, list[Task]], Sequence[BoardChanged]]
FirstEvents = Callable[[str], Sequence[BoardChanged]]

_STREAM = "board:"


def read_item(db: sa.Connection, item_id: str) -> Ticket | Meeting:
    row = db.execute(items.select().where(items.c.id == item_id)).first()
    if row is None:
        raise NotFoundError(f"there is no ticket or meeting {item_id[:100]!r}")
    return as_item(row)


def as_item(row: Any) -> Ticket | Meeting:
    return (Ticket if row.kind == "ticket" else Meeting).model_validate(shown(row))


def read_tasks(db: sa.Connection, item_id: str) -> list[Task]:
    query = tasks.select().where(tasks.c.item == item_id).order_by(tasks.c.position, tasks.c.number)
    found = [Task.model_validate(row._mapping) for row in db.execute(query)]
    places = {task.id: place for place, task in enumerate(found)}
    return sorted(
        found, key=lambda task: places.get(task.part_of or task.id, 0)
    )  # parts follow their whole


@dataclass(frozen=True)
class BoardStore:
    """`envelope` says who writes. A change with a `cause` is made once, however often tried."""

    bus: Bus
    projector: Projector
    envelope: Mapping[str, Any] = field(default_factory=dict)

    async def read(self, query: Callable[[sa.Connection], T]) -> T:
        self.projector.ensure(BoardTables)
        return await self.projector.read(query, BoardTables)

    async def add(self, kind: str, first_events: FirstEvents) -> str:
        """Begin a ticket or meeting under the next free number, and return its id."""
        cause = self.envelope.get("cause")
        made = sa.select(items.c.id).where(items.c.cause == cause)
        if cause and (item_id := await self.read(lambda db: db.scalar(made))):
            return str(item_id)
        so_far = sa.select(sa.func.count()).where(items.c.kind == kind)
        number = await self.read(lambda db: db.execute(so_far).scalar_one())
        while True:
            number += 1
            item_id = f"{kind[0].upper()}{number}"
            with suppress(ConflictError):
                await self._append(item_id, 0, lambda: first_events(item_id))  # noqa: B023
                return item_id

    async def change(self, item_id: str, decide: Decide) -> str:
        """Returns a few words on what was done, for a trace."""
        while True:
            with suppress(ConflictError):
                return await self._try_change(item_id, decide)

    async def _try_change(self, item_id: str, decide: Decide) -> str:
        earlier = await asyncio.to_thread(self.bus.log.stream, _STREAM + item_id)
        made = [r for r in earlier if r.cause and r.cause == self.envelope.get("cause")]
        if not made:
            state = await self.read(lambda db: (read_item(db, item_id), read_tasks(db, item_id)))
            made = await self._append(item_id, len(earlier), lambda: decide(*state))
        return " ".join([item_id, *(record.type.removeprefix(BUILTIN_PREFIX) for record in made)])

    async def _append(
        self, item_id: str, after: int, make: Callable[[], Sequence[BoardChanged]]
    ) -> list[Record]:
        try:
            events = make()
        except ValidationError as error:
            raise UsageError(describe(error)) from None
        stream, now = _STREAM + item_id, self.bus.now()
        records = [
            self.bus.codec.to_record(event, stream, seq, now, AttachmentMap(), **self.envelope)
            for seq, event in enumerate(events, after + 1)
        ]
        await self.bus.commit(records)
        return records
