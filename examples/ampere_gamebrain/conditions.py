"""Tests on a view's metrics, which standing answers, intents and doctrine share."""

from collections.abc import Mapping
from typing import Literal

from ampere_gamebrain.contract import Closed, Name, Number

Bound = Literal["at_least", "at_most"]


def within(value: float, comparator: str, target: float) -> bool:
    return value >= target if comparator == "at_least" else value <= target


class Condition(Closed):
    metric: Name
    comparator: Bound
    target: Number

    def holds(self, metrics: Mapping[str, float] | None) -> bool | None:
        """`None` if the metric is not reported."""
        value = (metrics or {}).get(self.metric)
        return None if value is None else within(value, self.comparator, self.target)

    def __str__(self) -> str:
        return f"{self.metric} {self.comparator.replace('_', ' ')} {self.target:g}"
