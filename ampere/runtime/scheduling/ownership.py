"""Keeps a run of `run_sync` in the call that started it, with that call's agent, model and deps.

The call holds a lock named for its event. Once it has let go, the run is like any other.
"""

import secrets

from ampere.bus.storage.locks import Locks
from ampere.propel.spec import AgentSpec

_PREFIX = "sync-"

Queue = tuple[str | None, str | None]  # a tenant and a key


def new_event_id() -> str:
    return _PREFIX + secrets.token_hex(10)


class Ownership:
    """`event` is the id of this call's own, if this runtime belongs to a call."""

    def __init__(self, locks: Locks, event: str | None, *, has_deps: bool) -> None:
        self.event = event
        self.queue: Queue | None = None  # of its own run
        self.is_serving = False
        self._locks = locks
        self._has_deps = has_deps
        self._slots: dict[str, str] = {}
        if event:
            locks.acquire(event)

    def close(self) -> None:
        if self.event:
            self._locks.remove(self.event)

    def is_others(self, trigger: str) -> bool:
        return trigger != self.event and trigger.startswith(_PREFIX)

    def allows(self, trigger: str, queue: Queue | None) -> bool:
        """Whether this runtime may execute the run of this event now."""
        if trigger == self.event:
            self.queue = queue
            return True
        if self.is_others(trigger):
            if not self._locks.acquire(trigger):
                return False
            self._locks.remove(trigger)
        # One call serves no other's run, except one with its key that its own is behind.
        is_ahead = queue is not None and queue == self.queue
        is_private = self._has_deps or self.is_others(trigger)
        return self.event is None or (self.is_serving and (is_ahead or not is_private))

    def take_slot(self, run: str, spec: AgentSpec) -> bool:
        """Calls share an agent's `max_concurrent` through locks, having no scheduler in common."""
        if self.event is None:
            return True
        for number in range(spec.max_concurrent):
            if self._locks.acquire(name := f"slot:{number}:{spec.name}"):
                self._slots[run] = name
                return True
        return False

    def release_slot(self, run: str) -> None:
        if name := self._slots.pop(run, None):
            self._locks.release(name)
