"""One agent's runs when any worker may execute them: each stretch of a run is a job."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

import sqlalchemy as sa

from ampere.bus import builtin
from ampere.bus.bus import Bus
from ampere.bus.record import RUN, Record
from ampere.errors import StorageError
from ampere.journal.calls import derive_id, run_id_for
from ampere.journal.pen import Pen
from ampere.journal.recording import Recording
from ampere.projections.runs import UNFINISHED, Runs, runs
from ampere.projections.tracing import standing
from ampere.propel.blueprint import Blueprint
from ampere.propel.world import World
from ampere.runtime.desk import Desk, Turn
from ampere.runtime.execution import Execution
from ampere.runtime.fleet.jobs import Jobs

logger = logging.getLogger("ampere")

_FRONT = 50  # of a lane, which is enough to see whose turn it is


class SharedDesk(Desk):
    """Forks stay with the process that made them, as on any desk."""

    def __init__(
        self,
        blueprint: Blueprint,
        bus: Bus,
        world: World,
        on_rest: Callable[[str, Recording | None], None],
        jobs: Jobs,
    ) -> None:
        super().__init__(blueprint, bus, world, on_rest)
        self.errands: set[asyncio.Task[None]] = set()
        self._jobs = jobs
        self._arrivals: list[Recording] = []
        self._claiming = False
        self._places: dict[str, tuple[str | None, int]] = {}  # of the runs in hand: lane, position
        self._retrying: set[str] = set()  # marked as waiting for code, but about to be tried
        # Runs seen to begin that have not rested, with their records until anything is added.
        self._begun: dict[str, Recording | None] = {}
        mine = (runs.c.agent == blueprint.name) & runs.c.fork_of.is_(None)
        self._unfinished = (
            sa.select(*runs.c["id", "key", "status", "waits_for"])
            .where(mine, runs.c.status.in_(UNFINISHED))
            .order_by(runs.c.position)
        )
        bus.listen(builtin.RunStarted, self._on_started)
        bus.listen((builtin.RunResumed, builtin.RunEnded), lambda r: self._retrying.discard(r.run))
        bus.listen((builtin.PhaseEntered, builtin.Control), lambda r: self._take_begun(r.run or ""))
        bus.listen(
            (builtin.RunWaiting, builtin.RunEnded), lambda r: self._begun.pop(r.run or "", None)
        )

    def is_busy_with(self, run: str) -> bool:
        is_on_its_way = run in self.unclaimed or run in self._begun or run in self._retrying
        return is_on_its_way or super().is_busy_with(run)

    # From the log to jobs

    def admit(self, trigger: Record) -> None:
        run = run_id_for(self.blueprint.name, trigger.id)
        self.unclaimed[run] = trigger
        self._arrivals.append(self._start(run, trigger).recording)
        self._claim_soon()

    def _claim_soon(self) -> None:
        if self._arrivals and not self._claiming:
            self._claiming = True
            self._send(self._claim_arrivals())

    async def _claim_arrivals(self) -> None:
        """Every worker tries, in the log's order, and the one that begins a run defers its job."""
        try:
            while self._arrivals:
                taken = len(self._arrivals)
                new = [each for each in self._arrivals if each.id in self.unclaimed]
                records = [record for each in new for record in each.own]
                begun = await asyncio.to_thread(self._bus.log.begin_streams, records) if new else ()
                del self._arrivals[:taken]
                ours = [each for each in new if RUN + each.id in begun and not each.ended]
                locks = {
                    each.id: self._lock(each.id, self.lane_of(each.started.key)) for each in ours
                }
                await self._jobs.defer(self.blueprint.name, locks)
        finally:
            self._claiming = False

    def wake(self, run: str, lane: str | None) -> None:
        if run in self.forks:
            super().wake(run, lane)
        elif self.broken.pop(run, None) is None:  # or else its job is to be retried
            self._send(self._jobs.defer_once(self.blueprint.name, run, self._lock(run, lane)))

    def ended(self, run: str, lane: str | None) -> None:
        super().ended(run, lane)
        if run in self.active:  # unless this is its own doing, it was taken for dead
            self.active[run][0].interrupt()

    def retry_broken(self) -> None:
        self._claim_soon()
        for run in self.broken.keys() & self.forks.keys():
            super().wake(run, None)

    async def mend(self, *, code_too: bool = False) -> bool:
        """Give a job to each run that should have one. Returns whether any run has work to do."""
        lines: dict[object, list[Any]] = defaultdict(list)
        for row in await self._read(self._unfinished):
            lane = self.lane_of(row.key)
            lines[(row.id,) if lane is None else lane].append(row)
        due = [row for line in lines.values() if (row := self._due(line, code_too=code_too))]
        covered = await self._jobs.runs_of(self.blueprint.name)
        locks = {r.id: self._lock(r.id, self.lane_of(r.key)) for r in due if r.id not in covered}
        for run in self._retrying - covered:
            self._retrying.discard(run)
            self._on_rest(run, None)
        self._retrying.update(row.id for row in due if row.waits_for == "code")
        await self._jobs.defer(self.blueprint.name, locks)
        return bool(due or covered)

    def _due(self, line: Sequence[Any], *, code_too: bool = False) -> Any:
        """The run of a lane that can go on; or else one that has yet to be told to wait."""
        reasons = ("turn", "code") if code_too else ("turn",)
        if line and (line[0].waits_for in reasons or (self._supersedes and line[1:])):
            return line[0]
        return next((row for row in line if row.status == "running"), None)

    def _lock(self, run: str, lane: str | None) -> str:
        name = self.blueprint.name
        if self.blueprint.agent.max_concurrent == 1:
            return derive_id(name)
        return run if lane is None else derive_id(name, lane)

    def _send(self, errand: Coroutine[Any, Any, None]) -> None:
        async def carry_out() -> None:
            try:
                await errand
            except StorageError as error:  # `mend` makes up for it
                logger.debug("%s", error)

        self.errands.add(task := asyncio.create_task(carry_out()))
        task.add_done_callback(self.errands.discard)

    # From a job to a stretch

    async def take(self, run: str) -> None:
        """Raises if the run has stopped for a cause that may pass, so that the job is retried."""
        while run in self.active:
            await asyncio.wait([self.active[run][1]])
        self.broken.pop(run, None)
        if self._stopping:
            await self._hand_back(run)
            return
        self._ready[run] = None
        self._launch(run)
        await asyncio.wait([self.active[run][1]])
        lane, _ = self._places.pop(run, (None, 0))
        if run in self.broken:
            raise self.broken[run][1]
        if self._stopping:
            await self._hand_back(run)
        elif lane is not None and (following := self._due(await self._line(lane))):
            await self._jobs.defer_once(self.blueprint.name, following.id, self._lock(run, lane))

    async def _hand_back(self, run: str) -> None:
        for row in await self._read(self._unfinished.where(runs.c.id == run)):
            await self._jobs.defer(
                self.blueprint.name, {run: self._lock(run, self.lane_of(row.key))}
            )

    async def _take_up(self, run: str, lane: str | None, execution: Execution) -> Turn | None:
        if run in self.forks:
            return await super()._take_up(run, lane, execution)
        recording = self._take_begun(run) or await asyncio.to_thread(
            Recording.load, self._bus.log, run
        )
        lane = self.lane_of(recording.started.key)
        self._places[run] = lane, recording.started.position
        if recording.ended:
            return None
        line, behind = [] if lane is None else await self._line(lane), None
        is_waiting = standing(recording)[0] == "waiting"
        waits_for = (recording.own[-1].data or {}).get("waits_for") if is_waiting else None
        if self._supersedes and line[1:] and line[-1].id != run:
            execution.cancel(f"superseded by run {line[-1].id}")
        elif recording.cancel_reason:
            pass
        elif line and line[0].id != run:
            if is_waiting or self._due(line[:2] if self._supersedes else line[:1]):
                return None  # it gets a job again when the one in front rests
            behind = line[0].id
        elif waits_for in ("person", "agent"):
            return None
        pen = Pen(self._bus, recording)
        # A run that has not begun needs no claim, since its first commit comes before any effect.
        return Turn(await self._resume(pen) if recording.own[1:] else pen, behind)

    def _take_begun(self, run: str) -> Recording | None:
        if recording := self._begun.get(run):
            self._begun[run] = None
        return recording

    def _on_started(self, record: Record) -> None:
        if (run := record.run) and (trigger := self.unclaimed.get(run)):
            # A request may have been called off before its run began.
            self._begun[run] = None if trigger.to else Recording(trigger, [record])
        if self._supersedes and record.agent == self.blueprint.name and not record.fork:
            for run, (lane, position) in self._places.items():
                if (
                    lane == self.lane_of(record.key)
                    and position < record.position
                    and run in self.active
                ):
                    self.active[run][0].cancel(f"superseded by run {record.run}")

    @property
    def _supersedes(self) -> bool:
        return self.blueprint.agent.overlap == "supersede"

    async def _line(self, lane: str) -> Sequence[Any]:
        theirs = runs.c.key == lane if lane else runs.c.key.is_(None)
        return await self._read(self._unfinished.where(theirs).limit(_FRONT))

    async def _read(self, query: sa.Select[Any]) -> Sequence[Any]:
        return await self._world.projector.read(lambda db: db.execute(query).all(), Runs)
