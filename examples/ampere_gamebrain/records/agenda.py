"""The read model of what each faction has settled ahead: directives, plans and standing answers.

A row holds from the turn in which it was made. A faction that goes back before that turn, in a
new game or a reloaded one, loses it, and so does a number that passes to another faction.
"""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel

from ampere import Record, Runtime
from ampere.projections import Projection
from ampere_gamebrain.contract import side_of
from ampere_gamebrain.events import (
    AnswerQueued,
    CommandsAnswered,
    Decided,
    Overtaken,
    TurnAnnounced,
    TurnPlanned,
)
from ampere_gamebrain.standing import Seat

_metadata = sa.MetaData()

agenda = sa.Table(
    "gamebrain_agenda",
    _metadata,
    sa.Column("owner", sa.Text, primary_key=True),  # a side, or a faction's number
    sa.Column("kind", sa.Text, primary_key=True),
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("side", sa.Text),  # that had the number, if known
    sa.Column("since", sa.BigInteger),
    sa.Column("until", sa.BigInteger),
    sa.Column("data", sa.JSON),
    sa.Column("failure", sa.Text),
    sa.Column("decision", sa.Text),  # that made it
    sa.Column("position", sa.BigInteger, index=True),  # of that decision
)

_c = agenda.c
_drop = agenda.delete().where(*(key == sa.bindparam(key.name) for key in agenda.primary_key))
_turn, _side = sa.bindparam("turn", type_=sa.BigInteger), sa.bindparam("whose", type_=sa.Text)
_theirs = (_c.owner == _side) | (_c.owner == sa.bindparam("number"))
_drop_expired = agenda.delete().where(_theirs, _c.until < _turn)
_void = (
    agenda.update()
    .where(_theirs, _c.failure.is_(None), (_c.since > _turn) | (_c.side != _side))
    .values(failure="it was made in another game")
)


def _put(db: sa.Connection, row: dict[str, Any]) -> None:
    db.execute(_drop, {key.name: row[key.name] for key in agenda.primary_key})
    db.execute(agenda.insert(), row)


class Agenda(Projection):
    metadata = _metadata
    handles = (Decided, Overtaken, AnswerQueued, TurnPlanned, TurnAnnounced, CommandsAnswered)
    version = 2

    def remove_events(self, db: sa.Connection, positions: Sequence[int]) -> bool:
        """Pruning takes only decisions, since the other events start no run."""
        db.execute(agenda.delete().where(_c.position.in_(positions)))
        return True

    def apply_all(self, db: sa.Connection, records: Sequence[Record]) -> None:
        """Of a faction's decisions in one turn, most change nothing."""
        turns: dict[tuple[str, int | None], int] = {}
        for record in (record for record in records if record.payload is not None):
            if isinstance(event := record.event, Decided):
                it = event.record
                whose = side_of(it.engine, it.faction), it.faction_id
                if turns.get(whose) == it.turn and not has_bearing(event):
                    continue
                turns[whose] = it.turn
            self.apply(db, record)

    def apply(self, db: sa.Connection, record: Record) -> None:
        match record.event:
            case Decided() as decided:
                _on_decision(db, decided, record.position)
            case TurnAnnounced(turn=turn):
                db.execute(agenda.delete().where(_c.kind == "deferral", _c.until < turn))
            case AnswerQueued(answer=it, seat=seat):
                _settle(db, (it.faction_id, "queued", it.slot), seat, it.until_turn, it)
            case TurnPlanned(plan=plan, seat=seat):
                earlier = _rows(str(plan.faction_id), "planned") & (_c.until == plan.turn)
                db.execute(agenda.delete().where(earlier))
                seat = seat if seat.turn <= plan.turn else Seat(turn=plan.turn)
                for entry in plan.entries:
                    key = plan.faction_id, "planned", f"{plan.turn}/{entry.slot}"
                    _settle(db, key, seat, plan.turn, entry)
            case CommandsAnswered(built=built, intents=intents):
                base = _c.data["base_id"].as_integer()
                db.execute(agenda.delete().where(_c.kind == "deferral", base.in_(built)))
                for at, (intent, seat) in enumerate(intents):
                    unit = f"{record.position}.{at}" if intent.unit_id is None else intent.unit_id
                    key = intent.faction_id, "intent", str(unit)
                    _settle(db, key, seat, intent.until_turn, intent)


def has_bearing(decided: Decided) -> bool:
    """Whether it does more to the agenda than tell the time."""
    is_special = isinstance(decided, Overtaken) or decided.record.tier == "deferred"
    has_set = decided.orders.directives or decided.orders.policy
    return bool(is_special or has_set or decided.missed or decided.retired)


def _rows(owner: str, kind: str) -> sa.ColumnElement[bool]:
    return (_c.owner == owner) & (_c.kind == kind)


def _settle(
    db: sa.Connection, key: tuple[int, str, str], seat: Seat, until: int | None, data: BaseModel
) -> None:
    row = dict(zip(("owner", "kind", "name"), map(str, key), strict=True))
    span = {"side": seat.side, "since": seat.turn, "until": until}
    _put(db, row | span | {"data": data.model_dump(mode="json")})


def _on_decision(db: sa.Connection, decided: Decided, position: int) -> None:
    it = decided.record
    side, number = side_of(it.engine, it.faction), str(it.faction_id)

    def put(kind: str, name: str, until: int | None, data: object) -> None:
        row = {"owner": side, "kind": kind, "name": name, "until": until, "data": data}
        _put(db, row | {"since": it.turn, "decision": it.decision_id, "position": position})

    if isinstance(decided, Overtaken):  # its run may have finished too late, and issued some
        db.execute(agenda.delete().where(_c.decision == it.decision_id))
    for statement in _drop_expired, _void:
        db.execute(statement, {"whose": side, "number": number, "turn": it.turn})
    for directive in decided.orders.directives:
        put("directive", directive["id"], directive["horizon_turn"], directive)
    if policy := decided.orders.policy:
        put("policy", it.game_id, it.turn, policy.model_dump())
    if it.tier == "deferred":
        named = {"decision_id", "surface_id", "faction", "faction_id", "base_id", "turn", "reason"}
        put("deferral", f"{it.surface_id}@{it.base_id}", it.turn, it.model_dump(include=named))
    missed = {f"{it.turn}/{slot}": why for slot, why in decided.missed.items()}
    for kind, failures in (("planned", missed), ("queued", decided.retired)):
        for name, why in failures.items():
            failed = agenda.update().where(_rows(number, kind), _c.name == name)
            db.execute(failed.values(failure=why))


async def listed(runtime: Runtime, kind: str) -> list[dict[str, Any]]:
    query = agenda.select().where(_c.kind == kind).order_by(_c.owner, _c.until, _c.name)
    return await runtime.query(Agenda, query)
