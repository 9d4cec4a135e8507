"""Erases one key or tenant. This is the only rewrite that a log ever sees."""

import asyncio
import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ampere.bus.encoding.record import ATTACHMENT, CONTROL, FEEDBACK, RUN, Record
from ampere.bus.events import builtin
from ampere.bus.events.attachment import AttachmentMap
from ampere.bus.events.base import Builtin
from ampere.bus.storage.log import Log
from ampere.errors import UsageError
from ampere.journal.call_ids import derive_id
from ampere.projections.spend import USES, totals
from ampere.projections.timers import Timers, timers
from ampere.propel.spec import AgentSpec
from ampere.runtime.engine import Engine
from ampere.runtime.history.unlabelled import corrections, scan, unhandled
from ampere.runtime.scheduling.timers import fired_stream

_MOST_ROUNDS = 3


@dataclass(frozen=True)
class Forgotten:
    """How much was erased. Runs of `other_keys` were woken by it, and keep what they saw."""

    runs: int
    events: int
    attachments: int
    other_keys: Sequence[str]


@dataclass
class _ToErase:
    records: dict[str, Record] = field(default_factory=dict)
    # All that lose their trigger, each with its key or tenant if that is another.
    runs: dict[str, str | None] = field(default_factory=dict)
    tenants: list[str] = field(default_factory=list)  # that have a key of this name


class _Whose(NamedTuple):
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
        """An earlier erasure's totals stay, but are no longer the tenant's."""
        payload = record.payload if record.is_a(builtin.KeyForgotten) else None
        if not self.has(record):
            return replace(record, payload=payload)
        return replace(
            record, payload=payload, key=None, tenant=self.key and self.tenant, tools=None
        )


async def forget(engine: Engine, key: str | None, tenant: str | None) -> Forgotten:
    """Each step can be repeated, so forgetting again completes an attempt that was cut short."""
    if key == "" or tenant == "" or not (key or tenant):
        raise UsageError("name a key or a tenant to forget; neither can be empty")
    whose = _Whose(key, tenant)
    erased: list[Record] = []
    other_keys: set[str] = set()
    # A run that begins meanwhile may recall the old text, so look again afterwards.
    for round_ in range(_MOST_ROUNDS):
        found = await _stop_runs(engine, whose)
        if found.tenants and not (tenant or found.records or round_):
            raise UsageError(
                f"that key belongs to a tenant; name it: {', '.join(found.tenants[:5])}"
            )
        records = [r for r in found.records.values() if r.payload or (not key and whose.has(r))]
        if round_ and not records:
            break
        other_keys.update(other for other in found.runs.values() if other)
        records += await asyncio.to_thread(_attachments_only_of, engine.bus.log, found.records)
        await _erase(engine, whose, records)
        erased += records
    await asyncio.to_thread(engine.bus.log.scrub)
    return Forgotten(**_counts(erased), other_keys=sorted(other_keys))


async def _stop_runs(engine: Engine, whose: _Whose) -> _ToErase:
    log, specs = engine.bus.log, [consumer.spec for consumer in engine.consumers.values()]

    def unfinished(found: _ToErase) -> list[str]:
        ends = (log.last(RUN + run) for run in found.runs)
        return [end.run or "" for end in ends if end and not end.is_a(builtin.RunEnded)]

    while True:
        found = await asyncio.to_thread(_find, log, specs, whose)
        if not (running := await asyncio.to_thread(unfinished, found)):
            return found
        for run_id in reversed(running):  # the last first, so that none takes its turn
            if run := await engine.waiter.find(run_id):
                await engine.cancel(run, "a key was forgotten")


async def _erase(engine: Engine, whose: _Whose, records: list[Record]) -> None:
    async def live_timers() -> dict[str, str]:
        return {
            r["set_by"]: r["name"] for r in await engine.projector.rows(Timers, timers.select())
        }

    bus, spend = engine.bus, totals([record for record in records if record.is_a(USES)])
    note = builtin.KeyForgotten(
        digest=derive_id(*filter(None, whose)), spend=spend, **_counts(records)
    )
    mark = bus.codec.to_record(
        note,
        f"forgotten:{secrets.token_hex(10)}",
        1,
        bus.now(),
        AttachmentMap(),
        tenant=whose.key and whose.tenant,
    )
    async with engine.timers.ticking:
        before, position = await live_timers(), await asyncio.to_thread(bus.log.head)
        await asyncio.to_thread(bus.log.erase, [*map(whose.erased, records)], mark)
        await engine.projector.wipe()
        for set_by, name in (await live_timers()).items():
            setting = await asyncio.to_thread(bus.log.get, set_by)
            if set_by not in before and setting and setting.position <= position:
                await engine.timers.cancel(name)  # what had cancelled it is erased
    await bus.refresh()


def _counts(records: Sequence[Record]) -> dict[str, int]:
    files = sum(record.is_a(builtin.AttachmentStored) for record in records)
    runs = sum(record.is_a(builtin.RunStarted) for record in records)
    return {"runs": runs, "events": len(records) - files, "attachments": files}


def _find(log: Log, specs: Sequence[AgentSpec], whose: _Whose) -> _ToErase:
    found = _ToErase()

    def include(records: Iterable[Record]) -> None:
        for record in records:
            found.records[record.id] = record
            if record.is_a(builtin.TimerSet):
                include(log.stream(fired_stream(record.id)))

    named = log.containing(*(("key", whose.key) if whose.key else ("tenant", whose.tenant)))
    include(filter(whose.has, named))
    found.tenants = sorted({r.tenant for r in named if r.tenant and r.key == whose.key})
    for first in [record for record in found.records.values() if record.is_a(builtin.RunStarted)]:
        found.runs[first.run or ""] = None
        include(_origins(log, first))
    include(unhandled(log, specs, whose.has, whose.is_anothers))
    for record in scan(log, builtin.RunStarted):
        if record.cause in found.records and (run := record.run):
            found.runs[run] = None if whose.has(record) else whose.other_in(record)
            if not whose.other_in(record):  # it is nobody else's, and has its trigger's words
                for prefix in RUN, CONTROL, FEEDBACK:
                    include(log.stream(prefix + run))
    include(corrections(log, found.records))
    include(r for r in scan(log, builtin.KnowledgeEmbedded) if r.cause in found.records)
    return found


def _origins(log: Log, first: Record) -> list[Record]:
    """A run's trigger, and the timer that published it. Ampere's own events are not the key's."""
    trigger = log.get(first.cause or "")
    if trigger is None or (trigger.is_a(Builtin) and not trigger.is_a(builtin.TextOutput)):
        return []
    timer = log.get(trigger.cause) if trigger.cause and trigger.run is None else None
    return [trigger, timer] if timer else [trigger]


def _attachments_only_of(log: Log, erasing: dict[str, Record]) -> list[Record]:
    digests = {digest for record in erasing.values() for digest in record.attachments}
    for record in log.containing("sha256") if digests else ():
        if record.id not in erasing:
            digests.difference_update(record.attachments)
    return [r for digest in digests for r in log.stream(ATTACHMENT + digest) if r.payload]
