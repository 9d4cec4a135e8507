"""Connects a run with its child runs, in whichever process they are."""

import asyncio
from contextlib import suppress

from ampere.bus.events import builtin
from ampere.bus.events.base import Event
from ampere.errors import AmpereError, UsageError
from ampere.journal.halts import InfrastructureFailure, Suspended
from ampere.journal.recording import Entry, Recording
from ampere.runtime.engine import Engine
from ampere.runtime.history.retry import start_retry
from ampere.runtime.scheduling.consumer import agent_lock


class ChildRunManager:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    async def find_agent(self, event: Event, agent: str | None) -> str:
        engine = self._engine
        if agent is not None and agent not in engine.consumers:
            checkpoint = await asyncio.to_thread(engine.bus.log.last, agent_lock(agent))
            if checkpoint:  # another process has run it on this log
                return agent
        return engine.match(event, agent).name

    async def wait_for_end(self, run: str) -> Recording:
        try:
            found = await self._engine.waiter.wait_for_result(run)
        except AmpereError as error:  # that run can be resumed, and so can its asker
            raise InfrastructureFailure(error) from None
        if isinstance(found, Recording):
            return found
        if found.status == "waiting":
            raise Suspended(f"{found.agent}: {found.reason}", "agent")
        return await asyncio.to_thread(Recording.load, self._engine.bus.log, run)

    async def retry(self, run: str) -> bool:
        recording = await self._engine.recording(run)
        if recording.own[-1].is_a(builtin.RunFailed):
            with suppress(UsageError):  # its asker is then given the same failure
                await start_retry(self._engine, run)
        return bool(recording.entries or recording.retries)

    async def request_cancel(self, asker: Recording, ask: Entry) -> None:
        asked = ask.start.expect(builtin.AgentAsked)
        cancel = builtin.CancelRequested(reason=f"{asker.started.agent} stopped waiting for it")
        # Not `send`, since the run may not have begun.
        whose = {"agent": asked.agent, "isolated": asker.request_of(ask).isolated}
        await self._engine.controls.append_unless_decided(asked.run, cancel, whose)

    async def cancel_abandoned(self, asker: Recording) -> None:
        abandoned = [ask for ask in asker.asks if ask.end and not ask.finished]
        if not abandoned or asker.started.fork:
            return
        await asyncio.gather(*(self.request_cancel(asker, ask) for ask in abandoned))
        for ask in abandoned:
            if run := await self._engine.waiter.find(ask.start.expect(builtin.AgentAsked).run):
                await self._engine.cancel(run, "its asker has ended")

    async def wake_askers(self, woken: Recording) -> None:
        await self._engine.controls.wake_askers(woken)
