"""A team, and the order in which it works."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, PositiveFloat
from pydantic.dataclasses import dataclass

from ampere.arcs.casting import cast, permissions
from ampere.arcs.handovers import Goal
from ampere.arcs.lead import Lead
from ampere.arcs.role import SPELT_EITHER_WAY, Name, Names, Role
from ampere.arcs.steps import Orchestration, Step, steps_of
from ampere.errors import UsageError
from ampere.journal.calls import derive_id
from ampere.plugins.permissions import Permission
from ampere.propel.agent import Agent
from ampere.relay.budgets import Budget
from ampere.relay.catalogue import Quality

MOST_STEPS = 100


@dataclass(frozen=True, config=SPELT_EITHER_WAY)
class Arc:
    """Give its `agents` to a `Runtime`, and run its `goal(...)`.

    `project` is the folder with its AGENTS.md, README.md and `.ampere`. Files and commands reach
    only `workspace`, which starts from there. A `budget` per run covers the whole team.
    """

    name: Name
    roles: Annotated[Sequence[Role], Field(min_length=1, max_length=MOST_STEPS)]
    _: KW_ONLY
    description: str = ""
    orchestration: Orchestration = "sequential"
    order: Annotated[Names, Field(max_length=MOST_STEPS)] = ()
    minimum_rung: Quality | None = None
    budget: Budget | None = None
    project: Path = Path()
    workspace: Path = Path("workspace")
    command_seconds: PositiveFloat = 120

    def __post_init__(self) -> None:
        if self.budget and self.budget.per != "run":
            raise UsageError("an arc's budget is per run; others belong in the configuration")
        _ = self.agents  # so that a wrong arc is refused where it is written

    @staticmethod
    def load(source: str | PathLike[str], project: str | PathLike[str] = ".") -> "Arc":
        """A built-in arc by name, with the project's overlay; or a YAML file."""
        from ampere.arcs.arc_files import load_arc  # which imports this module

        return load_arc(source, Path(project))

    @cached_property
    def agents(self) -> list[Agent[Any, Any]]:
        """The lead, which has the arc's name, and then one named ARC.ROLE for each role."""
        return [Lead(self), *cast(self)]

    def goal(self, text: str) -> Goal:
        """The event that sets this arc to work."""
        if not text.strip():
            raise UsageError(f"the goal is empty; say what {self.name} is to do")
        return Goal(arc=self.name, text=text, edition=self._edition)

    def grants(self, *plugins: str) -> dict[str, list[Permission]]:
        """For `Runtime(grants=...)`: let its agents use "files", "terminal" or "board"."""
        return permissions(self, plugins)

    @cached_property
    def _steps(self) -> list[Step]:
        return steps_of(self.roles, self.orchestration, self.order)

    @cached_property
    def _edition(self) -> str:
        """Stands for all that decides how it works and is checked, alike in every process."""
        roles = [replace(step.role, sparks=(), plugins=(), agent=None) for step in self._steps]
        return derive_id(repr((roles, self.orchestration, str(self.workspace), self.budget)))

    @cached_property
    def _root(self) -> Path:
        return (self.project / self.workspace.expanduser()).resolve()

    def _agent_of(self, role: Role) -> str:
        return self.name if role.command else f"{self.name}.{role.role}"
