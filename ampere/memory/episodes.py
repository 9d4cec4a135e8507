"""How runs went, and which memories each of them recalled."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from ampere.bus.encoding.plain import brief
from ampere.bus.encoding.record import Record
from ampere.bus.events import builtin
from ampere.journal.recording import OUTCOME
from ampere.projections.base import BuiltinProjection

_metadata = sa.MetaData()

outcomes = sa.Table(
    "ampere_outcomes",
    _metadata,
    sa.Column("position", sa.Integer, primary_key=True),
    sa.Column("run", sa.Text, index=True),
    sa.Column("agent", sa.Text),
    sa.Column("key", sa.Text),
    sa.Column("tenant", sa.Text),
    sa.Column("time", sa.Text),
    sa.Column("succeeded", sa.Boolean),
    sa.Column("situation", sa.Text),
    sa.Column("summary", sa.Text),
)
recalls = sa.Table(
    "ampere_recalls",
    _metadata,
    sa.Column("entry", sa.Text, index=True),
    sa.Column("run", sa.Text),
    sa.Column("position", sa.BigInteger, index=True),
)


class Episodes(BuiltinProjection):
    metadata = _metadata
    handles = (
        builtin.OutcomeRecorded,
        builtin.HistoryExtended,
        builtin.KnowledgeRecalled,
        builtin.RunRetried,
    )
    version = 5
    is_live = False

    def apply_all(self, db: sa.Connection, records: Sequence[Record]) -> None:
        ended: list[dict[str, Any]] = []
        recalled = []
        for record in records:
            match record.event:
                case builtin.OutcomeRecorded() as outcome:
                    where = {
                        n: getattr(record, n) for n in ("position", "run", "agent", "key", "tenant")
                    }
                    what = outcome.model_dump(include={"succeeded", "situation", "summary"})
                    ended.append(where | what | {"time": record.time.isoformat()})
                case builtin.HistoryExtended(is_outcome=True, messages=(asked, *_, answer)):
                    texts = {
                        "situation": brief(asked.text, 500),
                        "summary": brief(answer.text, 500),
                    }
                    if row := next((row for row in ended[::-1] if row["run"] == record.run), None):
                        row |= texts
                    else:
                        db.execute(outcomes.update().where(outcomes.c.run == record.run), texts)
                case builtin.RunRetried(discarded=discarded) if OUTCOME in discarded:
                    ended = [row for row in ended if row["run"] != record.run]
                    db.execute(outcomes.delete().where(outcomes.c.run == record.run))
                case builtin.KnowledgeRecalled(memories=memories):
                    where = {"run": record.run, "position": record.position}
                    recalled += [where | {"entry": memory.id} for memory in memories]
        for table, rows in ((outcomes, ended), (recalls, recalled)):
            if rows:
                db.execute(table.insert(), rows)


def runs_that_recalled(entry: str) -> sa.Select[Any]:
    return sa.select(recalls.c.run).where(recalls.c.entry == entry).distinct()
