"""The built-in events that are worth subscribing to. docs/log.md lists every stored one."""

from ampere.bus.builtin import (
    ModelCalled,
    ModelFailed,
    ModelReplied,
    PermissionDenied,
    PhaseEntered,
    PhaseExited,
    QuestionAsked,
    RunCancelled,
    RunCompleted,
    RunEnded,
    RunFailed,
    RunStarted,
    RunWaiting,
    TextOutput,
    TextStreamed,
    ToolCalled,
    ToolFinished,
)
from ampere.bus.event import UnknownEvent

__all__ = [
    "ModelCalled",
    "ModelFailed",
    "ModelReplied",
    "PermissionDenied",
    "PhaseEntered",
    "PhaseExited",
    "QuestionAsked",
    "RunCancelled",
    "RunCompleted",
    "RunEnded",
    "RunFailed",
    "RunStarted",
    "RunWaiting",
    "TextOutput",
    "TextStreamed",
    "ToolCalled",
    "ToolFinished",
    "UnknownEvent",
]
