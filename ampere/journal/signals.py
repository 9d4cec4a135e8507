"""Ways in which a run leaves memory. They pass through an agent's `except Exception`."""

from ampere.errors import AmpereError, DivergenceError


class Halt(BaseException):
    pass


class Suspended(Halt):
    """The run waits for a person."""


class Stopped(Halt):
    """The runtime is closing, or a replay has reached the end of its record."""


class Diverged(Halt):
    """The code no longer fits the record."""

    def __init__(self, error: DivergenceError) -> None:
        self.error = error


class Hindered(Halt):
    """The run cannot go on here: the disk failed, a key is missing, or another owner claimed it."""

    def __init__(self, error: AmpereError) -> None:
        self.error = error
