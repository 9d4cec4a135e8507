"""Two read models: the thought stream, and the supervisor's scores with its standing."""

from dataclasses import asdict, astuple
from typing import Any

import sqlalchemy as sa
from pydantic import TypeAdapter

from ampere import Context, Record, Runtime
from ampere.projections import Projection
from ampere_amplifier.conditions import Conditions, Standing
from ampere_amplifier.events import Began, Reviewed, Thought
from ampere_amplifier.scoring import WINDOW, score

thoughts = sa.Table(
    "amplifier_thoughts",
    sa.MetaData(),
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("time", sa.Text),
    sa.Column("run", sa.Text),
    sa.Column("text", sa.Text),
    sa.Column("model", sa.Text),
    sa.Column("target", sa.Text),
    sa.Column("scores", sa.JSON),
)
_subject = sa.Table(
    "amplifier_subject",
    thoughts.metadata,
    sa.Column("since", sa.Integer),  # the number of the last thought on another
)
_EARLIER = sa.select(thoughts.c.text).order_by(thoughts.c.number.desc()).limit(WINDOW)
_EARLIER = _EARLIER.where(thoughts.c.number > sa.select(_subject.c.since).scalar_subquery())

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

LAST_NUMBER = sa.select(sa.func.max(thoughts.c.number).label("last"))

_STANDINGS = TypeAdapter(Standing)


class ThoughtStream(Projection):
    """Each thought is scored as it comes, after those before it on its subject."""

    metadata = thoughts.metadata
    handles = (Began, Thought)
    version = 2

    def apply(self, db: sa.Connection, record: Record) -> None:
        if isinstance(event := record.event, Began):
            db.execute(_subject.delete())
            db.execute(_subject.insert(), {"since": event.standing.subject_since})
            return
        said = record.expect(Thought).model_dump(include={"number", "text", "model", "target"})
        scores = score(said["text"], db.scalars(_EARLIER).all())
        db.execute(thoughts.insert(), said | _where(record) | {"scores": astuple(scores)})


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


async def read_next(reader: Context[Any] | Runtime) -> tuple[int, Conditions]:
    """The next thought's number, and what it is to be thought under."""
    now = (await read_standing(reader)).conditions
    return ((await reader.query(ThoughtStream, LAST_NUMBER))[0]["last"] or 0) + 1, now
