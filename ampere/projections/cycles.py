"""Counts, for each published event, the runs that it has caused through cycles.

An agent is in a cycle once one of its runs has led, through any others, to another of its runs.
From then on each of its runs that stems from that event counts. A fan-out counts for nothing.
"""

import sqlalchemy as sa

from ampere.bus.encoding.record import RUN, Record, locate
from ampere.bus.events import builtin
from ampere.bus.storage.log import Log
from ampere.projections.base import Projection

_metadata = sa.MetaData()

caused = sa.Table(
    "ampere_caused_runs",
    _metadata,
    sa.Column("run", sa.Text, primary_key=True),
    sa.Column("root", sa.Text),  # the id of the event that began it all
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

of_run = caused.select().where(caused.c.run == sa.bindparam("id"))
_this_root = roots.c.root == sa.bindparam("id")
_of_root = roots.select().where(_this_root)
_count = roots.update().where(_this_root)


class Cycles(Projection):
    metadata = _metadata
    handles = (builtin.RunStarted,)

    def __init__(self, log: Log) -> None:
        self._log = log

    def apply(self, db: sa.Connection, record: Record) -> None:
        source = locate(record.cause or "")[0]
        if not source.startswith(RUN):
            return
        if parent := db.execute(of_run, {"id": source.removeprefix(RUN)}).first():
            root, lineage = parent.root, parent.lineage
        else:
            (first,) = self._log.stream(source, last=1)
            root, lineage = first.cause, [first.agent]
        cycles, number = db.execute(_of_root, {"id": root}).first(), 0
        if cycles and (record.agent in lineage or record.agent in cycles.agents):
            number, agents = cycles.runs + 1, [*dict.fromkeys([*cycles.agents, record.agent])]
            db.execute(_count, {"id": root, "runs": number, "agents": agents})
        elif record.agent in lineage:
            number = 1
            db.execute(roots.insert(), {"root": root, "runs": 1, "agents": [record.agent]})
        row = {"run": record.run, "root": root, "lineage": sorted({*lineage, record.agent})}
        db.execute(caused.insert(), row | {"number": number})
