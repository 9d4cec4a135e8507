"""The turn loop: ask the brain, give its orders, and report what became of them."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ampere_gamebrain.freeciv.contract import Brain, reach
from ampere_gamebrain.freeciv.decisions import Agenda, Decision
from ampere_gamebrain.freeciv.seat import Seat, take_seat
from ampere_gamebrain.freeciv.server import Save
from ampere_gamebrain.freeciv.views import world_view

_ECHOED = ("run_id", "surface_id", "base", "base_id")


@dataclass(frozen=True)
class Setup:
    seed: int
    turns: int
    save: Save | None = None
    save_to: Path | None = None
    deadline_ms: int = 0  # none, since the server waits for us
    patience: float = 300  # seconds, for any one answer from the server or the brain


@dataclass
class Tally:
    """A decision ends as applied, diverged or degraded, unless the brain left it alone."""

    decisions: int = 0
    changed: int = 0  # from the native choice
    applied: int = 0
    diverged: int = 0
    degraded: int = 0


@dataclass(frozen=True)
class Result:
    seed: int
    player: str
    last_turn: int
    scores: dict[str, int]
    tally: Tally

    @property
    def score(self) -> int:
        return self.scores[self.player]


@dataclass(frozen=True)
class _Order:
    decision: Decision
    choice: str
    about: dict[str, Any]  # what every report of its outcome says


async def play_game(url: str, setup: Setup, on_turn: Callable[[], None] = lambda: None) -> Result:
    """Play one game, with the brain at `url` deciding."""
    async with (
        reach(url, setup.patience) as brain,
        take_seat(setup.seed, setup.save, setup.patience) as seat,
    ):
        return await _Game(brain, seat, setup).play(on_turn)


class _Game:
    def __init__(self, brain: Brain, seat: Seat, setup: Setup) -> None:
        self._brain = brain
        self._seat = seat
        self._setup = setup
        self._run_id = secrets.token_hex(16)
        self._tally = Tally()
        self._watched: list[_Order] = []

    async def play(self, on_turn: Callable[[], None]) -> Result:
        state, agenda = self._seat.state, Agenda(self._seat)
        first = turn = state.turn
        while not state.final_scores:
            turn = state.turn
            is_last = turn - first + 1 >= self._setup.turns or not state.me["alive"]
            if is_last and self._setup.save_to:  # a finished game has its map revealed
                await self._seat.server.save(self._setup.save_to)
            if state.me["alive"]:
                announcement = {"turn": turn, "run_id": self._run_id, "faction_id": state.me["id"]}
                await self._brain.call("turn", announcement)
                async for decision in agenda.due():
                    await self._decide(decision)
            await (self._seat.end_game() if is_last else self._seat.end_turn())
            await self._review()
            on_turn()
        return Result(self._setup.seed, state.me["name"], turn, state.final_scores, self._tally)

    async def _decide(self, decision: Decision) -> None:
        traceparent = f"00-{secrets.token_hex(16)}-{secrets.token_hex(8)}-01"
        view = world_view(decision) | {
            "run_id": self._run_id,
            "trace": {"traceparent": traceparent},
            "decision_deadline_ms": self._setup.deadline_ms,
        }
        orders = await self._brain.decide(view)
        self._tally.decisions += 1
        self._tally.degraded += orders.degraded
        if orders.degraded or not orders.choices:
            return
        choice = orders.choices[0].action_id
        if choice.lower() == "defer":  # there is no later way in, so the native choice stands
            return
        label = decision.actions.get(choice, {}).get("action", choice)
        about = {"traceparent": traceparent, "intended_item_name": label}
        about |= {key: view[key] for key in _ECHOED if key in view}
        order = _Order(decision, choice, about)
        self._tally.changed += choice != decision.native
        if choice not in decision.actions:
            await self._diverged(order, decision.native, "it was not offered")
        elif instead := await decision.give(choice):
            await self._diverged(order, instead, "the server refused it")
        else:
            self._tally.applied += 1
            self._watched.append(order)
            await self._report(order, event="applied", applied=choice, applied_item_name=label)

    async def _review(self) -> None:
        watched, self._watched = self._watched, []
        for order in watched:
            if instead := order.decision.overwritten_by(order.choice):
                self._tally.applied -= 1
                await self._diverged(order, instead, "the game overwrote it")
            elif not order.decision.is_over(order.choice):
                self._watched.append(order)

    async def _diverged(self, order: _Order, instead: str, why: str) -> None:
        self._tally.diverged += 1
        await self._report(
            order, event="divergence", applied_item_name=instead, fallback_reason=why
        )

    async def _report(self, order: _Order, **facts: str) -> None:
        await self._brain.call("outcome", {**order.about, "turn": self._seat.state.turn, **facts})
