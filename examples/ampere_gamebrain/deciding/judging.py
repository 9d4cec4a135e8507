"""The one path that every brain's answer takes: validation, guards and a bounded repair."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from datetime import datetime

from ampere_gamebrain.contract import Choice, Orders, orders_for
from ampere_gamebrain.deciding import guards
from ampere_gamebrain.deciding.briefing import Briefing
from ampere_gamebrain.events import Tier

DEFER = "defer"

Brain = Callable[[Briefing], Awaitable[Orders]]

_MOST_NAMED = 10


class NoAnswer(Exception):
    """A brain gave none. The message says why."""


@dataclass
class Ruling:
    """How one decision stands. `orders` only ever holds actions that were offered."""

    view: Briefing
    orders: Orders = field(default_factory=Orders)
    tier: Tier = "deterministic"
    failure: str | None = None
    unoffered: int = 0
    repeated: int = 0
    repairs: list[list[str]] = field(default_factory=list)
    found: guards.Finding = field(default_factory=guards.Finding)
    guard_ms: float | None = None  # none unless the guards ran

    def settle(self, orders: Orders, tier: Tier) -> None:
        self.orders, self.tier = orders, tier

    def degrade(self, why: str) -> None:
        self.failure = why
        self.settle(
            orders_for(self.view.fallback, f"Fallback: {why}", degraded=True), "deterministic"
        )


@dataclass(frozen=True)
class Judge:
    guarded: bool
    repairs: int
    now: Callable[[], Awaitable[datetime]]

    async def hear(self, ruling: Ruling, brain: Brain) -> None:
        """Ask until something of the answer is left, or there are no repairs to spare."""
        view = ruling.view
        if not view.offered:
            return ruling.degrade("no action was offered")
        while True:
            try:
                answer = await brain(view)
            except NoAnswer as error:
                return ruling.degrade(str(error))
            if is_deferral(answer, view):
                later = Orders(notes=answer.choices[0].reason, directives=answer.directives)
                later.policy = answer.policy
                return ruling.settle(later, "deferred")
            kept, objections = await self._sift(ruling, answer)
            if kept:
                said = answer.model_dump(exclude={"schema_version", "choices", "degraded"})
                return ruling.settle(Orders(choices=kept, **said), "llm")
            if len(ruling.repairs) >= self.repairs:
                return ruling.degrade(f"no legal choice was left: {'; '.join(objections)}")
            ruling.repairs.append(objections)
            view = view.advised(objections)

    async def _sift(self, ruling: Ruling, answer: Orders) -> tuple[list[Choice], list[str]]:
        kept: dict[str, Choice] = {}
        unoffered = []
        for choice in answer.choices:
            if choice.action_id not in ruling.view.offered:
                unoffered.append(choice.action_id[:100])
            elif kept.setdefault(choice.action_id, choice) is not choice:
                ruling.repeated += 1
        ruling.unoffered += len(unoffered)
        objections = [f"{name} was not offered" for name in unoffered[:_MOST_NAMED]]
        objections += ["no action was chosen"] * (not answer.choices)
        if self.guarded and kept:
            began = await self.now()
            found = guards.review(ruling.view, list(kept))
            objections += found.advisories + guards.check_citations(ruling.view, answer)
            took = (await self.now() - began).total_seconds() * 1000
            ruling.guard_ms = (ruling.guard_ms or 0) + took
            ruling.found.stripped += found.stripped
            ruling.found.degraded |= found.degraded
            kept = {name: it for name, it in kept.items() if name not in found.stripped}
        ruling.found.advisories += objections
        return list(kept.values()), objections


def is_deferral(answer: Orders, view: Briefing) -> bool:
    first = answer.choices[0].action_id if answer.choices else ""
    return first.lower() == DEFER and first not in view.offered
