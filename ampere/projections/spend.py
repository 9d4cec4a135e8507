"""What model calls have consumed, by hour, agent, model and tenant, and by run."""

import importlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import sqlalchemy as sa

from ampere.bus.encoding.record import Record
from ampere.bus.events import builtin
from ampere.projections.base import BuiltinProjection, delete_at, rows_at

_KEYS = ("hour", "agent", "model", "tenant")
SUMS = ("calls", "input_tokens", "output_tokens", "dollars", "unpriced", "cached_tokens")

_metadata = sa.MetaData()


def _sums_by(name: str, keys: Sequence[str], *more: sa.Column[Any]) -> sa.Table:
    return sa.Table(
        name,
        _metadata,
        *(sa.Column(key, sa.Text, primary_key=True) for key in keys),
        *(sa.Column(total, sa.Float if total == "dollars" else sa.BigInteger) for total in SUMS),
        *more,
    )


@cache
def _adding_to(table: sa.Table, dialect: str) -> Any:
    new = importlib.import_module(f"sqlalchemy.dialects.{dialect}").insert(table)
    added = {total: table.c[total] + new.excluded[total] for total in SUMS}
    return new.on_conflict_do_update(index_elements=list(table.primary_key), set_=added)


spend = _sums_by("ampere_spend", _KEYS)
run_spend = _sums_by("ampere_run_spend", ("run",))
# What each run or other event has added, to take out again when it is erased or pruned.
_sources = _sums_by(
    "ampere_spend_sources", ("source", *_KEYS), sa.Column("position", sa.BigInteger, index=True)
)

USES = (
    builtin.ModelReplied,
    builtin.ModelFailed,
    builtin.ModelRetried,
    builtin.TextEmbedded,
    builtin.ModelCharged,
)


@dataclass(frozen=True)
class Spend:
    """One day in UTC. `dollars` leaves out the `unpriced` calls, whose cost is unknown.

    `cached_tokens` are those of the input that came from the provider's cache.
    """

    day: str
    agent: str
    model: str
    calls: int
    input_tokens: int
    output_tokens: int
    dollars: float
    unpriced: int
    cached_tokens: int = 0
    tenant: str | None = None


class Spending(BuiltinProjection):
    metadata = _metadata
    handles = (*USES, builtin.KeyForgotten, builtin.RunsPruned)
    forks = True
    version = 5
    is_live = False

    def apply_all(self, db: sa.Connection, records: Sequence[Record]) -> None:
        rows = list(_rows(records))
        of_runs = [row for row in rows if row.get("run")]
        for table, sums in (
            (spend, _summed(rows, _KEYS)),
            (run_spend, _summed(of_runs, ["run"])),
            (_sources, _summed(rows, ("source", *_KEYS), "position")),
        ):
            if sums:
                db.execute(_adding_to(table, db.dialect.name), sums)

    def remove_events(self, db: sa.Connection, positions: Sequence[int]) -> bool:
        """The event that accounts for them has their totals, and is applied next."""
        if rows := rows_at(db, _sources.c.position, positions):
            less = [
                dict(row._mapping) | {name: -row._mapping[name] for name in SUMS} for row in rows
            ]
            db.execute(_adding_to(spend, db.dialect.name), sums := _summed(less, _KEYS))
            db.execute(
                spend.delete().where(
                    spend.c.hour.in_({it["hour"] for it in sums}), spend.c.calls == 0
                )
            )
            delete_at(db, _sources.c.position, positions)
            delete_at(db, run_spend.c.run, [row.source for row in rows])
            self.apply_all(
                db, self._log.at([row.position for row in rows])
            )  # totals that lost a tenant
        return True


def totals(records: Sequence[Record]) -> list[dict[str, Any]]:
    """Without the tenant, which is left to the envelope of the event that keeps them."""
    return _summed(_rows(records), _KEYS[:-1])


def _summed(
    rows: Iterable[dict[str, Any]], keys: Sequence[str], *of_first: str
) -> list[dict[str, Any]]:
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(row[key] for key in keys)].append(row)
    return [
        dict(zip(keys, group, strict=True))
        | {name: alike[0][name] for name in of_first}
        | {name: sum(r.get(name, 0) for r in alike) for name in SUMS}
        for group, alike in groups.items()
    ]


def _rows(records: Sequence[Record]) -> Iterator[dict[str, Any]]:
    for record in records:
        data = record.data or {}
        whose = {
            "tenant": record.tenant or "",
            "source": record.run or record.id,
            "position": record.position,
        }
        yield from (row | whose for row in data.get("spend", ()))  # of calls that were removed
        if "model" in data:
            usage = data["usage"]
            yield whose | {
                "hour": record.time.isoformat()[:13],
                "agent": record.agent or "",
                "model": data["model"],
                "run": record.run,
                "calls": 1,
                "input_tokens": usage["input_tokens"],
                "output_tokens": usage["output_tokens"],
                "cached_tokens": usage.get("cached_tokens", 0),
                "dollars": usage.get("cost", 0.0),
                "unpriced": int("cost" not in usage),
            }


def read_spend(db: sa.Connection, since: str, tenant: str | None = None) -> list[Spend]:
    """`since` is the start of a UTC time in ISO 8601."""
    keys = sa.func.substr(spend.c.hour, 1, 10).label("day"), *spend.c["agent", "model", "tenant"]
    sums = [sa.func.sum(spend.c[name]).label(name) for name in SUMS]
    query = sa.select(*keys, *sums).where(spend.c.hour >= since).group_by(*keys).order_by(*keys)
    query = query if tenant is None else query.where(spend.c.tenant == tenant)
    found = (Spend(**row) for row in db.execute(query).mappings())
    return [replace(it, dollars=round(it.dollars, 12), tenant=it.tenant or None) for it in found]
