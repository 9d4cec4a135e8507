"""Resume, replay and fork as one mechanism.

A run's code always starts from the top. Each call it makes is looked up by id: a recorded
result is served, and where the record ends the run goes live or, in a replay, stops.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NoReturn, TypeVar

from ampere import errors
from ampere.bus import builtin
from ampere.bus.attachment import Mentioned
from ampere.bus.codec import Codec
from ampere.bus.event import Event
from ampere.errors import AmpereError, DivergenceError, UsageError, describe
from ampere.journal.calls import PHASES, Scope, current_scope, phase_of
from ampere.journal.compare import diff, noun
from ampere.journal.pen import Pen
from ampere.journal.recording import Entry, Recording
from ampere.journal.signals import Diverged, Halt, Stopped, Suspended

T = TypeVar("T")
E = TypeVar("E", bound=Event)

_ERRORS = {
    kind.__name__: kind
    for kind in (errors.UsageError, errors.LimitError, errors.ModelError, errors.ToolError)
}


class Journal:
    """Without a pen, the journal replays."""

    def __init__(self, recording: Recording, codec: Codec, pen: Pen | None) -> None:
        self.recording = recording
        self.codec = codec
        self.replaying = pen is None
        self.halted: Halt | None = None
        self._pen = pen

    @property
    def pen(self) -> Pen:
        if self._pen is None:
            raise Stopped
        return self._pen

    # Places

    @contextmanager
    def call(self) -> Iterator[str]:
        """Take the next call id, and keep it for as long as the call lasts."""
        scope = current_scope.get(None)
        if scope is None or (self.recording.ended is not None and not self.replaying):
            raise UsageError("ctx works only inside its run's phases and tools")
        if scope.busy:
            raise UsageError("calls at the same time need ctx.parallel(), which fixes their order")
        call = scope.upcoming
        scope.count += 1
        scope.busy = True
        try:
            yield call
        except Exception as error:
            # The agent may catch this and go on, so a second reading must raise it too.
            if call not in self.recording.entries and not self.replaying:
                refusal = builtin.CallRefused(kind=type(error).__name__, error=describe(error))
                self.pen.write(refusal, call)
            raise
        finally:
            scope.busy = False

    @contextmanager
    def inside(self, prefix: str, *, exhaustive: bool = False) -> Iterator[None]:
        """Number calls under `prefix`. If `exhaustive`, none on record may be left unmade."""
        scope = Scope(prefix)
        token = current_scope.set(scope)
        try:
            yield
        except Exception as error:
            if exhaustive:
                self._expect_no_more(scope, f"raises {describe(error)}")
            raise
        else:
            if exhaustive:
                self._expect_no_more(scope, "makes no further call")
        finally:
            current_scope.reset(token)

    def _expect_no_more(self, scope: Scope, instead: str) -> None:
        if self.halted:
            raise self.halted
        if entry := self.recording.entries.get(scope.upcoming):
            self.diverge(scope.upcoming, f"the record has {_noun(entry)}, but the code {instead}")

    # Serving

    def find(self, call: str, wanted: Event | type[Event]) -> Entry | None:
        """The recorded entry at `call`, or `None` if the call is to be made now."""
        if self.halted:
            raise self.halted
        entries = self.recording.entries
        entry = entries.get(call)
        if entry is None:
            if self._phase_is_over(call):
                self.diverge(call, f"the code makes {noun(wanted)} that the record does not have")
            if self.replaying:
                raise Stopped
            return None
        kind = wanted if isinstance(wanted, type) else type(wanted)
        if entry.start.type != kind.__wire_name__:
            if isinstance(refusal := entry.start.event, builtin.CallRefused):
                raise _ERRORS.get(refusal.kind, AmpereError)(refusal.error)
            self.diverge(call, f"the record has {_noun(entry)}, but the code makes {noun(wanted)}")
        if not entry.finished and call not in PHASES and self._was_left_behind(call):
            # Only a timeout of the agent's own moves past an unfinished call.
            raise TimeoutError
        return entry

    def _phase_is_over(self, call: str) -> bool:
        phase = self.recording.entries.get(phase_of(call))
        return phase is not None and phase.finished

    def _was_left_behind(self, call: str) -> bool:
        prefix, _, ordinal = call.rpartition(".")
        followed = ordinal.isdigit() and f"{prefix}.{int(ordinal) + 1}" in self.recording.entries
        return followed or self._phase_is_over(call)

    def diverge(self, call: str, what: str, difference: str = "") -> NoReturn:
        self.halted = self.halted or Diverged(
            DivergenceError(f"at {call}, {what}", call, difference)
        )
        raise self.halted

    def state(self, event: E, call: str) -> E:
        """Record `event` unless it is recorded already, and return the recorded one."""
        entry = self.find(call, event)
        if entry is None:
            return self.pen.write(event, call).expect(type(event))
        if self.replaying:
            self.expect_same(call, entry.start.event, event)
        return entry.start.expect(type(event))

    def expect_same(self, call: str, recorded: Event, today: Event) -> None:
        before, after = (
            self.codec.record(e, "", 0, self.recording.started.time, Mentioned()).data
            for e in (recorded, today)
        )
        if before != after:
            self.diverge(call, f"{noun(today)} differs", diff(before, after))

    def note(self, event: E) -> E:
        """`state`, at the next call id."""
        with self.call() as call:
            return self.state(event, call)

    async def read(self, kind: type[E], produce: Callable[[], Awaitable[E]]) -> tuple[str, E]:
        """Something that may differ next time: produce it once, and serve it ever after."""
        with self.call() as call:
            entry = self.find(call, kind)
            record = entry.start if entry else self.pen.write(await produce(), call)
            return call, record.expect(kind)

    async def commit(self) -> None:
        if self._pen:
            await self._pen.commit()

    async def settle(self) -> None:
        """Call before handing control to the agent's own code, which may take any time or die."""
        if self._pen:
            await self._pen.settle()

    # Structure

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        entry = self.find(name, builtin.PhaseEntered)
        if entry is None:
            self.pen.write(builtin.PhaseEntered(), name)
        try:
            with self.inside(name, exhaustive=True):
                yield
        except Exception as error:
            self._exit_phase(name, describe(error))
            raise
        self._exit_phase(name, None)

    def _exit_phase(self, name: str, error: str | None) -> None:
        entry = self.recording.entries[name]
        if entry.end is None or not entry.finished:
            # A call that the agent gave up on, by a timeout of its own, ends with its phase.
            self.pen.abandon(f"{name} ended first", keep=name)
            self.pen.write(builtin.PhaseExited(error=error), name)
            return
        recorded = entry.end.expect(builtin.PhaseExited).error
        if (recorded is None) != (error is None):
            before, after = (f"fails with {e}" if e else "succeeds" for e in (recorded, error))
            self.diverge(name, f"the recorded phase {before}, but today's {after}")

    async def parallel(self, branches: Sequence[Awaitable[T]]) -> list[T]:
        """Await all the branches, even if some fail, and return their results in order."""
        with self.call() as call:
            recorded = self.state(builtin.Branched(branches=len(branches)), call).branches
            if recorded != len(branches):
                self.diverge(call, f"the record has {recorded} branches, the code {len(branches)}")
            unfinished = len(branches)

            async def run(number: int, branch: Awaitable[T]) -> T:
                nonlocal unfinished
                try:
                    with self.inside(f"{call}-{number}", exhaustive=True):
                        return await branch
                finally:
                    unfinished -= 1
                    if unfinished and self._pen:
                        self._pen.flush()  # a result must not wait for the slowest branch

            tasks = [asyncio.ensure_future(run(n, b)) for n, b in enumerate(branches, 1)]
            await asyncio.gather(*tasks, return_exceptions=True)
            failures = [error for task in tasks if (error := task.exception())]
            if failures:
                raise min(failures, key=_urgency)
            return [task.result() for task in tasks]


def _noun(entry: Entry) -> str:
    return noun(entry.start.event)


def _urgency(error: BaseException) -> int:
    # Waiting outranks failing, or the result would depend on when the person answered.
    return 2 if not isinstance(error, Halt) else 1 if isinstance(error, Suspended | Stopped) else 0
