"""Memory from outside a run: searching it, tracing an entry's provenance, and amending it."""

import asyncio
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Literal

import sqlalchemy as sa

from ampere.bus.encoding.record import FEEDBACK, RUN, Record
from ampere.bus.events import builtin
from ampere.bus.events.base import Builtin
from ampere.bus.events.builtin import Memory
from ampere.errors import UsageError
from ampere.journal.recording import Recording
from ampere.memory.episodes import Episodes, outcomes, runs_that_recalled
from ampere.memory.knowledge import Knowledge, entries, is_current, sources, space_of
from ampere.memory.search import Query, as_memory
from ampere.plugins.permissions.grants import checked_subject
from ampere.projections.questions import Questions
from ampere.projections.runs import Runs, runs
from ampere.propel.loop.memory import as_event
from ampere.propel.phases import Lesson
from ampere.relay.model import Caller
from ampere.runtime.engine import Engine
from ampere.runtime.history.lookup import run_of
from ampere.runtime.results import Run, read_run, resolve_row

_EVIDENCE = (builtin.ToolFinished, builtin.QuestionClosed, builtin.ModelReplied)


@dataclass(frozen=True)
class Provenance:
    """An entry, where it came from, and the latest runs that recalled it.

    `sources` has, for each of the last times it was learned, that run's trigger, the results it
    saw and the event that stored it. `note` is the id of its correction, or why it was retracted.
    `twins` are the other current entries in its scope that have the same lesson.
    """

    memory: Memory
    task: str | None
    tags: Sequence[str]
    status: Literal["current", "corrected", "retracted"]
    note: str | None
    corrects: Sequence[str]
    sources: Sequence[Record]
    recalled_by: Sequence[Run]
    twins: Sequence[str] = ()


@dataclass(frozen=True)
class Episode:
    """The outcome of one run."""

    run: str
    agent: str
    key: str | None
    time: datetime
    succeeded: bool
    situation: str
    summary: str
    tenant: str | None = None


