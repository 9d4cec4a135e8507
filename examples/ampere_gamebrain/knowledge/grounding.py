"""Picks the facts that bear on one decision."""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate

from pydantic import BaseModel

from ampere_gamebrain.contract import WorldView
from ampere_gamebrain.knowledge.facts import Fact, Policy
from ampere_gamebrain.knowledge.library import Index, for_engine, tags_of
from ampere_gamebrain.knowledge.patterns import edge_of

_MOST_LABELS = 64
_CHARACTERS_A_TOKEN = 3.5
_STANDARD_ERRORS = 2  # by which a tactic must beat the native choice
_ORDER = ("rule", "design", "build_order", "tactic", "opponent")


class Suggestion(BaseModel):
    action_id: str
    fact: str
    why: str


class OwnedPolicy(Policy):
    id: str
    text: str
    provenance: str


class Grounding(BaseModel):
    """`absent` is for an engine of which nothing is known, and `degraded` for a failed fetch."""

    lines: list[str] = []
    suggestions: list[Suggestion] = []
    policies: list[OwnedPolicy] = []
    absent: bool = False
    degraded: bool = False
    latency_ms: float = 0


def ground(
    view: WorldView, shelves: Sequence[Index], token_budget: int, native: str | None = None
) -> Grounding:
    """Given the label of the `native` choice, it also suggests tactics that did better."""
    known = [shelf[tag] for shelf in shelves for tag in tags_of(view.engine) if tag in shelf]
    labels = [*(view.subjects or ()), *(action.action for action in view.action_space)]
    named = [*dict.fromkeys(labels)][:_MOST_LABELS]
    wanted = dict.fromkeys([None, *named, *(view.contacts or ())])
    facts = [fact for label in wanted for by_label in known for fact in by_label.get(label, ())]
    holding = [fact for fact in for_engine(facts, view.engine) if fact.held.covers(view.turn)]
    suggestions = list(_suggestions(view, holding))
    used = {suggestion.fact for suggestion in suggestions}
    suggestions += _better_tactics(view, holding, native) if native else ()
    relevant = [*_matching(view, named, holding), *(fact for fact in holding if fact.id in used)]
    lines = [str(fact) for fact in sorted(relevant, key=lambda fact: _ORDER.index(fact.kind))]
    room = token_budget * _CHARACTERS_A_TOKEN or math.inf
    sizes = accumulate(map(len, lines))
    return Grounding(
        lines=[line for line, size in zip(lines, sizes, strict=True) if size <= room],
        suggestions=suggestions,
        policies=[
            OwnedPolicy(**dict(fact.policy), id=fact.id, text=fact.text, provenance=fact.provenance)
            for fact in holding
            if fact.policy
        ],
        absent=not known,
    )


def _matching(view: WorldView, labels: Sequence[str], facts: Sequence[Fact]) -> list[Fact]:
    named = {label: rank for rank, label in enumerate(labels)}
    met = set(view.contacts or ())
    found = [
        fact
        for fact in facts
        if fact.label in (met if fact.kind == "opponent" else named)
        and fact.surface in (None, view.surface_id)
    ]
    return sorted(found, key=lambda fact: named.get(fact.label or "", 0))


def _suggestions(view: WorldView, facts: Sequence[Fact]) -> Iterator[Suggestion]:
    by_label = {action.action: action.id for action in reversed(view.action_space)}
    for fact in sorted((f for f in facts if f.surface == view.surface_id), key=lambda f: f.rank):
        if (order := fact.build_order) and all(c.holds(view.metrics) for c in order.when):
            for label in filter(by_label.__contains__, order.prefer):
                yield Suggestion(action_id=by_label[label], fact=fact.id, why=fact.text)


def _better_tactics(view: WorldView, facts: Sequence[Fact], native: str) -> list[Suggestion]:
    ids = {action.action: action.id for action in reversed(view.action_space)}
    tactics = (f for f in facts if f.kind == "tactic" and f.surface == view.surface_id)
    known = {f.label or "": (*edge, f) for f in tactics if f.label in ids and (edge := edge_of(f))}
    if native not in known:
        return []
    usual, doubt, _ = known[native]
    return [
        Suggestion(action_id=ids[label], fact=fact.id, why=fact.text)
        for label, (mean, error, fact) in sorted(known.items(), key=lambda item: -item[1][0])
        if mean - usual > _STANDARD_ERRORS * math.hypot(error, doubt)
    ]
