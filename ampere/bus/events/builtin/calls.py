"""What all calls share. One that takes time has a start and exactly one end."""

from typing import Any

from ampere.bus.events.base import Builtin


class CallEnded(Builtin):
    @property
    def cut_short(self) -> bool:
        """Whether the call was closed from outside, with no result of its own."""
        return False


class CallStarted(Builtin):
    def abandoned(self, reason: str) -> CallEnded:
        """The event that closes this call when it will never finish."""
        raise NotImplementedError


class CallNote(Builtin):
    """Something that happened to a call between its start and its end."""


class CallRefused(Builtin):
    """A call raised before it could start."""

    kind: str
    error: str
    code: str | None = None


class CallGivenUp(Builtin):
    """The agent's own code stopped waiting for a call, by a timeout or the like."""


class PhaseExited(CallEnded):
    """A run left a phase, with an `error` if the phase failed."""

    error: str | None = None
    cause: str | None = None  # the error of a call that led to this one
    abandoned: bool | None = None

    @property
    def cut_short(self) -> bool:
        return bool(self.abandoned)


class PhaseEntered(CallStarted):
    """A run began the phase that its record's `call` names."""

    def abandoned(self, reason: str) -> CallEnded:
        return PhaseExited(error=reason, abandoned=True)


class Branched(Builtin):
    branches: int


class ValueRead(Builtin):
    """The time, a random seed, a projection's rows, or what `ctx.read` looked up."""

    source: str
    value: Any = None


class PatchTaken(Builtin):
    """`ctx.patched` was true here."""

    name: str
