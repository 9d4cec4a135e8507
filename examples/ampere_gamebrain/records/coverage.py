"""Who really decided, and how fairly."""

from collections.abc import Sequence

from ampere import Runtime
from ampere_gamebrain.fairness import is_structural
from ampere_gamebrain.records.decisions import WITHOUT_VIEWS, Row, as_line, of_game, scan
from ampere_gamebrain.records.lines import Line
from ampere_gamebrain.surfaces import SURFACES


async def lines_of(runtime: Runtime, game: str | None) -> list[Line]:
    query = WITHOUT_VIEWS.where(of_game(game))
    return [Line.model_validate(as_line(row)) async for row in scan(runtime, query)]


def summarise(lines: Sequence[Line]) -> Row:
    """A fallback is never a model's decision, whatever tier another program's log gives it."""
    degraded = sum(line.degraded for line in lines)
    by_brain = sum(line.tier == "llm" and not line.degraded for line in lines)
    fired = {line.surface_id for line in lines if line.surface_id}
    handicaps = sorted({name for line in lines for name in line.fairness_profile})
    # A call that was given up on has no known price, and must not hide what the rest cost.
    costs = [line.cost_usd for line in lines if line.cost_usd is not None or not line.degraded]
    return {
        "decisions": len(lines),
        "surfaces_fired": len(fired & SURFACES.keys()),
        "surfaces_known": len(SURFACES),
        "llm_decisions": by_brain,
        "deterministic_decisions": len(lines) - by_brain,
        "degraded_decisions": degraded,
        "degrade_rate": round(degraded / (by_brain + degraded or 1), 4),
        "adherence_violations": sum(line.adherence_violations for line in lines),
        "repeated_actions": sum(line.repeated_actions for line in lines),
        "unknown_surface_ids": sorted(fired - SURFACES.keys()),
        "missing_surface_id": sum(not line.surface_id for line in lines),
        "handicaps": handicaps,
        "structural_handicaps": list(filter(is_structural, handicaps)),
        "fair_play": not handicaps,
        "redacted_deltas": sum(line.redacted_deltas for line in lines),
        "fog_enforced": bool(lines) and all(line.fog_enforced for line in lines),
        "brain": {
            "malformed": sum("no valid output" in (it.degrade_reason or "") for it in lines),
            "transient_retries": sum(line.transient_retries for line in lines),
            "cost_usd": None if None in costs else round(sum(filter(None, costs)), 6),
        },
    }
