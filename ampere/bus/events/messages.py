"""A conversation with a model, in no provider's format."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from ampere.bus.events.attachment import Attachment

CORRECTION = "That is not a valid final answer: "  # begins a message that asks a model again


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
class Trim:
    """Keeps the messages from `first` to `task` and from `resume` on, `clip` characters of each."""

    first: int
    task: int
    resume: int
    clip: int | None = None

    @property
    def dropped(self) -> int:
        return self.first + self.resume - self.task - 1

    def apply(self, messages: Sequence[Message]) -> list[Message]:
        kept = [*messages[self.first : self.task + 1], *messages[self.resume :]]
        for index, message in enumerate(kept):
            text = message.text
            if self.clip and len(text) > self.clip:
                half, gap = self.clip // 2, f"[{len(text) - self.clip} characters left out]"
                text = f"{text[:half]}\n{gap}\n{text[-half:]}"
            if index == self.task - self.first and (skipped := self.resume - self.task - 1):
                text += f"\n\n[The next {skipped} messages are left out, for lack of room.]"
            kept[index] = replace(message, text=text)
        return kept


@dataclass(frozen=True, slots=True)
class ToolSchema:
    """What a model is told about a tool."""

    name: str
    description: str
    parameters: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Usage:
    """What model calls consumed. `cost` is in US dollars, and `None` when it is unknown.

    `cached_tokens` are among the input tokens, and `reasoning_tokens` among the output tokens.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = 0.0
    watts: float = 0.0
    cached_tokens: int = 0
    reasoning_tokens: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            None if self.cost is None or other.cost is None else self.cost + other.cost,
            self.watts + other.watts,
            self.cached_tokens + other.cached_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
        )


@dataclass(frozen=True, slots=True)
class Citation:
    """A source that a provider's own tool found. `text` is the passage cited, where it is given."""

    url: str = ""
    title: str = ""
    text: str = ""


@dataclass(frozen=True, slots=True)
class Reply:
    """A model's text. `finish` is "length" if it was cut off.

    `searches` are the queries that the provider's own tools ran.
    """

    text: str
    model: str
    usage: Usage
    finish: str
    thinking: str = ""
    searches: tuple[str, ...] = ()
    citations: tuple[Citation, ...] = ()
