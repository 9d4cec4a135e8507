"""The exceptions that end an execution before its run has ended.

They pass through an agent's `except Exception`.
"""

from ampere.bus.events.builtin import WaitsFor
from ampere.errors import AmpereError, DivergenceError


class Halt(BaseException):
    pass


class Suspended(Halt):
    """The run waits for a person, for a provider, or for an agent that is itself waiting."""

    def __init__(self, reason: str, waits_for: WaitsFor = "person") -> None:
        super().__init__(reason)
        self.waits_for = waits_for


class Stopped(Halt):
    """The runtime is closing, or a replay has reached the end of its record."""


class Diverged(Halt):
    """The code no longer fits the record."""

    def __init__(self, error: DivergenceError) -> None:
        self.error = error


class InfrastructureFailure(Halt):
    """The run cannot go on here: the disk failed, a key is missing, or another owner claimed it."""

    def __init__(self, error: AmpereError) -> None:
        self.error = error
