"""What the router has learned from its decisions: experience, reflexes, and how well it judges."""

from collections import Counter, defaultdict
from datetime import UTC, datetime, timedelta
from statistics import fmean
from typing import Any

import sqlalchemy as sa

from ampere import Record, Runtime
from ampere.projections import Projection
from ampere_amplifier.events import Routed

REFLEX_ENOUGH = 0.85
HITS_BEFORE_RECHECK = 50
CORRECT_ABOVE = {"reflex": 0.5, "local": 0.4, "cloud": 0.3}

_WORTH_KEEPING = 0.6
_SMOOTHING = 0.05
_KEPT = 10_000
_FEWEST_TO_CALIBRATE = 10

_metadata = sa.MetaData()
experience = sa.Table(
    "amplifier_experience",
    _metadata,
    sa.Column("task", sa.Text, primary_key=True),
    sa.Column("size", sa.Integer, primary_key=True),
    sa.Column("sightings", sa.Integer),
    sa.Column("outcomes", sa.Integer),
    sa.Column("average", sa.Float),
)
reflexes = sa.Table(
    "amplifier_reflexes",
    _metadata,
    sa.Column("question", sa.Text, primary_key=True),
    sa.Column("answer", sa.Text),
    sa.Column("quality", sa.Float),
    sa.Column("confidence", sa.Float),
    sa.Column("hits", sa.Integer),
)
_decisions = sa.Table(
    "amplifier_decisions",
    _metadata,
    sa.Column("number", sa.Integer, primary_key=True),
    *(sa.Column(name, sa.Text) for name in ("state", "target")),
    *(sa.Column(n, sa.Float) for n in ("time", "confidence", "quality", "local_quality", "cost")),
)


class Boundaries(Projection):
    metadata = _metadata
    handles = (Routed,)

    def apply(self, db: sa.Connection, record: Record) -> None:
        routed = record.expect(Routed)
        row = routed.model_dump(include={*_decisions.c.keys()}) | {"time": record.time.timestamp()}
        number = db.scalar(_decisions.insert().returning(_decisions.c.number), row)
        db.execute(_decisions.delete().where(_decisions.c.number <= number - _KEPT))
        _gain_experience(db, routed)
        if routed.question:
            _train_reflex(db, routed)


def _gain_experience(db: sa.Connection, routed: Routed) -> None:
    this = (experience.c.task == routed.task) & (experience.c.size == routed.size)
    old = db.execute(experience.delete().where(this).returning(experience)).first()
    sightings, outcomes, average = (old.sightings, old.outcomes, old.average) if old else (0, 0, 0)
    if routed.local_quality is not None:
        outcomes += 1
        average += max(_SMOOTHING, 1 / outcomes) * (routed.local_quality - average)
    db.execute(
        experience.insert().values((routed.task, routed.size, sightings + 1, outcomes, average))
    )


def _train_reflex(db: sa.Connection, routed: Routed) -> None:
    """Each good answer to a question closes a quarter of the gap, so four make a reflex."""
    this = reflexes.c.question == routed.question
    old = db.execute(reflexes.select().where(this)).first()
    is_good, best = (
        routed.quality > _WORTH_KEEPING,
        {"answer": routed.answer, "quality": routed.quality},
    )
    if old is None:
        if is_good:
            first = {"question": routed.question, "confidence": 0.56 + 0.15 * routed.quality}
            db.execute(reflexes.insert(), first | best | {"hits": 0})
    elif routed.target == "reflex":
        db.execute(reflexes.update().where(this), {"hits": old.hits + 1})
    else:
        sure = old.confidence + 0.25 * (1 - old.confidence) if is_good else 0.9 * old.confidence
        changes = {"confidence": min(0.95, max(0.05, sure)), "hits": 0}
        db.execute(
            reflexes.update().where(this), changes | (best if routed.quality > old.quality else {})
        )


async def report(runtime: Runtime) -> dict[str, Any]:
    rows, now = await runtime.query(Boundaries, _decisions.select()), datetime.now(UTC)
    ready = sa.select(sa.func.count().label("n")).where(reflexes.c.confidence >= REFLEX_ENOUGH)
    return {
        **{
            name: _summary([r for r in rows if r["time"] >= (now - timedelta(hours=h)).timestamp()])
            for name, h in (("hour", 1), ("day", 24))
        },
        "reflexes": (await runtime.query(Boundaries, ready))[0]["n"],
        "calibration_error": _calibration_error(rows),
    }


def _summary(rows: list[dict[str, Any]]) -> dict[str, Any]:
    correct = [row["quality"] > CORRECT_ABOVE[row["target"]] for row in rows]
    costs = [row["cost"] for row in rows]
    return {
        "decisions": len(rows),
        "states": Counter(row["state"] for row in rows),
        "targets": Counter(row["target"] for row in rows),
        "escalated": sum(r["target"] == "cloud" and r["local_quality"] is not None for r in rows),
        "accuracy": round(fmean(correct), 3) if rows else None,
        "dollars": None if None in costs else round(sum(costs), 6),
    }


def _calibration_error(rows: list[dict[str, Any]]) -> float | None:
    """How far confidence is from the local model's rate of success, over ten bins."""
    tried = [row for row in rows if row["local_quality"] is not None]
    gaps: dict[int, float] = defaultdict(float)
    for row in tried:
        succeeded = row["local_quality"] > CORRECT_ABOVE["local"]
        gaps[min(9, int(10 * row["confidence"]))] += row["confidence"] - succeeded
    is_enough = len(tried) >= _FEWEST_TO_CALIBRATE
    return round(sum(map(abs, gaps.values())) / len(tried), 3) if is_enough else None
