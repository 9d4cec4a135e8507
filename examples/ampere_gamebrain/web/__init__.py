"""The HTTP contract, and the dashboard."""

from pathlib import Path

from starlette.routing import Route

from ampere.ui import Page
from ampere_gamebrain.answering import Answerer
from ampere_gamebrain.parts import Parts
from ampere_gamebrain.web.agent import AgentRoutes
from ampere_gamebrain.web.dashboard import Dashboard
from ampere_gamebrain.web.engine import EngineRoutes
from ampere_gamebrain.web.planning import PlanningRoutes

PAGE = Page("game", "Game", Path(__file__).parent / "static")


def routes(parts: Parts, answerer: Answerer) -> list[Route]:
    return [
        *EngineRoutes(parts, answerer).routes(),
        *PlanningRoutes(parts).routes(),
        *AgentRoutes(parts, answerer.game).routes(),
        *Dashboard(parts).routes(),
    ]
