"""Turns a ruling into the event that ends a decision."""

import re
from typing import Any

from ampere_gamebrain import directives
from ampere_gamebrain.contract import SCHEMA_VERSION, WorldView, hash_of, repair_views
from ampere_gamebrain.deciding.briefing import ADDED, Briefing
from ampere_gamebrain.deciding.judging import Ruling
from ampere_gamebrain.deciding.recalling import Prepared, Recalled
from ampere_gamebrain.events import (
    Decided,
    DecisionRecord,
    DecisionWanted,
    KnowledgeUse,
    Overtaken,
    PlanUse,
)
from ampere_gamebrain.fairness import with_ledger
from ampere_gamebrain.knowledge.grounding import Grounding

_TRACEPARENT = re.compile(r"[0-9a-f]{2}-([0-9a-f]{32})-.*")


def conclude(
    wanted: DecisionWanted, ruling: Ruling, recalled: Recalled, prepared: Prepared
) -> Decided:
    view, (plan, issued) = ruling.view, _plan_use(ruling, recalled)
    orders = ruling.orders.model_copy(update={"directives": issued})
    added = view.model_dump(mode="json", include=ADDED)
    seen = wanted.view | added
    traceparent = _TRACEPARENT.fullmatch((view.trace and view.trace.traceparent) or "")
    named = ("turn", "year", "faction", "faction_id", "base_id", "engine", "surface_id", "scope")
    record = DecisionRecord(
        **{name: getattr(view, name) for name in named},
        schema_version=SCHEMA_VERSION,
        decision_id=wanted.id,
        trace_id=traceparent[1] if traceparent else None,
        game_id=wanted.game,
        brain=wanted.brain,
        tier=ruling.tier,
        world_view_hash=hash_of(seen),
        action_space_size=len(view.action_space),
        chosen=orders.choices,
        native_choice=view.native,
        reason=orders.choices[0].reason if orders.choices else orders.notes,
        degraded=orders.degraded,
        degrade_reason=ruling.failure,
        fairness_profile=[it.id for it in view.fairness.handicaps] if view.fairness else [],
        redacted_deltas=wanted.redacted_deltas,
        fog_enforced=wanted.fog_enforced,
        adherence_violations=ruling.unoffered,
        repeated_actions=ruling.repeated,
        repairs=len(ruling.repairs),
        repair_inputs=[hash_of(again) for again in repair_views(seen, ruling.repairs)],
        knowledge=_knowledge_use(ruling, recalled, prepared),
        plan=plan,
    )
    return Decided(
        orders=orders,
        record=record,
        added=added,
        repairs=ruling.repairs,
        missed=prepared.missed,
        retired=prepared.retired,
    )


def overtaken(wanted: DecisionWanted, view: WorldView, why: str) -> Overtaken:
    """The engine's own choice, worked out with no waiting."""
    ruling = Ruling(Briefing.of(view, fairness=with_ledger(view.fairness)))
    if wanted.is_on:
        ruling.degrade(why)
    recalled = Recalled(grounding=Grounding(degraded=True))
    return Overtaken(**dict(conclude(wanted, ruling, recalled, Prepared())))


def _knowledge_use(ruling: Ruling, recalled: Recalled, prepared: Prepared) -> KnowledgeUse:
    view, cited, found = ruling.view, dict.fromkeys(ruling.orders.cited), ruling.found
    facts, is_guarded = view.facts, ruling.guard_ms is not None
    return KnowledgeUse(
        quipu_hits=len(facts),
        quipu_facts=facts,
        quipu_cited=[name for name in facts if name in cited],
        quipu_absent=recalled.grounding.absent,
        quipu_degraded=recalled.grounding.degraded,
        quipu_latency_ms=recalled.grounding.latency_ms,
        hank_verdict=("deny" if found.stripped else "allow") if is_guarded else None,
        hank_absent=not is_guarded,
        hank_degraded=found.degraded,
        hank_latency_ms=round(ruling.guard_ms or 0, 2),
        plan_cited=sorted({*view.entities} & cited.keys() - {*facts}),
        stripped=list(dict.fromkeys(found.stripped)),
        advisories=list(
            dict.fromkeys(
                [*prepared.missed.values(), *prepared.retired.values(), *found.advisories]
            )
        ),
    )


def _plan_use(ruling: Ruling, recalled: Recalled) -> tuple[PlanUse, list[dict[str, Any]]]:
    view, orders = ruling.view, ruling.orders
    issued, rejected = {}, []
    for asked in orders.directives:
        try:
            directive = directives.issue(asked, view)
            issued[directive.id] = directive.model_dump(mode="json")
        except ValueError as error:
            rejected.append(f"{str(asked.get('id'))[:100]}: {error}")
    shown = {it.directive.id: it for it in view.directives or ()}
    chosen = {choice.action_id for choice in orders.choices}
    use = PlanUse(
        in_force=list(shown),
        followed=[name for name in shown if name in orders.followed],
        overrode=[name for name in shown if name in orders.overrode],
        unmeasurable=[name for name, it in shown.items() if it.satisfied is None],
        unsatisfied=[name for name, it in shown.items() if it.satisfied is False],
        entities_cited=sorted({*view.entities} & {*orders.cited}),
        issued=list(issued),
        rejected=rejected,
        conflicts=[
            f"{it.action_id}:{it.directive_id}"
            for it in view.tradeoffs or ()
            if it.would_violate and it.action_id in chosen
        ],
        not_shown=[it.id for it in recalled.ahead.directives if it.id not in shown],
        plan_absent=not recalled.ahead.directives,
    )
    return use, list(issued.values())
