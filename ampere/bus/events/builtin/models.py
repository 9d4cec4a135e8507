"""Model calls."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from ampere.bus.events.base import Builtin
from ampere.bus.events.builtin.budgets import Amount
from ampere.bus.events.builtin.calls import CallEnded, CallNote, CallStarted
from ampere.bus.events.messages import Citation, Message, ToolSchema, Usage
from ampere.bus.events.trims import Trim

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
class Quote:
    """A message that holds a field of the run's trigger. With `after`, the field is stripped."""

    before: str
    field: str
    after: str | None = None
    role: Literal["assistant"] | None = None  # or else the user's


class TextEmbedded(Builtin):
    model: str
    usage: StoredUsage


class ModelCharged(Builtin):
    """What a model consumed that was called past the relay, by `ctx.charge`."""

    model: str
    usage: StoredUsage


class ModelReplied(CallEnded):
    """A model call ended with a reply."""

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

    Messages that the run has already recorded are given as (call, index) or (call, start, stop).
    `setup` is absent when it equals that of `base`. `trim` is how it was cut down to be sent.
    """

    model: str
    route: str
    step: int
    base: str | None = None
    kept: int
    added: list[Message | tuple[str, int] | tuple[str, int, int] | Quote]
    setup: Setup | None = None
    instructions_in: str | None = None  # the trigger's field, where `setup` leaves them out
    digest: str
    setup_digest: str
    trim: Trim | None = None
    reserved: Amount | None = None
    queued: float | None = None  # seconds, for the provider's limits
    private: bool | None = None  # its reply is not streamed
    side: bool | None = None  # its reply is no part of the answer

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
