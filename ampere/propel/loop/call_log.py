"""Appends what the relay does with one model call to the run's stream."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

from ampere.bus.events import builtin
from ampere.errors import ModelError
from ampere.journal.halts import InfrastructureFailure
from ampere.journal.writer import RunWriter
from ampere.relay.calls.call_log import CallLog


class RunCallLog(CallLog):
    """`prompt` has the fields of `ModelCalled` that are the same for every model."""

    def __init__(
        self,
        writer: RunWriter,
        call: str,
        prompt: dict[str, Any],
        withheld: Sequence[builtin.PermissionDenied],
    ) -> None:
        self._writer = writer
        self._call = call
        self._prompt = prompt
        self._withheld = withheld

    @property
    def is_watched(self) -> bool:
        return self._writer.has_readers

    def check_running(self) -> None:
        self._writer.check_running(self._call)

    def append_start(self, **attempt: Any) -> None:
        withheld, self._withheld = self._withheld, ()
        for event in (builtin.ModelCalled(**self._prompt, **attempt), *withheld):
            self._writer.append(event, self._call)

    async def commit(self) -> None:
        await self._writer.commit()

    def append(self, event: builtin.CallNote | builtin.CallEnded) -> None:
        self._writer.end_text(self._call)
        self._writer.append(event, self._call)

    async def give_up(self, failure: builtin.ModelFailed) -> None:
        if failure.code == "setup" and self._writer.recording.resumes:
            # A key left out of a shell must not end a run that was begun with one.
            self.append(failure.model_copy(update={"passed_on": True}))
            await self._writer.commit()
            raise InfrastructureFailure(ModelError(failure.error, code="setup"))
        self.append(failure)

    def show(self, so_far: builtin.TextStreamed) -> None:
        self._writer.show_text(so_far, self._call)

    def flush(self) -> None:
        self._writer.flush()

    def within(self) -> AbstractContextManager[object]:
        return self._writer.within(self._call)
