"""Lets callers wait for a run to end or be suspended, in this process or another."""

import asyncio
import logging
from collections.abc import Mapping
from typing import NamedTuple

import sqlalchemy as sa

from ampere.bus.bus import Bus
from ampere.bus.encoding.record import Record
from ampere.bus.events import builtin
from ampere.errors import StorageError, UsageError
from ampere.journal.recording import Recording
from ampere.projections.projector import Projector
from ampere.projections.questions import Questions
from ampere.projections.runs import Runs, one_run
from ampere.runtime.results import Run, ended_run, read_run
from ampere.runtime.scheduling.consumer import AgentConsumer

logger = logging.getLogger("ampere")


class Trigger(NamedTuple):
    """The event that is to start a run, and the consumer that is to take it."""

    consumer: AgentConsumer
    record: Record


class RunWaiter:
    def __init__(
        self, bus: Bus, projector: Projector, consumers: Mapping[str, AgentConsumer]
    ) -> None:
        self.closed = False
        self._bus = bus
        self._projector = projector
        self._consumers = consumers
        self._waiting: dict[str, list[asyncio.Future[Recording | None]]] = {}
        bus.listen((builtin.RunWaiting, builtin.RunEnded), lambda r: self._notify(r.run or ""))
        bus.on_failure = self.notify_all

    async def find(self, run_id: str) -> Run | None:
        """How a run stands now."""

        def read(db: sa.Connection) -> Run | None:
            row = db.execute(one_run, {"id": run_id}).first()
            return read_run(db, self._bus.log, row) if row else None

        return await self._projector.read(read, Runs, Questions)

    async def wait(
        self, run_id: str, trigger: Trigger | None = None, *, until_ended: bool = False
    ) -> Run:
        found = await self.wait_for_result(run_id, trigger, until_ended=until_ended)
        return ended_run(found) if isinstance(found, Recording) else found

    async def wait_for_answer(
        self, run_id: str, trigger: Trigger | None = None, *, until_ended: bool = False
    ) -> Run:
        """Like `wait`, but a message that has joined another run is answered by that one."""
        run = await self.wait(run_id, trigger, until_ended=until_ended)
        return await self.wait(run.joined, until_ended=until_ended) if run.joined else run

    async def wait_for_result(
        self, run_id: str, trigger: Trigger | None = None, *, until_ended: bool = False
    ) -> Run | Recording:
        """A run that ends here comes as its recording, which spares a query of the projections."""
        for consumer in self._consumers.values():
            consumer.scheduler.retry_now(run_id)
        while True:
            changed: asyncio.Future[Recording | None] = asyncio.Future()
            self._waiting.setdefault(run_id, []).append(changed)
            try:
                run = await self._result_if_stopped(run_id, trigger)
                if run and not (until_ended and run.status == "waiting"):
                    return run
                if (recording := await changed) and recording.ended:
                    return recording
            finally:
                self._waiting[run_id].remove(changed)
                if not self._waiting[run_id]:
                    del self._waiting[run_id]

    async def _result_if_stopped(self, run_id: str, trigger: Trigger | None) -> Run | None:
        if self.closed:
            raise StorageError(f"the runtime closed before run {run_id} ended; it can be resumed")
        self._bus.log.continuity.raise_if_broken()
        self._bus.raise_failure(
            lambda record: record.run == run_id or bool(trigger and record.id == trigger.record.id)
        )
        for consumer in self._consumers.values():
            if stall := consumer.scheduler.stalled.get(run_id):
                raise stall.error
            if consumer.scheduler.is_busy_with(run_id):
                return None
        # Before the read, since the run may be stored and the checkpoint moved during it.
        is_passed = trigger and trigger.record.position <= trigger.consumer.checkpoint
        run = await self.find(run_id)
        if run is None and trigger and is_passed:
            event, agent = trigger.record.id, trigger.consumer.name
            raise UsageError(
                f"event {event} was published before {agent} listened for it, or its run was pruned"
            )
        return run if run and run.status != "running" else None

    def on_stop(self, run_id: str, recording: Recording | None) -> None:
        """An execution in this process has stopped."""
        for consumer in () if run_id in self._waiting else self._consumers.values():
            if stall := consumer.scheduler.stalled.get(run_id):  # and nobody waits to hear of it
                logger.error("%s", stall.error, exc_info=stall.error.__cause__)
        self._notify(run_id, recording)

    def notify_all(self) -> None:
        for run_id in self._waiting:
            self._notify(run_id)

    def _notify(self, run_id: str, recording: Recording | None = None) -> None:
        for changed in self._waiting.get(run_id, ()):
            if not changed.done():
                changed.set_result(recording)
