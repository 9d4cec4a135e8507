"""Erases one key. This is the only rewrite that a log ever sees."""

import asyncio
import secrets
from dataclasses import dataclass

from ampere.bus import builtin
from ampere.bus.attachment import Mentioned
from ampere.bus.event import Builtin
from ampere.bus.log import PAGE, Log
from ampere.bus.record import ATTACHMENT, CONTROL, RUN, Record
from ampere.errors import UsageError
from ampere.journal.calls import derive_id
from ampere.memory.knowledge import entry_id
from ampere.projections.spend import USES, totals
from ampere.runtime.engine import Engine

_FOLLOWERS = (builtin.RunStarted, builtin.KnowledgeEmbedded, builtin.KnowledgeRetracted)


@dataclass(frozen=True)
class Forgotten:
    """How much was erased."""

    runs: int
    events: int
    attachments: int


async def forget(engine: Engine, key: str) -> Forgotten:
    """Each step can be repeated, so forgetting again completes an attempt that was cut short."""
    if not key:
        raise UsageError("a key cannot be empty")
    bus = engine.bus
    while True:
        doomed, unfinished = await asyncio.to_thread(_find, bus.log, key)
        if not unfinished:
            break
        for run_id in reversed(unfinished):  # the last first, so that none takes its turn
            if run := await engine.find(run_id):
                await engine.cancel(run, "a key was forgotten")
    files = await asyncio.to_thread(_attachments_only_of, bus.log, doomed)
    records = [record for record in doomed.values() if record.payload is not None]
    done = Forgotten(sum(r.is_a(builtin.RunStarted) for r in records), len(records), len(files))
    note = builtin.KeyForgotten(
        digest=derive_id(key), spend=totals([r for r in records if r.is_a(USES)]), **vars(done)
    )
    mark = bus.codec.record(note, f"forgotten:{secrets.token_hex(10)}", 1, bus.now(), Mentioned())
    await asyncio.to_thread(bus.log.erase, [*records, *files], key, mark)
    await engine.projector.wipe()
    await asyncio.to_thread(bus.log.scrub)
    await bus.refresh()
    return done


def _find(log: Log, key: str) -> tuple[dict[str, Record], list[str]]:
    """What is to be erased, by id, and the runs that must be stopped first."""
    doomed = {record.id: record for record in log.holding("key", key) if record.key == key}
    runs = {r.run: r for r in doomed.values() if r.is_a(builtin.RunStarted)}
    for first in runs.values():
        doomed |= {source.id: source for source in _origins(log, first)}
    memories = set(map(entry_id, doomed.values()))
    after, types = 0, log.codec.registry.names(*_FOLLOWERS)
    while page := log.read(after, None, types, PAGE):
        after = page[-1].position
        for record in page:
            if not record.is_a(builtin.RunStarted):
                if (record.data or {}).get("entry") in memories:
                    doomed[record.id] = record
            elif record.cause in doomed:
                runs[record.run] = record
                # A run with no key, woken by this key's event, holds that event's words.
                if record.key is None:
                    for own in (*log.stream(record.stream), *log.stream(f"{CONTROL}{record.run}")):
                        doomed[own.id] = own
                        memories.add(entry_id(own))
    ends = (log.last(f"{RUN}{run}") for run in runs)
    return doomed, [end.run or "" for end in ends if end and not end.is_a(builtin.RunEnded)]


def _origins(log: Log, first: Record) -> list[Record]:
    """A run's trigger, and the timer that published it. Ampere's own events are not the key's."""
    trigger = log.get(first.cause or "")
    if trigger is None or (trigger.is_a(Builtin) and not trigger.is_a(builtin.TextOutput)):
        return []
    timer = log.get(trigger.cause) if trigger.cause and trigger.run is None else None
    return [trigger, timer] if timer else [trigger]


def _attachments_only_of(log: Log, doomed: dict[str, Record]) -> list[Record]:
    digests = {digest for record in doomed.values() for digest in record.attachments}
    for record in log.holding("sha256") if digests else ():
        if record.id not in doomed:
            digests.difference_update(record.attachments)
    return [r for digest in digests for r in log.stream(ATTACHMENT + digest) if r.payload]
