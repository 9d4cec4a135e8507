"""Outcomes, knowledge and conversations."""

from dataclasses import dataclass, field
from typing import Any

from pydantic import JsonValue

from ampere.bus.events.base import Builtin
from ampere.bus.events.messages import Message


class OutcomeRecorded(Builtin):
    succeeded: bool
    summary: str
    situation: str = ""
    task: str | None = None
    tags: tuple[str, ...] = ()


class KnowledgeStored(Builtin):
    """A lesson was stored, perhaps as the correction of another."""

    situation: str
    lesson: str
    scope: str
    task: str | None = None
    tags: tuple[str, ...] = ()
    facts: dict[str, JsonValue] = {}
    corrects: str | None = None


class KnowledgeRetracted(Builtin):
    """A memory was withdrawn, and is not recalled again."""

    entry: str
    reason: str


class FeedbackGiven(Builtin):
    """A verdict on a run: good above 0.5, and bad below. It replaces any earlier one.

    It `strengthens` entries of memory, and `weakens` those that the earlier one had strengthened.
    """

    run: str
    score: float
    comment: str | None = None
    expected: Any = None
    by: str | None = None
    strengthens: tuple[str, ...] | None = None
    weakens: tuple[str, ...] | None = None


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
    tenant: str | None = None
    in_history: bool | None = None  # the conversation holds it, so a prompt with that needs no more
    answer: str | None = None  # the lesson as this agent's own answer, if it serves as an example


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


@dataclass(frozen=True, slots=True)
class Compaction:
    """A conversation's `Trim`, with messages counted back from its end. No `task` is no gap."""

    task: int | None = None
    resume: int = 0
    stubbed: int | None = None
    results: int | None = None
    clip: int | None = None
    summary: str | None = None


class HistoryExtended(Builtin):
    """`messages` are what was said. If a model had them otherwise, `sent` is how, by index.

    `recalled` are the memories that were added to the request, and `after` is what the run had as
    `HistoryRecalled.turns`. `compaction` is how the conversation up to here is sent from now on.
    """

    messages: tuple[Message, ...]
    sent: tuple[int | Message, ...] | None = None
    recalled: tuple[str, ...] | None = None
    after: tuple[str, ...] | None = None
    compaction: Compaction | None = None
    conversation: str | None = None  # the name that its agent shares it under
    abridged: bool | None = None  # it was too large, and its run's record has the rest
    is_outcome: bool | None = None  # the run's `OutcomeRecorded` leaves its texts to this


class HistoryRecalled(Builtin):
    """`size` messages, from the last `count` turns and the `opening` ones.

    Those are `turns`, by their ids, and what the first of them came after.
    A run before edition 3, or with no key, has a copy of its `messages` instead.
    """

    messages: tuple[Message, ...] = ()
    size: int | None = None
    turns: tuple[str, ...] | None = None
    count: int | None = None
    opening: tuple[str, ...] | None = None
    limit: int | None = None
    plain: tuple[str, ...] | None = None  # turns whose recalled memories no longer hold
    compaction: Compaction | None = None
