"""Questions to people, and their answers."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from ampere.bus.events.base import Builtin
from ampere.bus.events.builtin.calls import CallEnded, CallStarted
from ampere.bus.events.builtin.runs import Control


class QuestionClosed(CallEnded):
    """`by` whom and `at` what time it was answered. `arguments` are an approver's changes."""

    status: Literal["answered", "dismissed", "timed_out", "superseded", "abandoned"]
    value: Any = None
    text: str | None = None
    by: str | None = None
    at: datetime | None = None
    arguments: dict[str, Any] | None = None

    @property
    def cut_short(self) -> bool:
        return self.status == "abandoned"


@dataclass(frozen=True, slots=True)
class ToolApproval:
    """The call that a question asks leave for. If there are `approvers`, only they may answer."""

    tool: str
    description: str
    arguments: dict[str, Any]
    approvers: tuple[str, ...] | None = None


class QuestionAsked(CallStarted):
    """`id` is the question's, to answer it by, and `run` that of the run which asks."""

    id: str = ""
    run: str = ""
    approval: ToolApproval | None = None
    surface: dict[str, Any]
    deadline: datetime | None = None
    again: bool | None = None  # a retry discarded a question with this call id, and its answer

    def abandoned(self, reason: str) -> CallEnded:
        return QuestionClosed(status="abandoned", text=reason)


class EscalationConsidered(Builtin):
    confidence: float
    threshold: float
    fired: bool


class QuestionAnswered(Control):
    value: Any = None
    text: str | None = None
    by: str | None = None
    arguments: dict[str, Any] | None = None


class QuestionDismissed(Control):
    text: str | None = None
    by: str | None = None


class QuestionSuperseded(Control):
    """A message has joined the run that waited for this approval."""


class QuestionTimedOut(Control):
    pass
