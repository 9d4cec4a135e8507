"""Removes finished runs from the log, a batch to a commit, and gives back their space."""

import asyncio
import os
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from os import PathLike
from pathlib import Path

import sqlalchemy as sa

from ampere.bus.encoding.record import RUN, Record
from ampere.bus.events import builtin
from ampere.bus.events.attachment import AttachmentMap
from ampere.bus.storage.log import PAGE
from ampere.declarations import duration
from ampere.errors import ConflictError, StorageError, UsageError
from ampere.projections.references import References
from ampere.projections.runs import UNFINISHED, Runs, runs
from ampere.projections.spend import USES, totals
from ampere.projections.timers import Timers
from ampere.runtime.engine import Engine
from ampere.runtime.history.export import export_run
from ampere.runtime.history.lookup import PRUNING, REWRITING, Lookup, locked
from ampere.runtime.history.prunable import Prunable

_STREAM = "pruned:runs"
_A_BATCH = 100  # runs
_SECONDS_BETWEEN = 1, 3600  # a policy's least and most


@dataclass(frozen=True)
class Pruned:
    """How much was removed. `kept` counts, by reason, the runs that were old enough and stay."""

    runs: int = 0
    events: int = 0
    kept: Mapping[str, int] = field(default_factory=dict)


async def prune(
    engine: Engine, older_than: timedelta | str, archive: str | PathLike[str] | None
) -> Pruned:
    try:
        age = duration(older_than)
    except ValueError as error:
        raise UsageError(f"older_than: {error}") from None
    async with locked(engine.bus.log, PRUNING):
        return await _prune(engine, age, archive)


class Policy:
    """Prunes as the configuration says, ten times in each period that runs are kept for."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._last = -float("inf")

    async def prune_if_due(self) -> None:
        engine, (least, most) = self._engine, _SECONDS_BETWEEN
        if (policy := engine.configuration.current.retention) is None:
            return
        age = duration(policy.older_than)
        is_due = time.monotonic() - self._last >= min(max(age.total_seconds() / 10, least), most)
        if is_due and engine.bus.log.locks.acquire(PRUNING):
            self._last = time.monotonic()
            try:
                await _prune(engine, age, policy.archive)
            finally:
                engine.bus.log.locks.release(PRUNING)


async def _prune(engine: Engine, age: timedelta, archive: str | PathLike[str] | None) -> Pruned:
    folder = None if archive is None else Path(archive).expanduser()
    before, needed = engine.bus.now() - age, await engine.projector.needed_types()
    old = sa.select(*runs.c["id", "position", "started"]).order_by(runs.c.position).limit(_A_BATCH)
    old = old.where(runs.c.status.not_in(UNFINISHED), runs.c.position > sa.bindparam("after"))
    after, removed, events, held = {"after": 0}, 0, 0, dict[str, str]()
    while rows := await engine.projector.read(lambda db: db.execute(old, after).all(), Runs):
        if not (ids := [row.id for row in rows if datetime.fromisoformat(row.started) <= before]):
            break
        if not after["after"]:
            for consumer in engine.executed:
                await consumer.save_checkpoint(at_once=True)
        after["after"] = rows[-1].position
        with suppress(ConflictError):  # one was retried meanwhile, so they wait for the next time
            batch = await _prune_batch(engine, ids, before, needed, folder)
            removed, events = removed + len(batch.runs), events + len(batch.records)
            held |= batch.held
    if events:
        await engine.bus.refresh()
        await engine.projector.apply_pruning()
        await asyncio.to_thread(engine.bus.log.shrink)
    return Pruned(removed, events, dict(Counter(held.values())))


async def _prune_batch(
    engine: Engine,
    ids: list[str],
    before: datetime,
    needed: Collection[str] | None,
    folder: Path | None,
) -> Prunable:
    log, now, lookup = engine.bus.log, engine.bus.now(), Lookup(engine)

    def remove(since: int) -> Prunable:
        batch = Prunable(lookup, before, now, needed, engine.consumers)
        batch.add_runs(ids)
        if not batch.runs:
            batch.records.clear()
            return batch
        last = log.last_readable(_STREAM)
        swept, through = last.expect(builtin.RunsPruned).through if last else 0, max(batch.records)
        # A run's last charge is settled just after its end.
        batch.add_bookkeeping(min(swept, batch.runs[0].position), through + PAGE)
        batch.add_attachments()
        if folder:
            _archive(lookup, batch, folder)
        log.remove(list(batch.records.values()), _marks(engine, batch, max(swept, through)), since)
        return batch

    async with locked(log, REWRITING):
        since = await asyncio.to_thread(log.head)
        await engine.projector.read(lambda _: None, References, Timers)
        work = asyncio.ensure_future(asyncio.to_thread(remove, since))
        try:
            return await asyncio.shield(work)
        finally:
            await asyncio.wait([work])  # the locks and the log must outlast it


def _marks(engine: Engine, batch: Prunable, through: int) -> list[Record]:
    """One for each tenant that had spent anything, so that forgetting it can find its totals."""
    bus, uses = engine.bus, defaultdict[str | None, list[Record]](list)
    for record in batch.records.values():
        if record.is_a(USES):
            uses[record.tenant].append(record)
    counts = {"runs": len(batch.runs), "events": len(batch.records), "through": through}
    spend, packed = totals(uses.pop(None, [])), builtin.pack(batch.records)
    events = {None: builtin.RunsPruned(spend=spend, packed=packed, **counts)} | {
        tenant: builtin.RunsPruned(runs=0, events=0, through=through, spend=totals(records))
        for tenant, records in uses.items()
    }
    first = last.seq + 1 if (last := bus.log.last(_STREAM)) else 1
    return [
        bus.codec.to_record(event, _STREAM, seq, bus.now(), AttachmentMap(), tenant=tenant)
        for seq, (tenant, event) in enumerate(events.items(), first)
    ]


def _archive(lookup: Lookup, batch: Prunable, folder: Path) -> None:
    """Each file is on the disk before its run leaves the log."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for first in (record for record in batch.runs if record.payload):
            run = first.run or ""
            about = [r for r in batch.records_of(run) if not r.stream.startswith(RUN)]
            text, path = export_run(lookup.log, run, about), folder / f"{run}.jsonl"
            if path.exists() and f'"position": {first.position},' not in path.read_text("utf-8"):
                path = folder / f"{run}-{first.position}.jsonl"  # its event's id was used again
            with (partial := path.with_suffix(".part")).open("w", encoding="utf-8") as file:
                file.write(text)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        if os.name == "posix":
            os.fsync(descriptor := os.open(folder, os.O_RDONLY))
            os.close(descriptor)
    except OSError as error:
        raise StorageError(f"cannot archive in {folder}: {error.strerror}") from None
