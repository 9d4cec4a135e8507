"""The 77 kinds of decision that Alpha Centauri has. The list is frozen."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from ampere_gamebrain.contract import hint

Status = Literal["applied", "observed", "no_ai_path", "subsumed"]

# A applied by the adapter, O only observed, N no native answer, S part of another decision.
_FLAGS: dict[str, Status] = {"A": "applied", "O": "observed", "N": "no_ai_path", "S": "subsumed"}
_TABLE = (
    ("base", "base", "A", "production hurry"),
    ("base", "base", "O", "project satellite staple defend_goal"),
    ("base", "base", "ON", "retool"),
    ("base", "base", "N", "abandon governor_config hq_escape disband"),
    ("base", "base", "S", "queue workers specialists psych facility drone_riot growth support"),
    ("base", "base", "S", "capture hq_relocate name"),
    ("base", "econ", "O", "energy_sliders corner_market"),
    ("base", "econ", "S", "commerce"),
    ("unit", "unit", "", "turn_order dispatch move attack design upgrade retire airdrop"),
    ("unit", "unit", "", "artillery retreat monolith pod artifact psi_gate planet_buster"),
    ("unit", "unit", "N", "odp_attack tectonic fungal patrol disband gift obliterate"),
    ("unit", "former", "", "item terraform"),
    ("unit", "colony", "", "found sea"),
    ("unit", "probe", "", "action"),
    ("unit", "transport", "", "move"),
    ("unit", "air", "", "ops fuel"),
    ("unit", "crawler", "", "convoy"),
    ("unit", "native", "", "move"),
    ("turn", "faction", "A", "tech se"),
    ("turn", "faction", "O", "tech_steal"),
    ("turn", "faction", "S", "agenda"),
    ("turn", "diplo", "S", "declare_war treaty_break atrocity ai_to_ai"),
    ("turn", "diplo", "N", "tech_trade energy_loan base_swap treaty_offer surrender tribute"),
    ("turn", "diplo", "N", "map_trade"),
    ("turn", "council", "O", "call"),
    ("turn", "council", "N", "vote buy_vote"),
    ("turn", "victory", "S", "diplomatic conquest"),
)


@dataclass(frozen=True)
class Surface:
    scope: str
    statuses: tuple[Status, ...]


SURFACES = {
    f"{family}.{name}": Surface(scope, tuple(_FLAGS[flag] for flag in flags))
    for scope, family, flags, names in _TABLE
    for name in names.split()
}
WITHOUT_NATIVE_ANSWER = {name for name, it in SURFACES.items() if "no_ai_path" in it.statuses}


def known(name: str) -> str:
    if name not in SURFACES:
        raise ValueError(f"there is no surface {name}{hint(name, SURFACES)}")
    return name


SurfaceId = Annotated[str, Field(max_length=200), AfterValidator(known)]
