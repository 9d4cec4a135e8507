"""The routes through which an attached agent decides."""

import asyncio
import time
from typing import Annotated

from pydantic import BaseModel, Field
from starlette.requests import Request
from starlette.routing import Route

from ampere_gamebrain import directives
from ampere_gamebrain.contract import Open, orders_for
from ampere_gamebrain.deciding.desk import Ticket
from ampere_gamebrain.deciding.guards import what_if
from ampere_gamebrain.deciding.judging import is_deferral
from ampere_gamebrain.parts import Parts
from ampere_gamebrain.records import turns
from ampere_gamebrain.web.engine import WhichOutcomes, WhichTurn
from ampere_gamebrain.web.wire import Refusal, read, route, while_connected

_LONGEST_WAIT_SECONDS = 110
_MOST_NAMED = 50


class _Wait(BaseModel):
    wait: Annotated[float, Field(ge=0)] = 0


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
    def __init__(self, parts: Parts, game: str) -> None:
        self._parts = parts
        self._desk = parts.desk
        self._game = game

    def routes(self) -> list[Route]:
        handlers = (self.next, self.submit, self.directive, self.waiting, self.whatif)
        return [
            route("POST", f"/agent/{handler.__name__}", handler)
            for handler in (*handlers, self.outcomes, self.turn)
            if self._parts.settings.kind == "agent"
        ]

    def _ticket(self, decision_id: str, otherwise: int) -> Ticket:
        if ticket := self._desk.find(decision_id):
            return ticket
        why = "it was answered, its time ran out, or there is none"
        raise Refusal(otherwise, f"decision_id: {decision_id[:100]} is not open; {why}")

    async def next(self, request: Request) -> object:
        seconds = min((await read(request, _Wait)).wait, _LONGEST_WAIT_SECONDS)
        if (ticket := await while_connected(request, self._desk.claim(seconds))) is None:
            return {"decision_id": None, "surface_id": None, "world_view": None}
        view = ticket.view
        return {"decision_id": ticket.id, "surface_id": view.surface_id, "world_view": view}

    async def submit(self, request: Request) -> object:
        said = await read(request, _Submission)
        ticket = self._ticket(said.decision_id, 409)
        lists = said.model_dump(include={"cited", "followed", "overrode"}, exclude_none=True)
        issued = list(ticket.directives.values())
        orders = orders_for(said.action_id, said.reason, directives=issued, **lists)
        if not is_deferral(orders, ticket.view):
            _check_offered(ticket, said.action_id)
        ticket.answer.set_result(orders)
        reply = {"decision_id": ticket.id, "submitted": said.action_id, "applied": None}
        if isinstance(verdict := await asyncio.shield(ticket.verdict), list):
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

    async def directive(self, request: Request) -> object:
        said = await read(request, _About)
        ticket = self._ticket(said.decision_id, 409)
        fields = said.model_dump(exclude={"decision_id"}, exclude_none=True)
        try:
            directive = directives.issue(fields, ticket.view)
        except ValueError as error:
            raise Refusal(422, str(error)) from None
        ticket.directives[directive.id] = directive.model_dump(mode="json")
        return {
            "decision_id": ticket.id,
            "issued": directive.id,
            "baseline": directive.baseline,
            "status": "it takes effect when this decision is submitted",
        }

    async def waiting(self, _: Request) -> object:
        listed = [
            {
                "decision_id": ticket.id,
                "surface_id": ticket.view.surface_id,
                "turn": ticket.view.turn,
                "status": "waiting" if ticket.is_free else "claimed",
                "age_seconds": round(time.monotonic() - ticket.since, 1),
            }
            for ticket in self._desk.waiting
        ]
        return {"waiting": listed}

    async def whatif(self, request: Request) -> object:
        said = await read(request, _Action)
        _check_offered(ticket := self._ticket(said.decision_id, 404), said.action_id)
        return {"whatif": what_if(ticket.view, said.action_id)}

    async def outcomes(self, request: Request) -> object:
        which = await read(request, WhichOutcomes)
        return await turns.outcomes_after(self._parts.runtime, **dict(which))

    async def turn(self, request: Request) -> object:
        which = await read(request, WhichTurn)
        if which.faction_id is None:
            raise Refusal(422, "faction_id: an agent sees only its own faction's turn")
        return await turns.turn_report(self._parts.runtime, self._game, **dict(which))


def _check_offered(ticket: Ticket, action_id: str) -> None:
    if action_id not in ticket.view.offered:
        offered = ", ".join([*ticket.view.offered][:_MOST_NAMED])
        raise Refusal(422, f"action_id: {action_id[:100]} was not offered; choose from {offered}")
