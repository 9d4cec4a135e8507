"""A conversation with a model, in no provider's format."""

import json
from contextlib import suppress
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

    @property
    def values(self) -> dict[str, Any]:
        """The arguments by name; none if they are not a JSON object."""
        with suppress(ValueError, RecursionError):
            if isinstance(parsed := json.loads(self.arguments), dict):
                return parsed
        return {}


@dataclass(frozen=True, slots=True)
class Message:
    """One message. `opaque` holds provider fields, such as signatures, to send back unchanged."""

    role: Literal["system", "user", "assistant", "tool"]
    text: str = ""
    attachments: tuple[Attachment, ...] = ()
    calls: tuple[ToolRequest, ...] = ()
    answers: str | None = None  # the id of the request that a tool message answers
    opaque: dict[str, Any] | None = None


def with_text_files(message: Message) -> Message:
    """Text files go in the message's text, which every model reads and which can be shortened."""
    if not (message.attachments and any(file.is_text for file in message.attachments)):
        return message
    texts = (
        f"<file name={json.dumps(file.name, ensure_ascii=False)}>\n{file.text}\n</file>"
        for file in message.attachments
        if file.is_text
    )
    others = tuple(file for file in message.attachments if not file.is_text)
    text = "\n\n".join(filter(None, [message.text, *texts]))
    return replace(message, text=text, attachments=others)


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
