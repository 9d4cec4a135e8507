"""The events that Ampere itself writes. Their names and fields are the stored format.

A field that is `None` is not stored, so every field that can be `None` defaults to it.
"""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from ampere.bus.attachment import Attachment
from ampere.bus.event import Builtin
from ampere.bus.messages import Message, ToolSchema, Usage

# The log


class LogCreated(Builtin):
    format: int


class AttachmentStored(Builtin):
    data: bytes


class AgentAdvanced(Builtin):
    """Every trigger up to `position` has its run."""

    position: int


class PermissionGranted(Builtin):
    subject: str
    permission: str


class PermissionRevoked(Builtin):
    subject: str
    permission: str


# A run's life


@dataclass(frozen=True)
class Origin:
    """A fork shares what `run` had recorded before the call `at`, as of sequence `through`."""

    run: str
    at: str
    through: int
    model: str | None = None


class RunStarted(Builtin):
    trigger: str
    origin: Origin | None = None


class RunResumed(Builtin):
    pass


class RunWaiting(Builtin):
    """The run left memory, having read `controls` events of its control stream."""

    waits_for: Literal["person", "turn", "code"]
    reason: str
    controls: int
    diverged_at: str | None = None


class RunEnded(Builtin):
    pass


class RunCompleted(RunEnded):
    output: str | None = None  # the id of the output event


class RunFailed(RunEnded):
    reason: str


class RunCancelled(RunEnded):
    reason: str


class TextOutput(Builtin):
    """The output of an agent whose output type is `str`."""

    text: str


# Calls that take time have a start and exactly one end


class CallEnded(Builtin):
    @property
    def cut_short(self) -> bool:
        """Whether the call was closed from outside, with no result of its own."""
        return False


class CallStarted(Builtin):
    def abandoned(self, reason: str) -> CallEnded:
        """The event that closes this call when it will never finish."""
        raise NotImplementedError


class CallNote(Builtin):
    """Something that happened to a call between its start and its end."""


class CallRefused(Builtin):
    """A call raised before it could start."""

    kind: str
    error: str


class PhaseExited(CallEnded):
    error: str | None = None
    abandoned: bool | None = None

    @property
    def cut_short(self) -> bool:
        return bool(self.abandoned)


class PhaseEntered(CallStarted):
    def abandoned(self, reason: str) -> CallEnded:
        return PhaseExited(error=reason, abandoned=True)


class Branched(Builtin):
    branches: int


class ValueRead(Builtin):
    """The time, a random seed, or the result of querying a projection."""

    source: str
    value: Any = None


# Models


@dataclass(frozen=True, slots=True)
class Setup:
    """Everything in a request but its messages."""

    instructions: str
    tools: tuple[ToolSchema, ...]
    withheld: tuple[str, ...]
    settings: dict[str, Any]
    output: dict[str, Any] | None = None


class ModelReplied(CallEnded):
    message: Message
    usage: Usage
    finish: str


class ModelFailed(CallEnded):
    """`partial` is the incomplete text that had been streamed."""

    error: str
    partial: str | None = None
    interrupted: bool | None = None

    @property
    def cut_short(self) -> bool:
        return bool(self.interrupted)


class ModelCalled(CallStarted):
    """The prompt is the first `kept` messages of the call `base`, then `added`.

    An added message that the run has already recorded is given as (call, index).
    `setup` is absent when it equals that of `base`.
    """

    model: str
    route: str
    step: int
    base: str | None = None
    kept: int
    added: list[Message | tuple[str, int]]
    setup: Setup | None = None
    digest: str
    setup_digest: str

    def abandoned(self, reason: str) -> CallEnded:
        return ModelFailed(error=reason, interrupted=True)


class ModelRetried(CallNote):
    error: str
    partial: str | None = None


class TextStreamed(Builtin):
    """A reply's text so far. Sent to live subscribers that name this type, and never stored."""

    text: str


# Tools

ToolStatus = Literal["ok", "error", "denied", "skipped", "unknown", "abandoned"]


class ToolFinished(CallEnded):
    """`result` is the tool's value as JSON, or else why there is none."""

    status: ToolStatus
    result: Any = None
    attachments: tuple[Attachment, ...] = ()
    supplied: bool | None = None  # by a person or a fork, in place of the tool's own

    @property
    def cut_short(self) -> bool:
        return self.status == "abandoned"


class ToolCalled(CallStarted):
    """A call that is not `held` is dispatched as soon as this event is committed."""

    name: str
    arguments: str
    request: str | None = None
    held: bool | None = None

    def abandoned(self, reason: str) -> CallEnded:
        return ToolFinished(status="abandoned", result=reason)


class ToolDispatched(CallNote):
    """A held call was released, or an unfinished one is being made again."""


class PermissionDenied(CallNote):
    """The gate said no: to a tool or model call, or to offering a tool at all."""

    target: str
    permission: str
    reason: Literal["missing", "revoked", "error"]


# People


class QuestionClosed(CallEnded):
    status: Literal["answered", "dismissed", "timed_out", "abandoned"]
    value: Any = None
    text: str | None = None

    @property
    def cut_short(self) -> bool:
        return self.status == "abandoned"


class QuestionAsked(CallStarted):
    surface: dict[str, Any]
    deadline: datetime | None = None

    def abandoned(self, reason: str) -> CallEnded:
        return QuestionClosed(status="abandoned", text=reason)


class EscalationConsidered(Builtin):
    confidence: float
    threshold: float
    fired: bool


class Control(Builtin):
    """Word from outside a run, kept in its control stream."""


class QuestionAnswered(Control):
    value: Any = None
    text: str | None = None


class QuestionDismissed(Control):
    text: str | None = None


class QuestionTimedOut(Control):
    pass


class CancelRequested(Control):
    reason: str


# Memory


class OutcomeRecorded(Builtin):
    succeeded: bool
    summary: str


class KnowledgeStored(Builtin):
    situation: str
    lesson: str


@dataclass(frozen=True, slots=True)
class Memory:
    """Recalled knowledge. `id` is the event that stored it, in the run `run`."""

    id: str
    run: str
    situation: str
    lesson: str


class KnowledgeRecalled(Builtin):
    query: str
    memories: tuple[Memory, ...]


class HistoryExtended(Builtin):
    messages: tuple[Message, ...]


class HistoryRecalled(Builtin):
    messages: tuple[Message, ...]


# Timers


class TimerSet(Builtin):
    """Publish the event that `type`, `version` and `data` describe, at `due`."""

    name: str
    type: str
    version: int
    data: dict[str, Any]
    attachments: tuple[Attachment, ...] = ()
    due: datetime
    every: float | None = None


class TimerFired(Builtin):
    name: str
    next_due: datetime | None = None


class TimerCancelled(Builtin):
    name: str
