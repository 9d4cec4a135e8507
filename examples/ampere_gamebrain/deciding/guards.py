"""Checks on legal choices. They strip what cannot or must not be done, and advise on the rest."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from ampere_gamebrain.contract import Action, Orders
from ampere_gamebrain.deciding.board import Board
from ampere_gamebrain.deciding.briefing import Briefing

_POOL = "energy_reserves"
_MOST_NAMED = 10


@dataclass
class Finding:
    """`degraded` means that a guard could not do its work, and so allowed."""

    stripped: list[str] = field(default_factory=list)
    advisories: list[str] = field(default_factory=list)
    degraded: bool = False


def review(view: Briefing, chosen: Sequence[str]) -> Finding:
    """Each choice is judged on the board that those before it leave."""
    found, board = Finding(), Board.of(view)
    for action in (view.offered[name] for name in chosen):
        denials, after = list(_overdrafts(board, action)), board
        try:
            after = board.after(action)
            for policy in after.newly_broken(board, view.ampere.policies):
                why = f"{action.id} breaks {policy.id}: {policy.text} [{policy.provenance}]"
                (denials if policy.effect == "deny" else found.advisories).append(why)
        except (ValueError, ArithmeticError) as error:
            found.degraded = True
            found.advisories.append(f"the board guard failed, and allows: {error}")
            after = board.after(action.model_copy(update={"board_effects": None}))
        found.advisories += denials
        found.advisories += [
            f"{action.id} goes against the directive {cost.directive_id}"
            for cost in view.tradeoffs or ()
            if cost.action_id == action.id and cost.would_violate
        ]
        if denials:
            found.stripped.append(action.id)
        else:
            board = after
    return found


def _overdrafts(board: Board, action: Action) -> Iterator[str]:
    cost, held = -(action.effects or {}).get(_POOL, 0), board.metrics.get(_POOL)
    if held is not None and cost > 0 and cost > held:
        yield f"{action.id} costs {cost:g}, and {_POOL} is {held:g}"


def check_citations(view: Briefing, orders: Orders) -> list[str]:
    known = {*view.facts, *view.entities}
    if invented := [name[:100] for name in orders.cited if name not in known]:
        return [f"cited, but never offered: {', '.join(invented[:_MOST_NAMED])}"]
    return ["nothing was cited, though facts were given"] * bool(view.facts and not orders.cited)


def what_if(view: Briefing, action_id: str) -> dict[str, Any]:
    """What the guards would say of one action, and the metrics that it would leave."""
    found, action = review(view, [action_id]), view.offered[action_id]
    after = Board.of(view).after(action.model_copy(update={"board_effects": None}))
    return {
        "action_id": action_id,
        "verdict": "deny" if found.stripped else "allow",
        "degraded": found.degraded,
        "advisories": found.advisories,
        "metrics": after.metrics,
        "tradeoffs": [it.model_dump() for it in view.tradeoffs or () if it.action_id == action_id],
    }