class Memories:
    """What the agents have learned, as `runtime.memory`. No permission is checked here."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    async def search(
        self,
        text: str,
        *,
        agent: str | None = None,
        key: str | None = None,
        tags: Sequence[str] = (),
        limit: int = 10,
        tenant: str | None = None,
    ) -> list[Memory]:
        """Rank entries as Recall does.

        It searches every scope, or those where this agent, key or tenant has learned something.
        """
        query = _filtered(
            sa.select(entries.c.space).distinct(), entries, agent=agent, key=key, tenant=tenant
        )
        spaces = await self._engine.projector.read(lambda db: set(db.scalars(query)), Knowledge)
        asked = Query(text, tags, most=limit)
        recalled, _ = await self._engine.services.memory.search(
            asked, spaces, Caller(agent or "ampere")
        )
        return list(recalled.memories)

    async def entries(
        self, agent: str, *, key: str | None = None, tenant: str | None = None
    ) -> list[Memory]:
        """All that an agent now holds in its own scope, or else in that of `key`, oldest first."""
        space = space_of("agent" if key is None else "key", agent, key, tenant)
        query = entries.select().where(entries.c.space == space, is_current)
        return await self._engine.projector.read(
            lambda db: [as_memory(row) for row in db.execute(query.order_by(entries.c.position))],
            Knowledge,
        )

    async def outcomes(
        self,
        text: str = "",
        *,
        agent: str | None = None,
        key: str | None = None,
        succeeded: bool | None = None,
        limit: int | None = 100,
        tenant: str | None = None,
    ) -> list[Episode]:
        """The latest outcomes, oldest first. `text` is a passage that they must contain."""
        query = _filtered(
            outcomes.select(), outcomes, agent=agent, key=key, succeeded=succeeded, tenant=tenant
        )
        whole = outcomes.c.situation + " " + outcomes.c.summary
        query = query.where(whole.icontains(text, autoescape=True))
        query = query.order_by(outcomes.c.position.desc()).limit(limit)
        rows = await self._engine.projector.read(lambda db: db.execute(query).all(), Episodes)
        return [
            Episode(
                r.run,
                r.agent,
                r.key,
                datetime.fromisoformat(r.time),
                r.succeeded,
                r.situation,
                r.summary,
                r.tenant,
            )
            for r in reversed(rows)
        ]

    async def why(self, entry_id: str, *, times: int = 10, recalls: int = 100) -> Provenance:
        """The events behind the last so many `times` that an entry was learned.

        It also gives the runs of its latest `recalls`, with how each ended.
        """
        log, row = self._engine.bus.log, await self._entry(entry_id)
        learned = sa.select(sources.c.event).where(sources.c.entry == row.id)
        learned = learned.order_by(sources.c.position.desc()).limit(times)
        replaced = sa.select(entries.c.id).where(
            entries.c.space == row.space, entries.c.note == row.id
        )
        readers = runs.select().where(runs.c.id.in_(runs_that_recalled(row.id)))
        readers = readers.order_by(runs.c.position.desc()).limit(recalls)

        def read(db: sa.Connection) -> tuple[Sequence[str], Sequence[str], list[Run]]:
            found = [read_run(db, log, reader) for reader in db.execute(readers).all()[::-1]]
            return db.scalars(learned).all()[::-1], db.scalars(replaced).all(), found

        events, corrects, recalled_by = await self._engine.projector.read(
            read, Knowledge, Episodes, Runs, Questions
        )
        trail = await asyncio.to_thread(lambda: [r for e in events for r in self._evidence_for(e)])
        twins = [twin.id for twin in await self._twins(row)]
        facts = row.task, row.tags, row.status, row.note
        return Provenance(as_memory(row), *facts, corrects, trail, recalled_by, twins)

    async def add(
        self, agent: str, lesson: Lesson, *, key: str | None = None, tenant: str | None = None
    ) -> str:
        """Teach an agent something. Returns the entry's id."""
        if lesson.corrects:
            lesson = replace(lesson, corrects=(await self._current(lesson.corrects)).id)
        record = await self._append(as_event(lesson, key, None), agent, key, tenant)
        self._engine.embeds = True
        newest = sa.select(sources.c.entry).where(sources.c.event == record.id)
        return str(await self._engine.projector.read(lambda db: db.scalar(newest), Knowledge))

    async def correct(self, entry_id: str, lesson: str) -> str:
        """Replace an entry's lesson, and drop its facts. Returns the id of the new entry."""
        if not lesson.strip():
            raise UsageError("a correction cannot be blank; to remove the memory, retract it")
        old = await self._current(entry_id)
        new = Lesson(old.situation, lesson, tags=old.tags, scope=old.scope, corrects=old.id)
        return await self.add(old.agent, new, key=_private_key(old), tenant=old.tenant)

    async def retract(self, entry_id: str, reason: str = "", *, twins: bool = False) -> list[str]:
        """Stop an entry from ever being recalled. Its history stays.

        Returns the ids of its twins, which have the same lesson. With `twins`, they go too.
        """
        old = await self._current(entry_id)
        alike = await self._twins(old)
        for entry in [old, *alike] if twins else [old]:
            retracted = builtin.KnowledgeRetracted(entry=entry.id, reason=reason)
            await self._append(retracted, entry.agent, _private_key(entry), entry.tenant)
        return [twin.id for twin in alike]

    async def _twins(self, entry: Any) -> Sequence[Any]:
        query = entries.select().filter_by(space=entry.space, gist=entry.gist)
        query = query.where(is_current, entries.c.id != entry.id).order_by(entries.c.position)
        return await self._engine.projector.read(lambda db: db.execute(query).all(), Knowledge)

    async def _append(
        self, event: Builtin, agent: str, key: str | None, tenant: str | None
    ) -> Record:
        stream = f"knowledge:{secrets.token_hex(10)}"
        return await self._engine.bus.append(
            stream, 1, event, agent=checked_subject(agent), key=key, tenant=tenant
        )

    async def _entry(self, prefix: str) -> Any:
        return await self._engine.projector.read(
            lambda db: resolve_row(db, entries, "memory", prefix), Knowledge
        )

    async def _current(self, prefix: str) -> Any:
        row = await self._entry(prefix)
        if row.status != "current":
            raise UsageError(f"memory {row.id} is already {row.status}")
        return row

    def _evidence_for(self, event_id: str) -> list[Record]:
        log = self._engine.bus.log
        record = log.get(event_id)
        if record and (run_id := run_of(record)) and not log.first(RUN + run_id):  # pruned
            return [*filter(None, [log.get(record.cause or "")]), record]
        if record and record.stream.startswith(FEEDBACK):
            run = Recording.load(log, record.stream.removeprefix(FEEDBACK), 1)
            verdicts = (
                r for r in log.stream(record.stream, 1, record.seq) if r.is_a(builtin.FeedbackGiven)
            )
            return [run.trigger, list(verdicts)[-1], record]
        if record is None or record.run is None:
            return [record] if record else []
        recording = Recording.load(log, record.run, record.seq)
        return [recording.trigger, *(r for r in recording.own if r.is_a(_EVIDENCE)), record]


def _private_key(entry: Any) -> str | None:
    """An amendment to what is shared must outlast the key that first taught it."""
    return str(entry.key) if entry.scope == "key" else None


def _filtered(query: Any, table: sa.Table, **wanted: object) -> Any:
    return query.where(
        *(table.c[name] == value for name, value in wanted.items() if value is not None)
    )
