"""Journalled requests to other agents. The run that such a request starts is a child run."""

import asyncio
from contextlib import nullcontext
from typing import Any, Protocol

from pydantic_core import to_json

from ampere.bus.bus import check_publishable
from ampere.bus.events import builtin
from ampere.bus.events.base import Event
from ampere.errors import Blocked, ToolError, UsageError
from ampere.journal.call_ids import OUTPUT, REQUEST, run_id_for
from ampere.journal.journal import Journal
from ampere.journal.recording import Entry, Recording
from ampere.projections.trace_builder import status_of
from ampere.propel.repeats import RepeatGuard
from ampere.propel.running_tools import RunningTools
from ampere.relay.output_schema import members


class ChildRuns(Protocol):
    """What the runtime does about child runs, in whichever process they are."""

    async def find_agent(self, event: Event, agent: str | None) -> str:
        """The name of the agent to ask. Raises `UsageError` unless there is exactly one."""

    async def wait_for_end(self, run: str) -> Recording:
        """Raises `Suspended` if that run is waiting itself."""

    async def retry(self, run: str) -> bool:
        """Carry on a child run if it has failed. Returns false if it failed before it began."""

    async def request_cancel(self, asker: Recording, ask: Entry) -> None:
        """Have a child run cancelled, without waiting for that."""

    async def cancel_abandoned(self, asker: Recording) -> None:
        """Cancel the child runs that `asker` no longer waits for, and return once they end."""

    async def wake_askers(self, woken: Recording) -> None:
        """Wake the runs that wait for this one, now that it has stopped waiting."""


class ChildRunCaller:
    def __init__(
        self, journal: Journal, runs: ChildRuns, running_tools: RunningTools, repeats: RepeatGuard
    ) -> None:
        self._journal = journal
        self._runs = runs
        self._running_tools = running_tools
        self._repeats = repeats

    async def ask(self, event: Event, output: Any, agent: str | None, *, isolated: bool) -> Any:
        check_publishable(event)
        journal = self._journal
        isolated = isolated or journal.recording.started.isolated
        with journal.call() as call:
            if entry := journal.find(call, builtin.AgentAsked):
                recorded = entry.start.expect(builtin.AgentAsked).agent
                if agent not in (None, recorded):
                    journal.diverge(call, f"the record asks {recorded}, but the code asks {agent}")
                if call + REQUEST in journal.recording.entries:  # or it took an earlier one's run
                    journal.append_once(event, call + REQUEST)
            else:
                agent = await self._runs.find_agent(event, agent)
                journal.expect_new_event(call, event, f"a request to {agent}")
                entry = await self._reuse(call, event, agent) or self._append_start(
                    call, event, agent, isolated
                )
            if not entry.finished:
                with self._running_tools.clock_stopped() if isolated else nullcontext():
                    await self._wait_for_answer(entry)
        return self._output_of(entry, output)

    async def _reuse(self, call: str, event: Event, agent: str) -> Entry | None:
        """After a retry, the run that a discarded request started may serve this one."""
        earlier = self._repeats.earlier_request(call, agent, event)
        if earlier is None:
            return None
        ask, is_same = earlier
        asked = ask.start.expect(builtin.AgentAsked)
        if is_same and ask.end and ask.end.expect(builtin.AgentAnswered).status == "failed":
            if not await self._runs.retry(asked.run):
                return None
        elif self._repeats.confirm(call, f"Ask {agent} again?", event, "takes its earlier answer"):
            return None
        self._journal.writer.append(asked, call)
        return self._journal.recording.entries[call]

    def _append_start(self, call: str, event: Event, agent: str, isolated: bool) -> Entry:
        writer, recording = self._journal.writer, self._journal.recording
        askers = {**recording.askers, recording.started.agent or "": recording.id}
        if agent in askers:
            raise UsageError(
                f"{' asks '.join([*askers, agent])}, and each would wait for the other"
            )
        if recording.started.fork:
            raise UsageError(f"a fork wakes nobody, so it cannot ask {agent}; fork after this call")
        self._running_tools.check_may_wait("an agent")
        writer.check_running(call)
        request = writer.append(event, call + REQUEST)
        request.to, request.askers, request.isolated = agent, askers, isolated
        run = run_id_for(agent, request.id)
        writer.append(builtin.AgentAsked(agent=agent, run=run, trigger=request.type), call)
        return recording.entries[call]

    async def _wait_for_answer(self, ask: Entry) -> None:
        """The answer needs no commit of its own, since the child's stream already holds it."""
        writer = self._journal.writer
        try:
            await writer.commit()
            child = await self._runs.wait_for_end(ask.start.expect(builtin.AgentAsked).run)
        except asyncio.CancelledError:
            if not self._journal.halted:  # the agent's own code has stopped waiting
                await self._runs.request_cancel(self._journal.recording, ask)
            raise
        status, reason = status_of(child)
        fields: dict[str, Any] = {"status": status, "reason": reason}
        if child.ended and (child.ended.data or {}).get("code") == Blocked.code:
            fields["blocked"] = True
        if output := child.entries.get(OUTPUT):
            given = output.start
            fields |= {"type": given.type, "version": given.version, "data": given.data}
        writer.append(builtin.AgentAnswered(**fields), ask.start.call)

    def _output_of(self, ask: Entry, wanted: Any) -> Any:
        assert ask.end is not None
        agent = ask.start.expect(builtin.AgentAsked).agent
        answer = ask.end.expect(builtin.AgentAnswered)
        if answer.status != "completed":
            how = "failed" if answer.status == "failed" else "was cancelled"
            error = ToolError(f"{agent} {how}: {answer.reason}")
            # If that fails the asker, the text that was blocked is not remembered there either.
            error.code = Blocked.code if answer.blocked else error.code
            raise error
        kinds, codec = members(wanted) if wanted else (object,), self._journal.codec
        codec.registry.add(*(kind for kind in kinds if issubclass(kind, Event)))
        output: Any = None
        if answer.type and answer.version:
            payload = None if answer.data is None else to_json(answer.data)
            output = codec.decode(answer.type, answer.version, payload)
        output = output.text if isinstance(output, builtin.TextOutput) else output
        if not isinstance(output, kinds):
            names = " or ".join(kind.__name__ for kind in kinds)
            raise ToolError(f"{agent} gave {type(output).__name__} where {names} is expected")
        return output
