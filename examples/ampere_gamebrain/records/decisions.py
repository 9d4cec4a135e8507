"""The game-decisions read model: each decision, and what the engine said became of it."""

from collections.abc import AsyncIterator, Sequence
from typing import Any

import sqlalchemy as sa
from pydantic_core import to_json

from ampere import Record, Runtime, Usage
from ampere.events import ModelCalled, ModelFailed, ModelReplied, ModelRetried, RunStarted
from ampere.projections import Projection
from ampere_gamebrain.contract import side_of
from ampere_gamebrain.events import (
    DECIDER,
    Decided,
    DecisionWanted,
    OutcomeReported,
    Overtaken,
    Studied,
    TurnAnnounced,
)

Row = dict[str, Any]

_PAGE = 200  # rows read at once, so that no decision waits long behind a report
_metadata = sa.MetaData()

decisions = sa.Table(
    "gamebrain_decisions",
    _metadata,
    sa.Column("position", sa.Integer, primary_key=True),
    sa.Column("id", sa.Text, index=True),
    sa.Column("run", sa.Text, index=True),
    sa.Column("game", sa.Text),
    sa.Column("side", sa.Text, index=True),
    sa.Column("turn", sa.BigInteger),
    sa.Column("traceparent", sa.Text),
    sa.Column("base", sa.Text),
    sa.Column("arrived", sa.Float),
    sa.Column("answered", sa.Float, index=True),
    sa.Column("overtaken", sa.Boolean, default=False),
    sa.Column("model", sa.Text),
    sa.Column("input_tokens", sa.Integer, default=0),
    sa.Column("output_tokens", sa.Integer, default=0),
    sa.Column("dollars", sa.Float, default=0),  # null once a price is unknown
    sa.Column("retries", sa.Integer, default=0),
    sa.Column("record", sa.JSON),
    sa.Column("repairs", sa.JSON),
    sa.Column("added", sa.JSON),
    sa.Column("wanted", sa.JSON),
    sa.Index("gamebrain_decisions_by_turn", "game", "turn"),
)
outcomes = sa.Table(
    "gamebrain_outcomes",
    _metadata,
    sa.Column("sequence", sa.Integer, primary_key=True),
    sa.Column("position", sa.Integer, index=True),
    sa.Column("traceparent", sa.Text, index=True),
    sa.Column("diverged", sa.Integer),
    sa.Column("report", sa.JSON),
)
announcements = sa.Table(
    "gamebrain_announcements",
    _metadata,
    sa.Column("position", sa.Integer, primary_key=True),
    sa.Column("game", sa.Text),
    sa.Column("turn", sa.BigInteger, index=True),
    sa.Column("run_id", sa.Text),
    sa.Column("faction_id", sa.BigInteger),
    sa.Column("expected", sa.JSON),
)
studies = sa.Table(
    "gamebrain_studies",
    _metadata,
    sa.Column("side", sa.Text),
    sa.Column("through", sa.Integer),
)

_c = decisions.c
is_answered = _c.answered.is_not(None)
_worst = sa.select(sa.func.max(outcomes.c.diverged)).where(outcomes.c.traceparent == _c.traceparent)
fate = sa.case(
    {0: "applied", 1: "diverged"}, value=_worst.scalar_subquery(), else_="unknown"
).label("fate")
_studied = sa.select(sa.func.coalesce(sa.func.max(studies.c.through), 0))
is_unstudied = _c.position > _studied.where(studies.c.side == _c.side).scalar_subquery()
WITHOUT_VIEWS = sa.select(*(c for c in _c if c.name not in ("repairs", "added", "wanted")))


class _Written(sa.types.UserDefinedType[str]):
    """JSON that is written out already, and so is neither encoded nor cast."""

    cache_ok = True


def _from_text(*columns: str) -> dict[str, Any]:
    return {name: sa.bindparam(f"{name}_text", type_=_Written()) for name in columns}


_DECIDED = ("record", "added", "repairs")
_insert = decisions.insert().values(_from_text("wanted"))
_this = decisions.update().where(_c.id == sa.bindparam("decision"))
_answer = _this.where(~_c.overtaken).values(_from_text(*_DECIDED))
_its_run = decisions.update().where(_c.run == sa.bindparam("of"))


