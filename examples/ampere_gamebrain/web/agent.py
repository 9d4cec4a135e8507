"""The routes through which an attached agent decides."""

import asyncio
import time
from typing import Annotated

from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.routing import Route

from ampere_gamebrain import directives
from ampere_gamebrain.contract import Open, orders_for
from ampere_gamebrain.deciding.guards import what_if
from ampere_gamebrain.deciding.judging import is_deferral
from ampere_gamebrain.deciding.pending import PendingDecision
from ampere_gamebrain.deciding.services import BrainServices
from ampere_gamebrain.records import turns
from ampere_gamebrain.web.conventions import contract, while_connected
from ampere_gamebrain.web.engine import WhichOutcomes, WhichTurn

_LONGEST_WAIT_SECONDS = 110
_MOST_NAMED = 50


class _About(Open):
    decision_id: str


class _Action(BaseModel):
    decision_id: str
    action_id: str


class _Submission(_Action):
    reason: Annotated[str, Field(max_length=10_000)] | None = None
    cited: list[str] | None = None
    followed: list[str] | None = None
    overrode: list[str] | None = None


class AgentRoutes:
    def __init__(self, services: BrainServices, game: str) -> None:
        self._services = services
        self._pending = services.pending
        self._game = game

    def routes(self) -> list[Route]:
        handlers = (self.next, self.submit, self.directive, self.waiting, self.whatif)
        return [
            contract.post(f"/agent/{handler.__name__}", handler)
            for handler in (*handlers, self.outcomes, self.turn)
            if self._services.settings.kind == "agent"
        ]

    def _find(self, decision_id: str, otherwise: int) -> PendingDecision:
        if decision := self._pending.find(decision_id):
            return decision
        why = "it was answered, its time ran out, or there is none"
        raise HTTPException(otherwise, f"decision_id: {decision_id[:100]} is not open; {why}")

    async def next(self, request: Request, wait: Annotated[float, Field(ge=0)] = 0) -> object:
        seconds = min(wait, _LONGEST_WAIT_SECONDS)
        if (decision := await while_connected(request, self._pending.claim(seconds))) is None:
            return {"decision_id": None, "surface_id": None, "world_view": None}
        view = decision.view
        return {"decision_id": decision.id, "surface_id": view.surface_id, "world_view": view}

    async def submit(self, said: _Submission) -> object:
        decision = self._find(said.decision_id, 409)
        lists = said.model_dump(include={"cited", "followed", "overrode"}, exclude_none=True)
        issued = list(decision.directives.values())
        orders = orders_for(said.action_id, said.reason, directives=issued, **lists)
        if not is_deferral(orders, decision.view):
            _check_offered(decision, said.action_id)
        decision.answer.set_result(orders)
        reply = {"decision_id": decision.id, "submitted": said.action_id, "applied": None}
        if isinstance(verdict := await asyncio.shield(decision.verdict), list):
            again = {"degraded": False, "degrade_reason": None, "advisories": verdict}
            return reply | {"status": "refused; answer it again"} | again
        record = verdict.record
        accepted = "deferred" if record.tier == "deferred" else "accepted"
        return reply | {
            "applied": record.chosen[0].action_id if record.chosen else None,
            "status": "degraded" if record.degraded else accepted,
            "degraded": record.degraded,
            "degrade_reason": record.degrade_reason,
            "advisories": record.knowledge.advisories,
        }

    async def directive(self, said: _About) -> object:
        decision = self._find(said.decision_id, 409)
        fields = said.model_dump(exclude={"decision_id"}, exclude_none=True)
        try:
            directive = directives.issue(fields, decision.view)
        except ValueError as error:
            raise HTTPException(422, str(error)) from None
        decision.directives[directive.id] = directive.model_dump(mode="json")
        return {
            "decision_id": decision.id,
            "issued": directive.id,
            "baseline": directive.baseline,
            "status": "it takes effect when this decision is submitted",
        }

    async def waiting(self) -> object:
        listed = [
            {
                "decision_id": decision.id,
                "surface_id": decision.view.surface_id,
                "turn": decision.view.turn,
                "status": "waiting" if decision.is_free else "claimed",
                "age_seconds": round(time.monotonic() - decision.since, 1),
            }
            for decision in self._pending.waiting
        ]
        return {"waiting": listed}

    async def whatif(self, said: _Action) -> object:
        _check_offered(decision := self._find(said.decision_id, 404), said.action_id)
        return {"whatif": what_if(decision.view, said.action_id)}

    async def outcomes(self, which: WhichOutcomes) -> object:
        return await turns.outcomes_after(self._services.runtime, **dict(which))

    async def turn(self, which: WhichTurn) -> object:
        if which.faction_id is None:
            raise HTTPException(422, "faction_id: an agent sees only its own faction's turn")
        return await turns.turn_report(self._services.runtime, self._game, **dict(which))


def _check_offered(decision: PendingDecision, action_id: str) -> None:
    if action_id not in decision.view.offered:
        offered = ", ".join([*decision.view.offered][:_MOST_NAMED])
        raise HTTPException(
            422, f"action_id: {action_id[:100]} was not offered; choose from {offered}"
        )
