"""Counts, for each published event, the runs that it has caused through cycles.

An agent is in a cycle once one of its runs has led, through any others, to another of its runs.
From then on each of its runs that stems from that event counts. A fan-out counts for nothing.
"""

from collections.abc import Collection, Sequence
from typing import Any

import sqlalchemy as sa

from ampere.bus.encoding.record import RUN, Record, locate
from ampere.bus.events import builtin
from ampere.projections.base import BuiltinProjection, delete_at, rows_at

_metadata = sa.MetaData()

caused = sa.Table(
    "ampere_caused_runs",
    _metadata,
    sa.Column("run", sa.Text, primary_key=True),
    sa.Column("position", sa.BigInteger, index=True),
    sa.Column("root", sa.Text, index=True),  # the id of the event that began it all
    sa.Column("lineage", sa.JSON),  # its agent, and those of the runs that led to it
    sa.Column("number", sa.Integer),  # among the root's runs in cycles, or 0
)
roots = sa.Table(
    "ampere_cycles",
    _metadata,
    sa.Column("root", sa.Text, primary_key=True),
    sa.Column("runs", sa.Integer),
    sa.Column("agents", sa.JSON),
)

of_run = (
    sa.select(caused, sa.func.coalesce(roots.c.runs, 0).label("total"))
    .select_from(caused.outerjoin(roots, roots.c.root == caused.c.root))
    .where(caused.c.run == sa.bindparam("id"))
)


class Cycles(BuiltinProjection):
    metadata = _metadata
    handles = (builtin.RunStarted,)
    version = 2
    is_live = False

    def remove_events(self, db: sa.Connection, positions: Sequence[int]) -> bool:
        starts = {row.position for row in rows_at(db, caused.c.position, positions)}
        # An erased run still counts.
        if pruned := starts - {record.position for record in self._log.at(list(starts))}:
            delete_at(db, caused.c.position, list(pruned))
            db.execute(roots.delete().where(~sa.exists().where(caused.c.root == roots.c.root)))
        return True

    def apply_all(self, db: sa.Connection, records: Sequence[Record]) -> None:
        sources = ((record, locate(record.cause or "")[0]) for record in records)
        woken = [(r, source.removeprefix(RUN)) for r, source in sources if source.startswith(RUN)]
        if not woken:
            return
        known = _rows(db, caused.c.run, {parent for _, parent in woken})
        counts = _rows(db, roots.c.root, {row["root"] for row in known.values()})
        new, changed = [], set()
        for record, parent in woken:
            if parent not in known:  # so a published event woke it
                first = self._log.last(RUN + parent) or record  # all its events have one cause
                known[parent] = {"root": first.cause, "lineage": [first.agent]}
                counts = _rows(db, roots.c.root, {first.cause}) | counts
            root, lineage, agent = known[parent]["root"], known[parent]["lineage"], record.agent
            count, number = counts.setdefault(root, {"root": root, "runs": 0, "agents": []}), 0
            if agent in lineage or agent in count["agents"]:
                number = count["runs"] + 1
                count.update(runs=number, agents=_with(count["agents"], agent))
                changed.add(root)
            row = {"run": record.run, "root": root, "lineage": _with(lineage, agent)}
            known[record.run] = row
            new.append(row | {"number": number, "position": record.position})
        db.execute(caused.insert(), new)
        if changed:
            db.execute(roots.delete().where(roots.c.root.in_(changed)))
            db.execute(roots.insert(), [counts[root] for root in changed])


def _rows(
    db: sa.Connection, key: sa.Column[Any], among: Collection[Any]
) -> dict[Any, dict[str, Any]]:
    found = db.execute(sa.select(key.table).where(key.in_(among))).mappings()
    return {row[key.name]: dict(row) for row in found}


def _with(agents: list[Any], agent: str | None) -> list[Any]:
    return agents if agent in agents else [*agents, agent]
