"""The one shape that all knowledge has, and its place in an entry of memory."""

import re
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, JsonValue, ValidationError

from ampere import Lesson, Memory
from ampere_gamebrain.conditions import Bound, Condition
from ampere_gamebrain.contract import Closed, Name, Number, Whole

ARCHIVIST = "gamebrain.Archivist"  # the agent whose memory holds the facts
ENGINE = r"^[A-Za-z0-9_-]{1,200}$"

FactId = Annotated[str, Field(pattern=r"^[^\s:]+:\S+$", max_length=300)]
Text = Annotated[str, Field(min_length=1, max_length=4000)]
# A pasted no-break space would keep a label from ever matching.
Label = Annotated[Name, AfterValidator(lambda text: " ".join(text.split()))]
Kind = Literal["rule", "design", "build_order", "policy", "tactic", "opponent"]


class Held(Closed):
    """The turns in which a fact holds. With `games`, the turns in which it was seen to."""

    from_turn: Whole | None = None
    until_turn: Whole | None = None
    games: tuple[str, ...] = ()

    def covers(self, turn: int) -> bool:
        early = self.from_turn is not None and turn < self.from_turn
        late = self.until_turn is not None and turn > self.until_turn
        return bool(self.games) or not (early or late)


class BuildOrder(Closed):
    when: list[Condition] = []
    prefer: Annotated[list[Label], Field(min_length=1)]


class Policy(Closed):
    """Every one of `over` that matches `where` must keep `field` within its bound."""

    effect: Literal["deny", "warn"]
    over: Literal["metrics", "bases", "units"]
    where: dict[str, JsonValue] = {}
    field: Name
    comparator: Bound
    target: Number


class Fact(Closed):
    """`label` is the name that brings it to mind. `evidence` is what a learned one counts."""

    id: FactId
    kind: Kind
    engine: Name
    tier: Literal["canonical", "house-rule", "doctrine", "learned"]
    source: Text
    owner: Name | None = None
    text: Text
    label: str | None = None
    surface: str | None = None
    held: Held = Held()
    learned: datetime | None = None
    rank: int = 0  # among build orders, the lowest that applies comes first
    build_order: BuildOrder | None = None
    policy: Policy | None = None
    evidence: dict[str, float] = {}

    @property
    def provenance(self) -> str:
        return ", ".join(filter(None, [self.tier, self.engine, self.owner, self.source]))

    def __str__(self) -> str:
        return " ".join(f"{self.id} {self.text} [{self.provenance}]".split())

    def as_lesson(self, now: datetime, replaces: str | None) -> Lesson:
        stored: Any = self.model_copy(update={"learned": now})
        return Lesson(
            self.id,
            self.text,
            tags=(self.engine, self.kind),
            facts={"fact": stored.model_dump(mode="json", exclude_defaults=True)},
            corrects=replaces,
        )


def fact_in(memory: Memory) -> Fact | None:
    """An entry that does not fit the schema is no fact, and grounds nothing."""
    try:
        return Fact.model_validate(memory.facts.get("fact"))
    except ValidationError:
        return None


def fact_id(kind: str, *names: str) -> str:
    slugs = ("-".join(re.findall(r"\w+", name[:120].casefold())) or "-" for name in names)
    return f"{kind}:{'/'.join(slugs)}"
