"""Appends what the relay does with one model call to the run's stream."""

import random
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from datetime import datetime, timedelta
from typing import Any

from ampere.bus.events import builtin
from ampere.errors import ModelError
from ampere.journal.call_ids import SUMMARY, encloses
from ampere.journal.halts import InfrastructureFailure, Suspended
from ampere.journal.writer import RunWriter
from ampere.relay.calls.call_log import CallLog

_OUTAGES = ("unavailable", "rate_limited", "timeout")
_LONGEST_PAUSE_SECONDS = 60


class RunCallLog(CallLog):
    """`prompt` gives the fields of `ModelCalled` that say what is being sent."""

    def __init__(
        self,
        writer: RunWriter,
        call: str,
        prompt: Callable[[], dict[str, Any]],
        withheld: Sequence[builtin.PermissionDenied],
        outage_seconds: float,
        *,
        private: bool,
    ) -> None:
        self._writer = writer
        self._call = call
        self._prompt = prompt
        self._withheld = withheld
        self._outage_seconds = outage_seconds
        self._private = private

    @property
    def is_watched(self) -> bool:
        return self._writer.has_readers and not self._private

    def check_running(self) -> None:
        self._writer.check_running(self._call)

    def append_start(self, **attempt: Any) -> None:
        called = builtin.ModelCalled(**self._prompt(), **attempt, private=self._private or None)
        withheld, self._withheld = self._withheld if called.setup else (), ()
        for event in (called, *withheld):
            self._writer.append(event, self._call)

    async def commit(self) -> None:
        await self._writer.commit()

    def append(self, event: builtin.CallNote | builtin.CallEnded) -> None:
        self._writer.end_text(self._call)
        self._writer.append(event, self._call)

    async def give_up(self, failure: builtin.ModelFailed) -> None:
        if failure.code == "setup" and self._writer.recording.resumes and SUMMARY not in self._call:
            # A key left out of a shell must not end a run that was begun with one.
            self.append(failure.model_copy(update={"passed_on": True}))
            await self._writer.commit()
            raise InfrastructureFailure(ModelError(failure.error, code="setup"))
        if failure.code in _OUTAGES and (moment := self._next_try()):
            self.append(failure.model_copy(update={"passed_on": True}))
            self._writer.wake_at = min(moment, self._writer.wake_at or moment)
            raise Suspended(failure.error, "provider")
        self.append(failure)

    def _next_try(self) -> datetime | None:
        """Pauses grow with the outage, and are spread so that runs do not all return at once."""
        recording, now = self._writer.recording, self._writer.bus.now()
        # A tool cannot be left half done, and nobody is there to wake a fork.
        is_pinned = any(encloses(tool, self._call) for tool in self._writer.unrepeatable)
        if is_pinned or recording.started.fork or not self._outage_seconds > 0:
            return None
        since = next(record.time for record in recording.current if record.call == self._call)
        waited = (now - since).total_seconds()
        if waited >= self._outage_seconds:
            return None
        pause = min(max(waited / 2, 1), _LONGEST_PAUSE_SECONDS) * random.uniform(0.5, 1)
        return now + timedelta(seconds=min(pause, self._outage_seconds - waited))

    def show(self, so_far: builtin.TextStreamed) -> None:
        self._writer.show_text(so_far, self._call)

    def flush(self) -> None:
        self._writer.flush()

    def within(self) -> AbstractContextManager[object]:
        return self._writer.within(self._call)
