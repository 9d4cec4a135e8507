"""The HTTP contract, and the dashboard."""

from pathlib import Path

from starlette.routing import Route

from ampere.ui import Page
from ampere_gamebrain.answering import Answerer
from ampere_gamebrain.deciding.services import BrainServices
from ampere_gamebrain.web.agent import AgentRoutes
from ampere_gamebrain.web.dashboard import Dashboard
from ampere_gamebrain.web.engine import EngineRoutes
from ampere_gamebrain.web.planning import PlanningRoutes

PAGE = Page("game", "Game", Path(__file__).parent / "static")


def routes(services: BrainServices, answerer: Answerer) -> list[Route]:
    return [
        *EngineRoutes(services, answerer).routes(),
        *PlanningRoutes(services).routes(),
        *AgentRoutes(services, answerer).routes(),
        *Dashboard(services).routes(),
    ]
