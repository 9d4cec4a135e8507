"""What the two agents may reach while they run. None of it is logged."""

from dataclasses import dataclass, field

from ampere import Runtime
from ampere_gamebrain.deciding.desk import Desk
from ampere_gamebrain.directives import Directive
from ampere_gamebrain.knowledge.library import Library
from ampere_gamebrain.records.ahead import Lookahead
from ampere_gamebrain.settings import Settings


@dataclass
class Parts:
    settings: Settings
    plan: list[Directive]  # those of the plan file
    desk: Desk = field(default_factory=Desk)
    runtime: Runtime = field(init=False)
    library: Library = field(init=False)
    lookahead: Lookahead = field(init=False)
