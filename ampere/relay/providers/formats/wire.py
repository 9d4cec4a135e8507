"""What every wire format is written from and read into."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from pydantic_core import from_json

from ampere.bus.events.attachment import Attachment
from ampere.bus.events.messages import Citation, Message, ToolRequest, ToolSchema
from ampere.errors import storable
from ampere.relay.model import ModelRequest, OnText
from ampere.relay.providers.listings import Bill

Json = dict[str, Any]

DONE: Json = {"type": "[DONE]"}  # the event that ends a chat stream


@dataclass(slots=True)
class WireRequest:
    """A request as one model takes it. `schema` is its response format."""

    model: str
    instructions: str
    messages: Sequence[Message]
    settings: Json
    tools: list[ToolSchema] = field(default_factory=list)
    provider_tools: list[Json] = field(default_factory=list)
    tool_choice: Any = None
    schema: Json | None = None
    strict: bool = False


@dataclass(slots=True)
class WireReply:
    text: str = ""
    thinking: str = ""
    calls: list[ToolRequest] = field(default_factory=list)
    finish: str = "stop"
    bill: Bill = field(default_factory=Bill)
    opaque: Json = field(default_factory=dict)
    searches: list[str] = field(default_factory=list)
    citations: list[Citation] = field(default_factory=list)


class Assembler(Protocol):
    """Puts a stream together into the body that the server would have sent whole.

    One function then reads either, so the two cannot come to mean different things.
    """

    is_finished: bool

    def feed(self, event: Json) -> None: ...

    def body(self) -> Json: ...


class Format(Protocol):
    """A module that speaks one wire format."""

    PATH: str

    def write(self, request: WireRequest) -> Json: ...

    def read(self, body: Json) -> WireReply | None:
        """`None` if it is no reply at all."""

    def assembler(self, request: WireRequest, on_text: OnText) -> Assembler: ...


def tool_choice(request: ModelRequest) -> Any:
    """A demand for a tool lapses once one has answered, or the run could never end."""
    choice = request.settings.get("tool_choice")
    match choice:  # as Anthropic spells it
        case {"type": "tool", "name": name, **rest} if not rest:
            choice = {"type": "function", "function": {"name": name}}
        case {"type": "any" | "auto" | "none" as kind, **rest} if not rest:
            choice = "required" if kind == "any" else kind
    return (
        "auto" if choice not in (None, "none") and request.messages[-1].role == "tool" else choice
    )


def demanded_tool(choice: Any) -> str | None:
    """The name in a `tool_choice`, in whichever provider's spelling."""
    return choice.get("function", choice).get("name") if isinstance(choice, Mapping) else None


def valid_object(text: str) -> str:
    """Strict providers refuse a history with broken arguments. The log keeps the raw text."""
    try:
        return text if isinstance(from_json(text, allow_inf_nan=False), dict) else "{}"
    except ValueError:
        return "{}"


def arguments_text(arguments: object) -> str:
    """Some servers send an object where text is due."""
    if isinstance(arguments, str | None):
        return arguments or ""
    return json.dumps(arguments, ensure_ascii=False)


def data_url(attachment: Attachment) -> str:
    return f"data:{attachment.media_type};base64,{attachment.base64}"


def with_files_apart(messages: Sequence[Message]) -> Iterator[Message]:
    """A tool message takes only text, so its files follow the last of the results."""
    returned: list[Attachment] = []
    for message, following in zip(messages, [*messages[1:], None], strict=False):
        yield message
        if message.role == "tool":
            returned += message.attachments
            if returned and not (following and following.role == "tool"):
                yield Message("user", "The tools returned:", tuple(returned))
                returned = []


def laid_out(message: Message, layout: Sequence[Json]) -> Iterator[Json | str | ToolRequest]:
    """A reply's parts in the order in which they came, with the provider's own among them.

    A layout holds {"length": n} in place of text and {} in place of a call, since the message
    has those, and may have been cut down since.
    """
    lengths = [part["length"] for part in layout if "length" in part]
    text, calls = message.text, iter(message.calls)
    is_as_it_came = sum(lengths) == len(text)
    for part in layout:
        if "length" in part or not part:
            length = part.get("length", 0) if is_as_it_came else len(text)
            if piece := text[:length]:
                yield {**part, "text": piece} if len(part) > 1 and is_as_it_came else piece
            text = text[length:]
            if not part and (call := next(calls, None)):
                yield call
        else:
            yield part
    if text:
        yield text
    yield from calls


def query_of(asked: Json) -> str:
    """What a provider's tool looked for or opened."""
    return storable(str(asked.get("query") or asked.get("url") or ""))


def citation_of(source: Json | str) -> Citation:
    """Each provider has names of its own for the same three things."""
    fields = {"url": source} if isinstance(source, str) else source
    names = ("url", "uri", "source"), ("title", "document_title", "filename"), ("cited_text",)
    found = (next(filter(None, map(fields.get, alike)), "") for alike in names)
    return Citation(*(storable(str(value)) for value in found))
