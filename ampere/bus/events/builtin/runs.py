"""The life of a run, from its start to its end."""

from dataclasses import dataclass
from typing import Literal

from ampere.bus.events.base import Builtin

WaitsFor = Literal["person", "agent", "turn", "code"]


@dataclass(frozen=True)
class Origin:
    """A fork shares what `run` had recorded before the call `at`, as of sequence `through`."""

    run: str
    at: str
    through: int
    models: tuple[str, ...] = ()


class RunStarted(Builtin):
    trigger: str
    origin: Origin | None = None
    asker: str | None = None  # the run that waits for this one's output
    edition: int = 1  # of the default behaviour, which the run keeps


class RunResumed(Builtin):
    pass


class RunWaiting(Builtin):
    """The run is suspended, having read `controls` events of its control stream."""

    waits_for: WaitsFor
    reason: str
    controls: int
    diverged_at: str | None = None


class RunEnded(Builtin):
    pass


class RunCompleted(RunEnded):
    output: str | None = None  # the id of the output event
    incomplete: bool | None = None


class RunFailed(RunEnded):
    reason: str
    code: str = "unknown"  # as it is for a run that failed before codes were stored


class RunCancelled(RunEnded):
    reason: str


class TextOutput(Builtin):
    """The output of an agent whose output type is `str`."""

    text: str


class Control(Builtin):
    """An answer, timeout or cancellation. These go to the run's control stream, not its own."""


class CancelRequested(Control):
    reason: str
