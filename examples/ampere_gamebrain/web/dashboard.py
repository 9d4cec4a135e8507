"""What the dashboard reads. It changes nothing."""

import time
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated, Literal

import sqlalchemy as sa
from pydantic import BaseModel, Field
from pydantic_core import from_json
from starlette.exceptions import HTTPException
from starlette.responses import RedirectResponse
from starlette.routing import Route

from ampere_gamebrain.claude_code import NAME
from ampere_gamebrain.deciding.services import BrainServices
from ampere_gamebrain.records import coverage
from ampere_gamebrain.records.agenda import listed
from ampere_gamebrain.records.decisions import (
    WITHOUT_VIEWS,
    GameDecisions,
    Row,
    as_line,
    as_view,
    decisions,
    fate,
    is_answered,
    of_game,
    scan,
)
from ampere_gamebrain.web.conventions import Cursor, contract

_ACTIVE_SECONDS = 15
_c = decisions.c
_WHOLE = sa.select(decisions, fate).where(is_answered).order_by(_c.position.desc())
_DEGRADED = _c.record["degraded"].as_boolean()
_GAMES = (
    sa.select(_c.game.label("game_id"), sa.func.min(_c.arrived).label("began"))
    .add_columns(sa.func.count().label("decisions"))
    .add_columns(sa.func.count().filter(_DEGRADED).label("fallbacks"))
    .where(is_answered)
    .group_by(_c.game)
    .order_by(sa.func.max(_c.position).desc())
)
_ONLY = {
    "fallbacks": _DEGRADED,
    "differing": _c.record["chosen", 0, "action_id"].as_string()
    != _c.record["native_choice"].as_string(),
    "diverged": fate == "diverged",
}
_COUNTED = ("decisions", "by_brain", "differed", "degraded", "applied", "diverged")


class _Which(BaseModel):
    limit: Annotated[int, Field(ge=1)] = 100
    before: Cursor | None = None
    game_id: str | None = None
    surface_id: str | None = None
    only: Literal["fallbacks", "differing", "diverged"] | None = None


