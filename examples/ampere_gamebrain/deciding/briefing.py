"""A world view with all that the brain adds to it. Deciding depends on nothing else."""

from functools import cached_property
from typing import Any

from pydantic import BaseModel

from ampere_gamebrain.contract import Action, WorldView
from ampere_gamebrain.directives import Shown, Tradeoff
from ampere_gamebrain.knowledge.grounding import OwnedPolicy, Suggestion

ADDED = {"fairness", "grounding", "advisories", "directives", "tradeoffs", "ampere"}


class Extras(BaseModel):
    suggestions: list[Suggestion] = []
    policies: list[OwnedPolicy] = []
    intents: list[dict[str, Any]] = []


class Briefing(WorldView):
    directives: list[Shown] | None = None
    tradeoffs: list[Tradeoff] | None = None
    ampere: Extras = Extras()

    @staticmethod
    def of(view: WorldView, **added: Any) -> "Briefing":
        """Whatever the engine sent under the names that are ours gives way."""
        blank = {"directives": None, "tradeoffs": None, "ampere": Extras()}
        return Briefing(**{**dict(view), **blank, **added})

    def advised(self, advisories: list[str]) -> "Briefing":
        return self.model_copy(update={"advisories": [*(self.advisories or ()), *advisories]})

    @cached_property
    def offered(self) -> dict[str, Action]:
        """Of two actions with one id, the first counts."""
        offered: dict[str, Action] = {}
        for action in self.action_space:
            offered.setdefault(action.id, action)
        return offered

    @property
    def facts(self) -> list[str]:
        return fact_ids(self.grounding or [])

    @property
    def entities(self) -> list[str]:
        return [entity for shown in self.directives or () for entity in shown.directive.entities]

    @property
    def native(self) -> str | None:
        """The id of the engine's own choice, if that is on offer."""
        native, ids = self.native_choice, [self.native_choice]
        if type(native) is int:
            family = "tech" if (self.surface_id or "").startswith("faction.tech") else "unit"
            ids = [f"{family}:{native}" if native >= 0 else f"facility:{-native}", str(native)]
        named = [a.id for a in self.action_space if a.action in (native, self.native_choice_name)]
        return next((i for i in [*ids, *named] if isinstance(i, str) and i in self.offered), None)

    @property
    def defaults(self) -> list[str]:
        """Every action, the safest first: the engine's own, the end of the turn, and the rest."""
        ends = [a.id for a in self.action_space if "end_turn" in (a.action, a.id)]
        return list(dict.fromkeys(filter(None, [self.native, *ends, *self.offered])))

    @property
    def fallback(self) -> str | None:
        """`None` leaves the engine to play a choice of its own that it did not offer."""
        has_own = (self.native_choice, self.native_choice_name) != (None, None)
        return self.native if has_own else next(iter(self.defaults), None)


def fact_ids(grounding: list[str]) -> list[str]:
    return [words[0] for line in grounding if (words := line.split(maxsplit=1))]
