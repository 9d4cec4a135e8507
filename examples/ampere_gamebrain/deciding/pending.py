"""Where decisions wait for an attached agent."""

import asyncio
import itertools
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from ampere import ToolError
from ampere_gamebrain.contract import Orders
from ampere_gamebrain.deciding.briefing import Briefing
from ampere_gamebrain.events import Decided

MOST_WAITING = 64
_CLAIM_SECONDS = 120  # then its agent may have died, so it can be taken again


@dataclass
class PendingDecision:
    """`answer` is the agent's to give. `verdict` is the decision, or why it is asked again."""

    id: str
    view: Briefing
    since: float = field(default_factory=time.monotonic)
    claimed_at: float | None = None
    directives: dict[str, dict[str, Any]] = field(default_factory=dict)
    answer: asyncio.Future[Orders] = field(default_factory=asyncio.Future)
    verdict: asyncio.Future[Decided | list[str]] = field(default_factory=asyncio.Future)

    @property
    def is_free(self) -> bool:
        return self.claimed_at is None or time.monotonic() - self.claimed_at > _CLAIM_SECONDS


class PendingDecisions:
    def __init__(self) -> None:
        self._open: dict[str, PendingDecision] = {}  # by the id of their DecisionWanted
        self._numbers = itertools.count(1)
        self._arrived = asyncio.Event()

    def number_after(self, past: int) -> None:
        """An agent may outlive a restart, so no id may mean two decisions."""
        self._numbers = itertools.count(past + 1)

    @property
    def waiting(self) -> list[PendingDecision]:
        return [pending for pending in self._open.values() if not pending.answer.done()]

    async def offer(self, decision: str, view: Briefing) -> Orders:
        """Offering one again, for a repair, keeps its id."""
        for other in self.waiting:
            if view.run_id and other.view.run_id not in (None, view.run_id):
                other.answer.set_exception(ToolError("the engine began another run"))
        if before := self._open.get(decision):
            pending = PendingDecision(before.id, view, before.since, directives=before.directives)
            before.verdict.set_result((view.advisories or [])[len(before.view.advisories or ()) :])
        elif len(self.waiting) >= MOST_WAITING:
            raise ToolError(f"{MOST_WAITING} decisions already wait for the agent")
        else:
            pending = PendingDecision(
                f"{view.surface_id or view.scope}-{next(self._numbers)}", view
            )
        self._open[decision] = pending
        self._arrived.set()
        return await pending.answer

    def close(self, decision: str, decided: Decided) -> None:
        if pending := self._open.pop(decision, None):
            pending.verdict.set_result(decided)

    def find(self, decision_id: str) -> PendingDecision | None:
        return next((pending for pending in self.waiting if pending.id == decision_id), None)

    async def claim(self, seconds: float) -> PendingDecision | None:
        """The oldest that nobody has taken, as soon as there is one."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not (free := [pending for pending in self.waiting if pending.is_free]):
                    self._arrived.clear()
                    await self._arrived.wait()
                free[0].claimed_at = time.monotonic()
                return free[0]
        return None
