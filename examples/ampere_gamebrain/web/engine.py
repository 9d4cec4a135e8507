"""The routes that an engine calls, and those that report on it."""

from collections import Counter
from typing import Annotated, Literal

from pydantic import BaseModel, Field
from starlette.requests import Request
from starlette.routing import Route

from ampere import AmpereError
from ampere_gamebrain.answering import Answerer
from ampere_gamebrain.contract import Name, Open, Whole, WorldView
from ampere_gamebrain.deciding.services import BrainServices
from ampere_gamebrain.events import OutcomeReported, TurnAnnounced
from ampere_gamebrain.knowledge.library import for_engine
from ampere_gamebrain.records import coverage, turns
from ampere_gamebrain.standing import Seat
from ampere_gamebrain.web.conventions import Cursor, contract, while_connected


class _Expected(Open):
    surface_id: str
    faction_id: Whole | None = None
    base_id: Whole | None = None
    base: str | None = None


class _Announcement(BaseModel):
    turn: Whole
    run_id: str | None = None
    faction_id: Whole | None = None
    expected: Annotated[list[_Expected], Field(max_length=1000)] | None = None


class WhichTurn(BaseModel):
    turn: Whole | None = None
    faction_id: Whole | None = None


class _Report(Open):
    traceparent: Name
    event: Literal["applied", "divergence"] = "applied"
    run_id: str | None = None
    surface_id: str | None = None
    base: str | None = None
    tier: str | None = None
    applied: str | None = None
    applied_item_name: str | None = None
    intended_item_name: str | None = None
    fallback_reason: str | None = None
    turn: Whole | None = None
    base_id: Whole | None = None
    applied_item: Whole | None = None
    intended_item: Whole | None = None
    superseded_item: Whole | None = None


class WhichOutcomes(BaseModel):
    cursor: Cursor = 0
    limit: Annotated[int, Field(ge=1, le=1000)] = 100


class EngineRoutes:
    def __init__(self, services: BrainServices, answerer: Answerer) -> None:
        self._services = services
        self._runtime = services.runtime
        self._answerer = answerer

    def routes(self) -> list[Route]:
        return [
            contract.post("/decide", self.decide),
            contract.get("/health", self.health),
            contract.get("/coverage", self.coverage),
            contract.post("/turn", self.announce),
            contract.get("/turn", self.turn),
            contract.post("/outcome", self.report),
            contract.get("/outcome/{traceparent:path}", self.outcome),
            contract.get("/outcomes", self.outcomes),
        ]

    async def decide(self, request: Request, view: WorldView) -> object:
        arrived = request.state.arrived
        return await while_connected(request, self._answerer.answer(view, arrived))

    async def health(self, engine: str = "") -> object:
        settings = self._services.settings
        engine = engine or settings.engine
        facts = for_engine(list((await self._services.library.read()).values()), engine)
        sinks = "decision_log", "provider_log", "world_view_store"
        files = [name for name in sinks if getattr(settings, name)]
        return {
            "status": "ok",
            "brain": settings.brain_name,
            "model": settings.model_name,
            "copilot": settings.copilot,
            "game_id": self._answerer.game,
            "grounding": {"engine": engine, "facts": Counter(fact.kind for fact in facts)},
            "telemetry": {
                "sinks": ["log", *files],
                "healthy": self._answerer.is_healthy,
                "failures": list(self._answerer.failures),
            },
        }

    async def coverage(self, game_id: str | None = None) -> object:
        await self._answerer.settled()
        return coverage.summarise(await coverage.lines_of(self._runtime, game_id))

    async def announce(self, said: _Announcement) -> object:
        expected = [it.model_dump(exclude_none=True) for it in said.expected or ()]
        fields = dict(said) | {"expected": expected, "game": self._answerer.game}
        seat = self._services.seats[said.faction_id]
        side = seat.side if said.turn >= seat.turn else None  # another game may have other factions
        self._services.seats[said.faction_id] = Seat(side=side, turn=said.turn)
        await self._runtime.publish(TurnAnnounced.model_validate(fields))
        try:
            shelf = await self._services.library.shelf(None, said.turn)
            rows = sum(len(facts) for by_label in shelf.values() for facts in by_label.values())
            primed = {"status": "primed", "rows": rows}
        except AmpereError:
            primed = {"status": "degraded", "rows": 0}
        return {"turn": said.turn, "expected": len(expected), "grounding": primed}

    async def turn(self, which: WhichTurn) -> object:
        return await turns.turn_report(self._runtime, self._answerer.game, **dict(which))

    async def report(self, said: _Report) -> object:
        event = OutcomeReported(
            traceparent=said.traceparent,
            diverged=said.event == "divergence",
            report=said.model_dump(exclude_none=True),
        )
        position = (await self._runtime.publish(event)).position
        sequence = await turns.sequence_at(self._runtime, position)
        return {"recorded": sequence, "traceparent": said.traceparent}

    async def outcome(self, traceparent: str) -> object:
        return await turns.outcome_of(self._runtime, traceparent)

    async def outcomes(self, which: WhichOutcomes) -> object:
        return await turns.outcomes_after(self._runtime, **dict(which))
