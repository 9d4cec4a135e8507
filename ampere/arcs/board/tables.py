"""The board's projection: tickets and meetings, their tasks, and their threads."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from ampere.arcs.board import changes
from ampere.arcs.board.changes import TASK_MOVES, BoardChanged
from ampere.bus.encoding.record import RUN, Record, locate
from ampere.bus.events.builtin import RunEnded, RunRetried
from ampere.projections.base import Projection, rows_at
from ampere.projections.runs import ENDINGS

_metadata = sa.MetaData()

items = sa.Table(
    "ampere_board",
    _metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("position", sa.BigInteger),
    sa.Column("kind", sa.Text),
    sa.Column("status", sa.Text),
    sa.Column("thread", sa.Text),
    sa.Column("asking", sa.Text),  # the run for which the thread waits for a person
    sa.Column("creator", sa.Text),
    sa.Column("run", sa.Text),
    sa.Column("live", sa.Boolean, index=True),
    sa.Column("cause", sa.Text, index=True),
    sa.Column("created", sa.Text),
    sa.Column("updated", sa.Text),
    sa.Column("details", sa.JSON),
)
tasks = sa.Table(
    "ampere_tasks",
    _metadata,
    sa.Column("item", sa.Text, primary_key=True),
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("position", sa.BigInteger),
    sa.Column("number", sa.Integer),
    sa.Column("description", sa.Text),
    sa.Column("assignee", sa.Text),
    sa.Column("after", sa.JSON),
    sa.Column("part_of", sa.Text),
    sa.Column("status", sa.Text),
    sa.Column("note", sa.Text),
)
# How an item and its unfinished tasks stood when its run failed, in case that is retried.
interrupted = sa.Table(
    "ampere_interrupted",
    _metadata,
    sa.Column("run", sa.Text, index=True),
    sa.Column("item", sa.Text),
    sa.Column("before", sa.JSON),
    sa.Column("tasks", sa.JSON),
)
posts = sa.Table(
    "ampere_posts",
    _metadata,
    sa.Column("position", sa.BigInteger, primary_key=True),
    sa.Column("item", sa.Text, index=True),
    sa.Column("author", sa.Text),
    sa.Column("text", sa.Text),
    sa.Column("change", sa.Boolean),
    sa.Column("time", sa.Text),
)

_the_task = (tasks.c.item == sa.bindparam("of_item")) & (tasks.c.id == sa.bindparam("task"))
_move_task = tasks.update().where(_the_task)
_drop_task = tasks.delete().where(_the_task)


def shown(row: Any) -> dict[str, Any]:
    """A ticket's or meeting's fields."""
    return {**row.details, **row._mapping}


class BoardTables(Projection):
    metadata = _metadata
    handles = (BoardChanged, RunEnded, RunRetried)
    version = 3

    def remove_events(self, db: sa.Connection, positions: Sequence[int]) -> bool:
        """Most are nothing to do with the board."""
        return not any(rows_at(db, it.c.position, positions) for it in (items, tasks, posts))

    def apply_all(self, db: sa.Connection, records: Sequence[Record]) -> None:
        live = set(db.scalars(sa.select(items.c.run).where(items.c.live == sa.true())))
        waits = items.c.thread == "waiting_for_human"
        asking = set(db.scalars(sa.select(items.c.asking).where(waits)))
        for record in records:
            if record.is_a(RunEnded):
                if record.run in live:
                    _close_with_run(db, record)
                if record.run in asking:  # its question has closed with it
                    unasked = items.update().where(waits, items.c.asking == record.run)
                    db.execute(unasked, {"thread": "open"})
            elif record.is_a(RunRetried):
                _reopen_with_run(db, record)
                live.add(record.run)
            elif record.payload is not None:
                _apply(db, record, event := record.expect(BoardChanged))
                live.update(filter(None, [getattr(event, "run", None)]))
                asking.add(_run_behind(record))


def _run_behind(change: Record) -> str:
    return locate(change.cause or "")[0].removeprefix(RUN)


def _apply(db: sa.Connection, record: Record, event: BoardChanged) -> None:
    item, fields = event.item, event.model_dump(mode="json", exclude={"item"})
    match event:
        case changes.TicketOpened():
            _add(db, record, item, "ticket", "backlog", fields)
            _post(db, record, item, "opened it")
        case changes.MeetingBegan():
            _add(db, record, item, "meeting", "in_progress", fields)
        case changes.TicketAssigned():
            _update(db, record, item, fields)
            _post(db, record, item, f"assigned it to {event.assignee}")
        case changes.TicketMoved():
            _update(db, record, item, fields, status=event.status)
            _post(db, record, item, f"moved it to {event.status}: {event.reason}".rstrip(": "))
        case changes.MeetingEnded():
            _update(db, record, item, fields, status=event.status, thread="resolved", live=False)
            _close_tasks(db, item, f"the meeting was {event.status}")
        case changes.ThreadMoved():
            _update(db, record, item, {}, thread=event.status, asking=_run_behind(record))
        case changes.MessagePosted():
            _update(db, record, item, {})
            _post(db, record, item, event.text, author=event.author, change=False)
        case changes.TasksPlanned():
            new = {"item": item, "position": record.position, "status": "pending", "note": ""}
            rows = [task | new | {"number": n} for n, task in enumerate(fields["tasks"])]
            db.execute(_drop_task, [{"of_item": item, "task": row["id"]} for row in rows])
            db.execute(tasks.insert(), rows)
        case changes.TaskMoved():
            db.execute(_move_task, {"of_item": item, **fields})


def _add(
    db: sa.Connection, record: Record, item: str, kind: str, status: str, fields: dict[str, Any]
) -> None:
    time, run = record.time.isoformat(), fields["run"]
    row = {"id": item, "position": record.position, "kind": kind, "status": status}
    row |= {"thread": "open", "creator": record.agent, "run": run, "live": run is not None}
    row |= {"cause": record.cause, "created": time, "updated": time, "details": fields}
    db.execute(items.insert(), row)


def _update(
    db: sa.Connection, record: Record, item: str, fields: dict[str, Any], **columns: Any
) -> None:
    details = db.scalar(sa.select(items.c.details).where(items.c.id == item))
    if details is not None:  # or else its opening was erased with a key
        columns |= {"details": details | fields, "updated": record.time.isoformat()}
        db.execute(items.update().where(items.c.id == item), columns)


def _post(db: sa.Connection, record: Record, item: str, text: str, **more: Any) -> None:
    row = {"position": record.position, "item": item, "author": record.agent, "text": text}
    db.execute(posts.insert(), row | {"change": True, "time": record.time.isoformat()} | more)


def _close_tasks(db: sa.Connection, item: str, why: str) -> None:
    unfinished = (tasks.c.item == item) & tasks.c.status.in_(TASK_MOVES)
    db.execute(tasks.update().where(unfinished), {"status": "deferred", "note": why})


def _close_with_run(db: sa.Connection, ended: Record) -> None:
    """A run that is cancelled writes nothing more, so what it leaves open is closed here."""
    status, reason = ENDINGS[ended.type], (ended.data or {}).get("reason")
    why = f"its run {'was ' * (status == 'cancelled')}{status}: {reason}" if reason else "skipped"
    for row in db.execute(items.select().where(items.c.live, items.c.run == ended.run)).all():
        if status == "failed":
            unfinished = tasks.select().where(
                tasks.c.item == row.id, tasks.c.status.in_(TASK_MOVES)
            )
            moves = [
                {"task": t.id, "status": t.status, "note": t.note} for t in db.execute(unfinished)
            ]
            before = {"status": row.status, "thread": row.thread, "details": row.details}
            db.execute(
                interrupted.insert(),
                {"run": ended.run, "item": row.id, "before": before, "tasks": moves},
            )
        _close_tasks(db, row.id, why)
        thread = "open" if row.thread == "waiting_for_human" else row.thread
        _update(db, ended, row.id, {}, live=False, thread=thread)
        if row.kind == "meeting":
            _update(db, ended, row.id, {"summary": why}, status="cancelled", thread="resolved")
        elif row.status == "in_progress":
            _update(db, ended, row.id, {"reason": why}, status="blocked")
            _post(db, ended, row.id, f"left it blocked: {why}")


def _reopen_with_run(db: sa.Connection, retried: Record) -> None:
    its = interrupted.c.run == retried.run
    for row in db.execute(interrupted.select().where(its)).all():
        # Unless a person has moved it since.
        as_left = items.c.status.in_(["blocked", row.before["status"]]) | (
            items.c.kind == "meeting"
        )
        reopen = items.update().where(items.c.id == row.item, as_left)
        if db.execute(reopen, row.before | {"live": True}).rowcount:
            for move in row.tasks:
                db.execute(_move_task, {"of_item": row.item, **move})
    db.execute(interrupted.delete().where(its))
