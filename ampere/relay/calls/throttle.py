"""Holds calls to one provider within its limits: by priority, and then by turns among agents."""

import asyncio
import itertools
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field

from ampere.relay.config import ProviderLimit

_WINDOW_SECONDS = 60
_LOOK_AGAIN_SECONDS = 0.05  # the clock, or the limit, may change without telling us


@dataclass(eq=False, slots=True)
class QueuedCall:
    agent: str
    priority: int
    tokens: int  # an estimate, until the call corrects it
    started: float = 0.0
    given: asyncio.Future[None] = field(default_factory=asyncio.Future)


class Throttle:
    def __init__(self, limit: Callable[[], ProviderLimit], now: Callable[[], float]) -> None:
        self._limit = limit
        self._now = now
        self._queues: dict[tuple[int, str], deque[QueuedCall]] = {}
        self._running: Counter[str] = Counter()
        self._last_served: dict[str, int] = {}
        self._served = itertools.count(1)
        self._recent: list[QueuedCall] = []
        self._timer: asyncio.TimerHandle | None = None

    async def wait_for(self, turn: QueuedCall) -> None:
        self._queues.setdefault((turn.priority, turn.agent), deque()).append(turn)
        self._serve()
        try:
            await turn.given
        except asyncio.CancelledError:
            if not turn.given.cancelled():
                self.finish(turn)
            raise

    def finish(self, turn: QueuedCall) -> None:
        self._running[turn.agent] -= 1
        self._serve()

    def _serve(self) -> None:
        while self._queues:
            place = min(self._queues, key=self._rank)
            turn = self._queues[place][0]
            if not turn.given.cancelled():
                if not self._has_room(turn):
                    loop = asyncio.get_running_loop()
                    self._timer = self._timer or loop.call_later(_LOOK_AGAIN_SECONDS, self._on_time)
                    return
                turn.started = self._now()
                self._recent.append(turn)
                self._running[turn.agent] += 1
                self._last_served[turn.agent] = next(self._served)
                turn.given.set_result(None)
            self._queues[place].popleft()
            if not self._queues[place]:
                del self._queues[place]

    def _on_time(self) -> None:
        self._timer = None
        self._serve()

    def _rank(self, place: tuple[int, str]) -> tuple[int, int, int]:
        priority, agent = place
        return -priority, self._running[agent], self._last_served.get(agent, 0)

    def _has_room(self, turn: QueuedCall) -> bool:
        limit, now = self._limit(), self._now()
        if limit.concurrent and self._running.total() >= limit.concurrent:
            return False
        counts = limit.calls_per_minute or limit.tokens_per_minute
        self._recent = [
            t for t in self._recent if counts and abs(now - t.started) < _WINDOW_SECONDS
        ]
        if limit.calls_per_minute and len(self._recent) >= limit.calls_per_minute:
            return False
        # A call larger than a whole minute's tokens goes alone, rather than never.
        tokens = sum(t.tokens for t in self._recent) + turn.tokens
        return not (self._recent and limit.tokens_per_minute and tokens > limit.tokens_per_minute)
