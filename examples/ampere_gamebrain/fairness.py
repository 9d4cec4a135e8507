"""The rules that treat a computer's seat differently from a person's."""

from collections.abc import Iterator
from typing import Any

from ampere_gamebrain.contract import Fairness, Handicap

_LEVELS = ("citizen", "specialist", "talent", "librarian", "thinker", "transcend")
_TECH_COST_PERCENT = (124, 116, 108, 100, 84, 76)
_BY_DIFFICULTY = {
    "unit_support_bonus",
    "facility_maint_discount",
    "terraform_speed",
    "mind_control_cost",
    "combat_modifiers",
    "tech_cost_factor",
}
# Each handicap, whom it favours, and the levels at which it does.
_LEDGER = (
    ("facility_maint_discount", "self", (4, 5)),
    ("terraform_speed", "self", (4, 5)),
    ("mind_control_cost", "self", (4, 5)),
    ("combat_modifiers", "other", (0, 1, 2)),
    ("tech_cost_factor", "other", (0, 1, 2)),
    ("tech_cost_factor", "self", (4, 5)),
    ("retool_penalty", "self", range(6)),
    ("mineral_carry_over", "self", range(6)),
    ("eco_damage_rollback", "self", range(6)),
    ("former_automation", "self", range(6)),
    ("starting_units", "config", range(6)),
    ("project_race_block", "other", range(6)),
    ("global_warming", "self", (0, 1, 2, 3)),
    ("colony_pod_disband", "self", (2, 3, 4, 5)),
    ("content_pop", "other", (0, 1, 2)),
    ("content_pop", "self", (4, 5)),
)


def is_structural(handicap: str) -> bool:
    return handicap not in _BY_DIFFICULTY


def with_ledger(fairness: Fairness | None) -> Fairness | None:
    """Thinker declares no handicaps, so they are derived from its slot and difficulty."""
    level = ((fairness and fairness.difficulty) or "").lower()
    if fairness is None or fairness.handicaps or fairness.slot != "ai" or level not in _DERIVED:
        return fairness
    return fairness.model_copy(update={"handicaps": [*_DERIVED[level]]})


def _handicaps(level: int) -> Iterator[Handicap]:
    for name, favours, levels in _LEDGER:
        if level in levels:
            cost = f"research costs {_TECH_COST_PERCENT[level]}%"
            fields: dict[str, Any] = {
                "favours": favours,
                "selected_by": "structural" if is_structural(name) else "difficulty",
                "detail": cost if name == "tech_cost_factor" else None,
            }
            yield Handicap(id=name, **fields)


_DERIVED = {name: list(_handicaps(level)) for level, name in enumerate(_LEVELS)}
