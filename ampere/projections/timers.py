"""The timers that have yet to fire."""

import sqlalchemy as sa

from ampere.bus.encoding.record import Record
from ampere.bus.events import builtin
from ampere.journal.call_ids import derive_id
from ampere.projections.base import BuiltinProjection

timers = sa.Table(
    "ampere_timers",
    sa.MetaData(),
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("set_by", sa.Text, index=True),
    sa.Column("position", sa.BigInteger, index=True),
    sa.Column("key", sa.Text),
    sa.Column("tenant", sa.Text),
    sa.Column("rhythm", sa.Text),
    sa.Column("due", sa.Float, index=True),
    sa.Column("fired", sa.Integer),
)


def timer_name(record: Record) -> str:
    """A name that a tenant's run gives is that tenant's own."""
    return "/".join(filter(None, [record.tenant, (record.data or {}).get("name")]))


class Timers(BuiltinProjection):
    metadata = timers.metadata
    handles = (builtin.TimerSet, builtin.TimerFired, builtin.TimerCancelled)
    version = 4

    def apply(self, db: sa.Connection, record: Record) -> None:
        name = timer_name(record)
        match record.event:
            case builtin.TimerSet(due=due, every=every, cron=cron):
                # An app sets its repeating timers at every start, which must not put them off.
                rhythm = derive_id(repr({**(record.data or {}), "due": None}))
                named = timers.c.name == name
                if (every or cron) and db.scalar(sa.select(timers.c.rhythm).where(named)) == rhythm:
                    return
                db.execute(timers.delete().where(named))
                row: dict[str, object] = {
                    "name": name,
                    "set_by": record.id,
                    "key": record.key,
                    "rhythm": rhythm,
                }
                row["position"] = record.position
                db.execute(
                    timers.insert(),
                    row | {"due": due.timestamp(), "fired": 0, "tenant": record.tenant},
                )
            case builtin.TimerFired(next_due=next_due):
                this = timers.c.set_by == record.cause
                if next_due:
                    moved = {"due": next_due.timestamp(), "fired": (record.seq + 1) // 2}
                    db.execute(timers.update().where(this).values(moved))
                else:
                    db.execute(timers.delete().where(this))
            case builtin.TimerCancelled():
                db.execute(timers.delete().where(timers.c.name == name))
