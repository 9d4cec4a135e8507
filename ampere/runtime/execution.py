"""One stretch of a run in this process: from its claim until it ends, waits or is stopped."""

import asyncio
from typing import Any

from ampere.bus import builtin
from ampere.errors import DivergenceError, code_of, describe
from ampere.journal.calls import OUTPUT
from ampere.journal.journal import Journal
from ampere.journal.pen import Pen
from ampere.journal.recording import Recording
from ampere.journal.signals import Diverged, Hindered, Stopped, Suspended
from ampere.propel.blueprint import Blueprint
from ampere.propel.cycle import Cycle, as_event
from ampere.propel.phases import Outcome
from ampere.propel.world import World
from ampere.relay.budgets import askers


class Execution:
    def __init__(self) -> None:
        self._cancel_reason: str | None = None
        self._stopping = False
        self._journal: Journal | None = None
        self._cycle: asyncio.Task[Outcome[Any]] | None = None

    async def run(self, pen: Pen, blueprint: Blueprint, world: World, behind: str | None) -> None:
        """Raises `StorageError` if the stream cannot be written."""
        self._cancel_reason = self._cancel_reason or pen.recording.cancel_reason
        if not (self._cancel_reason or self._stopping):
            if behind:
                _wait(pen, "turn", f"queued behind the waiting run {behind}")
            else:
                askers.set(pen.recording.askers)
                self._journal = Journal(pen.recording, pen.bus.codec, pen)
                self._cycle = asyncio.create_task(Cycle(blueprint, self._journal, world).run())
                await asyncio.wait([self._cycle])
                self._conclude(pen, self._cycle)
        if self._cancel_reason and not pen.recording.ended:
            pen.end(builtin.RunCancelled(reason=self._cancel_reason))
        pen.sealed = True
        await world.colleagues.withdraw(pen.recording)
        await commit(pen)

    def _conclude(self, pen: Pen, cycle: asyncio.Task[Outcome[Any]]) -> None:
        match Stopped() if cycle.cancelled() else cycle.exception():
            case None if (error := cycle.result().error) is not None:
                pen.end(builtin.RunFailed(reason=error, code=cycle.result().code or "error"))
            case None:
                event = as_event(cycle.result().output)
                output = pen.write(event, OUTPUT).id if event else None
                incomplete = pen.recording.is_incomplete or None
                pen.end(builtin.RunCompleted(output=output, incomplete=incomplete))
            case Suspended() as suspended:
                _wait(pen, suspended.waits_for, str(suspended))
            case Diverged(error=error):
                _wait(pen, "code", _advice(pen.recording, error), error.call)
            case Hindered(error=error):
                raise error
            case Stopped():
                pass
            case unexpected:
                pen.end(builtin.RunFailed(reason=describe(unexpected), code=code_of(unexpected)))

    def cancel(self, reason: str) -> None:
        self._cancel_reason = self._cancel_reason or reason
        self.interrupt()

    def stop(self) -> bool:
        """Begin no further effect. Returns whether it is safe to interrupt now."""
        self._stopping = True
        if self._journal is None:
            return True
        self._journal.pen.stopping = True
        return not self._journal.pen.unrepeatable

    def interrupt(self, *, again: bool = False) -> None:
        """`again` also cuts short whatever cleaning up the first interruption began."""
        if (
            self._journal
            and self._cycle
            and (again or not isinstance(self._journal.halted, Stopped))
        ):
            self._journal.halted = Stopped()  # in case the agent's code swallows the cancellation
            self._cycle.cancel()


async def commit(pen: Pen) -> None:
    try:
        await pen.commit()
    except Hindered as halt:
        raise halt.error from None


def _wait(pen: Pen, on: builtin.WaitsFor, reason: str, call: str | None = None) -> None:
    controls = len(pen.recording.controls)
    pen.write(builtin.RunWaiting(waits_for=on, reason=reason, controls=controls, diverged_at=call))


def _advice(run: Recording, error: DivergenceError) -> str:
    fork = f"or `ampere fork APP {run.id} --at {error.call}`, " * (
        not run.asks
    )  # a fork cannot ask
    return (
        f"the code no longer fits this run: {error}. Restore the code, "
        f"{fork}or `ampere cancel {run.id}`"
    )
