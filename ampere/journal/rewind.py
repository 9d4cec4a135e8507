"""Works out from a recording which of its calls a retry discards."""

from collections.abc import Iterator
from itertools import count, takewhile

from ampere.bus.events import builtin
from ampere.bus.events.messages import CORRECTION, Message
from ampere.journal.call_ids import PHASES, encloses, enclosing, is_independent, phase_of
from ampere.journal.recording import OUTCOME, Entry, Recording


def calls_to_discard(recording: Recording, at: str | None) -> list[str]:
    """Those that failed the run, and with `at` also that call and all that came after it."""
    entries = recording.entries
    known = [*entries, *sorted(recording.given_up - entries.keys())]
    points, gone = [at] if at else [], set()
    if failure := _failure_of(recording):
        gone = failure.calls_in(failure.phase)
        models = [call for call in entries if entries[call].start.is_a(builtin.ModelCalled)]
        replies = [call for call in models if phase_of(call) != "learn" or failure.phase == "learn"]
        points += replies[-1:] if failure.is_invalid_output and not gone else []
    phases = [*map(phase_of, points), *([failure.phase] if failure else [])]
    if not phases:  # it was ended between two phases
        return []
    first = min(phases, key=PHASES.index)
    gone |= {
        call
        for call in known
        if call == first
        or PHASES.index(phase_of(call)) > PHASES.index(first)
        or any(not (is_independent(call, point) or encloses(call, point)) for point in points)
        or (phase_of(call) == first and _was_cut_short(recording, call))
    }
    return [call for call in known if call in gone]


def _was_cut_short(recording: Recording, call: str) -> bool:
    """By the run's ending. One that its own code gave up on was dealt with by that code."""
    entry = recording.entries.get(call)
    if recording.ended is None or entry is None or entry.finished:
        return False
    return not any(outer == call or encloses(outer, call) for outer in recording.given_up)


def _failure_of(recording: Recording) -> "_Failure | None":
    for phase in PHASES if recording.ended else ():
        entry = recording.entries.get(phase)
        if entry and entry.end and (end := entry.end.expect(builtin.PhaseExited)).error:
            return _Failure(recording, phase, f"{end.error} {end.cause or ''}")
    return None


class _Failure:
    """The record does not say which call raised, so this goes by their order and their errors."""

    def __init__(self, recording: Recording, phase: str, error: str) -> None:
        self.phase = phase
        self.is_invalid_output = "(Limits.reasks)" in error
        self._recording = recording
        self._error = error

    def calls_in(self, scope: str, *, only_quoted: bool = False) -> set[str]:
        """The last call of a scope, if it failed.

        Or else one whose error the run failed with, and what the code did on its way out.
        """
        first = 1 + (scope == "learn" and not self._exists(OUTCOME))  # as in a sparse log
        calls = list(takewhile(self._exists, (f"{scope}.{n}" for n in count(first))))
        for index in reversed(range(len(calls))):
            is_last = index == len(calls) - 1
            if found := self._failed(calls[index], only_quoted=only_quoted or not is_last):
                wasted = takewhile(self._was_wasted, reversed(calls[:index]))
                return found.union(*map(self._whole, [*wasted, *calls[index + 1 :]]))
        return set()

    def _failed(self, call: str, *, only_quoted: bool) -> set[str]:
        if branches := list(self._branches(call)):
            return set().union(*(self.calls_in(b, only_quoted=only_quoted) for b in branches))
        error = self._error_of(call)
        if error is None or (only_quoted and " ".join(error[:200].split()) not in self._error):
            return set()
        # Calls that finished inside it are kept. Its questions and its request go with it.
        named = {c for c in self._recording.entries if enclosing(c) == call and _is_named(c)}
        return {call} | named | self.calls_in(call) | self.calls_in(f"{call}.instructions")

    def _error_of(self, call: str) -> str | None:
        if call in self._recording.given_up:
            return "TimeoutError"
        entry = self._recording.entries[call]
        match entry.end.event if entry.end else None:
            case builtin.ModelFailed(error=error) | builtin.CallRefused(error=error):
                return error
            case builtin.HookReturned(error=error, kind=kind):
                return self._error if kind == "TryAgain" and self.is_invalid_output else error
            case builtin.ModelReplied(message=message) if self.is_invalid_output:
                had_one_try = "in 1 replies" in self._error and not message.calls
                return self._error if had_one_try or _is_reask(entry) else None
            case builtin.ToolFinished(status=status, result=why) if status != "ok":
                # The model is told of an error in its own call, which therefore fails no run.
                is_models = entry.start.expect(builtin.ToolCalled).request is not None
                return None if is_models and status not in ("unknown", "abandoned") else str(why)
            case builtin.AgentAnswered(status=status, reason=reason) if status != "completed":
                return reason or status
            case builtin.QuestionClosed(status=status) if status != "answered":
                return status
        return None

    def _was_wasted(self, call: str) -> bool:
        """A tool that the step limit held back, or one of several invalid answers."""
        if branches := list(self._branches(call)):
            return all(self._was_wasted(f"{branch}.1") for branch in branches)
        entry = self._recording.entries.get(call)
        match entry.end.event if entry and entry.end else None:
            case builtin.ToolFinished(status="skipped"):
                return True
            case builtin.ModelReplied(message=message) if entry and not message.calls:
                return self.is_invalid_output and _is_reask(entry)
        return False

    def _branches(self, call: str) -> Iterator[str]:
        entry = self._recording.entries.get(call)
        if entry and entry.start.is_a(builtin.Branched):
            branches = entry.start.expect(builtin.Branched).branches
            yield from (f"{call}-{number}" for number in range(1, branches + 1))

    def _exists(self, call: str) -> bool:
        return call in self._recording.entries or call in self._recording.given_up

    def _whole(self, call: str) -> set[str]:
        known = self._recording.entries.keys() | self._recording.given_up
        return {call, *(inner for inner in known if encloses(call, inner))}


def _is_named(call: str) -> bool:
    name = call.rpartition(".")[2]
    return not (name.isdigit() or name.startswith("patch"))


def _is_reask(entry: Entry) -> bool:
    added = entry.start.expect(builtin.ModelCalled).added
    return any(
        isinstance(last, Message) and last.text.startswith(CORRECTION) for last in added[-1:]
    )
