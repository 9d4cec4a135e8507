"""Writes what the relay does with one model call to the run's stream."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

from ampere.bus import builtin
from ampere.errors import ModelError
from ampere.journal.pen import Pen
from ampere.journal.signals import Hindered
from ampere.relay.call_log import CallLog


class RunCallLog(CallLog):
    """`prompt` has the fields of `ModelCalled` that are the same for every model."""

    def __init__(
        self,
        pen: Pen,
        call: str,
        prompt: dict[str, Any],
        withheld: Sequence[builtin.PermissionDenied],
    ) -> None:
        self._pen = pen
        self._call = call
        self._prompt = prompt
        self._withheld = withheld

    @property
    def is_watched(self) -> bool:
        return self._pen.has_readers

    def check_running(self) -> None:
        self._pen.check_running(self._call)

    def announce(self, **attempt: Any) -> None:
        withheld, self._withheld = self._withheld, ()
        for event in (builtin.ModelCalled(**self._prompt, **attempt), *withheld):
            self._pen.write(event, self._call)

    async def commit(self) -> None:
        await self._pen.commit()

    def write(self, event: builtin.CallNote | builtin.CallEnded) -> None:
        self._pen.end_text(self._call)
        self._pen.write(event, self._call)

    async def give_up(self, failure: builtin.ModelFailed) -> None:
        if failure.code == "setup" and self._pen.recording.resumes:
            # A key left out of a shell must not end a run that was begun with one.
            self.write(failure.model_copy(update={"passed_on": True}))
            await self._pen.commit()
            raise Hindered(ModelError(failure.error, code="setup"))
        self.write(failure)

    def show(self, so_far: builtin.TextStreamed) -> None:
        self._pen.show_text(so_far, self._call)

    def flush(self) -> None:
        self._pen.flush()

    def within(self) -> AbstractContextManager[object]:
        return self._pen.within(self._call)
