"""The seam between the relay and whatever produces replies."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

from ampere.bus.messages import Message, ToolSchema
from ampere.errors import ModelError, UsageError, needs_extra
from ampere.relay.shape import Shape

OnText = Callable[[str], None]

NEEDS_EMBEDDINGS = needs_extra("embeddings need", "embeddings")


@dataclass(frozen=True, slots=True)
class ModelRequest:
    """`step` counts the run's model calls, from 1."""

    instructions: str
    messages: Sequence[Message]
    tools: Sequence[ToolSchema]
    output: Shape = field(repr=False)
    settings: Mapping[str, Any] = field(repr=False)
    run: str
    agent: str
    step: int


@dataclass(frozen=True, slots=True)
class ModelReply:
    """`cost` is in US dollars, and `None` when the price is unknown."""

    message: Message
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = 0.0
    finish: str = "stop"


@runtime_checkable
class Model(Protocol):
    name: str

    async def complete(self, request: ModelRequest, on_text: OnText | None) -> ModelReply:
        """Reply once, or raise `ModelError`. Give `on_text` each new piece as it comes."""


Models = str | Model | Sequence[str | Model]
"""A model, or a fallback chain of them."""


def chain_of(models: object) -> tuple[str | Model, ...]:
    chain = tuple(models) if isinstance(models, list | tuple) else (models,) if models else ()
    if not all(model and isinstance(model, str | Model) for model in chain):
        raise ValueError("a model is a name such as openai/gpt-6-luna, or a list of names")
    return chain


def checked_chain(models: Models | None) -> tuple[str | Model, ...]:
    try:
        return chain_of(models)
    except ValueError as error:
        raise UsageError(str(error)) from None


def name_of(model: str | Model) -> str:
    return model if isinstance(model, str) else model.name


@dataclass(frozen=True, slots=True)
class Embedded:
    vectors: Sequence[Sequence[float]]
    tokens: int
    cost: float | None


class NoModelError(UsageError):
    """An agent needs a model, and none is set."""


class TooLongError(ModelError):
    """The request does not fit the model's context."""


class SetupError(ModelError):
    """This process cannot use the model at all: a key, a name or an extra is wrong or missing."""


class LateError(ModelError):
    """The deadline passed, so what the call consumed is unknown."""


class TransientModelError(ModelError):
    """Worth another attempt."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after
