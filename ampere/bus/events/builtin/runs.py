"""The life of a run, from its start to its end."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from ampere.bus.events.base import Builtin
from ampere.bus.events.messages import Message

WaitsFor = Literal["person", "agent", "turn", "code", "provider"]


@dataclass(frozen=True)
class Origin:
    """A fork shares what `run` had recorded before the call `at`, as of sequence `through`."""

    run: str
    at: str
    through: int
    models: tuple[str, ...] = ()


class RunStarted(Builtin):
    """A run's first event. `trigger` names the type of the event that started it."""

    trigger: str
    origin: Origin | None = None
    asker: str | None = None  # the run that waits for this one's output
    # Of an asked run, to find deadlocks: whether it queues by key, and its agent's slots.
    queues: bool | None = None
    slots: int | None = None
    edition: int = 1  # of the default behaviour, which the run keeps
    sparse: bool | None = None  # as `Agent.sparse_log` was


class RunResumed(Builtin):
    """`crashes` counts the executions in a row that were cut off with no call finished."""

    crashes: int | None = None
    alone: bool | None = None  # no other run executes beside it, so a crash is its own


class RunStopped(Builtin):
    """An execution was stopped in good order, which tells it from a crash."""


class RunRetried(Builtin):
    """The run goes on as if it had never made the `discarded` calls. Their events stay."""

    discarded: tuple[str, ...]
    at: str | None = None


class RunWaiting(Builtin):
    """The run is suspended, having read `controls` events of its control stream."""

    waits_for: WaitsFor
    reason: str
    controls: int
    diverged_at: str | None = None
    until: datetime | None = None  # when to try a provider again


class RunEnded(Builtin):
    """The base of the three ways in which a run ends. Subscribe to it to get them all."""

    joined: str | None = None  # the run that took this one's message, and whose ending this is


class MessagesJoined(Builtin):
    """The run has taken the messages of these `runs`, which were queued behind it."""

    runs: tuple[str, ...]
    messages: tuple[Message, ...]


@dataclass(frozen=True, slots=True)
class Passage:
    """A piece of a document, under a `heading` or on a `page`.

    As a citation, it was found by `call` in `run`. One that is `inferred` shares the answer's
    words, but the answer does not name it.
    """

    id: str
    file: str
    text: str
    heading: str | None = None
    page: int | None = None
    run: str | None = None
    call: str | None = None
    inferred: bool | None = None


class RunCompleted(RunEnded):
    """A run ended with an answer."""

    output: str | None = None  # the id of the output event
    incomplete: bool | None = None
    citations: tuple[Passage, ...] | None = None


class RunFailed(RunEnded):
    """A run failed. `reason` is for people, and `code` for programs."""

    reason: str
    code: str = "unknown"  # as it is for a run that failed before codes were stored
    where: str | None = None  # the file, line and function that raised an error not of Ampere's
    message: str | None = None  # that error's, if `reason` has lost its line breaks


class RunCancelled(RunEnded):
    """A run was stopped for good."""

    reason: str


class TextOutput(Builtin):
    """The output of an agent whose output type is `str`."""

    text: str


class Control(Builtin):
    """An answer, timeout or cancellation. These go to the run's control stream, not its own."""


class WaitEnded(Control):
    """The time that a `RunWaiting` named has come."""


class MessageQueued(Control):
    """A message that may join the run has come while it waits."""


class CancelRequested(Control):
    reason: str
