"""Hard caps on what model calls may consume."""

from datetime import datetime
from fnmatch import fnmatchcase
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt
from pydantic.dataclasses import dataclass

from ampere.declarations import STRICT
from ampere.journal.call_ids import derive_id

# How much of a UTC time in ISO 8601 names its period.
_PERIODS = {"hour": 13, "day": 10, "month": 7, "ever": 0}

UNPRICED = "has no known price: give it one, or set allow_unpriced"


@dataclass(frozen=True, kw_only=True, config=STRICT)
class Budget:
    """Without `agent`, all agents share it. `model` is a name or a pattern such as `openai/*`.

    A dollar budget refuses a model that has no known price, unless it is to `allow_unpriced`.
    With `each`, every tenant or key has this cap to itself.
    """

    dollars: NonNegativeFloat | None = None
    tokens: NonNegativeInt | None = None
    calls: NonNegativeInt | None = None
    per: Literal["run", "hour", "day", "month", "ever"]
    agent: str | None = None
    model: Annotated[str, Field(min_length=1)] = "*"
    allow_unpriced: bool = False
    each: Literal["tenant", "key"] | None = None

    def __post_init__(self) -> None:
        if (self.dollars, self.tokens, self.calls) == (None, None, None):
            raise ValueError("a budget needs dollars, tokens or calls")

    def __str__(self) -> str:
        caps = [] if self.dollars is None else [f"${self.dollars:g}"]
        counted = {"tokens": self.tokens, "calls": self.calls}
        caps += [f"{cap:,} {unit}" for unit, cap in counted.items() if cap is not None]
        period = {"ever": "in all", "hour": "an hour"}.get(self.per, f"a {self.per}")
        whose = f" for {self.agent}" if self.agent else ""
        whose += f" for each {self.each}" if self.each else ""
        return f"{' and '.join(caps)} {period}{whose}" + f" on {self.model}" * (self.model != "*")


def covers(budget: Budget, agent: str, model: str) -> bool:
    is_named = fnmatchcase(model, budget.model) or model.startswith(f"{budget.model}/")
    return is_named and budget.agent in (None, agent)


def period_of(budget: Budget, now: datetime) -> str:
    return now.isoformat()[: _PERIODS[budget.per]]


def account_of(
    budget: Budget,
    run: str | None,
    now: datetime,
    tenant: str | None = None,
    key: str | None = None,
) -> str:
    """The stream of its charges. Its caps are not in the name, so changing one resets nothing."""
    period = run or "" if budget.per == "run" else period_of(budget, now)
    whose = {"tenant": ["tenant", tenant], "key": ["key", tenant, key]}.get(budget.each or "", [])
    parts = budget.agent, budget.model, budget.per, period, *whose
    return f"budget:{derive_id(*(part or '' for part in parts))}"
