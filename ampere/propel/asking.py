"""Journalled requests to other agents: an event goes out, and a copy of the output comes back."""

import asyncio
from typing import Any, Protocol

from pydantic_core import to_json

from ampere.bus import builtin
from ampere.bus.bus import check_publishable
from ampere.bus.event import Event
from ampere.errors import ToolError, UsageError
from ampere.journal.calls import OUTPUT, REQUEST, run_id_for
from ampere.journal.journal import Journal
from ampere.journal.recording import Entry, Recording
from ampere.projections.tracing import standing
from ampere.propel.people import check_may_wait
from ampere.relay.shape import members


class Colleagues(Protocol):
    """The other agents, as far as a run can reach them."""

    async def find(self, event: Event, agent: str | None) -> str:
        """The name of the agent to ask. Raises `UsageError` unless there is exactly one."""

    async def ended(self, run: str) -> Recording:
        """Wait for a run to end. Raises `Suspended` if it waits itself."""

    async def call_off(self, asker: Recording, ask: Entry) -> None:
        """Have an asked run cancelled, without waiting for that."""

    async def withdraw(self, asker: Recording) -> None:
        """Cancel the runs that this one has stopped waiting for, and see them closed."""

    async def rouse_askers(self, woken: Recording) -> None:
        """Wake whoever waits for a run that has stopped waiting."""


async def ask_agent(
    journal: Journal, colleagues: Colleagues, event: Event, output: Any, agent: str | None
) -> Any:
    check_publishable(event)
    with journal.call() as call:
        if entry := journal.find(call, builtin.AgentAsked):
            recorded = entry.start.expect(builtin.AgentAsked).agent
            if agent not in (None, recorded):
                journal.diverge(call, f"the record asks {recorded}, but the code asks {agent}")
            journal.state(event, call + REQUEST)
        else:
            entry = _announce(journal, call, event, await colleagues.find(event, agent))
        if not entry.finished:
            await _hear(journal, colleagues, entry)
    return _output_of(entry, output, journal)


def _announce(journal: Journal, call: str, event: Event, agent: str) -> Entry:
    pen, recording = journal.pen, journal.recording
    askers = {**recording.askers, recording.started.agent or "": recording.id}
    if agent in askers:
        raise UsageError(f"{' asks '.join([*askers, agent])}, and each would wait for the other")
    if recording.started.fork:
        raise UsageError(f"a fork wakes nobody, so it cannot ask {agent}; fork after this call")
    check_may_wait("an agent")
    pen.check_running(call)
    request = pen.write(event, call + REQUEST)
    request.to, request.askers = agent, askers
    run = run_id_for(agent, request.id)
    pen.write(builtin.AgentAsked(agent=agent, run=run, trigger=request.type), call)
    return recording.entries[call]


async def _hear(journal: Journal, colleagues: Colleagues, ask: Entry) -> None:
    """The answer needs no commit of its own, since the asked run's stream already holds it."""
    pen = journal.pen
    try:
        await pen.commit()
        asked = await colleagues.ended(ask.start.expect(builtin.AgentAsked).run)
    except asyncio.CancelledError:
        if not journal.halted:  # the agent's own code has stopped waiting
            await colleagues.call_off(journal.recording, ask)
        raise
    status, reason = standing(asked)
    fields: dict[str, Any] = {"status": status, "reason": reason}
    if output := asked.entries.get(OUTPUT):
        given = output.start
        fields |= {"type": given.type, "version": given.version, "data": given.data}
    pen.write(builtin.AgentAnswered(**fields), ask.start.call)


def _output_of(ask: Entry, wanted: Any, journal: Journal) -> Any:
    assert ask.end is not None
    agent = ask.start.expect(builtin.AgentAsked).agent
    answer = ask.end.expect(builtin.AgentAnswered)
    if answer.status != "completed":
        how = "failed" if answer.status == "failed" else "was cancelled"
        raise ToolError(f"{agent} {how}: {answer.reason}")
    kinds = members(wanted) if wanted else (object,)
    journal.codec.registry.add(*(kind for kind in kinds if issubclass(kind, Event)))
    output: Any = None
    if answer.type and answer.version:
        payload = None if answer.data is None else to_json(answer.data)
        output = journal.codec.decode(answer.type, answer.version, payload)
    output = output.text if isinstance(output, builtin.TextOutput) else output
    if not isinstance(output, kinds):
        names = " or ".join(kind.__name__ for kind in kinds)
        raise ToolError(f"{agent} gave {type(output).__name__} where {names} is expected")
    return output
