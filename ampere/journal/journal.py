"""Resume, replay and fork as one mechanism.

A run's code always starts from the top. Each call that it makes is looked up by id. If a result is
recorded, that is returned. If not, the call is really made, except in a replay, which stops there.
"""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from typing import NoReturn, TypeVar

from pydantic_core import to_json

from ampere import errors
from ampere.bus.encoding.codec import Codec
from ampere.bus.encoding.plain import with_sets_sorted
from ampere.bus.encoding.record import Record
from ampere.bus.events import builtin
from ampere.bus.events.attachment import AttachmentMap
from ampere.bus.events.base import Builtin, Event
from ampere.errors import AmpereError, DivergenceError, StorageError, UsageError, code_of, describe
from ampere.journal.call_ids import PHASES, derive_id, encloses, phase_of, successors
from ampere.journal.compare import diff, noun
from ampere.journal.halts import Diverged, Halt, InfrastructureFailure, Stopped, Suspended
from ampere.journal.recording import EDITIONS, Entry, Recording
from ampere.journal.writer import RunWriter

T = TypeVar("T")
E = TypeVar("E", bound=Event)

_ERRORS = {
    kind.__name__: kind
    for kind in (errors.UsageError, errors.LimitError, errors.ModelError, errors.ToolError)
}


@dataclass(slots=True)
class _Scope:
    """Numbers the calls of one phase, branch or tool."""

    prefix: str
    count: int = 0
    busy: bool = False
    halt: BaseException | None = None

    @property
    def next_call(self) -> str:
        return f"{self.prefix}.{self.count + 1}"


# Branches and tools share one `ctx`, so only the running task can say whose call this is.
_scope: ContextVar[_Scope] = ContextVar("ampere_scope")


