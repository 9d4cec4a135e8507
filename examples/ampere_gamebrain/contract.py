"""What an engine sends, and what it gets back."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from ampere import LimitError

SCHEMA_VERSION = "0.1"
MOST_ACTIONS = 10_000
# Its record repeats parts of it, and must fit an event. A longer one would also make others late.
LONGEST_VIEW_BYTES = 2 * 2**20

Whole = Annotated[int, Field(ge=-(2**53), le=2**53)]
Number = Annotated[float, Field(ge=-1e18, le=1e18)]
Name = Annotated[str, Field(min_length=1, max_length=200)]
Things = list[dict[str, Any]]
_OR_NONE = BeforeValidator(lambda given: [] if given is None else given)


class Open(BaseModel):
    """Keeps the fields that it does not know."""

    model_config = ConfigDict(extra="allow", allow_inf_nan=False)


class Closed(BaseModel):
    """Refuses the fields that it does not know."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True)


class Action(Open):
    id: Name
    action: str
    effects: dict[str, Number] | None = None
    board_effects: Things | None = None


class Handicap(Open):
    id: str
    favours: Literal["self", "other", "config"] | None = None
    selected_by: Literal["difficulty", "structural"] | None = None
    detail: str | None = None


class Fairness(Open):
    slot: Literal["ai", "human"] | None = None
    difficulty: str | None = None
    handicaps: Annotated[list[Handicap], _OR_NONE] = []


class PastChoice(Open):
    turn: Whole
    item: str
    tier: str | None = None


class Trace(Open):
    traceparent: str | None = None


class WorldView(Open):
    """What one faction can see, and the options that it has."""

    schema_version: str = SCHEMA_VERSION
    engine: Name
    scope: Literal["turn", "unit", "base"]
    turn: Whole
    faction: Name
    faction_id: Whole | None = None
    surface_id: str | None = None
    run_id: str | None = None
    memory: str | None = None
    year: Whole | None = None
    decision_deadline_ms: Whole | None = None
    trace: Trace | None = None
    base_id: Whole | None = None
    base: str | None = None
    action_space: Annotated[list[Action], Field(max_length=MOST_ACTIONS), _OR_NONE] = []
    native_choice: Any = None
    native_choice_name: str | None = None
    metrics: dict[str, Number] | None = None
    fairness: Fairness | None = None
    history: list[PastChoice] | None = None
    contacts: list[str] | None = None
    subjects: list[str] | None = None
    grounding: list[str] | None = None
    advisories: list[str] | None = None
    scores: dict[str, Any] | None = None
    economy: dict[str, Any] | None = None
    map: dict[str, Any] | None = None
    units: Things | None = None
    bases: Things | None = None
    deltas: Things | None = None


class Choice(BaseModel):
    action_id: str
    reason: str | None = None


class Rule(Closed):
    """The first of these labels that is offered is chosen."""

    surface_id: Name
    prefer: Annotated[list[Name], Field(min_length=1, max_length=16)]


class TurnPolicy(Closed):
    """How the rest of a turn is decided. The brain is asked only about `bases` and `units`."""

    rules: Annotated[list[Rule], Field(max_length=16)] = []
    bases: Annotated[list[Whole], Field(max_length=64)] = []
    units: Annotated[list[Whole], Field(max_length=64)] = []

    def covers(self, view: WorldView) -> bool:
        unit = (view.model_extra or {}).get("unit_id")
        return not (view.scope == "turn" or view.base_id in self.bases or unit in self.units)


class Orders(BaseModel):
    """No choices means that the engine should play its own."""

    # Thinker scans for the first "action_id" key, so nothing before `choices` may hold one.
    schema_version: str = SCHEMA_VERSION
    choices: list[Choice] = []
    notes: str | None = None
    degraded: bool = False
    cited: list[str] = []
    directives: Things = []
    followed: list[str] = []
    overrode: list[str] = []
    policy: TurnPolicy | None = Field(default=None, exclude_if=lambda policy: policy is None)


def orders_for(action_id: str | None, reason: str | None, **rest: Any) -> Orders:
    choices = [] if action_id is None else [Choice(action_id=action_id, reason=reason)]
    return Orders(choices=choices, **rest)


def check_size(data: bytes) -> None:
    if len(data) > LONGEST_VIEW_BYTES:
        raise LimitError(f"that takes {len(data):,} bytes as JSON, and the limit is 2 MiB")


def hint(word: str, known: Iterable[str]) -> str:
    """Ends a complaint about `word` with what may have been meant."""
    return "".join(f"; is it {near}?" for near in get_close_matches(word, known, 1))


def side_of(engine: str, faction: str) -> str:
    """Whose knowledge and directives these are. Unlike its number, it holds from game to game."""
    return f"{engine}/{faction}"


def canonical(view: Mapping[str, Any]) -> bytes:
    return json.dumps(view, separators=(",", ":"), sort_keys=True, ensure_ascii=False).encode()


def hash_of(view: Mapping[str, Any]) -> str:
    return f"sha256:{hashlib.sha256(canonical(view)).hexdigest()}"


def repair_views(view: dict[str, Any], repairs: list[list[str]]) -> Iterator[dict[str, Any]]:
    """The view as the brain saw it at each further asking."""
    for objections in repairs:
        view = view | {"advisories": [*(view["advisories"] or ()), *objections]}
        yield view


def faults(error: ValidationError) -> str:
    """The first few, each after the name of its field."""
    named = (
        (".".join(map(str, fault["loc"]))[:200], fault["msg"].removeprefix("Value error, "))
        for fault in error.errors(include_input=False)[:5]
    )
    return "; ".join(": ".join(filter(None, fault)) for fault in named)
