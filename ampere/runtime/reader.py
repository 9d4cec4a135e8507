"""The half of `Runtime` that only reads."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime
from os import PathLike
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from ampere.bus.encoding.plain import plain
from ampere.bus.encoding.record import CONTROL, RUN, Record
from ampere.bus.events.attachment import AttachmentMap
from ampere.bus.events.base import Event
from ampere.bus.events.messages import Message
from ampere.bus.subscription import Subscription
from ampere.errors import NotFoundError, StorageError, UsageError
from ampere.journal.recording import Recording
from ampere.memory.history import History, Thread, read_history
from ampere.projections.base import Projection
from ampere.projections.questions import Questions
from ampere.projections.runs import (
    FeedbackFilter,
    Runs,
    StatusFilter,
    runs,
    with_feedback,
    with_status,
)
from ampere.projections.spend import Spend, Spending, read_spend
from ampere.projections.trace import EventNote, Trace
from ampere.projections.trace_builder import build_trace, shares
from ampere.runtime.engine import POLL_SECONDS, Engine
from ampere.runtime.history.export import export_run, write_export
from ampere.runtime.memory import Memories
from ampere.runtime.results import Question, Run, read_questions, read_run


def _add_history(trace: Trace, recording: Recording) -> None:
    """The run's own record only names its earlier turns. A damaged one leaves the trace without."""
    with suppress(StorageError):
        recording.earlier_turns()  # now, since a trace may outlive its runtime
        for note in (call for call in trace.calls if isinstance(call, EventNote) and call.data):
            entry = recording.entries.get(note.call)
            if entry and entry.start.type == note.type and entry.conversation:
                note.data = {
                    **(note.data or {}),
                    "messages": plain(entry.messages, AttachmentMap()),
                }


