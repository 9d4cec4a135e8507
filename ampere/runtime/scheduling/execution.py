"""One execution of a run: from its claim until it ends, is suspended or is stopped."""

import asyncio
from contextlib import suppress
from typing import Any

from ampere.bus.events import builtin
from ampere.errors import DivergenceError, StorageError, code_of, describe
from ampere.journal.call_ids import OUTPUT
from ampere.journal.halts import Diverged, InfrastructureFailure, Stopped, Suspended
from ampere.journal.journal import Journal
from ampere.journal.recording import Recording
from ampere.journal.writer import RunWriter
from ampere.propel import superseded
from ampere.propel.citations import SEARCH, citations_of
from ampere.propel.cycle import Cycle, as_event
from ampere.propel.phases import Outcome, as_text
from ampere.propel.services import RunServices
from ampere.propel.spec import AgentSpec
from ampere.runtime.scheduling.crashes import failure_if_parked

SUPERSEDED = "superseded by run "
_GRACE_SECONDS = 0.1


class Execution:
    def __init__(self) -> None:
        self._cancel_reason: str | None = None
        self._stopping = False
        self._journal: Journal | None = None
        self._cycle: Cycle | None = None
        self._task: asyncio.Task[Outcome[Any]] | None = None
        self._over = asyncio.Event()

    @property
    def is_called_off(self) -> bool:
        return bool(self._cancel_reason or self._stopping)

    async def run(
        self, writer: RunWriter, spec: AgentSpec, services: RunServices, behind: str | None
    ) -> None:
        """Raises `StorageError` if the stream cannot be written."""
        recording = writer.recording
        self._cancel_reason = self._cancel_reason or recording.cancel_reason
        if not self.is_called_off:
            if behind:
                _append_waiting(writer, "turn", f"queued behind the waiting run {behind}")
            elif ending := await _ending_if_joined(recording, spec, services):
                writer.end(ending)
            else:
                self._journal = Journal(recording, writer.bus.codec, writer)
                self._task = asyncio.create_task(self._run_phases(spec, self._journal, services))
                self._task.add_done_callback(lambda _: self._over.set())
                await self._over.wait()
                await self._append_outcome(writer, spec, self._task)
        if self._cancel_reason and not recording.ended:
            if self._cancel_reason.startswith(SUPERSEDED):
                await self._append_turn(writer, spec, services, self._cancel_reason)
            writer.end(builtin.RunCancelled(reason=self._cancel_reason))
        if not (
            recording.ended or recording.own[-1].is_a((builtin.RunWaiting, builtin.RunStarted))
        ):
            writer.append(builtin.RunStopped())
        writer.sealed = True
        writer.bus.codec.keys.release(recording.id)
        await services.child_runs.cancel_abandoned(recording)
        await commit(writer)

    async def _run_phases(
        self, spec: AgentSpec, journal: Journal, services: RunServices
    ) -> Outcome[Any]:
        if failure := await failure_if_parked(journal, services):
            return failure
        self._cycle = Cycle(spec, journal, services)
        return await self._cycle.run()

    async def _append_turn(
        self, writer: RunWriter, spec: AgentSpec, services: RunServices, reason: str
    ) -> None:
        perception = self._cycle.perception if self._cycle else None
        if perception is None:
            replaying = Journal(writer.recording, writer.bus.codec, None)
            perception = await Cycle(spec, replaying, services).perceive_again()
        writer.abandon(reason)
        superseded.append_turn(writer, perception, spec)

    async def _append_outcome(
        self, writer: RunWriter, spec: AgentSpec, cycle: asyncio.Task[Outcome[Any]]
    ) -> None:
        match Stopped() if cycle.cancelled() or not cycle.done() else cycle.exception():
            case None if (error := cycle.result().error) is not None:
                code, origin = cycle.result().code or "error", self._cycle and self._cycle.origin
                writer.end(builtin.RunFailed(reason=error, code=code, **origin or {}))
            case None:
                event = as_event(cycle.result().output)
                output = writer.append(event, OUTPUT).id if event else None
                incomplete = writer.recording.is_incomplete or None
                cited = None
                if event and SEARCH in spec.tools:
                    cited = citations_of(as_text(cycle.result().output), writer.recording) or None
                writer.end(
                    builtin.RunCompleted(output=output, incomplete=incomplete, citations=cited)
                )
            case Suspended() as suspended:
                _append_waiting(writer, suspended.waits_for, str(suspended))
            case Diverged(error=error):
                _append_waiting(writer, "code", _advice(writer.recording, error), error.call)
            case InfrastructureFailure(error=error):
                with suppress(StorageError):
                    writer.append(builtin.RunStopped())
                    await commit(writer)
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
            and self._task
            and (again or not isinstance(self._journal.halted, Stopped))
        ):
            self._journal.halted = Stopped()  # in case the agent's code swallows the cancellation
            self._task.cancel()
            if again:  # code that swallows this one too is left behind
                asyncio.get_running_loop().call_later(_GRACE_SECONDS, self._over.set)


async def _ending_if_joined(
    run: Recording, spec: AgentSpec, services: RunServices
) -> builtin.RunEnded | None:
    may_have = spec.agent.overlap == "join" and not (run.entries or run.started.fork)
    return await services.queues.ending_if_joined(run) if may_have else None


async def commit(writer: RunWriter) -> None:
    try:
        await writer.commit()
    except InfrastructureFailure as halt:
        raise halt.error from None


def _append_waiting(
    writer: RunWriter, on: builtin.WaitsFor, reason: str, call: str | None = None
) -> None:
    controls, until = len(writer.recording.controls), None if call else writer.wake_at
    writer.append(
        builtin.RunWaiting(
            waits_for=on, reason=reason, controls=controls, diverged_at=call, until=until
        )
    )


def _advice(run: Recording, error: DivergenceError) -> str:
    how = "fork" if run.started.fork else "retry"
    return (
        f"the code no longer fits this run: {error}. Restore the code, "
        f"or `ampere {how} APP {run.id} --at {error.call}`, or `ampere cancel {run.id}`"
    )
