"""One faction's metrics, bases and units, as they would be after an action."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import JsonValue, ValidationError

from ampere_gamebrain.conditions import within
from ampere_gamebrain.contract import Action, Closed, Number, WorldView, faults
from ampere_gamebrain.knowledge.grounding import OwnedPolicy

Thing = dict[str, Any]


class _Effect(Closed):
    """It changes the base or unit with this `id`, which it makes if there is none."""

    on: Literal["bases", "units"]
    id: int | str
    set: dict[str, JsonValue] = {}
    add: dict[str, Number] = {}
    remove: bool = False


@dataclass(frozen=True)
class Board:
    """Each kind of thing, by id. It never changes, so no decision can leak into another."""

    things: dict[str, dict[str, Thing]]

    @staticmethod
    def of(view: WorldView) -> "Board":
        listed = {"bases": view.bases, "units": view.units}
        things = {
            kind: {str(thing.get("id", f"#{at}")): thing for at, thing in enumerate(each or ())}
            for kind, each in listed.items()
        }
        return Board(things | {"metrics": {"": dict(view.metrics or {})}})

    @property
    def metrics(self) -> Thing:
        return self.things["metrics"][""]

    def after(self, action: Action) -> "Board":
        """Raises `ValueError` for a board effect that it cannot read."""
        effects = action.effects or {}
        metrics = {name: value + effects.get(name, 0) for name, value in self.metrics.items()}
        things = self.things | {"metrics": {"": metrics}}
        if action.board_effects:
            things = {kind: dict(each) for kind, each in things.items()}
        for given in action.board_effects or ():
            try:
                effect = _Effect.model_validate(given)
            except ValidationError as error:
                raise ValueError(f"a board effect of {action.id}: {faults(error)}") from None
            thing = things[effect.on].pop(str(effect.id), {"id": effect.id}) | effect.set
            sums = {name: _number(thing.get(name), 0) + n for name, n in effect.add.items()}
            if not effect.remove:
                things[effect.on][str(effect.id)] = thing | sums
        return Board(things)

    def breaches(self, policy: OwnedPolicy) -> Iterator[str]:
        for name, thing in self.things[policy.over].items():
            value = _number(thing.get(policy.field), policy.target)
            applies = all(thing.get(key) == wanted for key, wanted in policy.where.items())
            if applies and not within(value, policy.comparator, policy.target):
                yield name

    def newly_broken(self, before: "Board", policies: Sequence[OwnedPolicy]) -> list[OwnedPolicy]:
        return [it for it in policies if {*self.breaches(it)} - {*before.breaches(it)}]


def _number(value: object, otherwise: float) -> float:
    return value if isinstance(value, int | float) else otherwise
