"""What model calls have consumed, by hour, agent and model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.sqlite import insert

from ampere.bus import builtin
from ampere.bus.record import Record
from ampere.projections.base import Projection

_KEYS = ("hour", "agent", "model")
_SUMS = ("calls", "input_tokens", "output_tokens", "dollars", "unpriced")

spend = sa.Table(
    "ampere_spend",
    sa.MetaData(),
    *(sa.Column(name, sa.Text, primary_key=True) for name in _KEYS),
    *(sa.Column(name, sa.Float if name == "dollars" else sa.BigInteger) for name in _SUMS),
)

_new = insert(spend)
_add = _new.on_conflict_do_update(
    _KEYS, set_={name: spend.c[name] + _new.excluded[name] for name in _SUMS}
)

USES = (builtin.ModelReplied, builtin.TextEmbedded)


@dataclass(frozen=True)
class Spend:
    """One day in UTC. `dollars` leaves out the `unpriced` calls, whose cost is unknown."""

    day: str
    agent: str
    model: str
    calls: int
    input_tokens: int
    output_tokens: int
    dollars: float
    unpriced: int


class Spending(Projection):
    metadata = spend.metadata
    handles = (*USES, builtin.KeyForgotten)
    forks = True

    def apply_all(self, db: sa.Connection, records: Sequence[Record]) -> None:
        if rows := totals(records):
            db.execute(_add, rows)


def totals(records: Sequence[Record]) -> list[dict[str, Any]]:
    found: dict[tuple[str, ...], dict[str, Any]] = {}
    for row in _rows(records):
        total = found.setdefault((row["hour"], row["agent"], row["model"]), row)
        for name in () if total is row else _SUMS:
            total[name] += row[name]
    return list(found.values())


def _rows(records: Sequence[Record]) -> Iterator[dict[str, Any]]:
    for record in records:
        data = record.data or {}
        yield from data.get("spend", ())  # of calls that were erased
        if "model" in data:
            usage = data["usage"]
            yield {
                "hour": record.time.isoformat()[:13],
                "agent": record.agent or "",
                "model": data["model"],
                "calls": 1,
                "input_tokens": usage["input_tokens"],
                "output_tokens": usage["output_tokens"],
                "dollars": usage.get("cost", 0.0),
                "unpriced": int("cost" not in usage),
            }


def read_spend(db: sa.Connection, since: str) -> list[Spend]:
    """`since` is the start of a UTC time in ISO 8601."""
    keys = sa.func.substr(spend.c.hour, 1, 10), spend.c.agent, spend.c.model
    sums = [sa.func.sum(spend.c[name]) for name in _SUMS]
    query = sa.select(*keys, *sums).where(spend.c.hour >= since).group_by(*keys).order_by(*keys)
    found = (Spend(*row) for row in db.execute(query))
    return [replace(row, dollars=round(row.dollars, 12)) for row in found]
