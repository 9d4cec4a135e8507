"""The agent that runs an arc, with no model. Plan opens its ticket, and Execute takes its steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ampere.arcs.board import changes, rules
from ampere.arcs.board.run_store import RunBoardStore
from ampere.arcs.definition.spec import ArcSpec
from ampere.arcs.events import Assignment, Goal, Report
from ampere.arcs.team.assembly import terminal
from ampere.arcs.team.flow import Flow
from ampere.errors import ToolError, UsageError
from ampere.plugins.builtin.terminal import CommandResult, Terminal
from ampere.plugins.permissions.kinds import FileRead, FileWrite
from ampere.plugins.tools.decorator import tool
from ampere.propel.agent import Agent
from ampere.propel.context import Context
from ampere.propel.phases import Lesson, Observation, Outcome, Perception, Plan, clip

_PROJECT_FILES = ("AGENTS.md", "README.md")
_PROJECT_CHARACTERS = 4000
_A_DAY = 86_400  # the sandbox keeps the real time limit


class Checker(Terminal):
    """A check only looks, so after a crash it is simply made again."""

    @tool(
        requires=[
            FileRead.of(lambda self: self._whole(FileRead)),
            FileWrite.of(lambda self: self._whole(FileWrite)),
        ],
        idempotent=True,
        timeout=_A_DAY,
    )
    async def run_command(self, command: str) -> CommandResult:
        return await self.run(command)


@dataclass(frozen=True, kw_only=True)
class _ArcPlan(Plan[Report]):
    common: Assignment  # what every member is told


class Lead(Agent[Goal, Report]):
    memory_mode = "shared"
    max_memories = 3
    max_history = 0

    def __init__(self, arc: ArcSpec, members: Sequence[Agent[Any, Any]]) -> None:
        self.arc = arc
        self.members = members
        self.name = arc.name
        self.budgets = [arc.budget] if arc.budget else []
        if any(step.role.command for step in arc.steps):
            self.plugins = [terminal(arc, Checker)]

    def accepts(self, trigger: Goal) -> bool:
        return trigger.arc == self.name

    async def perceive(self, ctx: Context[Goal]) -> Perception:
        return Perception(ctx.trigger.text)

    async def plan(self, ctx: Context[Goal], observation: Observation) -> Plan[Report]:
        goal = ctx.trigger.text

        async def edition() -> str:
            return self.arc.edition

        if ctx.trigger.edition not in (await ctx.read(edition), None):
            raise UsageError(
                f"the process that took this goal has another edition of {self.name}; "
                "stop that process, or rename the arc"
            )
        try:
            for _ in self.plugins:  # before any model is paid for work that could not be checked
                await ctx.use("run_command", command="true")
        except ToolError as error:
            raise ToolError(f"the checks need the terminal (--allow terminal): {error}") from None

        async def read_project() -> str:
            return _read_project(self.arc.project)

        def begun(id: str) -> list[changes.BoardChanged]:
            about: dict[str, Any] = {"title": clip(goal, 200), "description": goal}
            return [
                changes.TicketOpened(item=id, assignee=self.name, run=ctx.run_id, **about),
                changes.TicketMoved(item=id, status="ready"),
                changes.TicketMoved(item=id, status="in_progress"),
            ]

        lessons = tuple(f"{m.situation} => {m.lesson}" for m in observation.recollection.memories)
        project, ticket = (
            await ctx.read(read_project),
            await RunBoardStore(ctx).add("ticket", begun),
        )
        return _ArcPlan(
            common=Assignment(goal=goal, ticket=ticket, project=project, lessons=lessons)
        )

    async def execute(self, ctx: Context[Goal], plan: Plan[Report]) -> Report:
        assert isinstance(plan, _ArcPlan)
        report = await Flow(ctx, self.arc, self.members, plan.common).run()
        ending: dict[bool | None, changes.TicketStatus]
        ending = {True: "done", False: "blocked", None: "in_review"}

        def conclude(ticket: Any, tasks: Any) -> list[changes.BoardChanged]:
            if ticket.status != "in_progress":  # a member left it blocked, or a person moved it
                return []
            return rules.move(ticket, tasks, ending[report.success], verdict_on(report))

        await RunBoardStore(ctx).change(report.ticket, conclude)
        return report

    async def learn(self, ctx: Context[Goal], outcome: Outcome[Report]) -> Sequence[Lesson]:
        if (report := outcome.output) is None:
            return []
        return [Lesson(clip(ctx.trigger.text), clip(f"{verdict_on(report)}. {report.result}"))]


def verdict_on(report: Report) -> str:
    if report.success is None:
        return "no check is declared, so nothing says whether the goal was met"
    failed = [f"{c.role} failed: {clip(c.detail, 200)}" for c in report.checks if not c.passed]
    return "; ".join(failed) or "every check passed"


def _read_project(project: Path) -> str:
    texts = []
    for file in ((project / name).resolve() for name in _PROJECT_FILES):
        # A link must not carry a file from elsewhere to a model.
        if file.is_file() and file.is_relative_to(project.resolve()):
            with file.open(encoding="utf-8-sig", errors="replace") as opened:
                texts.append(opened.read(_PROJECT_CHARACTERS).strip())
    return "\n\n".join(texts)
