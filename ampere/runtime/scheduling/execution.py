"""One execution of a run: from its claim until it ends, is suspended or is stopped."""

import asyncio
from typing import Any

from ampere.bus.events import builtin
from ampere.errors import DivergenceError, code_of, describe
from ampere.journal.call_ids import OUTPUT
from ampere.journal.halts import Diverged, InfrastructureFailure, Stopped, Suspended
from ampere.journal.journal import Journal
from ampere.journal.recording import Recording
from ampere.journal.writer import RunWriter
from ampere.propel.cycle import Cycle, as_event
from ampere.propel.phases import Outcome
from ampere.propel.services import RunServices
from ampere.propel.spec import AgentSpec


class Execution:
    def __init__(self) -> None:
        self._cancel_reason: str | None = None
        self._stopping = False
        self._journal: Journal | None = None
        self._cycle: asyncio.Task[Outcome[Any]] | None = None

    async def run(
        self, writer: RunWriter, spec: AgentSpec, services: RunServices, behind: str | None
    ) -> None:
        """Raises `StorageError` if the stream cannot be written."""
        self._cancel_reason = self._cancel_reason or writer.recording.cancel_reason
        if not (self._cancel_reason or self._stopping):
            if behind:
                _append_waiting(writer, "turn", f"queued behind the waiting run {behind}")
            else:
                self._journal = Journal(writer.recording, writer.bus.codec, writer)
                self._cycle = asyncio.create_task(Cycle(spec, self._journal, services).run())
                await asyncio.wait([self._cycle])
                self._append_outcome(writer, self._cycle)
        if self._cancel_reason and not writer.recording.ended:
            writer.end(builtin.RunCancelled(reason=self._cancel_reason))
        writer.sealed = True
        await services.child_runs.cancel_abandoned(writer.recording)
        await commit(writer)

    def _append_outcome(self, writer: RunWriter, cycle: asyncio.Task[Outcome[Any]]) -> None:
        match Stopped() if cycle.cancelled() else cycle.exception():
            case None if (error := cycle.result().error) is not None:
                writer.end(builtin.RunFailed(reason=error, code=cycle.result().code or "error"))
            case None:
                event = as_event(cycle.result().output)
                output = writer.append(event, OUTPUT).id if event else None
                incomplete = writer.recording.is_incomplete or None
                writer.end(builtin.RunCompleted(output=output, incomplete=incomplete))
            case Suspended() as suspended:
                _append_waiting(writer, suspended.waits_for, str(suspended))
            case Diverged(error=error):
                _append_waiting(writer, "code", _advice(writer.recording, error), error.call)
            case InfrastructureFailure(error=error):
                raise error
            case Stopped():
                pass
            case unexpected:
                writer.end(builtin.RunFailed(reason=describe(unexpected), code=code_of(unexpected)))

    def cancel(self, reason: str) -> None:
        self._cancel_reason = self._cancel_reason or reason
        self.interrupt()

    def stop(self) -> bool:
        """Begin no further effect. Returns whether it is safe to interrupt now."""
        self._stopping = True
        if self._journal is None:
            return True
        self._journal.writer.stopping = True
        return not self._journal.writer.unrepeatable

    def interrupt(self, *, again: bool = False) -> None:
        """`again` also cuts short whatever cleaning up the first interruption began."""
        if (
            self._journal
            and self._cycle
            and (again or not isinstance(self._journal.halted, Stopped))
        ):
            self._journal.halted = Stopped()  # in case the agent's code swallows the cancellation
            self._cycle.cancel()


async def commit(writer: RunWriter) -> None:
    try:
        await writer.commit()
    except InfrastructureFailure as halt:
        raise halt.error from None


def _append_waiting(
    writer: RunWriter, on: builtin.WaitsFor, reason: str, call: str | None = None
) -> None:
    controls = len(writer.recording.controls)
    writer.append(
        builtin.RunWaiting(waits_for=on, reason=reason, controls=controls, diverged_at=call)
    )


def _advice(run: Recording, error: DivergenceError) -> str:
    fork = f"or `ampere fork APP {run.id} --at {error.call}`, " * (
        not run.asks
    )  # a fork cannot ask
    return (
        f"the code no longer fits this run: {error}. Restore the code, "
        f"{fork}or `ampere cancel {run.id}`"
    )
