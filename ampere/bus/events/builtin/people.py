"""Questions to people, and their answers."""

from datetime import datetime
from typing import Any, Literal

from ampere.bus.events.base import Builtin
from ampere.bus.events.builtin.calls import CallEnded, CallStarted
from ampere.bus.events.builtin.runs import Control


class QuestionClosed(CallEnded):
    status: Literal["answered", "dismissed", "timed_out", "abandoned"]
    value: Any = None
    text: str | None = None

    @property
    def cut_short(self) -> bool:
        return self.status == "abandoned"


class QuestionAsked(CallStarted):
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


class QuestionDismissed(Control):
    text: str | None = None


class QuestionTimedOut(Control):
    pass
