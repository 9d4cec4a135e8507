"""Two read models: the thought stream, and the supervisor's scores with its standing."""

from dataclasses import asdict
from typing import Any

import sqlalchemy as sa
from pydantic import TypeAdapter

from ampere import Context, Record, Runtime
from ampere.projections import Projection
from ampere_amplifier.conditions import Standing
from ampere_amplifier.events import Began, Reviewed, Thought

thoughts = sa.Table(
    "amplifier_thoughts",
    sa.MetaData(),
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("time", sa.Text),
    sa.Column("run", sa.Text),
    sa.Column("text", sa.Text),
    sa.Column("model", sa.Text),
    sa.Column("target", sa.Text),
)

_supervision = sa.MetaData()
reviews = sa.Table(
    "amplifier_reviews",
    _supervision,
    sa.Column("position", sa.Integer, primary_key=True),
    sa.Column("time", sa.Text),
    sa.Column("run", sa.Text),
    sa.Column("through", sa.Integer),  # the last thought that it scored
    sa.Column("trust", sa.Float),
    sa.Column("scores", sa.JSON),
    sa.Column("thoughts", sa.JSON),
    sa.Column("changes", sa.JSON),
    sa.Column("reason", sa.Text),
)
_standing = sa.Table("amplifier_standing", _supervision, sa.Column("latest", sa.JSON))

_STANDINGS = TypeAdapter(Standing)


class ThoughtStream(Projection):
    metadata = thoughts.metadata
    handles = (Thought,)

    def apply(self, db: sa.Connection, record: Record) -> None:
        said = record.expect(Thought).model_dump(include={"number", "text", "model", "target"})
        db.execute(thoughts.insert(), said | _where(record))


class SupervisorScores(Projection):
    metadata = _supervision
    handles = (Began, Reviewed)

    def apply(self, db: sa.Connection, record: Record) -> None:
        event = record.event
        assert isinstance(event, Began | Reviewed)
        db.execute(_standing.delete())
        db.execute(_standing.insert(), {"latest": asdict(event.standing)})
        if isinstance(event, Reviewed):
            found = event.model_dump(include={"scores", "thoughts", "changes", "reason"})
            state = {"through": event.standing.reviewed, "trust": event.standing.trust}
            db.execute(
                reviews.insert(), found | state | _where(record) | {"position": record.position}
            )


def _where(record: Record) -> dict[str, Any]:
    return {"time": record.time.isoformat(), "run": record.run}


async def read_standing(reader: Context[Any] | Runtime) -> Standing:
    rows = await reader.query(SupervisorScores, _standing.select())
    return _STANDINGS.validate_python(rows[0]["latest"] if rows else {})
