"""The log's own bookkeeping."""

import zlib
from collections.abc import Iterable
from itertools import accumulate, pairwise
from typing import Any

from ampere.bus.events.base import Builtin


class LogCreated(Builtin):
    """A second one says that the log was upgraded."""

    format: int


class HistoryLost(Builtin):
    """The log went back to the event before this one, and what had followed that is gone."""

    noticed_by: str


class AttachmentStored(Builtin):
    data: bytes


class AgentAdvanced(Builtin):
    """Every trigger up to `position` has its run. `triggers` are the types that it listens for."""

    position: int
    triggers: tuple[str, ...] | None = None


def pack(positions: Iterable[int]) -> bytes:
    """The steps from one to the next, deflated."""
    steps = (str(later - earlier) for earlier, later in pairwise([0, *sorted(positions)]))
    return zlib.compress(" ".join(steps).encode())


class EventsRemoved(Builtin):
    """Accounts for events that were erased or deleted, in the same commit."""

    events: int
    packed: bytes | None = None

    @property
    def positions(self) -> list[int]:
        return (
            list(accumulate(map(int, zlib.decompress(self.packed).split()))) if self.packed else []
        )


class KeyForgotten(EventsRemoved):
    """`digest` stands for the key. `spend` keeps the totals of the model calls that were erased."""

    digest: str
    runs: int
    attachments: int
    spend: list[dict[str, Any]]


class RunsPruned(EventsRemoved):
    """`spend` keeps the totals of their model calls. Pruning has reached the position `through`."""

    runs: int
    through: int
    spend: list[dict[str, Any]]


class LogSalvaged(EventsRemoved):
    """This log is a copy of a damaged one. It lacks `events`, and the payloads at `positions`."""
