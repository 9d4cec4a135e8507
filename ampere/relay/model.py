"""The seam between the relay and whatever produces replies."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

from ampere.bus.messages import Message, ToolSchema
from ampere.errors import ModelError
from ampere.relay.shape import Shape

OnText = Callable[[str], None]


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


class TransientModelError(ModelError):
    """Worth another attempt."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after
