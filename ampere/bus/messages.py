"""A conversation with a model, in no provider's format."""

from dataclasses import dataclass
from typing import Any, Literal

from ampere.bus.attachment import Attachment


@dataclass(frozen=True, slots=True)
class ToolRequest:
    """A model's request for a tool. `arguments` is its raw text, valid JSON or not."""

    id: str
    name: str
    arguments: str
    opaque: dict[str, Any] | None = None


@dataclass(frozen=True, slots=True)
class Message:
    """One message. `opaque` holds provider fields, such as signatures, to send back unchanged."""

    role: Literal["system", "user", "assistant", "tool"]
    text: str = ""
    attachments: tuple[Attachment, ...] = ()
    calls: tuple[ToolRequest, ...] = ()
    answers: str | None = None  # the id of the request that a tool message answers
    opaque: dict[str, Any] | None = None


@dataclass(frozen=True, slots=True)
class ToolSchema:
    """What a model is told about a tool."""

    name: str
    description: str
    parameters: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Usage:
    """What model calls consumed. `cost` is in US dollars, and `None` when a price is unknown."""

    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = 0.0
    watts: float = 0.0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            None if self.cost is None or other.cost is None else self.cost + other.cost,
            self.watts + other.watts,
        )
