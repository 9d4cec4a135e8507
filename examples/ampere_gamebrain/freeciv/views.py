"""A decision as the contract's world view."""

import math
from collections import Counter
from typing import Any

from ampere_gamebrain.freeciv.decisions import Decision, Hurry
from ampere_gamebrain.freeciv.packets import Record
from ampere_gamebrain.freeciv.state import FOOD, GOLD, SCIENCE, SHIELDS, UNIT, Item, State

ENGINE = "freeciv"
FACTION = "Ampere"  # the leader's name changes with the seed, and a brain learns by name
_HARD = 5
# What an AI at the hard level may do, and one in away mode may not.
_RIVALS_ADVANTAGES = {
    "rivals_ignore_fog": "They see the whole map, and all that is on it.",
    "rivals_ignore_limits": "They skip tax limits, anarchy and the cost of changing production.",
}


def world_view(decision: Decision) -> dict[str, Any]:
    state, city = decision.state, decision.city
    me, contacts = state.me, state.contacts
    view = {
        "engine": ENGINE,
        "scope": "base" if city else "turn",
        "surface_id": decision.surface,
        "turn": state.turn,
        "faction": FACTION,
        "faction_id": me["id"],
        "fairness": _fairness(state),
        "contacts": [player["name"] for player in contacts],
        # The server sends 0 for a score that we may not see.
        "scores": {FACTION: me["score"]}
        | {it["name"]: it["score"] for it in contacts if it["score"]},
        "metrics": _faction_metrics(state, city),
        "action_space": [{"id": choice, **facts} for choice, facts in decision.actions.items()],
        "native_choice": decision.native,
        "bases": [
            {"id": number, "name": it["name"], "pop_size": it["size"]}
            for number, it in state.cities.items()
        ],
    }
    if city:
        view |= {"base_id": city["id"], "base": city["name"]}
        view["metrics"] |= _city_metrics(state, city)
    if isinstance(decision, Hurry):
        view["subjects"] = [state.items[Item.built_in(city)]["name"]]
        view["metrics"]["hurry_cost"] = city["price"]
    return view


def _fairness(state: State) -> dict[str, Any]:
    hard_rivals = any(player["skill"] >= _HARD for player in state.players.values())
    handicaps = [
        {"id": name, "favours": "other", "selected_by": "difficulty", "detail": detail}
        for name, detail in _RIVALS_ADVANTAGES.items()
        if hard_rivals
    ]
    return {"slot": "ai", "difficulty": "away", "handicaps": handicaps}


def _faction_metrics(state: State, asking: Record) -> dict[str, int]:
    cities = state.cities.values()
    items = [Item(UNIT, unit["type"]) for unit in state.units.values()]
    # Counting what other cities are building stops them all from answering one lack at once.
    items += [Item.built_in(city) for city in cities if city["id"] != asking.get("id")]
    names = Counter(state.items[item]["name"] for item in items)
    return {
        "energy_reserves": state.me["gold"],
        "energy_income": sum(city["surplus"][GOLD] for city in cities),
        "labs_output": sum(city["surplus"][SCIENCE] for city in cities),
        "base_count": len(cities),
        "pop_total": sum(city["size"] for city in cities),
        "military_units": len(_soldiers(state)),
        "settlers": names["Settlers"],
        "workers": names["Workers"] + names["Engineers"],
    }


def _city_metrics(state: State, city: Record) -> dict[str, int]:
    lacking, surplus = state.shields_lacking(city), city["surplus"][SHIELDS]
    metrics = {
        "pop_size": city["size"],
        "food_surplus": city["surplus"][FOOD],
        "mineral_surplus": surplus,
        "minerals_remaining": lacking,
        "garrison": sum(unit["tile"] == city["tile"] for unit in _soldiers(state)),
    }
    if surplus > 0:
        metrics["turns_to_completion"] = math.ceil(lacking / surplus)
    return metrics


def _soldiers(state: State) -> list[Record]:
    return [it for it in state.units.values() if state.items[Item(UNIT, it["type"])]["attack"]]
