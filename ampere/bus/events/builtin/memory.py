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


class HistoryExtended(Builtin):
    messages: tuple[Message, ...]


class HistoryRecalled(Builtin):
    messages: tuple[Message, ...]
