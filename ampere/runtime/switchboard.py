"""Connects a run with the runs that it asks, in whichever process they are."""

import asyncio
from typing import TYPE_CHECKING

from ampere.bus import builtin
from ampere.bus.event import Event
from ampere.errors import AmpereError
from ampere.journal.recording import Entry, Recording
from ampere.journal.signals import Hindered, Suspended
from ampere.runtime.post import agent_lock

if TYPE_CHECKING:
    from ampere.runtime.engine import Engine


class Switchboard:
    def __init__(self, engine: "Engine") -> None:
        self._engine = engine

    async def find(self, event: Event, agent: str | None) -> str:
        engine = self._engine
        if agent is not None and agent not in engine.posts:
            place = await asyncio.to_thread(engine.bus.log.last, agent_lock(agent))
            if place:  # another process has run it on this log
                return agent
        return engine.match(event, agent).name

    async def ended(self, run: str) -> Recording:
        try:
            found = await self._engine.rested(run)
        except AmpereError as error:  # that run can be resumed, and so can its asker
            raise Hindered(error) from None
        if isinstance(found, Recording):
            return found
        if found.status == "waiting":
            raise Suspended(f"{found.agent}: {found.reason}", "agent")
        return await asyncio.to_thread(Recording.load, self._engine.bus.log, run)

    async def call_off(self, asker: Recording, ask: Entry) -> None:
        asked = ask.start.expect(builtin.AgentAsked)
        cancel = builtin.CancelRequested(reason=f"{asker.started.agent} stopped waiting for it")
        # Not `send`, since the run may not have begun.
        await self._engine.controls.append(asked.run, cancel, {"agent": asked.agent})

    async def withdraw(self, asker: Recording) -> None:
        dropped = [ask for ask in asker.asks if ask.end and not ask.finished]
        if not dropped or asker.started.fork:
            return
        await asyncio.gather(*(self.call_off(asker, ask) for ask in dropped))
        for ask in dropped:
            if run := await self._engine.find(ask.start.expect(builtin.AgentAsked).run):
                await self._engine.cancel(run, "its asker has ended")

    async def rouse_askers(self, woken: Recording) -> None:
        await self._engine.controls.rouse_askers(woken)
