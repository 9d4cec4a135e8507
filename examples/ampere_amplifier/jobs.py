"""One call's work: the runs that it starts, which can be told from any other's."""

import asyncio
import itertools
import uuid
from contextlib import suppress
from typing import Any

from ampere import Event, Record, Run, Runtime

_SECONDS_TO_CANCEL = 5


class Job:
    def __init__(self, runtime: Runtime[Any]) -> None:
        self.name = uuid.uuid4().hex
        self._runtime = runtime
        self._ids = (f"{self.name}.{number}" for number in itertools.count())

    async def run(self, event: Event, *, resumable: bool = False) -> Run[Any]:
        """Unless `resumable`, stopping cancels it, or the next start would finish it unseen."""
        try:
            return await self._runtime.run(event, id=(id := next(self._ids)))
        except asyncio.CancelledError:
            if not resumable:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._cancel(event, id), _SECONDS_TO_CANCEL)
            raise

    async def _cancel(self, event: Event, id: str) -> None:
        async for item in self._runtime.stream(event, id=id):
            if isinstance(item, Run):
                await self._runtime.cancel(item.id, "stopped")
                return


def job_of(record: Record) -> str:
    return (record.cause or "").partition(".")[0]
