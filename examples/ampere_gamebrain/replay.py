"""Decides recorded views again with the scripted brain, to see what today's code would do."""

from collections.abc import AsyncIterator, Sequence
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from ampere import Runtime
from ampere.config import reading
from ampere_gamebrain.deciding import scripted
from ampere_gamebrain.deciding.briefing import Briefing
from ampere_gamebrain.deciding.judging import Judge, Ruling
from ampere_gamebrain.records.decisions import Row, as_line, as_view, decisions, of_game, scan
from ampere_gamebrain.records.lines import Line, stored_view
from ampere_gamebrain.settings import Settings

Recorded = AsyncIterator[tuple[Line, Briefing | None]]


async def from_files(lines: Sequence[Line], store: Path) -> Recorded:
    for line in lines:
        view = None
        if path := stored_view(store, line.world_view_hash):
            with reading(path) as text:
                view = Briefing.model_validate_json(text)
        yield line, view


async def from_log(runtime: Runtime, game: str | None) -> Recorded:
    async for row in scan(runtime, decisions.select().where(of_game(game))):
        yield Line.model_validate(as_line(row)), Briefing.model_validate(as_view(row))


async def replay(recorded: Recorded, settings: Settings) -> Row:
    async def now() -> datetime:
        return datetime.now(UTC)

    judge = Judge(settings.guard, settings.repair_attempts, now)
    count = dict.fromkeys(("decisions", "replayed", "matched", "new_degradations"), 0)
    before, after = set(), set()
    async for line, view in recorded:
        count["decisions"] += 1
        before.add(line.surface_id)
        if view is None:
            continue
        ruling = Ruling(view)
        if settings.is_on(view.surface_id):
            await judge.hear(ruling, partial(scripted.answer, settings.guard))
        then, today = ([it.action_id for it in c] for c in (line.chosen, ruling.orders.choices))
        after.add(view.surface_id)
        count["replayed"] += 1
        count["matched"] += then == today
        count["new_degradations"] += ruling.orders.degraded and not line.degraded
    return count | {
        "diverged": count["replayed"] - count["matched"],
        "missing_inputs": count["decisions"] - count["replayed"],
        "deterministic": 0 < count["replayed"] == count["matched"],
        "consistent": bool(count["replayed"]) and before == after and not count["new_degradations"],
        "surfaces_lost": sorted(filter(None, before - after)),
        "surfaces_gained": sorted(filter(None, after - before)),
    }
