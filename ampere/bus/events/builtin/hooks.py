"""Calls of an agent's guards and wrappers. What they call in turn is recorded inside them."""

from typing import Literal

from ampere.bus.events.builtin.calls import CallEnded, CallStarted
from ampere.bus.events.builtin.tools import ToolFinished
from ampere.bus.events.messages import Message
from ampere.bus.events.trims import Trim

HookName = Literal["check_input", "check_output", "around_model", "around_tool"]


class HookReturned(CallEnded):
    """`source` is the last model or tool call that the hook passed on.

    Only if the hook gave something else than that call did, or than it was given to check, is
    there a `message`, a `result` or an `output`. `kind` names the class of an `error`.
    """

    source: str | None = None
    message: Message | None = None
    result: ToolFinished | None = None
    output: str | None = None
    trim: Trim | None = None
    error: str | None = None
    kind: str | None = None
    code: str | None = None
    abandoned: bool | None = None

    @property
    def cut_short(self) -> bool:
        return bool(self.abandoned)

    @property
    def has_passed(self) -> bool:
        return (self.message, self.result, self.output, self.error) == (None,) * 4


class HookCalled(CallStarted):
    """`digest` stands for what it was given. The rest are as on `ToolCalled` and `ModelCalled`."""

    hook: HookName
    digest: str | None = None
    name: str | None = None
    request: str | None = None
    private: bool | None = None
    side: bool | None = None

    def abandoned(self, reason: str) -> CallEnded:
        return HookReturned(error=reason, abandoned=True)