class Reader:
    """Wherever a run's id is taken, enough of its start will do."""

    _open: Engine | None = None

    @property
    def _engine(self) -> Engine:
        if self._open is None:
            raise UsageError("the runtime is not open: use it inside `async with Runtime(...)`")
        return self._open

    async def get(self, run_id: str) -> Run:
        """How a run stands now."""
        run = await self._engine.waiter.find(await self._engine.resolve(run_id))
        if run is None:
            raise NotFoundError(f"there is no run {run_id!r}")
        return self._as_known(run)

    async def runs(
        self,
        *,
        agent: str | None = None,
        status: StatusFilter | None = None,
        limit: int | None = 100,
        tenant: str | None = None,
        feedback: FeedbackFilter | None = None,
    ) -> list[Run]:
        """The latest runs, oldest first.

        `status` is "running", "waiting", "completed", "failed", "cancelled" or "queued".
        `feedback` is "good", "bad", "any" or "none".
        """
        query = (
            runs.select()
            .where(with_feedback(feedback), with_status(status))
            .order_by(runs.c.position.desc())
            .limit(limit)
        )
        for column, wanted in (runs.c.agent, agent), (runs.c.tenant, tenant):
            query = query if wanted is None else query.where(column == wanted)
        log = self._engine.bus.log
        found = await self._engine.projector.read(
            lambda db: [read_run(db, log, row) for row in db.execute(query).all()[::-1]],
            Runs,
            Questions,
        )
        return [run for run in map(self._as_known, found) if run.queued or status != "queued"]

    def _as_known(self, run: Run) -> Run:
        """The log shows a few milliseconds late that a run has begun."""
        consumer = self._engine.consumers.get(run.agent)
        has_begun = consumer and run.status == "running" and run.id in consumer.scheduler.active
        return replace(run, queued=False) if run.queued and has_begun else run

    async def trace(self, run_id: str) -> Trace:
        """Everything a run did, rebuilt from the log."""
        recording = await self._engine.recording(run_id)
        trace = await asyncio.to_thread(
            build_trace, recording, await self._engine.runs_caused_by(recording.id)
        )
        await asyncio.to_thread(_add_history, trace, recording)
        if recording.asks:
            trace.team = await asyncio.to_thread(
                shares, recording.team(self._engine.bus.log.stream)
            )
        return trace

    async def inbox(self, *, tenant: str | None = None) -> list[Question]:
        """The questions that wait for an answer, oldest first."""
        found = await self._engine.projector.read(read_questions, Questions)
        now = self._engine.bus.now()
        found = [q for q in found if tenant in (None, q.tenant)]
        return [q for q in found if q.deadline is None or q.deadline > now]

    async def history(self, agent: str, key: str, *, tenant: str | None = None) -> list[Message]:
        """All that was said between a key and an agent, or the `conversation` of that name."""
        log, thread = self._engine.bus.log, self._thread(agent, key, tenant)
        return await self._engine.projector.read(
            lambda db: list(read_history(db, log, thread, None)), History
        )

    def _thread(self, agent: str, key: str, tenant: str | None) -> Thread:
        consumer = self._engine.consumers.get(agent)
        return Thread(agent, key, tenant, consumer.spec.conversation if consumer else None)

    @property
    def memory(self) -> Memories:
        """Search, add, correct and retract what the agents have learned."""
        return Memories(self._engine)

    async def spend(self, since: date | None = None, *, tenant: str | None = None) -> list[Spend]:
        """What answered model calls have consumed, by day in UTC, agent, model and tenant."""
        first = f"{since:%Y-%m-%d}" if since else ""
        return await self._engine.projector.read(lambda db: read_spend(db, first, tenant), Spending)

    async def query(
        self, projection: type[Projection], statement: sa.Executable
    ) -> list[dict[str, Any]]:
        """Read a projection, once it has caught up with the log."""
        return await self._engine.projector.rows(projection, statement)

    async def rebuild(self, *projections: type[Projection]) -> None:
        """Drop these projections, or all, and build them again from the log."""
        await self._engine.projector.rebuild(*projections)

    async def export(self, run_id: str, path: str | PathLike[str]) -> None:
        """Write a run to a JSON Lines file, for `ampere.testing.replay`."""
        text = await asyncio.to_thread(
            export_run, self._engine.bus.log, await self._engine.resolve(run_id)
        )
        await asyncio.to_thread(write_export, Path(path), text)

    def subscribe(
        self, *types: type[Event], run: str | None = None, forks: bool = False, buffer: int = 1000
    ) -> Subscription:
        """A live view of the records of these types and their subtypes, from now on.

        A reader that is more than `buffer` behind loses the oldest records. `events` loses none.
        """
        return self._engine.bus.subscribe(types, run, buffer, forks=forks)

    async def events(
        self,
        *types: type[Event] | str,
        run: str | None = None,
        agent: str | None = None,
        after: int = 0,
        since: datetime | None = None,
        until: datetime | None = None,
        follow: bool = False,
    ) -> AsyncIterator[Record]:
        """The log after the position `after`, with nothing dropped. `follow` goes on for ever."""
        bus = self._engine.bus
        classes = [kind for kind in types if not isinstance(kind, str)]
        names = [kind for kind in types if isinstance(kind, str)]
        names += bus.codec.registry.names(*classes)
        names = [] if Event in classes else names
        run = run and await self._engine.resolve(run)

        def wanted(record: Record) -> bool:
            return (
                (not names or record.type in names)
                and run in (None, record.run)
                and agent in (None, record.agent)
                and (since is None or record.time >= since)
                and (until is None or record.time < until)
            )

        await bus.refresh()
        if run:  # its own streams spare a scan of the whole log
            head = bus.position
            own = [*await bus.stream(RUN + run), *await bus.stream(CONTROL + run)]
            for record in sorted(own, key=lambda record: record.position):
                if after < record.position <= head and wanted(record):
                    yield record
            after = max(after, head)
        while True:
            head = bus.position
            async for record in bus.read(after, head, names):
                if wanted(record):
                    yield record
            after = max(after, head)
            if not follow:
                return
            await asyncio.sleep(POLL_SECONDS)
            if self._open is None:
                return
            bus.log.continuity.raise_if_broken()
