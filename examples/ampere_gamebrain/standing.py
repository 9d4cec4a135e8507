"""Answers given ahead of their questions, and what an order was meant to achieve."""

from typing import Annotated

from pydantic import Field

from ampere_gamebrain.conditions import Condition
from ampere_gamebrain.contract import Closed, Name, Whole
from ampere_gamebrain.surfaces import SurfaceId

Reason = Annotated[str, Field(max_length=2000)]
Conditions = Annotated[list[Condition], Field(min_length=1, max_length=64)]


class Seat(Closed):
    """Who last had a faction's number, and on which turn, when something was settled for it."""

    side: str | None = None
    turn: int = 0


class Entry(Closed):
    """Without a `base_id`, it answers for every base."""

    surface_id: SurfaceId
    action_id: Name
    base_id: Whole | None = None
    reason: Reason | None = None

    @property
    def slot(self) -> str:
        return f"{self.surface_id}@{self.base_id}"


class TurnPlan(Closed):
    faction_id: Whole
    turn: Whole
    entries: Annotated[list[Entry], Field(max_length=1000)]


class StandingAnswer(Entry):
    faction_id: Whole
    predicates: Conditions
    until_turn: Whole | None = None


class Intent(Closed):
    faction_id: Whole
    until_turn: Whole
    triggers: Conditions
    goal: Reason | None = None
    unit_id: Whole | None = None
    rationale: Reason | None = None
