"""How the relay tells its caller what becomes of a call."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

from ampere.bus.events import builtin


class CallLog:
    """A subclass stores what it is told. This one keeps nothing."""

    @property
    def is_watched(self) -> bool:
        return False

    def check_running(self) -> None:
        """Raises if no further model may be called."""

    def append_start(self, **attempt: Any) -> None:
        """A model is about to be called. `attempt` has fields of `ModelCalled`."""

    async def commit(self) -> None:
        """Return once all that has been written is stored."""

    def append(self, event: builtin.CallNote | builtin.CallEnded) -> None:
        pass

    async def give_up(self, failure: builtin.ModelFailed) -> None:
        """The last model has failed."""
        self.append(failure)

    def show(self, so_far: builtin.TextStreamed) -> None:
        pass

    def flush(self) -> None:
        """Start storing what has been written, since a wait comes next."""

    def within(self) -> AbstractContextManager[object]:
        """Surrounds each request to a provider."""
        return nullcontext()
