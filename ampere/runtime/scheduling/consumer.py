"""Reads the log for one agent, and hands its triggers and its runs' events to its scheduler.

A checkpoint on the log says how far it has read. A lock says which process serves the agent.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

import sqlalchemy as sa

from ampere.bus.bus import Bus
from ampere.bus.encoding.record import CONTROL, RUN, Record
from ampere.bus.events import builtin
from ampere.bus.events.base import Builtin
from ampere.errors import ConflictError
from ampere.journal.call_ids import run_id_for
from ampere.projections.projector import Projector
from ampere.projections.runs import UNFINISHED, Runs, runs
from ampere.runtime.scheduling.scheduler import RunScheduler, fork_lock

# A restart reads at most this many events again.
_CHECKPOINT_EVERY = 1000
_A_PAGE = 250


def agent_lock(name: str) -> str:
    """Also the name of the stream that holds the agent's checkpoints."""
    return f"agent:{name}"


class AgentConsumer:
    def __init__(self, scheduler: RunScheduler, bus: Bus, projector: Projector) -> None:
        self.scheduler = scheduler
        self.spec = scheduler.spec
        self.name = self.spec.name
        self.serving = False
        self._is_admitting = False  # a call of `run_sync` is, even while another process serves
        self.checkpoint = 0
        self._bus = bus
        self._projector = projector
        self._stream = agent_lock(self.name)
        self._taking_over = asyncio.Lock()
        self._missed: list[int] = []  # the positions of triggers and controls from before that
        self._backlog: list[Record] | None = None  # what comes until those are admitted
        self.has_admitted = False
        self._others_forks: set[str] = set()
        run_events = (
            builtin.RunStarted,
            builtin.RunWaiting,
            builtin.RunEnded,
            builtin.RunRetried,
            builtin.Control,
        )
        bus.listen((*self.spec.triggers, *run_events), self._on_record)

    async def load_checkpoint(self) -> None:
        """Load the checkpoint. An agent that is new starts at the end of the log."""
        if await asyncio.to_thread(self._bus.log.last, self._stream) is None:
            here = self._advanced(self._bus.position)
            with suppress(ConflictError):
                await self._bus.append(self._stream, 1, here, agent=self.name)
        self.checkpoint = await self._stored_checkpoint()

    async def _stored_checkpoint(self) -> int:
        if last := await asyncio.to_thread(self._bus.log.last_readable, self._stream):
            return last.expect(builtin.AgentAdvanced).position
        return (await self._bus.stream(self._stream))[0].position  # where it first listened

    def _advanced(self, position: int) -> builtin.AgentAdvanced:
        triggers = tuple(self._bus.codec.registry.names(*self.spec.triggers))
        do_fit = len(str(triggers)) + 50 < self._bus.codec.limits.event_bytes
        return builtin.AgentAdvanced(position=position, triggers=triggers if do_fit else None)

    async def try_to_serve(self) -> None:
        """Take the agent over if no other process has it."""
        if not self.serving or self._backlog is not None:
            async with self._taking_over:
                if not self.serving:
                    await self._take_over()
                await self._admit_missed()

    async def _take_over(self) -> None:
        has_lock = self.scheduler.ownership.is_serving = self._lock_agent()
        if self._is_admitting or not (has_lock or self.scheduler.ownership.event):
            self.serving = has_lock
            return
        try:
            await self.load_checkpoint()
            await self._bus.refresh()
            self._backlog, through = [], self._bus.position
            unfinished, missed = await self._find_work(through)
        except BaseException:
            self._backlog = None
            self._bus.log.locks.release(agent_lock(self.name))
            raise
        self.serving, self._is_admitting = has_lock, True
        for row in unfinished:
            self._recover(row)
        self._missed = missed

    async def _admit_missed(self) -> None:
        """A page at a time, each stored before the next is read. Then what has come meanwhile."""
        while page := self._missed[:_A_PAGE]:
            records = {r.position: r for r in await asyncio.to_thread(self._bus.log.at, page)}
            del self._missed[:_A_PAGE]
            for record in filter(None, map(records.get, page)):
                self._handle(record)
            if self._missed:
                await self._bus.refresh()
        backlog, self._backlog = self._backlog or [], None
        for record in backlog:
            self._handle(record)

    def _lock_agent(self) -> bool:
        return self._bus.log.locks.acquire(agent_lock(self.name))

    async def _find_work(self, through: int) -> tuple[list[Any], list[int]]:
        """As of `through`, though a call of `run_sync` may be starting runs meanwhile."""
        mine = runs.c.status.in_(UNFINISHED) & (runs.c.agent == self.name)
        mine &= runs.c.position <= through
        columns = runs.c["id", "key", "tenant", "isolated", "fork_of", "status", "waits_for"]
        query = sa.select(*columns).where(mine).order_by(runs.c.queued)
        unfinished = await self._projector.read(lambda db: list(db.execute(query)), Runs)
        return unfinished, [r.position async for r in self._without_runs(self.checkpoint, through)]

    async def unstarted(self) -> AsyncIterator[Record]:
        """The triggers that no process has begun a run for."""
        async for record in self._without_runs(await self._stored_checkpoint(), self._bus.position):
            if self.is_trigger(record):
                yield record

    async def _without_runs(self, after: int, through: int) -> AsyncIterator[Record]:
        log, types = self._bus.log, self._bus.codec.registry.names(*self.spec.triggers)

        def without_runs(triggers: list[Record]) -> list[Record]:
            missed = []
            for trigger in triggers:
                started = log.first(RUN + (run := run_id_for(self.name, trigger.id)))
                if not started or started.position > through:
                    missed += [trigger, *log.stream(CONTROL + run)]  # its asker may have given up
            return missed

        while after < through and (
            page := await asyncio.to_thread(log.read, after, through, types, _A_PAGE)
        ):
            after = page[-1].position if len(page) == _A_PAGE else through
            for record in await asyncio.to_thread(without_runs, [*filter(self.is_trigger, page)]):
                yield record

    def _recover(self, row: Any) -> None:
        queue = self.scheduler.queue_of(row, fork=bool(row.fork_of))
        # Code that diverged may have been fixed, and a queued run may now be first.
        is_ready = row.status == "running" or row.waits_for == "code"
        is_ready |= row.waits_for == "turn" and self.scheduler.is_first(row.id, queue)
        if not row.fork_of or (
            is_ready and row.id not in self.scheduler.forks and self._adopt(row.id)
        ):
            self.scheduler.enqueue(row.id, queue, is_ready=is_ready)

    def _adopt(self, fork: str) -> bool:
        """A fork belongs to the process that made it, with its code, while that one lives."""
        if (
            fork not in self.scheduler.forks
            and self.serving
            and self._bus.log.locks.acquire(fork_lock(fork))
        ):
            self.scheduler.forks[fork] = ()
        if fork in self.scheduler.forks:
            self._others_forks.discard(fork)
            return True
        self._others_forks.add(fork)
        return False

    def adopt_orphans(self) -> None:
        """Carry on the forks that were running when their processes left."""
        for fork in list(self._others_forks):
            if fork in self.scheduler.forks:
                self._others_forks.discard(fork)
            elif self._adopt(fork):
                self.scheduler.wake(fork, None)

    def is_trigger(self, record: Record) -> bool:
        triggers = self.spec.triggers
        # Only a run that was refused for a limit on causes is this deep. It must wake no other.
        too_deep = record.depth > self._bus.codec.limits.causal_depth
        if record.fork or too_deep or record.payload is None or not record.is_a(triggers):
            return False
        if record.to or self.scheduler.is_addressed_only:
            return record.to == self.name
        if self.spec.declines(lambda: record.event):
            return False
        if not record.is_a(Builtin):
            return True
        # Ampere's own events wake only an agent that names them, and never from its own runs.
        named = tuple(kind for kind in triggers if issubclass(kind, Builtin))
        return record.is_a(named) and record.agent != self.name

    def _on_record(self, record: Record) -> None:
        if self._backlog is not None:
            self._backlog.append(record)
            if record.is_a(builtin.RunStarted):
                self.scheduler.unclaimed.pop(record.run or "", None)
        else:
            self._handle(record)

    def _handle(self, record: Record) -> None:
        if record.agent == self.name and (run := record.run):
            self._on_run_event(run, record)
        if self._is_admitting and self.is_trigger(record):
            self.has_admitted = True
            self.scheduler.admit(record)

    def _on_run_event(self, run: str, record: Record) -> None:
        queue = self.scheduler.queue_of(record, fork=record.fork)
        if record.fork and record.is_a((builtin.RunWaiting, builtin.RunEnded)):
            self._others_forks.discard(run)
        if record.is_a(builtin.RunStarted):
            self.scheduler.unclaimed.pop(run, None)
            self._others_forks.update([run] * record.fork)
        elif record.is_a(builtin.RunEnded):
            self.scheduler.on_ended(run, queue)
        elif record.is_a(builtin.RunWaiting):
            self.scheduler.on_waiting(run, queue)
        elif record.is_a(builtin.RunRetried) and self._is_admitting:
            self.scheduler.on_retried(run, queue)
        elif record.is_a(builtin.Control) and (
            self._adopt(run) if record.fork else self._is_admitting
        ):
            if isinstance(record.event, builtin.CancelRequested):
                self.scheduler.cancel(run, queue, record.event.reason)
            else:
                self.scheduler.wake(run, queue)

    async def save_checkpoint(self, *, at_once: bool = False) -> None:
        """Record the position up to which every trigger has its run."""
        unclaimed = (trigger.position - 1 for trigger in self.scheduler.unclaimed.values())
        position = min((*unclaimed, self._bus.delivered_through))
        least = 1 if at_once else _CHECKPOINT_EVERY
        if self.serving and self._backlog is None and position - self.checkpoint >= least:
            await self._bus.append_next(self._stream, self._advanced(position), agent=self.name)
            self.checkpoint = position
