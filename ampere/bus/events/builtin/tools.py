"""Tool calls."""

from typing import Any, Literal

from ampere.bus.events.attachment import Attachment
from ampere.bus.events.builtin.calls import CallEnded, CallNote, CallStarted

ToolStatus = Literal["ok", "error", "denied", "skipped", "unknown", "abandoned"]


class ToolFinished(CallEnded):
    """`result` is the tool's value as JSON, or else why there is none."""

    status: ToolStatus
    result: Any = None
    attachments: tuple[Attachment, ...] = ()
    supplied: bool | None = None  # by a person or a fork, in place of the tool's own
    note: str | None = None  # for the model, after the result

    @property
    def cut_short(self) -> bool:
        return self.status == "abandoned"


class ToolCalled(CallStarted):
    """A call that is not `held` is dispatched as soon as this event is committed.

    `bound` and `captured` are digests of what a step's function was given.
    """

    name: str
    arguments: str
    request: str | None = None
    held: bool | None = None
    bound: str | None = None
    captured: str | None = None
    repeats: str | None = None  # the id of an earlier ToolCalled
    key: str | None = None  # stands for the call id in `ctx.idempotency_key`

    def abandoned(self, reason: str) -> CallEnded:
        return ToolFinished(status="abandoned", result=reason)


class ToolDispatched(CallNote):
    """A held call was released, or an unfinished one is being made again."""

    arguments: str | None = None  # if an approver changed them
