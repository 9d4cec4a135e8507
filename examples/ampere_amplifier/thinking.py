"""The two clocks of continuous thinking: the thinker's ticks, and the supervisor's reviews."""

import asyncio
import itertools
from dataclasses import dataclass
from typing import Any

from ampere import Runtime, UsageError
from ampere_amplifier.conditions import Conditions
from ampere_amplifier.events import Begin, ReviewDue, Tick
from ampere_amplifier.jobs import Job
from ampere_amplifier.stream import read_standing

FAILURES_TO_GIVE_UP = 5

_PAUSE_AFTER_FAILURE = 1


@dataclass(frozen=True)
class Thinking:
    runtime: Runtime[Any]
    asked: Conditions
    tick: Tick
    review: ReviewDue
    review_every: float | None
    most: int | None

    async def go_on(self, job: Job) -> None:
        await job.run(Begin(session=self.tick.session, asked=self.asked), resumable=True)
        supervising = asyncio.create_task(self._supervise(job))
        try:
            await self._think(job)
        finally:
            supervising.cancel()
        if self.review_every:
            await self._review(job)

    async def _think(self, job: Job) -> None:
        thoughts = failures = 0
        for turn in itertools.count():
            # A bounded job must end. An endless one waits for its model to come back.
            if self.most is not None and (thoughts >= self.most or failures >= FAILURES_TO_GIVE_UP):
                return
            if turn:
                interval = (await read_standing(self.runtime)).conditions.interval
                await asyncio.sleep(max(interval, _PAUSE_AFTER_FAILURE * bool(failures)))
            if (await read_standing(self.runtime)).asked != self.asked:
                raise UsageError(
                    "thinking with other settings has taken over this log; give each its own --db"
                )
            succeeded = (await job.run(self.tick, resumable=True)).status == "completed"
            thoughts, failures = thoughts + succeeded, 0 if succeeded else failures + 1

    async def _supervise(self, job: Job) -> None:
        while self.review_every:
            await asyncio.sleep(self.review_every)
            await self._review(job)

    async def _review(self, job: Job) -> None:
        await job.run(self.review, resumable=True)
