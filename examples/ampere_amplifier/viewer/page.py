"""The one route that the amplifier's page reads."""

from collections.abc import Callable
from typing import Annotated, Any

from pydantic import Field
from starlette.routing import Route

from ampere import Runtime
from ampere.ui import JsonRoutes
from ampere_amplifier.journal import Journal, entries
from ampere_amplifier.scoring import Scores
from ampere_amplifier.stream import (
    SupervisorScores,
    ThoughtStream,
    read_standing,
    reviews,
    thoughts,
)

_ENTRIES = 60
_REVIEWS = reviews.select().order_by(reviews.c.position.desc()).limit(120)


def route(runtime: Runtime[Any], review_every: Callable[[], float | None]) -> Route:
    async def latest(
        before: Annotated[int, Field(ge=0, lt=2**31)] = 2**31 - 1,
        type: Annotated[str, Field(pattern="^[a-z_]*$")] = "",
    ) -> object:
        query = entries.select().where(entries.c.number < before)
        query = query.filter_by(type=type) if type else query
        query = query.order_by(entries.c.number.desc()).limit(_ENTRIES + 1)
        rows = await runtime.query(Journal, query)
        shown = [row["entry"] | {"number": row["number"]} for row in rows[:_ENTRIES]]
        numbered = {e["metadata"]["thought_number"]: e for e in shown if e["type"] == "thought"}
        scored = thoughts.select().where(thoughts.c.number.in_(numbered))
        for row in await runtime.query(ThoughtStream, scored):
            numbered[row["number"]]["quality"] = Scores(*row["scores"]).overall
        return {
            "entries": shown,
            "more": len(rows) > _ENTRIES,
            "reviews": (await runtime.query(SupervisorScores, _REVIEWS))[::-1],
            "review_every": review_every(),
            "standing": await read_standing(runtime),
        }

    return JsonRoutes().get("/api/amplifier", latest)
