"""Finds the run that keeps killing its process, or losing it to another worker.

A run that has been cut off a few times, with no call finished in between, is executed alone.
If it is cut off then too, it is the culprit, and is parked in the inbox.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Collection
from typing import NamedTuple

from ampere.bus.encoding.record import RUN
from ampere.bus.events import builtin
from ampere.bus.storage.log import Log
from ampere.journal.call_ids import PHASES, encloses
from ampere.journal.journal import Journal
from ampere.journal.recording import Entry, Recording
from ampere.journal.writer import RunWriter
from ampere.propel.people.fields import Option
from ampere.propel.people.questions import QuestionAsker
from ampere.propel.people.surfaces import SURFACES, Choice
from ampere.propel.phases import Outcome
from ampere.propel.running_tools import RunningTools
from ampere.propel.services import RunServices

logger = logging.getLogger("ampere")

_AT_REST = (builtin.RunStarted, builtin.RunWaiting, builtin.RunStopped, builtin.RunRetried)
_QUESTION = ".0.crash"  # no call of the agent's has the number 0
_OPTIONS = (Option("retry", "It is fixed: run it again"), Option("fail", "Fail the run"))
_PATIENCE_SECONDS = 30
_POLL_SECONDS = 0.01


class Crashes(NamedTuple):
    times: int
    is_suspect: bool
    is_culprit: bool


def crashes_of(recording: Recording, log: Log, limit: int, *, has_stalled: bool) -> Crashes:
    """`has_stalled` is for when this process stopped the run, and could not record that."""
    claims = (
        r for r in reversed(recording.own) if r.is_a((builtin.RunResumed, builtin.RunRetried))
    )
    last = next(claims, recording.started)
    has_progressed = any(
        entry.end and entry.end.seq > last.seq and entry.finished and _QUESTION not in call
        for call, entry in recording.entries.items()
        if entry.end not in recording.inherited
    )
    before = {} if has_progressed else last.data or {}
    doing = {type(entry.start.event) for entry in _innermost_open(recording)}
    is_excused = has_stalled or recording.own[-1].is_a(_AT_REST) or _awaits_child(recording, log)
    has_crashed = not is_excused
    times = before.get("crashes", 0) + has_crashed
    # One that only waited for a model is less likely to be at fault, so its turn comes later.
    is_suspect = times >= max(1, limit - 1) + (doing == {builtin.ModelCalled})
    is_culprit = has_crashed and before.get("alone", False)
    return Crashes(times, is_suspect and not is_culprit, is_culprit)


def _only_asks(recording: Recording) -> bool:
    """Then it is running none of its own code."""
    doing = _innermost_open(recording)
    return bool(doing) and all(entry.start.is_a(builtin.AgentAsked) for entry in doing)


def _awaits_child(recording: Recording, log: Log) -> bool:
    """An answer is not committed at once, so only the child's stream says whether it has come."""
    children = (ask.start.expect(builtin.AgentAsked).run for ask in recording.asks if not ask.end)
    ends = (log.last(RUN + child) for child in children)
    return _only_asks(recording) and not all(end and end.is_a(builtin.RunEnded) for end in ends)


def _innermost_open(recording: Recording) -> list[Entry]:
    calls = [call for call, entry in recording.entries.items() if entry.end is None]
    return [recording.entries[c] for c in calls if not any(encloses(c, other) for other in calls)]


async def append_claim(
    writer: RunWriter, crashes: Crashes, isolation: "Isolation", gives_up: Callable[[], bool]
) -> None:
    """Append `RunResumed`, once the run may execute."""
    run = writer.recording
    if crashes.is_culprit:
        isolation.clear_suspects()
    alone = await isolation.enter(
        run, crashes.is_suspect, lambda: gives_up() or bool(run.cancel_reason)
    )
    writer.append(builtin.RunResumed(crashes=crashes.times or None, alone=alone or None))
    if crashes.is_culprit:
        _park(writer, crashes.times)


def _park(writer: RunWriter, times: int) -> None:
    recording = writer.recording
    doing = [_describe(entry) for entry in _innermost_open(recording)]
    title = f"Parked: this run of {recording.started.agent} crashed or froze its process"
    details = (
        f"It was cut off {times} times in a row, the last time with no other run beside it "
        f"(Limits.crashes). It was in {', '.join(doing) or 'the code of its agent'}."
    )
    phase = next((phase for phase in reversed(PHASES) if phase in recording.entries), PHASES[0])
    surface = SURFACES.dump_python(Choice(title, _OPTIONS, details), mode="json")
    writer.append(builtin.QuestionAsked(surface=surface), f"{phase}{_QUESTION}{len(recording.own)}")
    logger.warning("%s (run %s); see `ampere inbox`", title, recording.id)


def _describe(entry: Entry) -> str:
    match entry.start.event:
        case builtin.ToolCalled(name=name):
            return f"the tool {name}"
        case builtin.ModelCalled(model=model):
            return f"a call of {model}"
    return f"its own code, at {entry.start.call}"


async def failure_if_parked(journal: Journal, services: RunServices) -> Outcome[None] | None:
    """Raises `Suspended` until a person has answered."""
    for call, entry in journal.recording.entries.items():
        if _QUESTION in call and entry.end is None:
            surface = SURFACES.validate_python(entry.start.expect(builtin.QuestionAsked).surface)
            asker = QuestionAsker(journal, services.vault, RunningTools(journal))
            if asker.ask_at(call, surface).value != "retry":
                why = "it crashed or froze its process, and a person failed it"
                return Outcome(None, None, why, [], "crashed")
            await journal.commit()
            break
    return None


class Isolation:
    """Lets a suspect execute alone in this process.

    It holds the others up, and waits for them, for a limited time only.
    """

    def __init__(self) -> None:
        self._executing: dict[str, Recording] = {}
        self._waiting: dict[str, bool] = {}  # whether each is a suspect
        self._alone: str | None = None
        self._alone_since = self._cleared_at = -float("inf")

    async def enter(self, run: Recording, is_suspect: bool, gives_up: Callable[[], bool]) -> bool:
        """Returns whether the run is now alone. Call `leave` when its execution is over."""
        if run.id in self._executing or not (is_suspect or self._alone or self._waiting):
            self._executing[run.id] = run
            return False
        askers, since = run.askers.values(), time.monotonic()
        try:
            while not gives_up():
                now = time.monotonic()
                is_suspect &= now - self._cleared_at > _PATIENCE_SECONDS
                self._waiting[run.id] = is_suspect
                if self._may_enter(is_suspect, askers, now, since):
                    self._executing[run.id] = run
                    if is_suspect:
                        self._alone, self._alone_since = run.id, now
                    return is_suspect
                await asyncio.sleep(_POLL_SECONDS)
            return False
        finally:
            self._waiting.pop(run.id, None)

    def _may_enter(
        self, is_suspect: bool, askers: Collection[str], now: float, since: float
    ) -> bool:
        if self._alone:
            is_overdue = now - self._alone_since > _PATIENCE_SECONDS
            is_awaited = self._alone in askers and _only_asks(self._executing[self._alone])
            return is_awaited or (is_overdue and not is_suspect)
        if now - since > _PATIENCE_SECONDS:
            return True
        if not is_suspect:
            return not any(self._waiting.values())
        return all(map(_only_asks, self._executing.values()))

    def leave(self, run: str) -> None:
        self._executing.pop(run, None)
        if self._alone == run:
            self._alone = None

    def clear_suspects(self) -> None:
        """The culprit is known, so the others need not go one at a time."""
        self._cleared_at = time.monotonic()