class Dashboard:
    """Figures are those of one game: `game_id`, or else the latest in the log."""

    def __init__(self, services: BrainServices) -> None:
        self._services = services
        self._runtime = services.runtime

    def routes(self) -> list[Route]:
        return [
            Route("/dashboard", lambda _: RedirectResponse("./#/game")),
            contract.get("/dashboard/api/games", self.games),
            contract.get("/dashboard/api/live", self.live),
            contract.get("/dashboard/api/decisions", self.decisions),
            contract.get("/dashboard/api/decisions/{position:int}", self.decision),
            contract.get("/dashboard/api/strategy", self.strategy),
            contract.get("/dashboard/api/evals", self.evals),
        ]

    async def _latest(self, game_id: str | None) -> list[Row]:
        """The game's last decision for each faction, newest first."""
        newest = sa.select(_c.game).order_by(_c.position.desc()).limit(1).correlate(None)
        last = sa.select(sa.func.max(_c.position)).where(
            _c.game == (game_id or newest.scalar_subquery()), is_answered
        )
        query = _WHOLE.where(_c.position.in_(last.group_by(_c.side).correlate(None)))
        return await self._runtime.query(GameDecisions, query)

    async def games(self) -> object:
        return {"games": await self._runtime.query(GameDecisions, _GAMES)}

    async def live(self, game_id: str | None = None) -> object:
        rows = await self._latest(game_id)
        game = rows[0]["game"] if rows else ""
        lines = await coverage.lines_of(self._runtime, game)
        covered = coverage.summarise(lines)
        costs = [line.cost_usd for line in lines if line.cost_usd != 0]
        shown = ("faction", "engine", "turn", "metrics", "fairness")
        return {
            "active": bool(rows) and time.time() - rows[0]["answered"] < _ACTIVE_SECONDS,
            "game_id": game or None,
            "brain": await self._brain_of(rows[0]) if rows else self._services.settings.brain_name,
            "factions": [{name: as_view(row)[name] for name in shown} for row in rows],
            "spend": covered["brain"],
            # `spend` leaves out a fallback whose price is unknown, and so may read as nothing.
            "cost": {
                "dollars": sum(filter(None, costs)),
                "calls": len(costs),
                "unpriced": costs.count(None),
            },
            "coverage": covered,
            "game_state": self._game_state(),
        }

    async def _brain_of(self, row: Row) -> str:
        """A game is one sitting, and so has one brain."""
        used = sa.select(_c.model).where(_c.game == row["game"], _c.model.startswith(f"{NAME}/"))
        is_client = await self._runtime.query(GameDecisions, used.limit(1))
        return NAME if is_client else str(row["record"]["brain"])

    def _game_state(self) -> object:
        path = self._services.settings.dashboard_game_state
        with suppress(OSError, ValueError):  # the game may be half-way through writing it
            return path and from_json(path.read_text("utf-8-sig", "replace"), allow_inf_nan=False)
        return None

    async def decisions(self, asked: _Which) -> object:
        query, most = _WHOLE.where(of_game(asked.game_id)), min(asked.limit, 500)
        if asked.before is not None:
            query = query.where(_c.position < asked.before)
        if asked.surface_id:
            query = query.where(_c.record["surface_id"].as_string() == asked.surface_id)
        query = query.where(_ONLY[asked.only]) if asked.only else query
        rows = await self._runtime.query(GameDecisions, query.limit(most + 1))
        return {"decisions": list(map(_summary, rows[:most])), "more": len(rows) > most}

    async def decision(self, position: int) -> object:
        query = _WHOLE.where(_c.position == min(position, 2**53))
        for row in await self._runtime.query(GameDecisions, query):
            return _summary(row) | {"record": as_line(row), "world_view": as_view(row)}
        raise HTTPException(404, "there is no such decision")

    async def strategy(self, game_id: str | None = None) -> object:
        issued = await listed(self._runtime, "directive")
        sides = [row["side"] for row in await self._latest(game_id)]
        own = [(await self._services.library.read(side)).values() for side in sides]
        return {
            "directives": [
                *(dict(it) | {"side": None} for it in self._services.plan),
                *(row["data"] | {"side": row["owner"]} for row in issued if not row["failure"]),
            ],
            "learned": [fact for facts in own for fact in facts],
        }

    async def evals(self, game_id: str | None = None) -> object:
        game = next((row["game"] for row in await self._latest(game_id)), "")
        totals: dict[str, Counter[str]] = {}
        async for row in scan(
            self._runtime, WITHOUT_VIEWS.add_columns(fate).where(_c.game == game)
        ):
            record = row["record"]
            totals.setdefault(record["surface_id"] or "", Counter()).update(
                {row["fate"]: 1},
                decisions=1,
                by_brain=record["tier"] == "llm",
                differed=_differs(record),
                degraded=record["degraded"],
            )
        counted = (
            {"surface_id": surface} | {name: int(total[name]) for name in _COUNTED}
            for surface, total in sorted(totals.items())
        )
        return {"surfaces": list(counted)}


def _differs(record: Row) -> bool:
    chosen, native = record["chosen"], record["native_choice"]
    return bool(chosen and native and chosen[0]["action_id"] != native)


def _summary(row: Row) -> Row:
    line = as_line(row)
    labels = {it["id"]: it["action"] for it in row["wanted"]["view"]["action_space"][::-1]}
    knowledge = line["knowledge"]
    found = (
        "found" if knowledge["quipu_hits"] else "absent" if knowledge["quipu_absent"] else "empty"
    )
    named = ("turn", "faction", "surface_id", "brain", "tier", "scope", "degraded", "latency_ms")
    return {
        **{name: row[name] for name in ("position", "run", "base", "fate")},
        **{name: line[name] for name in named},
        "game_id": row["game"],
        "time": datetime.fromtimestamp(row["arrived"], UTC),
        "reason": line["reason"] or line["degrade_reason"],
        "chosen": [labels[it["action_id"]] for it in line["chosen"]],
        "native": labels.get(line["native_choice"]),
        "differs": _differs(line),
        "grounding": "failed" if knowledge["quipu_degraded"] else found,
    }
