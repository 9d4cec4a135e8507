"""An open runtime on PostgreSQL: one worker among any number."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cached_property
from typing import Any

from ampere.bus.notifications import Notifications
from ampere.propel.spec import AgentSpec
from ampere.runtime.engine import POLL_SECONDS, Engine
from ampere.runtime.fleet.jobs import Jobs
from ampere.runtime.fleet.scheduler import FleetScheduler
from ampere.runtime.results import Run
from ampere.runtime.scheduling.consumer import AgentConsumer


class FleetConsumer(AgentConsumer):
    """Every worker that has the agent serves it."""

    def _lock_agent(self) -> bool:
        return True

    def _recover(self, row: Any) -> None:
        if row.fork_of:  # the others have their jobs, or are given them
            super()._recover(row)


class FleetEngine(Engine):
    _project_every = 3  # seconds, since every worker does it, to the same tables

    @cached_property
    def _jobs(self) -> Jobs:
        return Jobs(self.bus.log, self.services.limits.takeover_seconds)

    @cached_property
    def _schedulers(self) -> list[FleetScheduler]:
        return [
            consumer.scheduler
            for consumer in self.executed
            if isinstance(consumer.scheduler, FleetScheduler)
        ]

    def _consumer_for(self, spec: AgentSpec) -> AgentConsumer:
        scheduler = FleetScheduler(spec, self._shared, self._jobs)
        return FleetConsumer(scheduler, self.bus, self.projector)

    async def start(self) -> None:
        notifications = self.bus.other_processes = Notifications(self.bus)
        await notifications.start()
        if self.executed:
            await self._jobs.open()
        await super().start()
        if self.executed:
            # This process may have the code that a run waits for.
            await self._reconcile(code_too=True)
            self._jobs.work(
                {d.spec.name: (d.execute_job, d.spec.max_concurrent) for d in self._schedulers}
            )
            self.repeat(self._reconcile, self._jobs.heartbeat_seconds)

    async def _poll(self) -> None:
        if self.executed:  # the server says when the log has grown
            await self.timers.tick()

    async def _reconcile(self, *, code_too: bool = False) -> bool:
        """Returns whether any run of this process's agents has work to do."""
        await self._jobs.drop_stalled()
        return any([await scheduler.reconcile(code_too=code_too) for scheduler in self._schedulers])

    async def _is_busy_in_other_process(self) -> bool:
        if not self.executed or any(scheduler.stalled for scheduler in self._schedulers):
            return False
        before = self.bus.position
        is_busy = (
            any(scheduler.pending for scheduler in self._schedulers) or await self._reconcile()
        )
        await self.bus.refresh()
        # Its own agents' runs may have woken one another meanwhile.
        if (
            is_busy := is_busy
            or any(scheduler.pending or scheduler.unclaimed for scheduler in self._schedulers)
            or (before != self.bus.position and await self._reconcile())
        ):
            await asyncio.sleep(POLL_SECONDS)
        return is_busy

    async def has_executor(self, run: Run) -> bool:
        return await (super().has_executor(run) if run.fork_of else self._jobs.has_workers())

    @asynccontextmanager
    async def _if_unserved(self, run: Run) -> AsyncIterator[bool]:
        if run.fork_of:
            async with super()._if_unserved(run) as is_unserved:
                yield is_unserved
        else:  # a worker that claims it meanwhile also only ends it, and one append wins
            yield not await self._jobs.is_executing(run.agent, run.id)

    def _stop_accepting(self) -> None:
        self._jobs.stop_fetching()
        super()._stop_accepting()

    async def _stop_runs(self) -> None:
        try:
            await super()._stop_runs()
            if pending := [task for each in self._schedulers for task in each.pending]:
                await asyncio.wait(pending, timeout=self._jobs.heartbeat_seconds)
        finally:
            await self._jobs.close()
