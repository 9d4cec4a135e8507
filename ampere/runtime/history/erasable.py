"""Finds all that is a key's or a tenant's, also where an envelope does not say so."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import sqlalchemy as sa
from pydantic_core import to_json

from ampere.bus.encoding.record import RUN, Record
from ampere.bus.events import builtin
from ampere.bus.events.base import Builtin
from ampere.bus.events.user_message import UserMessage
from ampere.memory.knowledge import entries, sources, space_of
from ampere.projections.base import rows_at
from ampere.projections.references import unowned
from ampere.propel.spec import AgentSpec
from ampere.runtime.history.lookup import Lookup, run_of
from ampere.runtime.scheduling.owners import key_of, tenant_of
from ampere.runtime.scheduling.timers import fired_stream


class Owner(NamedTuple):
    """A key of one tenant, or of none. With no key, all of the tenant."""

    key: str | None
    tenant: str | None

    def has(self, record: Record) -> bool:
        return record.tenant == self.tenant and self.key in (None, record.key)

    def other_in(self, record: Record) -> str | None:
        """Its key, or else its tenant if that is not this one."""
        return record.key or (record.tenant if record.tenant != self.tenant else None)

    def is_anothers(self, record: Record) -> bool:
        return not self.has(record) and self.other_in(record) is not None

    def erased(self, record: Record) -> Record:
        """The totals of earlier erasures and prunings stay, but are no longer the tenant's."""
        payload = record.payload if record.is_a(builtin.EventsRemoved) else None
        record = replace(record, payload=payload, damaged=False)
        if not self.has(record):
            return record
        return replace(record, key=None, tenant=self.key and self.tenant, tools=None)


class Erasable:
    """Making one blocks."""

    def __init__(self, lookup: Lookup, specs: Sequence[AgentSpec], owner: Owner) -> None:
        self.records: dict[str, Record] = {}
        # All that lose their trigger, each with its key or tenant if that is another.
        self.runs: dict[str, str | None] = {}
        self._lookup, self._log, self._owner = lookup, lookup.log, owner
        self._include_named()
        self._include(self._unhandled(specs))
        self._include_caused()
        self.copies = [*self._corrections(), *lookup.attachments_only_of(self.records.values())]

    def tenants_of_key(self) -> list[str]:
        found = self._lookup.records([("key of a tenant", self._owner.key)])
        return sorted({record.tenant for record in found if record.tenant})

    def _include(self, records: Iterable[Record]) -> None:
        for record in records:
            self.records[record.id] = record
            if record.is_a(builtin.TimerSet):
                self._include(self._log.stream(fired_stream(record.id)))

    def _include_named(self) -> None:
        key, tenant = owner = self._owner
        named = self._lookup.records([("key", tenant, key) if key else ("tenant", tenant)])
        self._include(named := list(filter(owner.has, named)))
        self._include(of_runs := self._lookup.of_runs(filter(None, map(run_of, named))))
        self.runs = {r.run or "": None for r in named if r.stream.startswith(RUN)}
        for cause in {r.cause for r in of_runs if r.stream.startswith(RUN) and r.cause}:
            self._include(self._origins(cause))

    def _origins(self, cause: str) -> list[Record]:
        """A trigger, and the timer that published it. Ampere's own events are not the key's."""
        trigger = self._log.get(cause)
        if trigger is None or (trigger.is_a(Builtin) and not trigger.is_a(builtin.TextOutput)):
            return []
        timer = self._log.get(trigger.cause) if trigger.cause and trigger.run is None else None
        return [trigger, timer] if timer else [trigger]

    def _include_caused(self) -> None:
        """Vectors, and the runs that are nobody else's, which have their triggers' words."""
        new = list(self.records)
        while new:
            before, woken = set(self.records), set()
            for record in self._lookup.records(("cause", cause) for cause in new):
                if record.is_a(builtin.KnowledgeEmbedded):
                    self._include([record])
                elif record.stream.startswith(RUN) and (run := record.run) and run not in self.runs:
                    self.runs[run] = other = self._owner.other_in(record)
                    woken.update([] if other else [run])
            self._include(self._lookup.of_runs(woken))
            new = [name for name in self.records if name not in before]

    def _unhandled(self, specs: Sequence[AgentSpec]) -> list[Record]:
        """Events and timers that would have started a run of theirs, and start nobody else's."""
        owner, names, found = self._owner, self._log.codec.registry.names, []
        naming = (
            s
            for s in specs
            if {"key", "tenant"} & s.overridden or issubclass(UserMessage, s.triggers)
        )
        types = list({name for spec in naming for name in names(*spec.triggers)})
        rows = self._lookup.query(lambda db: rows_at(db, unowned.c.type, types))
        for record in self._log.at([row.position for row in rows]):
            if record.payload is None:
                continue
            event = _planned_by(record) if record.is_a(builtin.TimerSet) else record
            takers = {
                spec: _as_taken_by(spec, event) for spec in specs if event.is_a(spec.triggers)
            }
            if any(map(owner.has, takers.values())) and not any(
                owner.is_anothers(run) and not spec.declines(partial(getattr, event, "event"))
                for spec, run in takers.items()
            ):
                found.append(record)
        return [record for record in found if not self._started_anothers(record)]

    def _started_anothers(self, record: Record) -> bool:
        """Also of an agent that is unknown here."""
        fired = self._log.stream(fired_stream(record.id)) if record.is_a(builtin.TimerSet) else ()
        caused = self._lookup.records(("cause", it.id) for it in (record, *fired))
        return any(it.run and self._owner.is_anothers(it) for it in caused)

    def _corrections(self) -> list[Record]:
        """A person's correction copies the situation of the lesson, which may be theirs alone."""
        learned = builtin.KnowledgeStored, builtin.OutcomeRecorded
        texts = {(r.data or {}).get("situation") for r in self.records.values() if r.is_a(learned)}
        found = self._lookup.records(("correction", text) for text in texts if text)
        amended = {r.id: r for r in found if r.payload and r.id not in self.records}
        alone = [r for r in amended.values() if self._sources_of(r) <= {*self.records, *amended}]
        vectors = self._lookup.records(("cause", record.id) for record in alone)
        return [*(r for r in vectors if r.is_a(builtin.KnowledgeEmbedded)), *alone]

    def _sources_of(self, correction: Record) -> set[str]:
        event = correction.expect(builtin.KnowledgeStored)
        space = space_of(event.scope, correction.agent, correction.key, correction.tenant)
        query = sa.select(sources.c.event).join(entries, entries.c.id == sources.c.entry)
        query = query.where(entries.c.space == space, entries.c.situation == event.situation)
        return self._lookup.query(lambda db: set(db.scalars(query)))


def _planned_by(timer: Record) -> Record:
    data = timer.data or {}
    payload = to_json(data["data"])
    what = {"type": data["type"], "version": data["version"], "payload": payload}
    return replace(timer, **what, _event=None, cause=timer.id, served=False, isolated=False)


def _as_taken_by(spec: AgentSpec, event: Record) -> Record:
    with suppress(Exception):  # an agent's `key` need not cope with what it declines
        return replace(event, key=key_of(spec, event), tenant=tenant_of(spec, event))
    return event
