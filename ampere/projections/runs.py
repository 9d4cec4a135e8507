"""Every run and how it stands."""

from collections.abc import Sequence
from datetime import datetime
from itertools import groupby
from typing import Any, Literal

import sqlalchemy as sa

from ampere.bus.encoding.record import RUN, Record, locate
from ampere.bus.events import builtin
from ampere.bus.storage.table import Selection, pages_of
from ampere.errors import UsageError
from ampere.projections.base import BuiltinProjection, delete_at, rows_at

Status = Literal["running", "waiting", "completed", "failed", "cancelled"]
StatusFilter = Literal[Status, "queued"]
FeedbackFilter = Literal["good", "bad", "any", "none"]

UNFINISHED: tuple[Status, ...] = ("running", "waiting")
ENDINGS: dict[str, Status] = {
    builtin.RunCompleted.__wire_name__: "completed",
    builtin.RunFailed.__wire_name__: "failed",
    builtin.RunCancelled.__wire_name__: "cancelled",
}

runs = sa.Table(
    "ampere_runs",
    sa.MetaData(),
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("position", sa.BigInteger, index=True),
    sa.Column("agent", sa.Text),
    sa.Column("key", sa.Text),
    sa.Column("tenant", sa.Text),
    sa.Column("isolated", sa.Boolean),
    sa.Column("joined", sa.Text),
    sa.Column("trigger", sa.Text),
    sa.Column("started", sa.Text),
    sa.Column("caused_by", sa.Text, index=True),
    sa.Column("asker", sa.Text),
    sa.Column("fork_of", sa.Text),
    sa.Column("status", sa.Text, index=True),
    sa.Column("reason", sa.Text),
    sa.Column("code", sa.Text),
    sa.Column("incomplete", sa.Boolean),
    sa.Column("citations", sa.JSON),
    sa.Column("feedback", sa.Float),
    sa.Column("waits_for", sa.Text),
    sa.Column("output", sa.Text),
    sa.Column("controls", sa.Integer),
    sa.Column("queued", sa.BigInteger),  # where it last joined its key's queue
    sa.Column("queues", sa.Boolean),
    sa.Column("slots", sa.Integer),
    sa.Column("wait", sa.Text),  # the id of its RunWaiting, if that names a time
    sa.Column("due", sa.Float),
    sa.Column("begun", sa.Boolean),
)
sa.Index(
    "ampere_runs_by_tenant", runs.c.tenant, runs.c.position, sqlite_where=runs.c.tenant.is_not(None)
)
sa.Index("ampere_runs_by_key", runs.c.key, runs.c.position, sqlite_where=runs.c.key.is_not(None))

is_queued = ((runs.c.status == "running") & ~runs.c.begun) | (
    (runs.c.status == "waiting") & (runs.c.waits_for == "turn")
)
one_run = runs.select().where(runs.c.id == sa.bindparam("id"))

_this = runs.c.id == sa.bindparam("run")
_insert = runs.insert()
_update = runs.update().where(_this)
# An answer may land between a run's question and its RunWaiting, and then it is not waiting.
_wait = _update.where(runs.c.controls <= sa.bindparam("seen"))
_wake = _update.where(runs.c.status.in_([sa.literal(status) for status in UNFINISHED]))
_retry = _update.values(
    queued=sa.case((runs.c.status == "failed", sa.bindparam("at")), else_=runs.c.queued),
    feedback=None,  # it was about the failure
)

_begin = (
    runs.update().where(runs.c.id.in_(sa.bindparam("among", expanding=True))).values(begun=True)
)

_GOING = {"status": "running", "reason": None, "waits_for": None}


def with_status(which: StatusFilter | None) -> sa.ColumnElement[bool]:
    return (
        sa.true() if which is None else is_queued if which == "queued" else runs.c.status == which
    )


def with_feedback(which: FeedbackFilter | None) -> sa.ColumnElement[bool]:
    score = runs.c.feedback
    known = {
        "good": score > 0.5,
        "bad": score < 0.5,
        "any": score.is_not(None),
        "none": score.is_(None),
    }
    if which is not None and which not in known:
        raise UsageError(f"feedback is one of {', '.join(known)}")
    return known[which] if which else sa.true()


