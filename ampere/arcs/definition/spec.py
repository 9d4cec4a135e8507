"""An arc with its steps and paths worked out, as its agents use it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ampere.arcs.definition.role import Role
from ampere.arcs.definition.steps import Step
from ampere.relay.budgets.budget import Budget
from ampere.relay.catalogue import Quality

MOST_STEPS = 100


@dataclass(frozen=True, kw_only=True)
class ArcSpec:
    name: str
    roles: Sequence[Role]
    steps: Sequence[Step]
    edition: str  # a digest of all that decides how it works, the same in every process
    minimum_rung: Quality | None
    budget: Budget | None
    project: Path
    workspace: Path  # absolute
    command_seconds: float

    def agent_name(self, role: Role) -> str:
        """The lead runs a command itself."""
        return self.name if role.command else f"{self.name}.{role.role}"
