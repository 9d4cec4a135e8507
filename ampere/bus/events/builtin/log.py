"""The log's own bookkeeping."""

from typing import Any

from ampere.bus.events.base import Builtin


class LogCreated(Builtin):
    format: int


class HistoryLost(Builtin):
    """The log went back to the event before this one, and what had followed that is gone."""

    noticed_by: str


class AttachmentStored(Builtin):
    data: bytes


class AgentAdvanced(Builtin):
    """Every trigger up to `position` has its run."""

    position: int


class KeyForgotten(Builtin):
    """`digest` stands for the key. `spend` keeps the totals of the model calls that were erased."""

    digest: str
    runs: int
    events: int
    attachments: int
    spend: list[dict[str, Any]]
