"""One agent's runs when any worker may execute them: each execution is a job."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Coroutine, Sequence
from typing import Any

import sqlalchemy as sa

from ampere.bus.encoding.record import RUN, Record
from ampere.bus.events import builtin
from ampere.errors import StorageError
from ampere.journal.call_ids import derive_id, run_id_for
from ampere.journal.recording import Recording
from ampere.journal.writer import RunWriter
from ampere.projections.runs import UNFINISHED, Runs, runs
from ampere.projections.trace_builder import status_of
from ampere.propel.spec import AgentSpec
from ampere.runtime.engine import POLL_SECONDS
from ampere.runtime.fleet.jobs import Jobs
from ampere.runtime.scheduling.execution import SUPERSEDED, Execution, commit
from ampere.runtime.scheduling.ownership import Queue
from ampere.runtime.scheduling.scheduler import Claim, RunScheduler, Shared, has_room

logger = logging.getLogger("ampere")

_QUEUE_HEAD = 50  # runs of a queue to read, which is enough to see which is next


class FleetScheduler(RunScheduler):
    """Forks stay with the process that made them, as on SQLite."""

    def __init__(self, spec: AgentSpec, shared: Shared, jobs: Jobs) -> None:
        super().__init__(spec, shared)
        bus = shared.bus
        self.pending: set[asyncio.Task[None]] = set()
        self._jobs = jobs
        self._arrivals: list[Recording] = []
        self._claiming = False
        self._positions: dict[str, tuple[Queue | None, int]] = {}  # of active runs: queue, position
        self._retrying: set[str] = set()  # marked as waiting for code, but about to be tried
        # Runs that have begun and not yet stopped, each with its recording until that changes.
        self._begun: dict[str, Recording | None] = {}
        mine = (runs.c.agent == spec.name) & runs.c.fork_of.is_(None)
        self._unfinished = (
            sa.select(*runs.c["id", "key", "tenant", "isolated", "status", "waits_for"])
            .where(mine, runs.c.status.in_(UNFINISHED))
            .order_by(runs.c.queued)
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

    def is_known_alone(self, run: str, trigger: Record) -> bool:
        return False  # its queues are in the database

    # From the log to jobs

    def admit(self, trigger: Record) -> None:
        run = run_id_for(self.spec.name, trigger.id)
        self._arrivals.append(self._start(run, trigger).recording)
        self.unclaimed[run] = trigger
        self._claim_soon()

    def _claim_soon(self) -> None:
        if self._arrivals and not self._claiming:
            self._claiming = True
            self._in_background(self._claim_arrivals())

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
                locks = {each.id: self._lock(each.id, self.queue_of(each.started)) for each in ours}
                await self._jobs.defer(self.spec.name, locks)
        finally:
            self._claiming = False

    def wake(self, run: str, queue: Queue | None) -> None:
        if run in self.forks:
            super().wake(run, queue)
        elif self.stalled.pop(run, None) is None:  # or else its job is to be retried
            self._in_background(self._jobs.defer_once(self.spec.name, run, self._lock(run, queue)))

    def on_retried(self, run: str, queue: Queue | None) -> None:
        self.wake(run, queue)

    def on_ended(self, run: str, queue: Queue | None) -> None:
        super().on_ended(run, queue)
        if run in self.active:  # if another worker ended it, this one was presumed dead
            self.active[run][0].interrupt()

    def retry_stalled(self) -> None:
        self._claim_soon()
        for run in self.stalled.keys() & self.forks.keys():
            super().wake(run, None)

    async def reconcile(self, *, code_too: bool = False) -> bool:
        """Give a job to each run that should have one. Returns whether any run has work to do."""
        queues: dict[object, list[Any]] = defaultdict(list)
        for row in await self._read(self._unfinished):
            queue = self.queue_of(row)
            queues[row.id if queue is None else queue].append(row)
        due = [
            row for in_queue in queues.values() if (row := self._due(in_queue, code_too=code_too))
        ]
        covered = await self._jobs.runs_of(self.spec.name)
        locks = {r.id: self._lock(r.id, self.queue_of(r)) for r in due if r.id not in covered}
        for run in self._retrying - covered:
            self._retrying.discard(run)
            self._on_stop(run, None)
        self._retrying.update(row.id for row in due if row.waits_for == "code")
        await self._jobs.defer(self.spec.name, locks)
        return bool(due or covered)

    def _due(self, in_queue: Sequence[Any], *, code_too: bool = False) -> Any:
        """The run of a queue that can go on; or else one that is not yet marked as waiting."""
        reasons = ("turn", "code") if code_too else ("turn",)
        if in_queue and (in_queue[0].waits_for in reasons or (self._supersedes and in_queue[1:])):
            return in_queue[0]
        return next((row for row in in_queue if row.status == "running"), None)

    def _lock(self, run: str, queue: Queue | None) -> str:
        name = self.spec.name
        if self.spec.max_concurrent == 1:
            return derive_id(name)
        return run if queue is None else derive_id(name, queue[1] or "", *filter(None, queue[:1]))

    def _in_background(self, operation: Coroutine[Any, Any, None]) -> None:
        async def run() -> None:
            try:
                await operation
            except StorageError as error:  # `reconcile` makes up for it
                logger.debug("%s", error)

        self.pending.add(task := asyncio.create_task(run()))
        task.add_done_callback(self.pending.discard)

    # From a job to an execution

    async def execute_job(self, run: str) -> None:
        """Raises if the run has stopped for a cause that may pass, so that the job is retried."""
        while run in self.active:
            await asyncio.wait([self.active[run][1]])
        self.stalled.pop(run, None)
        if self._stopping:
            await self._requeue(run)
            return
        self._ready[run] = None
        self._launch(run)
        await asyncio.wait([self.active[run][1]])
        queue, _ = self._positions.pop(run, (None, 0))
        if run in self.stalled:
            raise self.stalled[run].error
        if self._stopping:
            await self._requeue(run)
        elif queue is not None and (following := self._due(await self._read_queue(queue))):
            await self._jobs.defer_once(self.spec.name, following.id, self._lock(run, queue))

    async def _execute_own(self, run: str) -> None:
        """Its job may go to any worker, and no other may execute it."""
        running = self._unfinished.where(runs.c.id == run, runs.c.status == "running")
        while not self._stopping and await self._read(running):
            await self.execute_job(run)
            await asyncio.sleep(POLL_SECONDS)

    async def _requeue(self, run: str) -> None:
        for row in await self._read(self._unfinished.where(runs.c.id == run)):
            await self._jobs.defer(self.spec.name, {run: self._lock(run, self.queue_of(row))})

    async def _prepare(self, run: str, queue: Queue | None, execution: Execution) -> Claim | None:
        if run in self.forks:
            return await super()._prepare(run, queue, execution)
        recording = self._take_begun(run) or await asyncio.to_thread(
            Recording.load, self._bus.log, run
        )
        queue = self.queue_of(recording.started)
        if not self.ownership.allows(recording.trigger.id, queue):
            return None  # it gets another job from `reconcile`, if its owner leaves it unfinished
        self._positions[run] = queue, recording.started.position
        if recording.ended:
            return None
        in_queue, behind = [] if queue is None else await self._read_queue(queue), None
        is_waiting = status_of(recording)[0] == "waiting"
        waits_for = (recording.own[-1].data or {}).get("waits_for") if is_waiting else None
        if self._supersedes and in_queue[1:] and in_queue[0].id == run:
            execution.cancel(SUPERSEDED + in_queue[-1].id)
        elif recording.cancel_reason:
            pass
        elif in_queue and in_queue[0].id != run:
            if is_waiting or self._due(in_queue[:2] if self._supersedes else in_queue[:1]):
                return None  # it gets a job again when the one in front stops
            behind = in_queue[0].id
            if self.spec.agent.overlap == "join" and await self._offer_to(behind, recording):
                return None
        elif waits_for in ("person", "agent", "provider"):
            return None
        writer = RunWriter(self._bus, recording)
        # A new run needs no claim, since its first commit comes before any effect. One that began
        # before this worker did may have crashed another before that commit.
        is_new = run in self._begun and not recording.own[1:]
        if not is_new and (await self._resume(writer, execution)).recording.ended:
            await commit(writer)
            return None
        return Claim(writer, behind)

    def _take_begun(self, run: str) -> Recording | None:
        if recording := self._begun.get(run):
            self._begun[run] = None
        return recording

    def _on_started(self, record: Record) -> None:
        if (run := record.run) and (trigger := self.unclaimed.get(run)):
            # A request may have been cancelled before its run began.
            is_held = not trigger.to and has_room(len(self._begun), trigger)
            self._begun[run] = Recording(trigger, [record]) if is_held else None
            if trigger.id == self.ownership.event:
                self._in_background(self._execute_own(run))
        if self._supersedes and record.agent == self.spec.name and not record.fork:
            for run, (queue, position) in self._positions.items():
                if (
                    queue == self.queue_of(record)
                    and position < record.position
                    and run in self.active
                ):
                    self.active[run][0].cancel(f"{SUPERSEDED}{record.run}")

    @property
    def _supersedes(self) -> bool:
        return self.spec.agent.overlap == "supersede"

    async def _read_queue(self, queue: Queue) -> Sequence[Any]:
        theirs = self._unfinished.filter_by(tenant=queue[0], key=queue[1], isolated=False)
        return await self._read(theirs.limit(_QUEUE_HEAD))

    async def _read(self, query: sa.Select[Any]) -> Sequence[Any]:
        return await self._services.projector.read(lambda db: db.execute(query).all(), Runs)
