"""Finds the records that are a key's or a tenant's, though their envelopes do not say so."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from pydantic_core import to_json

from ampere.bus.encoding.record import RUN, Record
from ampere.bus.events import builtin
from ampere.bus.events.base import Builtin, Event
from ampere.bus.events.user_message import UserMessage
from ampere.bus.storage.log import Log
from ampere.journal.call_ids import run_id_for
from ampere.propel.spec import AgentSpec
from ampere.runtime.scheduling.owners import key_of, tenant_of


def scan(log: Log, *types: type[Event]) -> Iterator[Record]:
    after, names = 0, log.codec.registry.names(*types)
    while page := log.read(after, None, names):
        after = page[-1].position
        yield from page


def unhandled(
    log: Log, specs: Sequence[AgentSpec], is_theirs: Callable[[Record], bool]
) -> Iterator[Record]:
    """The events and timers that would have started a run of theirs, and have not."""
    log.codec.registry.add(UserMessage)
    triggers = (kind for spec in specs for kind in spec.triggers if not issubclass(kind, Builtin))
    for record in scan(log, builtin.TimerSet, UserMessage, *triggers):
        if record.payload is None or record.is_request:
            continue
        event = _planned_by(record) if record.is_a(builtin.TimerSet) else record
        takers = [spec for spec in specs if event.is_a(spec.triggers)]
        if not takers and event.is_a(UserMessage) and not event.is_chat:
            is_found = is_theirs(replace(event, key=(event.data or {}).get("thread")))
        else:
            is_found = any(
                is_theirs(_as_taken_by(spec, event))
                and not log.last(RUN + run_id_for(spec.name, record.id))
                for spec in takers
            )
        if is_found:
            yield record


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
