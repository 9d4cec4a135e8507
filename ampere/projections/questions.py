"""What people have been asked: the inbox."""

import sqlalchemy as sa

from ampere.bus.encoding.record import Record
from ampere.bus.events import builtin
from ampere.journal.call_ids import derive_id
from ampere.journal.recording import verdict_cause
from ampere.projections.base import BuiltinProjection

questions = sa.Table(
    "ampere_questions",
    sa.MetaData(),
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("position", sa.BigInteger, index=True),
    sa.Column("run", sa.Text, index=True),
    sa.Column("call", sa.Text),
    sa.Column("cause", sa.Text),  # that its verdict must have
    sa.Column("agent", sa.Text),
    sa.Column("key", sa.Text),
    sa.Column("tenant", sa.Text),
    sa.Column("surface", sa.JSON),
    sa.Column("approval", sa.JSON),
    sa.Column("asked", sa.Text),
    sa.Column("deadline", sa.Float),
    sa.Column("open", sa.Boolean),
    sa.Index("ampere_questions_due", "open", "deadline"),
)

is_open = questions.c.open == sa.true()

_close = questions.update().values(open=False)
_close_all = _close.where(questions.c.run == sa.bindparam("of_run"))
_close_one = _close_all.where(questions.c.call == sa.bindparam("at"))
_decide = _close.where(questions.c.id == sa.bindparam("question"))


def question_id(record: Record) -> str:
    """From the event that asks a question, or from its verdict."""
    cause = record.cause if record.is_a(builtin.Control) else verdict_cause(record)
    return derive_id(record.run or "", record.call or "", *filter(None, [cause]))


class Questions(BuiltinProjection):
    metadata = questions.metadata
    handles = (builtin.QuestionAsked, builtin.QuestionClosed, builtin.Control)
    forks = True
    version = 6

    def apply(self, db: sa.Connection, record: Record) -> None:
        match record.event:
            case builtin.QuestionAsked(surface=surface, deadline=deadline):
                row = {
                    "id": question_id(record),
                    "position": record.position,
                    "run": record.run,
                    "call": record.call,
                    "cause": verdict_cause(record),
                    "agent": record.agent,
                    "key": record.key,
                    "tenant": record.tenant,
                    "surface": surface,
                    "approval": (record.data or {}).get("approval"),
                    "asked": record.time.isoformat(),
                    "deadline": deadline.timestamp() if deadline else None,
                    "open": True,
                }
                db.execute(questions.insert(), row)
            case builtin.CancelRequested():
                db.execute(_close_all, {"of_run": record.run})
            case builtin.QuestionClosed():
                db.execute(_close_one, {"of_run": record.run, "at": record.call})
            case _:
                db.execute(_decide, {"question": question_id(record)})
