"""Every mind on the log, and how it stands."""

from collections.abc import Mapping
from typing import Any

from ampere import Runtime
from ampere_meditator.chronicle import Chronicle, State, minds

Row = dict[str, Any]


async def roster(runtime: Runtime[Any], woken: Mapping[str, Row]) -> list[Row]:
    """`woken` has what the Studio knows of those that it has woken itself."""
    stored = await runtime.query(Chronicle, minds.select().order_by(minds.c.mind))
    spend, rows = await runtime.spend(), []
    for mind, state in ((row["mind"], State.model_validate_json(row["state"])) for row in stored):
        if not state.life:  # a sub-agent, which has no home of its own
            continue
        its = [row for row in spend if row.agent.partition(":")[0] == mind]
        row: Row = {"mind": mind, "energy": None, "address": None, "error": None}
        row |= woken.get(mind, {})
        # A member's own figure has its estimates, but nothing that was spent since it last looked.
        row["spent"] = max(row.get("spent", 0), sum(it.dollars for it in its))
        row |= {name: sum(getattr(it, name) for it in its) for name in ("calls", "unpriced")}
        if not row.pop("is_ours", False):
            row["state"] = _state_of(runtime, mind, state)
        rows.append(row)
    return rows


def _state_of(runtime: Runtime[Any], mind: str, state: State) -> str:
    if state.retired or not state.awake:
        return "retired" if state.retired else "asleep"
    with runtime.lock(f"mind {mind}") as is_free:
        return "crashed" if is_free else "awake elsewhere"
