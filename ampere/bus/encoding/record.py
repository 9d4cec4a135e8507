"""An event in its envelope."""

import builtins
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Protocol, TypeVar

from pydantic_core import from_json

from ampere.bus.events.base import Event
from ampere.errors import StorageError

E = TypeVar("E", bound=Event)

PUBLISHED = "event:"  # a published event is a stream of one, so its id can be used only once
RUN = "run:"
CONTROL = "control:"
ATTACHMENT = "attachment:"
FEEDBACK = "feedback:"

ATTACHMENT_MARK = b'"sha256":"'  # how a payload begins to mention one

_HASH = re.compile(ATTACHMENT_MARK + rb'([0-9a-f]{64})"')
PLACE = re.compile(r"([a-z]+:\S+)@(\d+)")


def locate(event_id: str) -> tuple[str, int]:
    """The stream and sequence number that an event id stands for."""
    place = PLACE.fullmatch(event_id)
    return (place[1], int(place[2])) if place else (PUBLISHED + event_id, 1)


class Decoder(Protocol):
    """What a record needs of the codec, to decode its event when that is first asked for."""

    @property
    def registry(self) -> Mapping[str, type[Event]]: ...

    def decode(self, name: str, version: int, payload: bytes | None) -> Event: ...

    @property
    def read_record(self) -> "Callable[[str], Record | None]": ...


@dataclass(slots=True, eq=False)
class Record:
    """One entry of the log: `event`, and where and why it happened."""

    stream: str
    seq: int
    type: str
    version: int
    time: datetime
    payload: bytes | None = field(repr=False)
    _codec: Decoder = field(repr=False)
    _event: Event | None = field(default=None, repr=False)
    position: int = 0
    agent: str | None = None
    key: str | None = None
    call: str | None = None
    cause: str | None = None
    depth: int = 0
    fork: bool = False
    traceparent: str | None = None
    to: str | None = None  # the only agent that it wakes
    askers: dict[str, str] | None = None  # each agent that waits for that one, with its run
    tenant: str | None = None
    isolated: bool = False  # a request for a run with a clean context, or an event of that run
    served: bool = False  # a chat's message, or an event of a run that follows from one
    tools: list[dict[str, Any]] | None = None  # that a chat's front end offers with its message
    hidden: bool = False  # a key in its payload has been replaced
    damaged: bool = False  # its row does not match its checksum, so it has no payload

    @property
    def id(self) -> str:
        """The id that it was published with, or else its place in its stream."""
        if self.stream.startswith(PUBLISHED):
            return self.stream.removeprefix(PUBLISHED)
        return f"{self.stream}@{self.seq}"

    @property
    def run(self) -> str | None:
        """The id of the run that it belongs to, if any."""
        return self.stream.partition(":")[2] if self.stream.startswith((RUN, CONTROL)) else None

    @property
    def phase(self) -> str | None:
        """The phase that wrote it, if any."""
        return self.call.partition(".")[0] if self.call and self.call != "output" else None

    @property
    def branch(self) -> tuple[int, ...]:
        """Which branch of each enclosing `parallel` this happened in."""
        return tuple(map(int, re.findall(r"\d-(\d+)", self.call or "")))

    @property
    def event(self) -> Event:
        """The event itself, decoded on first use."""
        if self._event is None:
            self._event = self._codec.decode(self.type, self.version, self.payload)
        return self._event

    @property
    def data(self) -> dict[str, Any] | None:
        """The payload as stored, or `None` once erased."""
        return None if self.payload is None else from_json(self.payload)

    @property
    def attachments(self) -> list[str]:
        """The hashes of the attachments that the payload mentions."""
        return [digest.decode() for digest in _HASH.findall(self.payload or b"")]

    def is_a(self, parents: builtins.type[Event] | tuple[builtins.type[Event], ...]) -> bool:
        """Like `isinstance(self.event, parents)`, without decoding."""
        return issubclass(self._codec.registry[self.type], parents)

    def expect(self, expected: builtins.type[E]) -> E:
        """The event, as this type. Raises if it is of another, or has been erased."""
        event = self.event
        if not isinstance(event, expected):
            lost = "is damaged" if self.damaged else "has been erased"
            state = lost if self.payload is None else f"is a {self.type}"
            raise StorageError(f"event {self.id} should be a {expected.__name__}, but {state}")
        return event

    def as_dict(self) -> dict[str, Any]:
        """The record as JSON values, as `ampere events --json` prints it."""
        return {
            "position": self.position,
            "id": self.id,
            "type": self.type,
            "version": self.version,
            "time": self.time.isoformat(),
            "run": self.run,
            "agent": self.agent,
            "key": self.key,
            "tenant": self.tenant,
            "phase": self.phase,
            "call": self.call,
            "cause": self.cause,
            "depth": self.depth,
            "fork": self.fork,
            "traceparent": self.traceparent,
            "to": self.to,
            "askers": self.askers,
            "isolated": self.isolated,
            "data": self.data,
        } | {
            name: it
            for name in ("served", "tools", "hidden", "damaged")
            if (it := getattr(self, name))
        }


# These are not methods, since `Record` is public and only the framework needs them.


def is_chat(record: Record) -> bool:
    """Whether it is a message that a server took for one agent. Its `key` is its thread."""
    return record.served and record.stream.startswith(PUBLISHED)


def is_request(record: Record) -> bool:
    """Whether a run has asked another agent with it."""
    return record.to is not None and not record.stream.startswith(PUBLISHED)


def owner_of(record: Record) -> dict[str, Any]:
    """The part of its envelope that says whose it is."""
    names = "agent", "key", "tenant", "isolated", "served"
    return {name: getattr(record, name) for name in names}


def fingerprint_of(record: Record) -> str:
    """Tells it from whatever another history has at its position. Erasure leaves it alone."""
    return f"{record.id} {record.time}"


def linked(record: Record, event_id: str) -> Record:
    """Another record of the same log or exported file, which this one names. It blocks."""
    if found := record._codec.read_record(event_id):  # noqa: SLF001
        return found
    raise StorageError(f"event {event_id} is missing, and {record.id} needs it")
