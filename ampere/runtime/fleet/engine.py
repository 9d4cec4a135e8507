"""An open runtime on PostgreSQL: one worker among any number."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cached_property
from typing import Any

from ampere.bus.postgres.signals import Signals
from ampere.propel.blueprint import Blueprint
from ampere.runtime.engine import POLL_SECONDS, Engine
from ampere.runtime.fleet.desk import SharedDesk
from ampere.runtime.fleet.jobs import Jobs
from ampere.runtime.post import Post
from ampere.runtime.results import Run


class SharedPost(Post):
    """Every worker that has the agent serves it."""

    def _take_agent(self) -> bool:
        return True

    def _recover(self, row: Any) -> None:
        if row.fork_of:  # the others have their jobs, or are given them
            super()._recover(row)


class FleetEngine(Engine):
    _project_every = 3  # seconds, since every worker does it, to the same tables

    @cached_property
    def _jobs(self) -> Jobs:
        return Jobs(self.bus.log, self.world.limits.takeover_seconds)

    @cached_property
    def _desks(self) -> list[SharedDesk]:
        return [post.desk for post in self.executed if isinstance(post.desk, SharedDesk)]

    def _post_for(self, blueprint: Blueprint) -> Post:
        desk = SharedDesk(blueprint, self.bus, self.world, self._on_rest, self._jobs)
        return SharedPost(desk, self.bus, self.projector)

    async def start(self) -> None:
        signals = self.bus.elsewhere = Signals(self.bus)
        await signals.start()
        if self.executed:
            await self._jobs.open()
        await super().start()
        if self.executed:
            await self._mend(code_too=True)  # this process may have the code that a run waits for
            self._jobs.work(
                {d.blueprint.name: (d.take, d.blueprint.agent.max_concurrent) for d in self._desks}
            )
            self._repeat(self._mend, self._jobs.beat_seconds)

    async def _poll(self) -> None:
        if self.executed:  # the server says when the log has grown
            await self.timekeeper.tick()

    async def _mend(self, *, code_too: bool = False) -> bool:
        """Returns whether any run of this process's agents has work to do."""
        await self._jobs.drop_stalled()
        return any([await desk.mend(code_too=code_too) for desk in self._desks])

    async def _is_busy_elsewhere(self) -> bool:
        if not self.executed or any(desk.broken for desk in self._desks):
            return False
        before = self.bus.position
        is_busy = any(desk.errands for desk in self._desks) or await self._mend()
        await self.bus.refresh()
        # Its own agents' runs may have woken one another meanwhile.
        if (
            is_busy := is_busy
            or any(desk.errands or desk.unclaimed for desk in self._desks)
            or (before != self.bus.position and await self._mend())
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
        else:  # a worker that takes it up meanwhile only closes it too, and one of us wins
            yield not await self._jobs.is_in_hand(run.agent, run.id)

    def _take_no_more(self) -> None:
        self._jobs.stop_fetching()
        super()._take_no_more()

    async def _stop_runs(self) -> None:
        await super()._stop_runs()
        if errands := [errand for desk in self._desks for errand in desk.errands]:
            await asyncio.wait(errands, timeout=self._jobs.beat_seconds)
        await self._jobs.close()
