"""Which events name a key, a tenant, a cause or an attachment, so that nothing has to scan."""

from collections.abc import Collection, Iterator, Sequence
from hashlib import blake2b

import sqlalchemy as sa
from pydantic_core import to_json

from ampere.bus.encoding.record import ATTACHMENT_MARK, RUN, Record, is_request
from ampere.bus.encoding.registry import Registry
from ampere.bus.events import builtin
from ampere.bus.events.base import BUILTIN_PREFIX, Event
from ampere.bus.events.user_message import UserMessage
from ampere.bus.storage.table import Selection
from ampere.projections.base import BuiltinProjection, delete_at, rows_at
from ampere.projections.timers import timer_name

Reference = tuple[str | None, ...]

# Most of a log. They are found through their runs, and never outlast them.
STEPS = frozenset(
    Registry().names(
        builtin.CallStarted,
        builtin.CallEnded,
        builtin.ValueRead,
        builtin.HistoryRecalled,
        builtin.KnowledgeRecalled,
    )
)

_metadata = sa.MetaData()

_references = sa.Table(
    "ampere_references",
    _metadata,
    sa.Column("name", sa.BigInteger, primary_key=True),  # a hash
    sa.Column("position", sa.BigInteger, primary_key=True, index=True),
    sqlite_with_rowid=False,
)
# Users' events and timers that have started no run with a key. Only an agent knows whose they are.
unowned = sa.Table(
    "ampere_unowned",
    _metadata,
    sa.Column("position", sa.Integer, primary_key=True),
    sa.Column("id", sa.Text, index=True),
    sa.Column("type", sa.Text, index=True),
)


class References(BuiltinProjection):
    metadata = _metadata
    handles = (Event,)
    forks = True
    is_live = False

    def selection(self) -> Selection:
        skipped = [*STEPS, builtin.BudgetCharged.__wire_name__]
        return Selection(skipped, but=True, containing=ATTACHMENT_MARK)

    def apply_all(self, db: sa.Connection, records: Sequence[Record]) -> None:
        rows = [
            {"name": name, "position": record.position}
            for record in records
            for name in {*map(_hash, _references_in(record))}
        ]
        owned = {r.cause for r in records if r.key and r.stream.startswith(RUN)}
        new = [
            {"position": record.position, "id": record.id, "type": kind}
            for record in records
            if (kind := _users_type(record)) and record.id not in owned
        ]
        for table, added in (_references, rows), (unowned, new):
            if added:
                db.execute(table.insert(), added)
        delete_at(db, unowned.c.id, list(owned))

    def remove_events(self, db: sa.Connection, positions: Sequence[int]) -> bool:
        known = {row.position for row in rows_at(db, _references.c.position, positions)}
        super().remove_events(db, positions)
        self.apply_all(db, self._log.at(list(known)))
        return True


def positions_by(db: sa.Connection, wanted: Collection[Reference]) -> dict[Reference, list[int]]:
    names, found = {_hash(it): it for it in wanted}, {it: list[int]() for it in wanted}
    for row in rows_at(db, _references.c.name, list(names)):
        found[names[row.name]].append(row.position)
    return found


def positions_of(db: sa.Connection, *wanted: Reference) -> list[int]:
    return sorted({it for positions in positions_by(db, wanted).values() for it in positions})


def _references_in(record: Record) -> Iterator[Reference]:
    yield from (("attachment", digest) for digest in record.attachments)
    if record.type in STEPS:
        return
    if record.key:
        yield "key", record.tenant, record.key
    if record.tenant:
        yield "tenant", record.tenant
    if record.key and record.tenant:
        yield "key of a tenant", record.key
    if record.cause:
        yield "cause", record.cause
    if record.payload and record.is_a((builtin.TimerSet, builtin.TimerCancelled)):
        yield "timer", timer_name(record)
    elif record.stream.startswith("knowledge:") and "corrects" in (data := record.data or {}):
        yield "correction", data["situation"]
    elif record.stream.startswith("board:") and (run := (record.data or {}).get("run")):
        yield "board", run


def _users_type(record: Record) -> str | None:
    """For a timer, that of the event which it publishes."""
    if record.payload is None or is_request(record):
        return None
    if record.is_a(builtin.TimerSet):
        return str((record.data or {})["type"])
    is_ours = record.type.startswith(BUILTIN_PREFIX) and record.type != UserMessage.__wire_name__
    return None if is_ours else record.type


def _hash(reference: Reference) -> int:
    return int.from_bytes(blake2b(to_json(reference), digest_size=8).digest(), signed=True)
