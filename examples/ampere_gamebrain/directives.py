"""Goals that can be measured: which of them bear on a decision, and what each action costs them."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from os import PathLike
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, ValidationError, model_validator

from ampere.config import reading
from ampere_gamebrain.conditions import within
from ampere_gamebrain.contract import Closed, Name, Number, Whole, WorldView, faults

Metric = Literal[
    "energy_reserves",
    "energy_income",
    "labs_output",
    "base_count",
    "pop_total",
    "military_units",
    "drone_total",
    "units_in_foreign_territory",
    "mineral_surplus",
    "minerals_remaining",
    "turns_to_completion",
    "pop_size",
]
Comparator = Literal["at_least", "at_most", "increase", "decrease", "hold"]

_MOST_SHOWN = 8
_MOST_TRADEOFFS = 1000
_URGENT = 9
_HOLD_TOLERANCE = 0.1
_RATES = {"energy_reserves": "energy_income", "minerals_remaining": "mineral_surplus"}


class Directive(Closed):
    id: Name
    intent: Annotated[str, Field(max_length=2000)]
    metric: Metric
    comparator: Comparator
    priority: Whole = 5
    target: Number | None = None
    baseline: Number | None = None
    entities: Annotated[list[Name], Field(max_length=64)] = []
    issued_turn: Whole | None = None
    horizon_turn: Whole | None = None
    rationale: Annotated[str, Field(max_length=2000)] | None = None

    @model_validator(mode="after")
    def _measurable(self) -> Self:
        needed = "target" if self.comparator.startswith("at_") else "baseline"
        if getattr(self, needed) is None:
            raise ValueError(f"{self.comparator} needs a {needed}")
        return self

    def is_met_by(self, value: float) -> bool:
        baseline = self.baseline or 0
        match self.comparator:
            case "increase":
                return value > baseline
            case "decrease":
                return value < baseline
            case "hold":
                return abs(value - baseline) <= _HOLD_TOLERANCE * abs(baseline)
        return within(value, self.comparator, self.target or 0)

    def __str__(self) -> str:
        if self.comparator.startswith("at_"):
            return f"{self.metric} {self.comparator.replace('_', ' ')} {self.target:g}"
        return f"{self.metric} to {self.comparator} from {self.baseline:g}"


class Shown(BaseModel):
    """A directive as a brain sees it. `via` says why, and `hop` how far the walk went."""

    directive: Directive
    current: float | None
    satisfied: bool | None
    detail: str
    via: str
    hop: int


class Tradeoff(BaseModel):
    action_id: str
    directive_id: str
    metric: str
    delta: float
    projected: float | None
    would_violate: bool
    setback_turns: float | None
    directive_priority: int


class _PlanFile(BaseModel):
    directives: list[Directive]


def read_plan(path: str | PathLike[str]) -> list[Directive]:
    with reading(path) as text:
        return _PlanFile.model_validate_json(text).directives


def issue(asked: Mapping[str, Any], view: WorldView) -> Directive:
    """Raises `ValueError` unless it can be measured."""
    stamped = {**asked, "issued_turn": view.turn}
    if stamped.get("baseline") is None:
        stamped["baseline"] = (view.metrics or {}).get(str(asked.get("metric")))
    try:
        directive = Directive.model_validate(stamped)
    except ValidationError as error:
        raise ValueError(faults(error)) from None
    if directive.horizon_turn is not None and directive.horizon_turn < view.turn:
        raise ValueError(f"horizon_turn: turn {directive.horizon_turn} is already past")
    return directive


def walk(in_force: Sequence[Directive], view: WorldView, facts: Collection[str]) -> list[Shown]:
    """The few that matter most here. `facts` are the ids in the view's grounding."""
    metrics = view.metrics or {}
    changed = {m for a in view.action_space for m, delta in (a.effects or {}).items() if delta}
    found: dict[str, tuple[int, int, str]] = {}  # score, hop and why
    for it in in_force:
        if it.metric in changed:
            found[it.id] = 6, 0, f"an action changes {it.metric}"
        elif named := [entity for entity in it.entities if entity in facts]:
            found[it.id] = 5, 0, f"it names {named[0]}"
    for score, hop in ((3, 1), (2, 2)):
        before = [it for it in in_force if it.id in found and found[it.id][1] == hop - 1]
        reached = {entity for it in before for entity in it.entities}
        for it in in_force:
            if shared := [entity for entity in it.entities if entity in reached]:
                found.setdefault(it.id, (score, hop, f"it shares {shared[0]}"))
    for it in in_force:
        if it.priority >= _URGENT:
            found.setdefault(it.id, (8, 3, "its priority"))
        elif it.metric in metrics:
            found.setdefault(it.id, (1, 3, f"{it.metric} is reported"))

    def rank(it: Directive) -> tuple[int, ...]:
        score, hop, _ = found[it.id]
        return -score, hop, -it.priority, -(it.issued_turn or 0)

    first = sorted((it for it in in_force if it.id in found), key=rank)[:_MOST_SHOWN]
    return [_show(it, metrics.get(it.metric), *found[it.id][1:]) for it in first]


def _show(directive: Directive, current: float | None, hop: int, via: str) -> Shown:
    now = "it is not reported" if current is None else f"it is {current:g}"
    return Shown(
        directive=directive,
        current=current,
        satisfied=None if current is None else directive.is_met_by(current),
        detail=f"wants {directive}; {now}",
        via=via,
        hop=hop,
    )


def tradeoffs(shown: Sequence[Shown], view: WorldView) -> list[Tradeoff]:
    """Those that break a directive come first."""
    return sorted(_tradeoffs(shown, view), key=lambda it: not it.would_violate)[:_MOST_TRADEOFFS]


def _tradeoffs(shown: Sequence[Shown], view: WorldView) -> Iterator[Tradeoff]:
    for action in view.action_space:
        for each in shown:
            directive = each.directive
            if delta := (action.effects or {}).get(directive.metric):
                after = None if each.current is None else each.current + delta
                rate = (view.metrics or {}).get(_RATES.get(directive.metric, ""), 0)
                yield Tradeoff(
                    action_id=action.id,
                    directive_id=directive.id,
                    metric=directive.metric,
                    delta=delta,
                    projected=after,
                    would_violate=bool(each.satisfied and not directive.is_met_by(after or 0)),
                    setback_turns=round(abs(delta / rate), 1) if abs(rate) > 1e-9 else None,
                    directive_priority=directive.priority,
                )
