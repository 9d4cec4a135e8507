"""Fires timers, times questions out and ends waits. Any process may try; one append wins."""

import asyncio
import math
import secrets
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from pydantic_core import to_json

from ampere.bus.bus import Bus
from ampere.bus.encoding.api_keys import HIDDEN
from ampere.bus.encoding.record import Record
from ampere.bus.events import builtin
from ampere.bus.events.attachment import AttachmentMap
from ampere.bus.events.base import Event
from ampere.bus.timers import next_due
from ampere.errors import ConflictError
from ampere.journal.call_ids import derive_id
from ampere.projections.projector import Projector
from ampere.projections.questions import Questions, is_open, questions
from ampere.projections.runs import Runs, runs
from ampere.projections.timers import Timers, timers
from ampere.runtime.scheduling.controls import Controls

_BATCH = 100


def fired_stream(set_by: str) -> str:
    return f"fired:{derive_id(set_by)}"


class TimerService:
    def __init__(self, bus: Bus, projector: Projector, controls: Controls) -> None:
        self._bus = bus
        self._projector = projector
        self._controls = controls
        self._next_due = -math.inf  # nothing falls due before this
        self.ticking = asyncio.Lock()
        timed = builtin.TimerSet, builtin.TimerFired, builtin.QuestionAsked, builtin.RunWaiting
        bus.listen(timed, self._on_record)

    async def schedule(self, planned: builtin.TimerSet) -> str:
        await self._append(planned)
        return planned.name

    async def unschedule(self, name: str) -> None:
        async with self.ticking:
            await self.cancel(name)

    async def pending(self) -> dict[str, datetime]:
        query = sa.select(*timers.c["name", "due"]).order_by(timers.c.due)
        rows = await self._projector.read(lambda db: db.execute(query).all(), Timers)
        return {row.name: datetime.fromtimestamp(row.due, UTC) for row in rows}

    async def cancel(self, name: str) -> None:
        await self._append(builtin.TimerCancelled(name=name))

    async def _append(self, event: Event, **envelope: Any) -> None:
        """In a new stream, since the ids of runs follow from its id, and must not recur."""
        await self._bus.append(f"timer:{secrets.token_hex(10)}", 1, event, **envelope)

    @property
    def seconds_to_next(self) -> float:
        return self._next_due - self._bus.now().timestamp()

    async def tick(self) -> None:
        async with self.ticking:
            if self.seconds_to_next > 0:
                return
            self._next_due = math.inf
            try:
                await self._act_on_due()
            except BaseException:
                self._next_due = -math.inf
                raise

    async def _act_on_due(self) -> None:
        now = self._bus.now()

        def read(db: sa.Connection) -> tuple[list[Any], list[Any], list[Any]]:
            timed = questions.select().where(is_open, questions.c.deadline.is_not(None))
            waits = runs.select().where(runs.c.status == "waiting", runs.c.due.is_not(None))
            return (
                list(db.execute(timers.select().order_by(timers.c.due).limit(_BATCH))),
                list(db.execute(timed.order_by(questions.c.deadline).limit(_BATCH))),
                list(db.execute(waits.order_by(runs.c.due).limit(_BATCH))),
            )

        upcoming, asked, waiting = await self._projector.read(read, Timers, Questions, Runs)
        # What is acted on counts too, so the next tick looks beyond this batch.
        self._expect(*(row.due for row in (*upcoming, *waiting)), *(row.deadline for row in asked))
        await asyncio.gather(
            *(self._fire(row, now) for row in upcoming if row.due <= now.timestamp()),
            *(self._controls.time_out(row) for row in asked if row.deadline <= now.timestamp()),
            *(
                self._controls.send(row.id, builtin.WaitEnded(), cause=row.wait)
                for row in waiting
                if row.due <= now.timestamp()
            ),
        )

    async def _fire(self, row: Any, now: datetime) -> None:
        codec, planned = self._bus.codec, await self._timer_set_by(row.set_by)
        if planned is None:
            await self.cancel(row.name)
            return
        due = next_due(planned, datetime.fromtimestamp(row.due, UTC), now)
        stream, seq = fired_stream(row.set_by), 2 * row.fired + 1
        fired = builtin.TimerFired(name=planned.name, next_due=due)
        # The event goes out as data, since this process need not know its class.
        event = Record(
            stream, seq + 1, planned.type, planned.version, now, to_json(planned.data), codec
        )
        event.cause, event.key, event.tenant = row.set_by, row.key, row.tenant
        event.hidden = HIDDEN.encode() in (event.payload or b"")
        mark = codec.to_record(fired, stream, seq, now, AttachmentMap(), cause=row.set_by)
        try:
            await self._bus.commit([mark, event])
        except ConflictError:
            theirs = await asyncio.to_thread(self._bus.log.get, mark.id)
            if not (theirs and theirs.payload):  # damage hides that firing, so it is set anew
                await self.cancel(row.name)
                if due and await self._timer_set_by(row.set_by):
                    await self._append(
                        planned.model_copy(update={"due": due}), key=row.key, tenant=row.tenant
                    )

    async def _timer_set_by(self, event_id: str) -> builtin.TimerSet | None:
        record = await asyncio.to_thread(self._bus.log.get, event_id)
        return record.expect(builtin.TimerSet) if record and record.payload else None

    def _on_record(self, record: Record) -> None:
        match record.event:
            case (
                builtin.TimerSet(due=datetime() as due)
                | builtin.TimerFired(next_due=datetime() as due)
                | builtin.QuestionAsked(deadline=datetime() as due)
                | builtin.RunWaiting(until=datetime() as due)
            ):
                self._expect(due.timestamp())

    def _expect(self, *moments: float) -> None:
        self._next_due = min((self._next_due, *moments))
