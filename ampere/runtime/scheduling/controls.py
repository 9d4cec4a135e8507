"""Answers, timeouts and cancellations. They go to a run's control stream, where the first wins."""

import asyncio
from typing import Any

from ampere.bus.bus import Bus
from ampere.bus.encoding.record import CONTROL, RUN, owner_of
from ampere.bus.events import builtin
from ampere.errors import ConflictError, UsageError
from ampere.journal.recording import Recording
from ampere.journal.writer import RunWriter
from ampere.projections.projector import Projector
from ampere.projections.questions import Questions, questions
from ampere.propel.child_runs import ChildRuns
from ampere.runtime.results import resolve_row
from ampere.runtime.scheduling.execution import commit

_TOO_LATE = {
    builtin.QuestionAnswered: "it is already answered",
    builtin.QuestionDismissed: "it was dismissed",
    builtin.QuestionTimedOut: "it has timed out",
    builtin.QuestionSuperseded: "a new message has superseded it",
    builtin.CancelRequested: "its run is cancelled",
}


class Controls:
    def __init__(self, bus: Bus, projector: Projector) -> None:
        self._bus = bus
        self._projector = projector

    async def question(self, prefix: str) -> Any:
        """The row of the question whose id starts with `prefix`."""
        return await self._projector.read(
            lambda db: resolve_row(db, questions, "question", prefix), Questions
        )

    async def decide(self, question: Any, verdict: builtin.Control) -> None:
        """Raises `UsageError` if something else reached the question first."""
        if question.deadline is not None and question.deadline <= self._bus.now().timestamp():
            await self.time_out(question)
        about = {"call": question.call, "cause": question.cause}
        refusal = await self.send(question.run, verdict, is_open=question.open, **about)
        if refusal:
            raise UsageError(f"question {question.id} is closed: {refusal}")

    async def time_out(self, question: Any) -> None:
        timed_out = builtin.QuestionTimedOut()
        await self.send(question.run, timed_out, call=question.call, cause=question.cause)

    async def send(
        self, run: str, event: builtin.Control, *, is_open: bool = True, **about: str | None
    ) -> str | None:
        """Append `event`, or else say why it comes too late."""
        (first,) = await asyncio.to_thread(self._bus.log.stream, RUN + run, 1, 1)
        envelope = {**owner_of(first), "fork": first.fork, **about}
        refusal = await self.append_unless_decided(run, event, envelope, is_open=is_open)
        if not refusal and "asker" in (first.data or {}):
            # The run does this too as it resumes, but by then our caller may have looked.
            await self.wake_askers(await asyncio.to_thread(Recording.load, self._bus.log, run))
        return refusal

    async def wake_askers(self, woken: Recording) -> None:
        """Wake the runs that were suspended because this one was, once for each suspension."""
        waits = [record.id for record in woken.own if record.is_a(builtin.RunWaiting)]
        for agent, run in reversed([*woken.askers.items()]) if waits else ():
            (first,) = await asyncio.to_thread(self._bus.log.stream, RUN + run, 1, 1)
            envelope = {**owner_of(first), "agent": agent, "cause": waits[-1]}
            await self.append_unless_decided(run, builtin.AskedRunWoke(), envelope)

    async def append_unless_decided(
        self, run: str, event: builtin.Control, envelope: dict[str, Any], *, is_open: bool = True
    ) -> str | None:
        about = envelope.get("call"), envelope.get("cause")
        while True:
            earlier = await self._bus.stream(CONTROL + run)
            for record in earlier:
                if (record.call, record.cause) in (about, (None, None)):
                    return _TOO_LATE.get(type(record.event), "it is already decided")
            if not is_open:
                return "its run has moved on"
            try:
                await self._bus.append(CONTROL + run, len(earlier) + 1, event, **envelope)
            except ConflictError:
                continue
            return None

    async def end_cancelled(self, run: str, child_runs: ChildRuns) -> None:
        """Ending a cancelled run needs none of its code, so any process can."""
        recording = await asyncio.to_thread(Recording.load, self._bus.log, run)
        if not recording.ended and (reason := recording.cancel_reason):
            writer = RunWriter(self._bus, recording)
            writer.end(builtin.RunCancelled(reason=reason))
            await self.wake_askers(recording)
            await child_runs.cancel_abandoned(recording)
            await commit(writer)
