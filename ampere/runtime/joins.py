"""The runtime's side of `overlap = "join"`. `propel/joins.py` says how it works."""

import asyncio

import sqlalchemy as sa

from ampere.bus.encoding.record import CONTROL, RUN, Record
from ampere.bus.events import builtin
from ampere.journal.recording import Recording, verdict_cause
from ampere.projections.runs import UNFINISHED, Runs, one_run, runs
from ampere.runtime.engine import POLL_SECONDS, Engine

_MOST_POLLS = 80


class JoinManager:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    async def behind(self, run: Recording) -> list[tuple[str, Record]]:
        engine, first = self._engine, run.started
        await self._let_arrivals_begin(first.agent or "")
        theirs = sa.select(runs.c.id).filter_by(
            agent=first.agent, key=first.key, tenant=first.tenant
        )
        query = theirs.filter_by(asker=None, fork_of=None, joined=None).order_by(runs.c.queued)
        query = query.where(runs.c.status.in_(UNFINISHED), runs.c.id != run.id)
        found = await engine.projector.read(lambda db: db.scalars(query).all(), Runs)
        return await asyncio.to_thread(self._not_begun, list(found)) if found else []

    async def _let_arrivals_begin(self, agent: str) -> None:
        """A message that has been acknowledged may not have its run yet."""
        await self._engine.bus.refresh()
        unclaimed = self._engine.consumer(agent).scheduler.unclaimed
        arrived = set(unclaimed)
        for _ in range(_MOST_POLLS):
            if arrived.isdisjoint(unclaimed):
                return
            await self._engine.bus.refresh()
            if not arrived.isdisjoint(unclaimed):
                await asyncio.sleep(POLL_SECONDS)

    def _not_begun(self, ids: list[str]) -> list[tuple[str, Record]]:
        log, found = self._engine.bus.log, []
        for run in ids:
            own = log.stream(RUN + run)
            if not (any(record.call for record in own) or log.last(CONTROL + run)):
                trigger = log.get(own[0].cause or "")
                found += [(run, trigger)] if trigger and trigger.payload else []
        return found

    async def ending_if_joined(self, run: Recording) -> builtin.RunEnded | None:
        def read(db: sa.Connection) -> sa.Row[tuple[object, ...]] | None:
            joined = db.scalar(sa.select(runs.c.joined).where(runs.c.id == run.id))
            return db.execute(one_run, {"id": joined}).first() if joined else None

        host = await self._engine.projector.read(read, Runs)
        if host is None:
            return None
        why = f"it joined run {host.id}, which ended so: {host.reason}"
        if host.status == "failed":
            return builtin.RunFailed(reason=why, code=host.code, joined=host.id)
        if host.status == "cancelled":
            return builtin.RunCancelled(reason=why, joined=host.id)
        return builtin.RunCompleted(output=host.output, joined=host.id)

    async def is_asker_overtaken(self, run: Recording, position: int) -> bool:
        for agent, asker in run.askers.items():
            consumer = self._engine.consumers.get(agent)
            if consumer and consumer.spec.agent.overlap == "join":
                recording = await self._engine.recording(asker)
                queued = await self.behind(recording)
                examined = " ".join(recording.entries)  # and so taken or refused already
                if any(it.position < position and id not in examined for id, it in queued):
                    return True
        return False

    async def supersede_approvals(self, run: Recording) -> None:
        engine = self._engine
        team = await asyncio.to_thread(lambda: list(run.team(engine.bus.log.stream)))
        for each in team:
            for call, entry in each.entries.items():
                is_open = entry.end is None and entry.start.is_a(builtin.QuestionAsked)
                if is_open and entry.start.expect(builtin.QuestionAsked).approval:
                    closing, cause = builtin.QuestionSuperseded(), verdict_cause(entry.start)
                    await engine.controls.send(each.id, closing, call=call, cause=cause)
