"""An agent's durable subscription: its place in the log, and which process serves it."""

import asyncio
from contextlib import suppress
from typing import Any

import sqlalchemy as sa

from ampere.bus import builtin
from ampere.bus.bus import Bus
from ampere.bus.event import BUILTIN_PREFIX, Builtin
from ampere.bus.record import CONTROL, RUN, Record
from ampere.errors import ConflictError
from ampere.journal.calls import run_id_for
from ampere.projections.projector import Projector
from ampere.projections.runs import UNFINISHED, Runs, runs
from ampere.runtime.desk import Desk, fork_lock

# A restart reads at most this many events again.
_CHECKPOINT_EVERY = 1000


def agent_lock(name: str) -> str:
    """Also the name of the stream that holds the agent's place in the log."""
    return f"agent:{name}"


class Post:
    def __init__(self, desk: Desk, bus: Bus, projector: Projector) -> None:
        self.desk = desk
        self.name = desk.blueprint.name
        self.serving = False
        self.checkpoint = 0
        self._bus = bus
        self._projector = projector
        self._stream = agent_lock(self.name)
        self._backlog: list[Record] | None = None
        self._admitted = False
        self._others_forks: set[str] = set()
        news = (builtin.RunStarted, builtin.RunWaiting, builtin.RunEnded, builtin.Control)
        bus.listen((*desk.blueprint.triggers, *news), self._on_record)

    async def join(self) -> None:
        """Find the agent's place in the log. One that is new starts at the present."""
        if await asyncio.to_thread(self._bus.log.last, self._stream) is None:
            here = builtin.AgentAdvanced(position=self._bus.position)
            with suppress(ConflictError):
                await self._bus.append(self._stream, 1, here, agent=self.name)
        last = await asyncio.to_thread(self._bus.log.last, self._stream)
        assert last is not None
        self.checkpoint = last.expect(builtin.AgentAdvanced).position

    async def try_to_serve(self) -> None:
        """Take the agent over if no other process has it."""
        if self.serving or not self._take_agent():
            return
        try:
            await self.join()
            await self._bus.refresh()
            self._backlog, through = [], self._bus.position
            unfinished, missed = await self._find_work(through)
        except BaseException:
            self._backlog = None
            self._bus.log.locks.release(agent_lock(self.name))
            raise
        backlog, self._backlog, self.serving = self._backlog, None, True
        for row in unfinished:
            self._recover(row)
        for record in (*missed, *backlog):
            self._on_record(record)

    def _take_agent(self) -> bool:
        return self._bus.log.locks.acquire(agent_lock(self.name))

    async def _find_work(self, through: int) -> tuple[list[Any], list[Record]]:
        mine = runs.c.status.in_(UNFINISHED) & (runs.c.agent == self.name)
        columns = runs.c["id", "key", "fork_of", "status", "waits_for"]
        query = sa.select(*columns).where(mine).order_by(runs.c.position)
        unfinished = await self._projector.read(lambda db: list(db.execute(query)), Runs)
        types = self._bus.codec.registry.names(*self.desk.blueprint.triggers)
        triggers = [
            r async for r in self._bus.read(self.checkpoint, through, types) if self._wakes(r)
        ]

        def without_runs() -> list[Record]:
            stream, missed = self._bus.log.stream, []
            for trigger in triggers:
                if not stream(RUN + (run := run_id_for(self.name, trigger.id)), last=1):
                    missed += [trigger, *stream(CONTROL + run)]  # its asker may have given up
            return missed

        return unfinished, await asyncio.to_thread(without_runs)

    def _recover(self, row: Any) -> None:
        lane = self.desk.lane_of(row.key, fork=bool(row.fork_of))
        # Code that did not fit may have been mended, and a turn may have come.
        can_go = row.status == "running" or row.waits_for == "code"
        can_go |= row.waits_for == "turn" and self.desk.is_first(row.id, lane)
        if not row.fork_of or (can_go and row.id not in self.desk.forks and self._adopt(row.id)):
            self.desk.line_up(row.id, lane, can_go=can_go)

    def _adopt(self, fork: str) -> bool:
        """A fork belongs to the process that made it, with its code, while that one lives."""
        if (
            fork not in self.desk.forks
            and self.serving
            and self._bus.log.locks.acquire(fork_lock(fork))
        ):
            self.desk.forks[fork] = ()
        if fork in self.desk.forks:
            self._others_forks.discard(fork)
            return True
        self._others_forks.add(fork)
        return False

    def adopt_orphans(self) -> None:
        """Carry on the forks that were running when their processes left."""
        for fork in list(self._others_forks):
            if fork in self.desk.forks:
                self._others_forks.discard(fork)
            elif self._adopt(fork):
                self.desk.wake(fork, None)

    def _wakes(self, record: Record) -> bool:
        triggers = self.desk.blueprint.triggers
        # Past the limit lie only the runs refused for it, whose failure must wake no more.
        too_deep = record.depth > self._bus.codec.limits.causal_depth
        if record.fork or too_deep or record.payload is None or not record.is_a(triggers):
            return False
        if record.to:
            return record.to == self.name
        if self.desk.blueprint.declines(lambda: record.event):
            return False
        if not record.type.startswith(BUILTIN_PREFIX):
            return True
        # Ampere's own events wake only an agent that names them, and never from its own runs.
        named = tuple(kind for kind in triggers if issubclass(kind, Builtin))
        return record.is_a(named) and record.agent != self.name

    def _on_record(self, record: Record) -> None:
        if self._backlog is not None:
            self._backlog.append(record)
            return
        if record.agent == self.name and (run := record.run):
            self._on_news(run, record)
        if self.serving and self._wakes(record):
            self._admitted = True
            self.desk.admit(record)

    def _on_news(self, run: str, record: Record) -> None:
        lane = self.desk.lane_of(record.key, fork=record.fork)
        if record.fork and record.is_a((builtin.RunWaiting, builtin.RunEnded)):
            self._others_forks.discard(run)
        if record.is_a(builtin.RunStarted):
            self.desk.unclaimed.pop(run, None)
            self._others_forks.update([run] * record.fork)
        elif record.is_a(builtin.RunEnded):
            self.desk.ended(run, lane)
        elif record.is_a(builtin.Control) and (self._adopt(run) if record.fork else self.serving):
            if isinstance(record.event, builtin.CancelRequested):
                self.desk.cancel(run, lane, record.event.reason)
            else:
                self.desk.wake(run, lane)

    async def advance(self, *, closing: bool = False) -> None:
        """Record how far every trigger has its run."""
        unclaimed = (trigger.position - 1 for trigger in self.desk.unclaimed.values())
        position = min(unclaimed, default=self._bus.position)
        least = 1 if closing and self._admitted else _CHECKPOINT_EVERY
        if self.serving and position - self.checkpoint >= least:
            advanced = builtin.AgentAdvanced(position=position)
            await self._bus.append_next(self._stream, advanced, agent=self.name)
            self.checkpoint = position
