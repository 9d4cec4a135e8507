"""Finds the records that are a key's or a tenant's, though their envelopes do not say so."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from pydantic_core import to_json

from ampere.bus.encoding.record import Record
from ampere.bus.events import builtin
from ampere.bus.events.base import Builtin, Event
from ampere.bus.storage.log import Log
from ampere.propel.spec import AgentSpec
from ampere.runtime.scheduling.owners import key_of, tenant_of

Owns = Callable[[Record], bool]


def scan(log: Log, *types: type[Event]) -> Iterator[Record]:
    after, names = 0, log.codec.registry.names(*types)
    while page := log.read(after, None, names):
        after = page[-1].position
        yield from page


def unhandled(
    log: Log, specs: Sequence[AgentSpec], is_theirs: Owns, is_anothers: Owns
) -> list[Record]:
    """The events and timers that would have started a run of theirs, and start nobody else's."""
    found = {}
    triggers = (kind for spec in specs for kind in spec.triggers if not issubclass(kind, Builtin))
    for record in scan(log, builtin.TimerSet, *triggers) if specs else ():
        if record.payload is None or record.is_request:
            continue
        event = _planned_by(record) if record.is_a(builtin.TimerSet) else record
        takers = {spec: _as_taken_by(spec, event) for spec in specs if event.is_a(spec.triggers)}
        if any(map(is_theirs, takers.values())) and not any(
            is_anothers(run) and not spec.declines(partial(getattr, event, "event"))
            for spec, run in takers.items()
        ):
            found[record.id] = record
    for first in scan(log, builtin.RunStarted) if found else ():  # also of agents unknown here
        if is_anothers(first) and (cause := first.cause or ""):
            fired = log.get(cause) if cause.startswith("fired:") else None
            found.pop(cause, None)
            found.pop((fired and fired.cause) or "", None)
    return list(found.values())


def _planned_by(timer: Record) -> Record:
    data = timer.data or {}
    payload = to_json(data["data"])
    what = {"type": data["type"], "version": data["version"], "payload": payload}
    return replace(timer, **what, _event=None, cause=timer.id, served=False, isolated=False)


def _as_taken_by(spec: AgentSpec, event: Record) -> Record:
    with suppress(Exception):  # an agent's `key` need not cope with what it declines
        return replace(event, key=key_of(spec, event), tenant=tenant_of(spec, event))
    return event


def corrections(log: Log, erasing: Mapping[str, Record]) -> list[Record]:
    """A person's correction copies the situation of the lesson, which may be theirs alone."""
    theirs, others, amended = set(), set(), []
    for record in scan(log, builtin.KnowledgeStored, builtin.OutcomeRecorded):
        data = record.data or {}
        if record.id in erasing:
            theirs.add(data.get("situation"))
        elif "corrects" in data and record.stream.startswith("knowledge:"):
            amended.append(record)
        else:
            others.add(hash(data.get("situation")))  # the texts of a whole log may not fit
    alone = {text for text in theirs if text and hash(text) not in others}
    return [record for record in amended if (record.data or {})["situation"] in alone]
