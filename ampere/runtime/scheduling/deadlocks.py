"""Finds runs that wait on one another in a circle, and cancels the newest request in it.

A run waits for the runs that it has asked. An asked run waits for the first run in its key's
queue, or for one of its agent's slots.
"""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import Any

import sqlalchemy as sa

from ampere.bus.bus import Bus
from ampere.bus.encoding.record import RUN, Record
from ampere.bus.events import builtin
from ampere.projections.projector import Projector
from ampere.projections.runs import UNFINISHED, Runs, runs

_unfinished = runs.c.status.in_(UNFINISHED) & runs.c.fork_of.is_(None)
_asked = sa.select(runs.c.agent).where(_unfinished, runs.c.asker.is_not(None))
_involved = (
    sa.select(
        *runs.c[
            "id",
            "agent",
            "key",
            "tenant",
            "isolated",
            "asker",
            "status",
            "queued",
            "slots",
            "queues",
        ]
    )
    .where(_unfinished, runs.c.agent.in_(_asked.correlate(None)))
    .order_by(runs.c.queued)
)


class DeadlockDetector:
    def __init__(
        self,
        bus: Bus,
        projector: Projector,
        agents: Collection[str],
        cancel: Callable[[str, str], Awaitable[object]],
    ) -> None:
        self._bus = bus
        self._projector = projector
        self._agents = agents
        self._cancel = cancel
        self._is_due = True
        self._first_seen: dict[str, float] = {}
        # In this time, any worker that had a free slot would have taken a run.
        self._slot_seconds = 2 if bus.log.location.url else 0.4
        bus.listen((builtin.RunStarted, builtin.RunResumed), self._on_record)

    def _on_record(self, record: Record) -> None:
        """Only a new request can close a circle, or an asker that takes a slot again."""
        self._is_due |= record.seq > 1 or b'"asker"' in (record.payload or b"")

    async def check(self) -> bool:
        """Returns whether it has broken any circle."""
        has_broken = False
        while self._is_due and await self._break_one():
            has_broken = True
        return has_broken

    async def _break_one(self) -> bool:
        self._is_due = False
        rows = await self._projector.read(lambda db: db.execute(_involved).all(), Runs)
        self._first_seen = {row.id: self._first_seen.get(row.id, time.monotonic()) for row in rows}
        graph = _WaitGraph(rows)
        while circle := graph.circle():
            self._is_due = True
            held_up = [row for row in circle if not graph.children[row.id]]
            victim = max(held_up, key=lambda row: row.queued)
            lacking = [row.id for row in held_up if not graph.ahead_of(row)]
            if victim.agent in self._agents and all([await self._is_starved(r) for r in lacking]):
                names = ", which waits for ".join(f"{row.agent} (run {row.id})" for row in circle)
                await self._cancel(victim.id, f"deadlock: these runs wait in a circle: {names}")
                return True
            graph.remove(victim.id)
        return False

    async def _is_starved(self, run: str) -> bool:
        if time.monotonic() - self._first_seen.get(run, math.inf) < self._slot_seconds:
            return False
        last = await asyncio.to_thread(self._bus.log.last, RUN + run)
        idle = builtin.RunStarted, builtin.RunRetried, builtin.RunWaiting
        return last is not None and last.is_a(idle)


class _WaitGraph:
    def __init__(self, rows: Sequence[Any]) -> None:
        self.children: dict[str, list[str]] = defaultdict(list)
        self._rows = {row.id: row for row in rows}
        self._heads: dict[tuple[object, ...], str] = {}
        self._askers: dict[str, list[str]] = defaultdict(list)  # those that hold a slot, by agent
        for row in rows:
            self.children[row.asker].append(row.id)
            self._heads.setdefault((row.agent, row.tenant, row.key, row.isolated), row.id)
        for row in rows:
            if self.children[row.id] and row.status == "running":
                self._askers[row.agent].append(row.id)

    def ahead_of(self, row: Any) -> str | None:
        head = self._heads[row.agent, row.tenant, row.key, row.isolated]
        return head if row.queues and head != row.id else None

    def remove(self, run: str) -> None:
        del self._rows[run]

    def circle(self) -> list[Any]:
        """Takes away the runs that can go on, until each that is left waits for another such."""
        while True:
            holders = {a: [r for r in runs if r in self._rows] for a, runs in self._askers.items()}
            blockers = {run: self._blocker(row, holders) for run, row in self._rows.items()}
            if all(blockers.values()):
                break
            self._rows = {run: row for run, row in self._rows.items() if blockers[run]}
        path: list[str] = []
        run = next(iter(blockers), None)
        while run and run not in path:
            path.append(run)
            run = blockers[run]
        return [self._rows[each] for each in path[path.index(run) :]] if run else []

    def _blocker(self, row: Any, holders: dict[str, list[str]]) -> str | None:
        if children := self.children[row.id]:
            return next((child for child in children if child in self._rows), None)
        if (head := self.ahead_of(row)) in self._rows:
            return head
        holding = holders.get(row.agent, [])
        return holding[0] if row.slots and len(holding) >= row.slots else None
