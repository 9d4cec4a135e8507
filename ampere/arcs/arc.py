"""A team, and the order in which it works."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, PositiveFloat
from pydantic.dataclasses import dataclass

from ampere.arcs.definition.files import load_arc
from ampere.arcs.definition.role import SPELT_EITHER_WAY, Name, Names, Role
from ampere.arcs.definition.spec import MOST_STEPS, ArcSpec
from ampere.arcs.definition.steps import Orchestration, steps_of
from ampere.arcs.events import Goal
from ampere.arcs.team.assembly import build_members, permissions
from ampere.arcs.team.lead import Lead
from ampere.errors import UsageError
from ampere.journal.call_ids import derive_id
from ampere.plugins.permissions.kinds import Permission
from ampere.propel.agent import Agent
from ampere.relay.budgets.budget import Budget
from ampere.relay.catalogue import Quality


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
        return load_arc(source, Path(project), Arc)

    @cached_property
    def agents(self) -> list[Agent[Any, Any]]:
        """The lead, which has the arc's name, and then one named ARC.ROLE for each role."""
        members = build_members(self.spec)
        return [Lead(self.spec, members), *members]

    def goal(self, text: str) -> Goal:
        """The event that sets this arc to work."""
        if not text.strip():
            raise UsageError(f"the goal is empty; say what {self.name} is to do")
        return Goal(arc=self.name, text=text, edition=self.spec.edition)

    def grants(self, *plugins: str) -> dict[str, list[Permission]]:
        """For `Runtime(grants=...)`: let its agents use "files", "terminal" or "board"."""
        return permissions(self.agents, plugins)

    @cached_property
    def spec(self) -> ArcSpec:
        """For Ampere's own use."""
        steps = steps_of(self.roles, self.orchestration, self.order)
        roles = [replace(step.role, sparks=(), plugins=(), agent=None) for step in steps]
        return ArcSpec(
            name=self.name,
            roles=self.roles,
            steps=steps,
            edition=derive_id(repr((roles, self.orchestration, str(self.workspace), self.budget))),
            minimum_rung=self.minimum_rung,
            budget=self.budget,
            project=self.project,
            workspace=(self.project / self.workspace.expanduser()).resolve(),
            command_seconds=self.command_seconds,
        )