class Journal:
    """Without a writer, the journal replays. If `exact`, prompts and events must match too."""

    def __init__(
        self, recording: Recording, codec: Codec, writer: RunWriter | None, *, exact: bool = False
    ) -> None:
        self.recording = recording
        self.codec = codec
        self.replaying = writer is None
        self.halted: Halt | None = None
        self.exact = exact
        self._writer = writer
        self._unpatched: set[str] = set()
        self._matched: set[object] = set()
        self._displaced: dict[object, str] = {}

    @property
    def writer(self) -> RunWriter:
        if self._writer is None:
            raise Stopped
        return self._writer

    # Numbering calls

    @property
    def scope_id(self) -> str:
        """The id of the phase, branch or tool whose code is running; "" outside a run."""
        scope = _scope.get(None)
        return scope.prefix if scope else ""

    @property
    def last_call(self) -> str:
        return f"{self.scope_id}.{_scope.get().count}"

    @property
    def next_call(self) -> str:
        return _scope.get().next_call

    def skip_to(self, call: str) -> None:
        """Leave out the calls of this scope that come before `call`."""
        _scope.get().count = int(call.rpartition(".")[2]) - 1

    @contextmanager
    def call(self) -> Iterator[str]:
        """Take the next call id, and keep it for as long as the call lasts."""
        scope = _scope.get(None)
        if scope is None or (self.recording.ended is not None and not self.replaying):
            raise UsageError("ctx works only inside its run's phases and tools")
        if scope.halt:  # a `finally` block is making calls while the execution stops
            raise scope.halt
        if scope.busy:
            raise UsageError("calls at the same time need ctx.parallel(), which fixes their order")
        call = scope.next_call
        scope.count += 1
        scope.busy = True
        try:
            yield call
        except Halt as halt:
            scope.halt = halt
            raise
        except asyncio.CancelledError:
            self._give_up(call)
            raise
        except StorageError as error:  # no fault of the run's, so it stays resumable
            if self.replaying:
                raise
            scope.halt = InfrastructureFailure(error)
            raise scope.halt from None
        except Exception as error:
            entry = self.recording.entries.get(call)
            is_recorded = entry is not None and (entry.finished or entry.end is None)
            if is_recorded or call in self.recording.given_up or self.replaying:
                raise
            # The agent may catch this and go on, so every later reading must raise the same.
            kind = next((name for name, kind in _ERRORS.items() if isinstance(error, kind)), "")
            refusal = builtin.CallRefused(kind=kind, error=describe(error), code=code_of(error))
            raise _as_error(
                self.writer.append(refusal, call).expect(builtin.CallRefused)
            ) from error
        finally:
            scope.busy = False

    def _give_up(self, call: str) -> None:
        """Unless the runtime is stopping the run, its own code has cancelled this call."""
        if self._writer and not (self.halted or self._writer.sealed):
            self._writer.abandon(
                "the agent stopped waiting", lambda c: c == call or encloses(call, c)
            )
            self._writer.append(builtin.CallGivenUp(), call)

    @contextmanager
    def inside(self, prefix: str, *, exhaustive: bool = False) -> Iterator[None]:
        """Number calls under `prefix`. If `exhaustive`, none on record may be left unmade."""
        scope = _Scope(prefix)
        token = _scope.set(scope)
        try:
            with self._writer.within(prefix) if self._writer else nullcontext():
                yield
        except (Exception, BaseExceptionGroup) as error:
            if scope.halt:  # a task group has wrapped it, or a `finally` block replaced it
                raise scope.halt from None
            if exhaustive:
                self._expect_no_more(scope, f"raises {describe(error)}")
            raise
        else:
            if scope.halt:
                raise scope.halt
            if exhaustive:
                self._expect_no_more(scope, "makes no further call")
        finally:
            _scope.reset(token)

    def _expect_no_more(self, scope: _Scope, instead: str) -> None:
        if self.halted:
            raise self.halted
        if entry := self.recording.entries.get(scope.next_call):
            self.diverge(scope.next_call, f"the record has {_noun(entry)}, but the code {instead}")

    # Serving recorded results

    def find(self, call: str, wanted: Event | type[Event]) -> Entry | None:
        """The recorded entry at `call`, or `None` if the call is to be made now."""
        if self.halted:
            raise self.halted
        if call in self.recording.given_up:
            raise TimeoutError
        entry = self.recording.entries.get(call)
        if entry is None:
            if self._phase_is_over(call):
                self.diverge(call, f"the code makes {noun(wanted)} that the record does not have")
            if self.replaying:
                raise Stopped
            return None
        kind = wanted if isinstance(wanted, type) else type(wanted)
        if entry.start.type != kind.__wire_name__:
            if isinstance(refusal := entry.start.event, builtin.CallRefused):
                raise _as_error(refusal)
            self.diverge(call, f"the record has {_noun(entry)}, but the code makes {noun(wanted)}")
        if not entry.finished and call not in PHASES and self._phase_is_over(call):
            raise TimeoutError  # it belongs to a task that the phase left behind
        return entry

    def _phase_is_over(self, call: str) -> bool:
        return self.recording.has_left(phase_of(call))

    def diverge(self, call: str, what: str, difference: str = "") -> NoReturn:
        hide = self.codec.keys.hide
        self.halted = self.halted or Diverged(
            DivergenceError(f"at {call}, {hide(what)}", call, hide(difference))
        )
        raise self.halted

    def append_once(self, event: E, call: str | None = None) -> E:
        """Append `event` unless it is recorded already, and return the recorded one.

        Without `call`, it takes the next call id.
        """
        if call is None:
            with self.call() as call:
                return self.append_once(event, call)
        entry = self.find(call, event)
        if entry is None:
            if _is_published(event):
                self.expect_new_event(call, event, noun(event))
            return self.writer.append(event, call).expect(type(event))
        if entry.start.payload is None:  # erased with the key of the run that it woke
            return event
        self.codec.registry.add(type(event))  # no agent here need have declared it
        if self.exact:
            self.expect_same(call, entry.start.event, event)
        elif _is_published(event):
            self.note_served(call, content_of(entry.start), self.content_of(event))
        return entry.start.expect(type(event))

    def content_of(self, event: Event) -> tuple[str, bytes | None]:
        record = self.codec.to_record(event, "", 0, self.recording.started.time, AttachmentMap())
        return content_of(record)

    def note_served(self, call: str, recorded: object, today: object) -> None:
        """A difference may be only a fresh id or time, so it matters once `expect_new` meets it."""
        if recorded == today:
            self._matched.add(today)
        elif today not in self._matched:  # or else some state has only been reset by the restart
            self._displaced[recorded] = call

    def expect_new(self, call: str, today: object, what: str) -> None:
        """Code that was reordered is about to repeat an effect, having skipped another."""
        if earlier := self._displaced.get(today):
            self.diverge(earlier, f"the record has {what}, which the code now makes at {call}")

    def expect_new_event(self, call: str, event: Event, what: str) -> None:
        if self._displaced:  # or else it need not be encoded
            self.expect_new(call, self.content_of(event), what)

    def expect_same(self, call: str, recorded: Event, today: Event) -> None:
        before, after = (
            with_sets_sorted(
                self.codec.to_record(e, "", 0, self.recording.started.time, AttachmentMap()).data, e
            )
            for e in (recorded, today)
        )
        if before != after:
            self.diverge(call, f"{noun(today)} differs", diff(before, after))

    async def read(self, kind: type[E], produce: Callable[[str], Awaitable[E]]) -> tuple[str, E]:
        """Something that may differ next time: produce it once, and serve it ever after."""
        with self.call() as call:
            entry = self.find(call, kind)
            record = entry.start if entry else self.writer.append(await produce(call), call)
            return call, record.expect(kind)

    def patched(self, name: str) -> bool:
        """Whether the run takes the code that this name stands for. It uses up no call id.

        A run takes Ampere's own patches all at once, by the edition that it starts under.
        """
        if name in EDITIONS:
            return self.recording.edition >= EDITIONS[name]
        if not self.scope_id:
            raise UsageError("ctx works only inside its run's phases and tools")
        here = self.next_call
        mark = f"{here}.patch{derive_id(name)}"
        if mark in self.recording.entries:
            return True
        if self.replaying or name in self._unpatched or self._has_passed(here):
            self._unpatched.add(name)
            return False
        self.writer.append(builtin.PatchTaken(name=name), mark)
        return True

    def has_passed_next_call(self) -> bool:
        """Whether the record, and not the code, says what comes next."""
        call, recording = self.next_call, self.recording
        is_recorded = call in recording.entries or call in recording.given_up
        return is_recorded or self.replaying or self._phase_is_over(call)

    def _has_passed(self, call: str) -> bool:
        known = self.recording.entries, self.recording.given_up
        later = call, *successors(call)
        return self._phase_is_over(call) or any(c in calls for c in later for calls in known)

    # Committing

    async def commit(self) -> None:
        if self._writer:
            await self._writer.commit()

    async def commit_results(self) -> None:
        """Call before handing control to the agent's own code, which may take any time or die."""
        if self._writer:
            await self._writer.commit_results()

    async def commit_last_call(self, *, everything: bool = False) -> None:
        """Make the last call durable before the agent's code sees how it ended."""
        try:
            await (self.commit() if everything else self.commit_results())
        except asyncio.CancelledError:
            self._give_up(self.last_call)  # since that code never saw the result
            raise

    # Phases and branches

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        if not self.recording.is_sparse or name == PHASES[0] or name in self.recording.entries:
            if self.find(name, builtin.PhaseEntered) is None:
                self.writer.enter(name)
        elif self.halted or (self.replaying and not self._phase_is_over(name)):
            raise self.halted or Stopped
        try:
            with self.inside(name, exhaustive=True):
                yield
        except Exception as error:
            self._exit_phase(name, describe(error), _cause_of(error))
            raise
        self._exit_phase(name, None)

    def _exit_phase(self, name: str, error: str | None, cause: str | None = None) -> None:
        entry = self.recording.entries.get(name)
        if entry is None and error is None:
            return
        if not self._phase_is_over(name):
            self.writer.enter(name)
            # A call in a task that the agent left behind ends with its phase.
            self.writer.abandon(f"{name} ended first", lambda call: call != name)
            self.writer.append(builtin.PhaseExited(error=error, cause=cause), name)
            return
        recorded = entry.end.expect(builtin.PhaseExited).error if entry and entry.end else None
        if (recorded is None) != (error is None):
            before, after = (f"fails with {e}" if e else "succeeds" for e in (recorded, error))
            self.diverge(name, f"the recorded phase {before}, but today's {after}")

    async def parallel(self, branches: Sequence[Awaitable[T]]) -> list[T]:
        """Await all the branches, even if some fail, and return their results in order."""
        with _closing(branches), self.call() as call:
            recorded = self.append_once(builtin.Branched(branches=len(branches)), call).branches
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
                    if unfinished and self._writer:
                        self._writer.flush()  # a result must not wait for the slowest branch

            tasks = [asyncio.ensure_future(run(n, b)) for n, b in enumerate(branches, 1)]
            await asyncio.gather(*tasks, return_exceptions=True)
            failures = [error for task in tasks if (error := task.exception())]
            if failures:
                raise min(failures, key=_urgency)
            return [task.result() for task in tasks]


