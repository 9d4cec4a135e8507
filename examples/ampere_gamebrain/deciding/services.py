"""What the two agents may reach while they run. None of it is logged."""

from collections import defaultdict
from dataclasses import dataclass, field

from ampere import Runtime
from ampere_gamebrain.directives import Directive
from ampere_gamebrain.knowledge.library import Library
from ampere_gamebrain.records.ahead import Lookahead
from ampere_gamebrain.settings import Settings
from ampere_gamebrain.standing import Seat


@dataclass
class BrainServices:
    settings: Settings
    plan: list[Directive]  # those of the plan file
    seats: defaultdict[int | None, Seat] = field(default_factory=lambda: defaultdict(Seat))
    runtime: Runtime = field(init=False)
    library: Library = field(init=False)
    lookahead: Lookahead = field(init=False)
