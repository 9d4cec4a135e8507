"""The events that Ampere itself writes. Their names and fields are the stored format.

A field that is `None` is not stored, so every field that can be `None` defaults to it.
"""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, JsonValue

from ampere.bus.attachment import Attachment
from ampere.bus.event import Builtin
from ampere.bus.messages import Citation, Message, ToolSchema, Trim, Usage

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

WaitsFor = Literal["person", "agent", "turn", "code"]


@dataclass(frozen=True)
class Origin:
    """A fork shares what `run` had recorded before the call `at`, as of sequence `through`."""

    run: str
    at: str
    through: int
    models: tuple[str, ...] = ()


class RunStarted(Builtin):
    trigger: str
    origin: Origin | None = None
    asker: str | None = None  # the run that waits for this one's output
    edition: int = 1  # of the default behaviour, which the run keeps


class RunResumed(Builtin):
    pass


class RunWaiting(Builtin):
    """The run left memory, having read `controls` events of its control stream."""

    waits_for: WaitsFor
    reason: str
    controls: int
    diverged_at: str | None = None


class RunEnded(Builtin):
    pass


class RunCompleted(RunEnded):
    output: str | None = None  # the id of the output event
    incomplete: bool | None = None


class RunFailed(RunEnded):
    reason: str
    code: str = "unknown"  # as it is for a run that failed before codes were stored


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
    code: str | None = None


class CallGivenUp(Builtin):
    """The agent's own code stopped waiting for a call, by a timeout or the like."""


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
    """The time, a random seed, a projection's rows, or what `ctx.read` looked up."""

    source: str
    value: Any = None


# Models

SUPPLIED = "supplied"  # stands for the model where a fork was given the reply

# An unknown cost is not stored, and must not read back as the field's default of 0.
StoredUsage = Annotated[
    Usage, BeforeValidator(lambda it: {"cost": None} | it if isinstance(it, dict) else it)
]


@dataclass(frozen=True, slots=True)
class Setup:
    """Everything in a request but its messages."""

    instructions: str
    tools: tuple[ToolSchema, ...]
    withheld: tuple[str, ...]
    settings: dict[str, Any]
    output: dict[str, Any] | None = None
    sparks: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Amount:
    """What budgets count."""

    calls: int = 0
    tokens: int = 0
    dollars: float = 0.0

    def __add__(self, other: "Amount") -> "Amount":
        dollars = round(self.dollars + other.dollars, 12)
        return Amount(self.calls + other.calls, self.tokens + other.tokens, dollars)

    def __sub__(self, other: "Amount") -> "Amount":
        return self + Amount(-other.calls, -other.tokens, -other.dollars)

    def __str__(self) -> str:
        calls = f"{self.calls:,} call{'s' * (self.calls != 1)}"
        return f"{calls}, {self.tokens:,} tokens and ${self.dollars:.6f}".rstrip("0").rstrip(".")


class BudgetCharged(Builtin):
    """A reservation, or its correction to what the call consumed."""

    budget: str
    run: str | None = None
    change: Amount
    total: Amount


class TextEmbedded(Builtin):
    model: str
    usage: StoredUsage


class ModelReplied(CallEnded):
    model: str | None = None  # none for a reply that a fork was given
    message: Message
    usage: StoredUsage
    finish: str
    thinking: str | None = None
    searches: tuple[str, ...] | None = None
    citations: tuple[Citation, ...] | None = None


class ModelFailed(CallEnded):
    """`partial` is the incomplete text that had been streamed. `passed_on` is to another try.

    A failure that `model` may have billed has `usage`.
    """

    error: str
    code: str | None = None
    model: str | None = None
    usage: StoredUsage | None = None
    partial: str | None = None
    interrupted: bool | None = None
    passed_on: bool | None = None

    @property
    def cut_short(self) -> bool:
        return bool(self.interrupted or self.passed_on)


class ModelCalled(CallStarted):
    """The prompt is the first `kept` messages of the call `base`, then `added`.

    An added message that the run has already recorded is given as (call, index).
    `setup` is absent when it equals that of `base`. `trim` is how it was cut down to be sent.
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
    trim: Trim | None = None
    reserved: Amount | None = None
    queued: float | None = None  # seconds, for the provider's limits

    def abandoned(self, reason: str) -> CallEnded:
        return ModelFailed(error=reason, model=self.model, usage=Usage(cost=None), interrupted=True)


class ModelRetried(CallNote):
    """A try that `model` may have billed has `usage`."""

    error: str
    model: str | None = None
    usage: StoredUsage | None = None
    partial: str | None = None


class TextStreamed(Builtin):
    """A reply so far. Sent to live subscribers that name this type, and never stored."""

    text: str
    thinking: str | None = None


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
    permission: str = ""
    reason: Literal["missing", "revoked", "spark", "budget", "error"]
    detail: str | None = None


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


# Other agents


class AgentAnswered(CallEnded):
    """How the asked run ended. `type`, `version` and `data` are a copy of its output."""

    status: Literal["completed", "failed", "cancelled", "abandoned"]
    reason: str | None = None
    type: str | None = None
    version: int | None = None
    data: dict[str, Any] | None = None

    @property
    def cut_short(self) -> bool:
        return self.status == "abandoned"


class AgentAsked(CallStarted):
    """The event just before this one is addressed to `agent`, and starts `run`."""

    agent: str
    run: str
    trigger: str

    def abandoned(self, reason: str) -> CallEnded:
        return AgentAnswered(status="abandoned", reason=reason)


class AskedRunWoke(Control):
    """A run that this one waits for is no longer waiting itself."""


# Memory


class OutcomeRecorded(Builtin):
    succeeded: bool
    summary: str
    situation: str = ""
    task: str | None = None
    tags: tuple[str, ...] = ()


class KnowledgeStored(Builtin):
    situation: str
    lesson: str
    scope: str
    task: str | None = None
    tags: tuple[str, ...] = ()
    facts: dict[str, JsonValue] = {}
    corrects: str | None = None


class KnowledgeRetracted(Builtin):
    entry: str
    reason: str


class KnowledgeEmbedded(Builtin):
    """`vector` has unit length, in little-endian half precision."""

    entry: str
    model: str
    vector: bytes


@dataclass(frozen=True, slots=True)
class Memory:
    """An entry of memory: a lesson, or a run's `failure`. It was first learned in `run`."""

    id: str
    situation: str
    lesson: str
    scope: str = "agent"
    agent: str = ""
    key: str | None = None
    run: str | None = None
    failure: bool = False
    times: int = 1
    facts: dict[str, Any] = field(default_factory=dict)
    score: float | None = None


class KnowledgeRecalled(Builtin):
    """`degraded` says why the embedding model was not used."""

    query: str
    memories: tuple[Memory, ...]
    embeddings: str | None = None
    degraded: str | None = None


class KnowledgeContradicted(Builtin):
    entry: str
    subject: str
    remembered: Any = None
    present: Any = None


class KeyForgotten(Builtin):
    """`digest` stands for the key. `spend` keeps the totals of the model calls that were erased."""

    digest: str
    runs: int
    events: int
    attachments: int
    spend: list[dict[str, Any]]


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
