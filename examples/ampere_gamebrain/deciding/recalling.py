"""Gathers what is known and what was planned, for one faction on one turn."""

import asyncio
import logging
import time
from dataclasses import dataclass, field

from pydantic import BaseModel

from ampere import AmpereError
from ampere_gamebrain import directives
from ampere_gamebrain.contract import WorldView, side_of
from ampere_gamebrain.deciding.briefing import Briefing, Extras, fact_ids
from ampere_gamebrain.deciding.services import BrainServices
from ampere_gamebrain.knowledge.grounding import Grounding, ground
from ampere_gamebrain.records.ahead import Ahead
from ampere_gamebrain.standing import Entry

_GROUNDING_SECONDS = 0.5


class Recalled(BaseModel):
    grounding: Grounding = Grounding(absent=True)
    ahead: Ahead = Ahead()


@dataclass
class Prepared:
    """An answer given ahead, if one fits, and those that failed."""

    entry: Entry | None = None
    is_planned: bool = False
    missed: dict[str, str] = field(default_factory=dict)
    retired: dict[str, str] = field(default_factory=dict)


async def recall(services: BrainServices, view: WorldView) -> Recalled:
    grounding, ahead = await _ground(services, view), await services.lookahead.of(view)
    given = [it for it in services.plan if it.horizon_turn is None or it.horizon_turn >= view.turn]
    ahead.directives = list({it.id: it for it in [*given, *ahead.directives]}.values())
    return Recalled(grounding=grounding, ahead=ahead)


async def _ground(services: BrainServices, view: WorldView) -> Grounding:
    began = time.perf_counter()
    try:
        async with asyncio.timeout(_GROUNDING_SECONDS):
            shared = await services.library.shelf(None, view.turn)
            own = await services.library.shelf(side_of(view.engine, view.faction), view.turn)
        native = _native_label(view) if services.settings.follow_tactics else None
        found = ground(view, [shared, own], services.settings.token_budget, native)
    except (AmpereError, TimeoutError) as error:
        logging.getLogger("ampere").warning("deciding without facts: %s", str(error) or "too slow")
        found = Grounding(degraded=True)
    found.latency_ms = round(1000 * (time.perf_counter() - began), 2)
    return found


def _native_label(view: WorldView) -> str | None:
    seen = Briefing.of(view)
    return seen.native and seen.offered[seen.native].action


def brief(view: WorldView, recalled: Recalled) -> Briefing:
    known = recalled.grounding
    grounding = [*(view.grounding or ()), *known.lines]
    shown = directives.walk(recalled.ahead.directives, view, set(fact_ids(grounding)))
    intents = [
        intent.model_dump(exclude_none=True)
        | {"triggers": [dict(it) | {"holds": it.holds(view.metrics)} for it in intent.triggers]}
        for intent in recalled.ahead.intents
    ]
    return Briefing.of(
        view,
        grounding=grounding or view.grounding,
        directives=shown or None,
        tradeoffs=directives.tradeoffs(shown, view) or None,
        ampere=Extras(suggestions=known.suggestions, policies=known.policies, intents=intents),
    )


def prepared(view: Briefing, ahead: Ahead) -> Prepared:
    found = Prepared()
    for entry in ahead.planned:
        if entry.action_id in view.offered:
            found.entry, found.is_planned = entry, True
            return found
        found.missed[entry.slot] = f"the planned {entry.action_id} is not offered"
    for answer in ahead.queued:
        failed = [f"it needs {it}" for it in answer.predicates if not it.holds(view.metrics)]
        failed += ["it is not offered"] * (answer.action_id not in view.offered)
        if not failed:
            found.entry = answer
            break
        found.retired[answer.slot] = f"the standing answer {answer.action_id} retired: {failed[0]}"
    return found