@contextmanager
def _closing(branches: Sequence[Awaitable[object]]) -> Iterator[None]:
    """Branches that never start would each warn that they were never awaited."""
    try:
        yield
    finally:
        for branch in filter(inspect.iscoroutine, branches):
            if inspect.getcoroutinestate(branch) == inspect.CORO_CREATED:
                branch.close()


def _is_published(event: Event) -> bool:
    return not isinstance(event, Builtin) or isinstance(event, builtin.TimerSet)


def content_of(record: Record) -> tuple[str, bytes | None]:
    """For telling whether two events are the same. A timer's is that of the event it publishes."""
    if record.is_a(builtin.TimerSet) and (timer := record.data):
        return record.type, to_json([timer["type"], timer["data"]])
    return record.type, record.payload


def _noun(entry: Entry) -> str:
    return noun(entry.start.event)


def _cause_of(error: BaseException) -> str | None:
    """A failed call's error, which the agent's code has turned into one of its own."""
    inner = error.__cause__ or error.__context__
    for _ in range(10):  # a chain may be a loop
        if isinstance(inner, errors.ModelError | errors.ToolError):
            return describe(inner)
        inner = inner and (inner.__cause__ or inner.__context__)
    return None


def _urgency(error: BaseException) -> int:
    # Waiting outranks failing, or the result would depend on when the person answered.
    # Stopping outranks waiting, or the stopped branch would wait for the other's answer.
    if isinstance(error, Halt):
        return {Suspended: 2, Stopped: 1}.get(type(error), 0)
    return 3


def _as_error(refusal: builtin.CallRefused) -> AmpereError:
    error = _ERRORS.get(refusal.kind, AmpereError)(refusal.error)
    error.code = refusal.code or error.code
    return error
