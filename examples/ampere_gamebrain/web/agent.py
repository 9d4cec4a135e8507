"""The routes through which an attached agent decides."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from math import inf
from typing import Annotated, Any

import sqlalchemy as sa
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.routing import Route

from ampere import Question, UsageError
from ampere.events import QuestionAsked
from ampere_gamebrain import directives
from ampere_gamebrain.answering import Answerer
from ampere_gamebrain.contract import Open, TurnPolicy, orders_for
from ampere_gamebrain.deciding.attached import Offer, offer_in
from ampere_gamebrain.deciding.briefing import Briefing
from ampere_gamebrain.deciding.guards import what_if
from ampere_gamebrain.deciding.judging import DEFER, is_deferral
from ampere_gamebrain.deciding.services import BrainServices
from ampere_gamebrain.records import turns
from ampere_gamebrain.records.decisions import GameDecisions, decisions
from ampere_gamebrain.web.conventions import contract, while_connected
from ampere_gamebrain.web.engine import WhichOutcomes, WhichTurn

_CLAIM_SECONDS = 120  # then its agent may have died, so it can be taken again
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
    policy: TurnPolicy | None = None


@dataclass
class _Draft:
    """What an agent has done about an open question, short of answering it."""

    question: Question
    offer: Offer
    claimed: float = -inf
    directives: dict[str, dict[str, Any]] = field(default_factory=dict)

    @property
    def view(self) -> Briefing:
        return self.offer.world_view

    @property
    def is_free(self) -> bool:
        return time.monotonic() - self.claimed > _CLAIM_SECONDS


class AgentRoutes:
    def __init__(self, services: BrainServices, answerer: Answerer) -> None:
        self._services = services
        self._runtime = services.runtime
        self._answerer = answerer
        self._drafts: dict[str, _Draft] = {}  # by question

    def routes(self) -> list[Route]:
        handlers = (self.next, self.submit, self.directive, self.waiting, self.whatif)
        return [
            contract.post(f"/agent/{handler.__name__}", handler)
            for handler in (*handlers, self.outcomes, self.turn)
            if self._services.settings.kind == "agent"
        ]

    async def _open(self) -> list[_Draft]:
        """Oldest first. Those whose engine has been answered are closed by now."""
        await self._answerer.settled()
        drafts = {}
        for question in await self._runtime.inbox():
            if known := self._drafts.get(question.id):
                drafts[question.id] = known
            elif offer := offer_in(question):
                drafts[question.id] = _Draft(question, offer)
        self._drafts = drafts
        return [*drafts.values()]

    async def _find(self, decision_id: str, otherwise: int) -> _Draft:
        for draft in await self._open():
            if draft.offer.decision_id == decision_id:
                return draft
        raise _closed(decision_id, otherwise)

    async def next(self, request: Request, wait: Annotated[float, Field(ge=0)] = 0) -> object:
        seconds = min(wait, _LONGEST_WAIT_SECONDS)
        if (draft := await while_connected(request, self._claim(seconds))) is None:
            return {"decision_id": None, "surface_id": None, "world_view": None}
        about = {"decision_id": draft.offer.decision_id, "surface_id": draft.view.surface_id}
        return about | {"world_view": draft.view}

    async def _claim(self, seconds: float) -> _Draft | None:
        end = asyncio.get_running_loop().time() + seconds
        with self._runtime.subscribe(QuestionAsked, buffer=1) as asked, suppress(TimeoutError):
            while not (free := [draft for draft in await self._open() if draft.is_free]):
                async with asyncio.timeout_at(end):
                    await anext(asked)
            free[0].claimed = time.monotonic()
            return free[0]
        return None

    async def submit(self, said: _Submission) -> object:
        draft = await self._find(said.decision_id, 409)
        more = said.model_dump(exclude={*_Action.model_fields, "reason"}, exclude_none=True)
        issued = list(draft.directives.values())
        orders = orders_for(said.action_id, said.reason, directives=issued, **more)
        if not (defers := is_deferral(orders, draft.view)):
            _check_offered(draft, said.action_id)
        value = DEFER if defers else said.action_id
        try:
            run = await self._runtime.answer(draft.question.id, value, orders.model_dump_json())
        except UsageError:
            raise _closed(said.decision_id, 409) from None
        reply = {"decision_id": said.decision_id, "submitted": said.action_id, "applied": None}
        if any(map(offer_in, (await self._runtime.wait(run)).questions)):
            again = await self._find(said.decision_id, 409)
            again.directives = draft.directives
            why = (again.view.advisories or [])[len(draft.view.advisories or ()) :]
            refused = {"degraded": False, "degrade_reason": None, "advisories": why}
            return reply | {"status": "refused; answer it again"} | refused
        await self._runtime.wait(run, until_ended=True)
        await self._answerer.settled()
        query = sa.select(decisions.c.record).filter_by(run=run)
        record = (await self._runtime.query(GameDecisions, query))[0]["record"]
        accepted = "deferred" if record["tier"] == "deferred" else "accepted"
        return reply | {
            "applied": record["chosen"][0]["action_id"] if record["chosen"] else None,
            "status": "degraded" if record["degraded"] else accepted,
            "degraded": record["degraded"],
            "degrade_reason": record["degrade_reason"],
            "advisories": record["knowledge"]["advisories"],
        }

    async def directive(self, said: _About) -> object:
        decision = await self._find(said.decision_id, 409)
        fields = said.model_dump(exclude={"decision_id"}, exclude_none=True)
        try:
            directive = directives.issue(fields, decision.view)
        except ValueError as error:
            raise HTTPException(422, str(error)) from None
        decision.directives[directive.id] = directive.model_dump(mode="json")
        return {
            "decision_id": said.decision_id,
            "issued": directive.id,
            "baseline": directive.baseline,
            "status": "it takes effect when this decision is submitted",
        }

    async def waiting(self) -> object:
        listed = [
            {
                "decision_id": decision.offer.decision_id,
                "surface_id": decision.view.surface_id,
                "turn": decision.view.turn,
                "status": "waiting" if decision.is_free else "claimed",
                "age_seconds": round((datetime.now(UTC) - decision.offer.since).total_seconds(), 1),
            }
            for decision in await self._open()
        ]
        return {"waiting": listed}

    async def whatif(self, said: _Action) -> object:
        _check_offered(decision := await self._find(said.decision_id, 404), said.action_id)
        return {"whatif": what_if(decision.view, said.action_id)}

    async def outcomes(self, which: WhichOutcomes) -> object:
        return await turns.outcomes_after(self._services.runtime, **dict(which))

    async def turn(self, which: WhichTurn) -> object:
        if which.faction_id is None:
            raise HTTPException(422, "faction_id: an agent sees only its own faction's turn")
        return await turns.turn_report(self._services.runtime, self._answerer.game, **dict(which))


def _closed(decision_id: str, status: int) -> HTTPException:
    why = "it was answered, its time ran out, or there is none"
    return HTTPException(status, f"decision_id: {decision_id[:100]} is not open; {why}")


def _check_offered(decision: _Draft, action_id: str) -> None:
    if action_id not in decision.view.offered:
        offered = ", ".join([*decision.view.offered][:_MOST_NAMED])
        raise HTTPException(
            422, f"action_id: {action_id[:100]} was not offered; choose from {offered}"
        )
