"""Requests to other agents."""

from typing import Any, Literal

from ampere.bus.events.builtin.calls import CallEnded, CallStarted
from ampere.bus.events.builtin.runs import Control


class AgentAnswered(CallEnded):
    """How the asked run ended. `type`, `version` and `data` are a copy of its output."""

    status: Literal["completed", "failed", "cancelled", "abandoned"]
    reason: str | None = None
    blocked: bool | None = None
    type: str | None = None
    version: int | None = None
    data: dict[str, Any] | None = None

    @property
    def cut_short(self) -> bool:
        return self.status == "abandoned"


class AgentAsked(CallStarted):
    """The event just before this one is addressed to `agent`, and starts `run`."""

    agent: str
    run: str
    trigger: str

    def abandoned(self, reason: str) -> CallEnded:
        return AgentAnswered(status="abandoned", reason=reason)


class AskedRunWoke(Control):
    """A run that this one waits for is no longer waiting itself."""
