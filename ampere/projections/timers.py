"""The timers that have yet to fire."""

import sqlalchemy as sa

from ampere.bus.encoding.record import Record
from ampere.bus.events import builtin
from ampere.journal.call_ids import derive_id
from ampere.projections.base import Projection

timers = sa.Table(
    "ampere_timers",
    sa.MetaData(),
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("set_by", sa.Text, index=True),
    sa.Column("key", sa.Text),
    sa.Column("tenant", sa.Text),
    sa.Column("rhythm", sa.Text),
    sa.Column("due", sa.Float, index=True),
    sa.Column("fired", sa.Integer),
)


class Timers(Projection):
    metadata = timers.metadata
    handles = (builtin.TimerSet, builtin.TimerFired, builtin.TimerCancelled)
    version = 3

    def apply(self, db: sa.Connection, record: Record) -> None:
        # A name that a tenant's run gives is that tenant's own.
        name = "/".join(filter(None, [record.tenant, (record.data or {}).get("name")]))
        match record.event:
            case builtin.TimerSet(due=due, every=every, cron=cron):
                # An app sets its repeating timers at every start, which must not put them off.
                rhythm = derive_id(repr({**(record.data or {}), "due": None}))
                named = timers.c.name == name
                if (every or cron) and db.scalar(sa.select(timers.c.rhythm).where(named)) == rhythm:
                    return
                db.execute(timers.delete().where(named))
                row = {"name": name, "set_by": record.id, "key": record.key, "rhythm": rhythm}
                db.execute(
                    timers.insert(),
                    row | {"due": due.timestamp(), "fired": 0, "tenant": record.tenant},
                )
            case builtin.TimerFired(next_due=next_due):
                this = timers.c.set_by == record.cause
                if next_due:
                    moved = {"due": next_due.timestamp(), "fired": timers.c.fired + 1}
                    db.execute(timers.update().where(this).values(moved))
                else:
                    db.execute(timers.delete().where(this))
            case builtin.TimerCancelled():
                db.execute(timers.delete().where(timers.c.name == name))
