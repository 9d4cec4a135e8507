"""Erases one key or tenant, a few runs to a commit."""

import asyncio
import secrets
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ampere.bus.encoding.record import RUN, Record
from ampere.bus.events import builtin
from ampere.bus.events.attachment import AttachmentMap
from ampere.errors import UsageError
from ampere.journal.call_ids import derive_id
from ampere.memory.knowledge import Knowledge
from ampere.projections.base import rows_at
from ampere.projections.references import References
from ampere.projections.spend import USES, totals
from ampere.projections.timers import Timers, timer_name, timers
from ampere.runtime.engine import Engine
from ampere.runtime.history.erasable import Erasable, Owner
from ampere.runtime.history.lookup import REWRITING, Lookup, locked, run_of

_MOST_ROUNDS = 3
_A_COMMIT = 2000  # events


@dataclass(frozen=True)
class Forgotten:
    """How much was erased. Runs of `other_keys` were woken by it, and keep what they saw."""

    runs: int
    events: int
    attachments: int
    other_keys: Sequence[str]


async def forget(
    engine: Engine, key: str | None, tenant: str | None, *, compact: bool
) -> Forgotten:
    """Each step can be repeated, so forgetting again completes an attempt that was cut short."""
    if key == "" or tenant == "" or not (key or tenant):
        raise UsageError("name a key or a tenant to forget; neither can be empty")
    owner, log = Owner(key, tenant), engine.bus.log
    erased: list[Record] = []
    other_keys: set[str] = set()

    def holds_text(record: Record) -> bool:
        has_payload = record.damaged or (record.payload and not record.is_a(builtin.EventsRemoved))
        return bool(has_payload or (not key and owner.has(record)))

    async with locked(log, REWRITING):
        # A run that begins meanwhile may recall the old text, so look again afterwards.
        for round_ in range(_MOST_ROUNDS):
            since = await asyncio.to_thread(log.head)
            found = await _stop_runs(engine, owner)
            if not (tenant or found.records or round_) and (
                tenants := await asyncio.to_thread(found.tenants_of_key)
            ):
                raise UsageError(f"that key belongs to a tenant; name it: {', '.join(tenants[:5])}")
            records = list(filter(holds_text, found.records.values()))
            if round_ and not records:
                break
            other_keys.update(other for other in found.runs.values() if other)
            copies = list(filter(holds_text, found.copies))
            async with engine.timers.ticking:
                await _keep_cancelled(engine, records)
                for batch in _batches(owner, copies, records):
                    await _erase(engine, owner, batch, since)
            erased += [*copies, *records]
    await engine.bus.refresh()
    await asyncio.to_thread(log.scrub, compact=compact)
    await engine.projector.apply_erasures(compact=compact)
    return Forgotten(**_counts(erased), other_keys=sorted(other_keys))


async def _stop_runs(engine: Engine, owner: Owner) -> Erasable:
    log, specs = engine.bus.log, [consumer.spec for consumer in engine.consumers.values()]

    def unfinished(found: Erasable) -> list[str]:
        ours = {
            record.stream: record
            for record in sorted(found.records.values(), key=lambda r: r.seq)
            if record.run
        }
        ends = (
            log.last(RUN + run) if other else ours.get(RUN + run)
            for run, other in found.runs.items()
        )
        return [end.run or "" for end in ends if end and not end.is_a(builtin.RunEnded)]

    while True:
        await engine.projector.read(lambda _: None, References, Knowledge)
        found = await asyncio.to_thread(Erasable, Lookup(engine), specs, owner)
        runs = [await engine.waiter.find(it) for it in await asyncio.to_thread(unfinished, found)]
        if not any(runs):  # what is left of a pruned run has no ending
            return found
        for run in filter(None, reversed(runs)):  # the last first, so that none takes its turn
            await engine.cancel(run, "a key was forgotten")


async def _keep_cancelled(engine: Engine, records: Sequence[Record]) -> None:
    """Or a rebuild would bring back a timer that one of these had cancelled or replaced."""
    kinds = builtin.TimerSet, builtin.TimerCancelled
    names = {timer_name(record) for record in records if record.payload and record.is_a(kinds)}
    if not names:
        return
    erasing, lookup = {record.position for record in records}, Lookup(engine)
    live = await engine.projector.read(lambda db: rows_at(db, timers.c.name, list(names)), Timers)
    names -= {row.name for row in live if row.position not in erasing}
    others = await asyncio.to_thread(lookup.records, [("timer", name) for name in names])
    for name in {timer_name(r) for r in others if r.is_a(kinds[0]) and r.position not in erasing}:
        await engine.timers.cancel(name)


def _batches(owner: Owner, copies: list[Record], records: list[Record]) -> Iterator[list[Record]]:
    """A run stays together. Whatever leads to another record goes after it, to find it again."""
    groups = defaultdict(list)
    for record in records:
        groups[run_of(record) or record.id].append(record)
    in_order = sorted(groups.values(), key=lambda its: (any(map(owner.has, its)), -its[0].position))
    batch = list(copies)
    for group in in_order:
        if len(batch) >= _A_COMMIT:
            yield batch
            batch = []
        batch += group
    yield batch


async def _erase(engine: Engine, owner: Owner, records: list[Record], since: int) -> None:
    bus = engine.bus
    note = builtin.KeyForgotten(
        digest=derive_id(*filter(None, owner)),
        spend=totals([record for record in records if record.is_a(USES)]),
        packed=builtin.pack(record.position for record in records),
        **_counts(records),
    )
    stream, tenant = f"forgotten:{secrets.token_hex(10)}", owner.key and owner.tenant
    mark = bus.codec.to_record(note, stream, 1, bus.now(), AttachmentMap(), tenant=tenant)
    await asyncio.to_thread(bus.log.erase, [*map(owner.erased, records)], mark, since)


def _counts(records: Sequence[Record]) -> dict[str, int]:
    files = sum(record.is_a(builtin.AttachmentStored) for record in records)
    runs = sum(record.is_a(builtin.RunStarted) for record in records)
    return {"runs": runs, "events": len(records) - files, "attachments": files}
