"""Carries on a failed run, in its own stream. It needs no code, so any process may ask for it."""

from collections.abc import Sequence
from contextlib import suppress

import sqlalchemy as sa

from ampere.bus.events import builtin
from ampere.errors import ConflictError, UsageError
from ampere.journal.recording import Recording
from ampere.journal.rewind import calls_to_discard
from ampere.journal.writer import RunWriter
from ampere.projections.run_summaries import RunSummaries, summaries
from ampere.projections.runs import UNFINISHED, Runs, runs
from ampere.projections.trace_builder import status_of
from ampere.runtime.engine import Engine
from ampere.runtime.scheduling.execution import commit

_askers = runs.alias()
_failed = (
    sa.select(runs.c.id, runs.c.asker)
    .select_from(
        runs.join(summaries, summaries.c.run == runs.c.id).outerjoin(
            _askers, _askers.c.id == runs.c.asker
        )
    )
    .where(runs.c.status == "failed", runs.c.fork_of.is_(None), runs.c.joined.is_(None))
    .where(runs.c.asker.is_(None) | (_askers.c.status == "failed"))
    .order_by(runs.c.position)
)


async def failed_runs(engine: Engine, *conditions: sa.ColumnElement[bool]) -> Sequence[str]:
    """Those to retry in bulk, oldest first.

    An asked run is left out if its asker went on without it, or is listed and will retry it.
    """
    query = _failed.where(*conditions)
    rows = await engine.projector.read(lambda db: db.execute(query).all(), Runs, RunSummaries)
    listed = {row.id for row in rows}
    return [row.id for row in rows if row.asker not in listed]


async def start_retry(engine: Engine, run_id: str, at: str | None = None) -> str:
    """Returns the run's whole id, once the retry is stored. Asking twice starts it once."""
    retries = None
    while True:
        recording = await engine.recording(run_id)
        if retries not in (None, recording.retries):  # another process has just done it
            return recording.id
        retries = recording.retries
        if await _is_rechecked(engine, recording):
            await engine.waiter.wait(recording.id)
            continue
        if not await check_retry(engine, recording, at):
            await _end_outage_wait(engine, recording)
            return recording.id
        with suppress(ConflictError):
            await _append_retry(engine, recording, at)
            return recording.id


async def _is_rechecked(engine: Engine, recording: Recording) -> bool:
    """A runtime that has just opened tries its code on each run that waits for code."""
    rests = [r for r in recording.own if r.is_a((builtin.RunWaiting, builtin.RunRetried))]
    if recording.ended or not rests or (rests[-1].data or {}).get("waits_for") != "code":
        return False
    consumer = engine.consumers.get(recording.started.agent or "")
    if consumer and consumer.scheduler.is_busy_with(recording.id):
        return True
    run = await engine.waiter.find(recording.id)
    return (
        status_of(recording)[0] == "running" and run is not None and await engine.has_executor(run)
    )


async def check_retry(engine: Engine, recording: Recording, at: str | None) -> bool:
    """Raises `UsageError` if it cannot be retried. Returns false if it is on its way already."""
    run, (status, reason) = recording.id, status_of(recording)
    waits_for = (recording.own[-1].data or {}).get("waits_for")
    if recording.started.fork:
        raise UsageError(
            f"run {run} is a fork, which wakes nobody; retry the run that it came from"
        )
    recording.check_whole()
    if waits_for == "code" and at is None:
        point = recording.own[-1].expect(builtin.RunWaiting).diverged_at
        raise UsageError(f"run {run} waits for code; name a call to go on from, such as {point}")
    if status in UNFINISHED and at is None and (recording.retries or waits_for == "provider"):
        return False
    if status != "failed" and waits_for != "code":
        raise UsageError(f"run {run} is {status}, and only a failed run can be retried")
    if recording.joined:
        raise UsageError(f"run {run} joined run {recording.joined}; retry that one")
    if not recording.entries:
        raise UsageError(f"run {run} failed before it began ({reason}); publish its event again")
    if recording.cancel_reason:
        raise UsageError(f"run {run} was cancelled as it failed")
    if at:
        recording.checked_point(at, "retried")
    if status == "failed" and (later := await _would_supersede(engine, recording)):
        raise UsageError(f"run {run} would supersede run {later}, which has not ended")
    return True


async def _would_supersede(engine: Engine, recording: Recording) -> str | None:
    agent, key = recording.started.agent or "", recording.started.key
    if agent not in engine.consumers or engine.consumers[agent].spec.agent.overlap != "supersede":
        return None
    theirs = sa.select(runs.c.id).filter_by(
        agent=agent, key=key, fork_of=None, tenant=recording.started.tenant
    )
    query = theirs.where(runs.c.status.in_(UNFINISHED), runs.c.id != recording.id)
    later: str | None = await engine.projector.read(lambda db: db.scalar(query.limit(1)), Runs)
    return later


async def _append_retry(engine: Engine, recording: Recording, at: str | None) -> None:
    discarded, writer = calls_to_discard(recording, at), RunWriter(engine.bus, recording)
    if not recording.ended:
        writer.abandon("the run was retried", set(discarded).__contains__)
        await engine.services.child_runs.cancel_abandoned(recording)
    writer.append(builtin.RunRetried(discarded=tuple(discarded), at=at))
    await commit(writer)
    await engine.controls.wake_askers(recording)


async def _end_outage_wait(engine: Engine, recording: Recording) -> None:
    if "until" in (recording.own[-1].data or {}):
        await engine.controls.send(recording.id, builtin.WaitEnded(), cause=recording.own[-1].id)