class GameDecisions(Projection):
    metadata = _metadata
    version = 2
    handles = (
        *(DecisionWanted, Decided, Overtaken, OutcomeReported, TurnAnnounced, Studied),
        *(RunStarted, ModelCalled, ModelFailed, ModelReplied, ModelRetried),
    )

    def remove_events(self, db: sa.Connection, positions: Sequence[int]) -> bool:
        """Outcomes and announcements start no run, and so are never pruned."""
        db.execute(decisions.delete().where(_c.position.in_(positions)))
        return True

    def apply_all(self, db: sa.Connection, records: Sequence[Record]) -> None:
        """What every decision has goes in bulk, since this thread slows the next decision."""
        readable = [record for record in records if record.payload is not None]
        started = [it for it in readable if it.is_a(RunStarted) and it.agent == DECIDER]
        for statement, rows in (
            (_insert, [_asked(it) for it in readable if it.is_a(DecisionWanted)]),
            (_this, [{"decision": it.cause, "run": it.run} for it in started]),
            (_answer, [_answered(it) for it in readable if it.is_a(Decided)]),
        ):
            if rows:
                db.execute(statement, rows)
        for record in readable:
            if not record.is_a((DecisionWanted, RunStarted, Decided)):
                self.apply(db, record)

    def apply(self, db: sa.Connection, record: Record) -> None:
        match record.event:
            case ModelCalled(model=model):
                db.execute(_its_run, {"of": record.run, "model": model})
            case ModelReplied() | ModelFailed() | ModelRetried() as call:
                usage = call.usage or Usage()
                spent = _its_run.values(
                    retries=_c.retries + int(isinstance(call, ModelRetried)),
                    input_tokens=_c.input_tokens + usage.input_tokens,
                    output_tokens=_c.output_tokens + usage.output_tokens,
                    dollars=None if usage.cost is None else _c.dollars + usage.cost,
                )
                db.execute(spent, {"of": record.run})
            case OutcomeReported() as outcome:
                more = {"position": record.position, "diverged": int(outcome.diverged)}
                db.execute(outcomes.insert(), dict(outcome) | more)
            case TurnAnnounced() as turn:
                db.execute(announcements.insert(), dict(turn) | {"position": record.position})
            case Studied() as studied:
                db.execute(studies.insert(), dict(studied))


def _asked(record: Record) -> Row:
    wanted = record.expect(DecisionWanted)
    view = wanted.view
    return {
        "position": record.position,
        "id": wanted.id,
        "game": wanted.game,
        "side": side_of(view["engine"], view["faction"]),
        "turn": view["turn"],
        "traceparent": (view["trace"] or {}).get("traceparent"),
        "base": view["base"],
        "arrived": wanted.arrived.timestamp(),
        "wanted_text": (record.payload or b"").decode(),
    }


def _answered(record: Record) -> Row:
    data = record.data or {}
    return {
        "decision": data["record"]["decision_id"],
        "answered": record.time.timestamp(),
        "overtaken": record.is_a(Overtaken),
        **{f"{name}_text": to_json(data[name]).decode() for name in _DECIDED},
    }


async def scan(runtime: Runtime, query: sa.Select[Any]) -> AsyncIterator[Row]:
    """Every answered decision that the query selects, oldest first. It must select `position`."""
    after, query = 0, query.where(is_answered).order_by(_c.position).limit(_PAGE)
    while rows := await runtime.query(GameDecisions, query.where(_c.position > after)):
        after = rows[-1]["position"]
        for row in rows:
            yield row


def of_game(game: str | None) -> sa.ColumnElement[bool]:
    return sa.true() if game is None else _c.game == game


def as_line(row: Row) -> Row:
    """The record as the JSONL log has it."""
    record: Row = row["record"]
    was_asked = record["tier"] in ("llm", "person", "deferred") or record["degraded"]
    return record | {
        "model": row["model"] or (record["brain"] if was_asked else None),
        "tokens": {"input": row["input_tokens"], "output": row["output_tokens"], "cached": None},
        "cost_usd": row["dollars"],
        "transient_retries": row["retries"],
        "latency_ms": round(1000 * (row["answered"] - row["arrived"]), 1),
    }


def as_view(row: Row) -> Row:
    """The view that the brain saw."""
    view: Row = row["wanted"]["view"] | row["added"]
    return view


def played(row: Row) -> str | None:
    """The action that the engine went on to play, as far as is known."""
    record = row["record"]
    sent = record["chosen"][0]["action_id"] if record["chosen"] else record["native_choice"]
    return None if row["fate"] == "diverged" else str(sent) if sent else None