class Runs(BuiltinProjection):
    metadata = runs.metadata
    handles = (
        builtin.RunStarted,
        builtin.RunResumed,
        builtin.RunRetried,
        builtin.RunWaiting,
        builtin.RunEnded,
        builtin.Control,
        builtin.MessagesJoined,
        builtin.FeedbackGiven,
    )
    forks = True
    version = 9

    def selection(self) -> Selection:
        return super().selection()._replace(seq=2)

    def takes(self, record: Record) -> bool:
        return super().takes(record) or _is_second(record)

    def remove_events(self, db: sa.Connection, positions: Sequence[int]) -> bool:
        rows = rows_at(db, runs.c.position, positions)
        delete_at(db, runs.c.id, [row.id for row in rows])
        self._reapply(db, [row.position for row in rows])
        return True

    def apply_all(self, db: sa.Connection, records: Sequence[Record]) -> None:
        changes = (
            change for record in records if record.is_a(self.handles) for change in _changes(record)
        )
        for (statement, _), alike in groupby(changes, lambda change: (change[0], change[1].keys())):
            db.execute(statement, [values for _, values in alike])
        for page in pages_of([record.run for record in records if _is_second(record)]):
            db.execute(_begin, {"among": page})


def _is_second(record: Record) -> bool:
    """Whatever follows its start shows that a run has had its turn."""
    return record.seq == 2 and record.stream.startswith(RUN)


def _changes(record: Record) -> list[tuple[sa.Executable, dict[str, Any]]]:
    data = record.data or {}
    if record.is_a(builtin.MessagesJoined):
        return [(_update, {"run": run, "joined": record.run}) for run in data.get("runs", ())]
    if record.is_a(builtin.FeedbackGiven):
        return [(_update, {"run": data["run"], "feedback": data["score"]})] if data else []
    return [_change(record, data)]


def _change(record: Record, data: dict[str, Any]) -> tuple[sa.Executable, dict[str, Any]]:
    if record.is_a(builtin.RunStarted):
        source = locate(record.cause or "")[0]
        caused = source.startswith(RUN) and not record.fork
        return _insert, {
            "id": record.run,
            "position": record.position,
            "queued": record.position,
            "agent": record.agent,
            "key": record.key,
            "tenant": record.tenant,
            "isolated": record.isolated,
            "trigger": data.get("trigger", ""),
            "started": record.time.isoformat(),
            "caused_by": source.removeprefix(RUN) if caused else None,
            "asker": data.get("asker"),
            "queues": data.get("queues"),
            "slots": data.get("slots"),
            "fork_of": data.get("origin", {}).get("run"),
            "controls": 0,
            "begun": False,
            **_GOING,
        }
    this = {"run": record.run}
    if record.is_a(builtin.RunResumed):
        return _update, this | _GOING
    if record.is_a(builtin.RunRetried):
        return _retry, this | _GOING | {"code": None, "at": record.position}
    if record.is_a(builtin.Control):
        return _wake, this | _GOING | {"controls": record.seq}
    why = {"reason": data.get("reason"), "waits_for": data.get("waits_for")}
    if record.is_a(builtin.RunWaiting):
        due = datetime.fromisoformat(data["until"]).timestamp() if "until" in data else None
        when = {"due": due, "wait": due and record.id}
        return _wait, this | why | when | {"status": "waiting", "seen": data.get("controls", 0)}
    how = {"status": ENDINGS[record.type], "output": data.get("output")}
    return _update, this | why | how | verdict_of(record)


def verdict_of(last: Record | None) -> dict[str, Any]:
    """`code`, `incomplete` and `citations`, from the record that ended a run, erased or not."""
    data = (last and last.data) or {}
    failed = last and last.is_a(builtin.RunFailed)
    return {
        "code": data.get("code", "unknown") if failed else None,
        "incomplete": data.get("incomplete", False),
        "citations": data.get("citations", ()),
    }
