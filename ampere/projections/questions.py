"""What people have been asked: the inbox."""

import sqlalchemy as sa

from ampere.bus.encoding.record import Record
from ampere.bus.events import builtin
from ampere.journal.call_ids import derive_id
from ampere.projections.base import Projection

questions = sa.Table(
    "ampere_questions",
    sa.MetaData(),
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("position", sa.BigInteger),
    sa.Column("run", sa.Text, index=True),
    sa.Column("call", sa.Text),
    sa.Column("agent", sa.Text),
    sa.Column("key", sa.Text),
    sa.Column("surface", sa.JSON),
    sa.Column("deadline", sa.Float),
    sa.Column("open", sa.Boolean),
    sa.Index("ampere_questions_due", "open", "deadline"),
)

is_open = questions.c.open == sa.true()

_close = questions.update().values(open=False)
_close_one = _close.where(questions.c.id == sa.bindparam("question"))
_close_all = _close.where(questions.c.run == sa.bindparam("of_run"))


def question_id(record: Record) -> str:
    return derive_id(record.run or "", record.call or "")


class Questions(Projection):
    metadata = questions.metadata
    handles = (builtin.QuestionAsked, builtin.QuestionClosed, builtin.Control)
    forks = True
    version = 2

    def apply(self, db: sa.Connection, record: Record) -> None:
        match record.event:
            case builtin.QuestionAsked(surface=surface, deadline=deadline):
                row = {
                    "id": question_id(record),
                    "position": record.position,
                    "run": record.run,
                    "call": record.call,
                    "agent": record.agent,
                    "key": record.key,
                    "surface": surface,
                    "deadline": deadline.timestamp() if deadline else None,
                    "open": True,
                }
                db.execute(questions.insert(), row)
            case builtin.CancelRequested():
                db.execute(_close_all, {"of_run": record.run})
            case _:
                db.execute(_close_one, {"question": question_id(record)})
