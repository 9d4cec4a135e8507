"""The amplifier's page of the UI, and the one route that it reads."""

from dataclasses import asdict
from pathlib import Path

from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from ampere import Runtime
from ampere.ui import Page
from ampere_amplifier.journal import Journal, entries
from ampere_amplifier.stream import SupervisorScores, read_standing, reviews

PAGE = Page("amplifier", "Amplifier", Path(__file__).parent / "static")

_ENTRIES = entries.select().with_only_columns(entries.c.entry).order_by(entries.c.number.desc())
_REVIEWS = reviews.select().order_by(reviews.c.position.desc())


def route(runtime: Runtime) -> Route:
    async def latest(_: Request) -> JSONResponse:
        return JSONResponse(
            {
                "entries": [
                    row["entry"] for row in await runtime.query(Journal, _ENTRIES.limit(60))
                ],
                "reviews": (await runtime.query(SupervisorScores, _REVIEWS.limit(120)))[::-1],
                "standing": asdict(await read_standing(runtime)),
            }
        )

    return Route("/api/amplifier", latest)
