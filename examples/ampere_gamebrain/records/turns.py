"""How a turn's decisions stand, and what the engine has reported of them."""

from collections import Counter
from typing import Any

import sqlalchemy as sa

from ampere import Runtime
from ampere_gamebrain.records.decisions import (
    GameDecisions,
    Row,
    announcements,
    decisions,
    fate,
    outcomes,
)

_STAGES = ("expected", "raised", "answered", "applied", "diverged")
_IDENTITY = ("surface_id", "faction_id", "base_id", "base")


async def turn_report(runtime: Runtime, game: str, turn: int | None, faction_id: int | None) -> Row:
    """Of the latest turn, unless one is given."""
    turn = await _latest_turn(runtime, game) if turn is None else turn
    seen = [decisions.c.wanted["view", name].label(name) for name in _IDENTITY]
    raised, heard = [
        await runtime.query(
            GameDecisions,
            query.where(table.c.game == game, table.c.turn == turn).order_by(table.c.position),
        )
        for table, query in (
            (decisions, sa.select(*seen, *decisions.c["id", "traceparent", "record"], fate)),
            (announcements, announcements.select()),
        )
    ]
    latest = [*{row["faction_id"]: row for row in heard}.values()]
    slots = [
        {"faction_id": row["faction_id"], **expected, "status": "expected"}
        for row in latest
        for expected in row["expected"]
    ]
    for row in raised:
        if (slot := next((slot for slot in slots if _is_for(slot, row)), None)) is None:
            slots.append(slot := {})
        slot |= _standing(row)
    if faction_id is not None:
        slots = [slot for slot in slots if slot["faction_id"] == faction_id]
        latest = [row for row in latest if row["faction_id"] in (None, faction_id)]
    counts = Counter(slot["status"] for slot in slots)
    return {
        "turn": turn,
        **{name: latest[-1][name] if latest else None for name in ("run_id", "faction_id")},
        "announced": bool(latest),
        "decisions": slots,
        "counts": {stage: counts[stage] for stage in _STAGES},
        "unraised": [slot for slot in slots if slot["status"] == "expected"],
    }


async def _latest_turn(runtime: Runtime, game: str) -> int | None:
    both = sa.union_all(
        *(
            sa.select(*t.c["position", "turn"]).where(t.c.game == game)
            for t in (decisions, announcements)
        )
    )
    rows = await runtime.query(GameDecisions, both.order_by(sa.desc("position")).limit(1))
    return rows[0]["turn"] if rows else None


def _is_for(slot: Row, decision: Row) -> bool:
    base = "base" if slot.get("base_id") is None and slot.get("base") else "base_id"
    same_place = all(slot.get(name) == decision[name] for name in ("surface_id", base))
    return same_place and slot["faction_id"] in (None, decision["faction_id"])


def _standing(row: Row) -> Row:
    record = row["record"] or {}
    reached = "answered" if record else "raised"
    return {name: row[name] for name in (*_IDENTITY, "traceparent")} | {
        "status": reached if row["fate"] == "unknown" else row["fate"],
        "tier": record.get("tier"),
        "chosen": [choice["action_id"] for choice in record.get("chosen", ())],
    }


async def sequence_at(runtime: Runtime, position: int) -> int:
    query = sa.select(outcomes.c.sequence).where(outcomes.c.position == position)
    return int((await runtime.query(GameDecisions, query))[0]["sequence"])


async def outcome_of(runtime: Runtime, traceparent: str) -> Row:
    rows = await _reports(runtime, outcomes.c.traceparent == traceparent, None)
    worst = "diverged" if any(row["event"] == "divergence" for row in rows) else "applied"
    return {"traceparent": traceparent, "status": worst if rows else "unknown", "outcomes": rows}


async def outcomes_after(runtime: Runtime, cursor: int, limit: int) -> Row:
    rows = await _reports(runtime, outcomes.c.sequence > cursor, limit)
    traces = sa.func.count(outcomes.c.traceparent.distinct())
    totals = sa.select(
        traces.label("decisions"),
        traces.filter(outcomes.c.diverged == 1).label("diverged"),
        sa.func.count().label("reports"),
    )
    (stats,) = await runtime.query(GameDecisions, totals)
    stats["applied"] = stats["decisions"] - stats["diverged"]
    return {"cursor": rows[-1]["sequence"] if rows else cursor, "outcomes": rows, "stats": stats}


async def _reports(runtime: Runtime, which: Any, limit: int | None) -> list[Row]:
    query = outcomes.select().where(which).order_by(outcomes.c.sequence).limit(limit)
    rows = await runtime.query(GameDecisions, query)
    return [row["report"] | {"sequence": row["sequence"]} for row in rows]
