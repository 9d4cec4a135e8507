"""What the phases hand one another."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Generic, TypeVar

from pydantic import JsonValue
from pydantic_core import to_json

from ampere.bus.encoding.plain import brief, plain
from ampere.bus.events.attachment import Attachment, AttachmentMap
from ampere.bus.events.base import Event
from ampere.bus.events.builtin import Memory
from ampere.bus.events.messages import Message
from ampere.bus.events.user_message import UserMessage

Output_co = TypeVar("Output_co", covariant=True)

_EARLIER = "From earlier runs:"


@dataclass(frozen=True)
class Perception:
    """The trigger as the model will read it. Recall searches for `query`, or else `text`.

    Memories that share its `tags` rank higher. `facts` are what holds now, by subject.
    """

    text: str
    attachments: tuple[Attachment, ...] = ()
    _: KW_ONLY
    query: str | None = None
    tags: Sequence[str] = ()
    facts: Mapping[str, JsonValue] = field(default_factory=dict)

    @classmethod
    def of(cls, event: Event) -> "Perception":
        """A line for each field, under the event's name. A lone field `text` stands by itself."""
        if type(event) is UserMessage:
            return cls(event.text, event.attachments)
        files = AttachmentMap()
        fields = plain(event, files)
        lines = [f"{name}: {as_text(value)}" for name, value in fields.items()]
        if list(fields) == ["text"]:
            text = as_text(fields["text"])
        else:
            text = "\n".join([type(event).__wire_name__, *lines])
        # Every trigger of a type has the same names, so only values can tell them apart.
        return cls(text, tuple(files.values()), query=" ".join(_values(fields)))


@dataclass(frozen=True)
class Recollection:
    """What Recall found: matching memories, and the conversation so far."""

    memories: Sequence[Memory] = ()
    history: Sequence[Message] = ()


@dataclass(frozen=True)
class Observation:
    """All that Plan has to go on. `notes` are what Observe wants the model to know."""

    perception: Perception
    recollection: Recollection = Recollection()
    notes: Sequence[str] = ()

    def messages(self) -> list[Message]:
        """The conversation to plan from.

        Memories derive from users' words, so they go in the user's turn, not the instructions.
        Those that are examples of the agent's own answer come as exchanges before it.
        """
        history, recalled = self.recollection.history, self.recollection.memories
        examples = [] if history else [m for m in reversed(recalled) if m.answer]  # the best last
        memories = [
            f"{m.situation} => {m.lesson}"
            for m in recalled
            if not ((history and m.in_history) or m in examples)
        ]
        shown = [
            message
            for m in examples
            for message in (
                Message("user", f"{_EARLIER}\n" * (m is examples[0]) + m.situation),
                Message("assistant", m.answer or ""),
            )
        ]
        sections = [
            "\n- ".join([heading, *lines])
            for heading, lines in ((_EARLIER, memories), ("Notes:", self.notes))
            if lines
        ]
        text = "\n\n".join([*sections, self.perception.text])
        return [*history, *shown, Message("user", text, self.perception.attachments)]


@dataclass(frozen=True)
class Plan(Generic[Output_co]):
    """Either the `output` itself, or `messages` that end in the model's first reply."""

    output: Output_co | None = None
    messages: Sequence[Message] = ()


@dataclass(frozen=True)
class Outcome(Generic[Output_co]):
    """How the run went: its `output`, or the `error` that ended it, with its `code`.

    `tools` has the names of those that it used.
    """

    perception: Perception | None
    output: Output_co | None
    error: str | None
    tools: Sequence[str]
    code: str | None = None


@dataclass(frozen=True)
class Lesson:
    """Something to remember: a situation, and what was learned in it."""

    situation: str
    lesson: str
    _: KW_ONLY
    tags: Sequence[str] = ()
    """Searched as words, and preferred when the `Perception` has the same ones."""

    facts: Mapping[str, JsonValue] = field(default_factory=dict)
    """Values by subject, which are checked against the present whenever it is recalled."""

    scope: str | None = None
    """Who may recall it: "key", "agent" or "team:NAME". By default, the narrowest there is."""

    corrects: str | None = None
    """The id of a memory in the same scope, which this one replaces."""

    @classmethod
    def of(cls, outcome: Outcome[object]) -> "Lesson":
        """What was perceived, and the output that came of it, with the tools that were used."""
        used = f" (used {', '.join(outcome.tools)})" if outcome.tools else ""
        result = "done" if outcome.output is None else clip(as_text(outcome.output))
        seen = outcome.perception or Perception("")
        return cls(clip(seen.text), result + used, tags=seen.tags, facts=seen.facts)


def as_text(value: object) -> str:
    return value if isinstance(value, str) else to_json(plain(value, AttachmentMap())).decode()


def clip(text: str, length: int = 500) -> str:
    return brief(text, length)


def _values(data: object) -> Iterator[str]:
    if isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from _values(item)
    elif data is not None and not isinstance(data, bool):
        yield str(data)
