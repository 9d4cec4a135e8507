"""Charges to budgets."""

from dataclasses import dataclass

from ampere.bus.events.base import Builtin


@dataclass(frozen=True, slots=True)
class Amount:
    """What budgets count."""

    calls: int = 0
    tokens: int = 0
    dollars: float = 0.0

    def __add__(self, other: "Amount") -> "Amount":
        dollars = round(self.dollars + other.dollars, 12)
        return Amount(self.calls + other.calls, self.tokens + other.tokens, dollars)

    def __sub__(self, other: "Amount") -> "Amount":
        return self + Amount(-other.calls, -other.tokens, -other.dollars)

    def __str__(self) -> str:
        calls = f"{self.calls:,} call{'s' * (self.calls != 1)}"
        return f"{calls}, {self.tokens:,} tokens and ${self.dollars:.6f}".rstrip("0").rstrip(".")


class BudgetCharged(Builtin):
    """A reservation, or its correction to what the call consumed."""

    budget: str
    run: str | None = None
    change: Amount
    total: Amount
    is_per_run: bool | None = None  # then the account is over when the run is
