"""What minds show of themselves as they think, as frames of the WebSocket protocol."""

import asyncio
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

Frame = dict[str, Any]
Listener = asyncio.Queue[tuple[str, Frame] | None]

_BACKLOG = 10_000
# The topics of archml, where they are not named like the kind of an event.
_TOPICS = {
    "thought_fragment": ("chunk", "tail"),
    "speech_fragment": ("speech",),
    "status": ("state",),
    "mind/frame": ("prompt",),
    "speech/boundary": ("spoken", "gossip"),
    "loop/state": ("loop",),
    "memory/state": (),
    "economy/energy": ("energy", "arousal"),
    "attention/bid": ("interrupt-request",),
    "attention/urgent": ("interrupt",),
}


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


class Wire:
    """Each frame comes from a member, who is known by its name."""

    def __init__(self) -> None:
        self.latest: dict[tuple[str, str], Frame] = {}  # each member's last event of each kind
        self._active: dict[tuple[str, str], float] = {}
        self._listeners: set[Listener] = set()
        self._closed = False

    def send(self, member: str, type: str, /, **data: Any) -> None:
        frame = {"type": type, "data": data}
        kind = f"{data['process']}/{data['kind']}" if type == "event" else type
        if type == "event":
            self.latest[member, kind] = frame
        for topic in _TOPICS.get(kind, [kind.rpartition("/")[2]]):
            self.touch(member, topic)
        for listener in [*self._listeners]:
            listener.put_nowait((member, frame))
            if listener.qsize() > _BACKLOG:  # no mind waits for a reader
                self._end(listener)

    def event(self, member: str, topic: str, /, **data: Any) -> None:
        process, kind = topic.split("/")
        if "kind" in data:  # the loop detector's, which must not hide the event's own
            data["loopKind"] = data.pop("kind")
        self.send(member, "event", **data | {"process": process, "kind": kind, "at": now()})

    def touch(self, member: str, topic: str) -> None:
        self._active[member, topic] = time.monotonic()

    def last_active(self, member: str, topic: str) -> float:
        return self._active.get((member, topic), -math.inf)

    @contextmanager
    def listen(self) -> Iterator[Listener]:
        """A queue of each member's frames from now on. `None` ends it."""
        listener: Listener = asyncio.Queue()
        self._listeners.add(listener)
        if self._closed:
            self._end(listener)
        try:
            yield listener
        finally:
            self._listeners.discard(listener)

    def close(self) -> None:
        self._closed = True
        for listener in [*self._listeners]:
            self._end(listener)

    def _end(self, listener: Listener) -> None:
        self._listeners.remove(listener)
        listener.put_nowait(None)
