"""Agents that use no model, asking one another and in arcs. All else is at its default."""

import asyncio
from pathlib import Path
from types import SimpleNamespace

from ampere import Agent, Perception, Plan, Runtime
from ampere.arcs import Arc, Assignment, Breakdown, Goal, Role
from benchmarks.teamwork import GOALS, ROLES, WORK, WORK_SECONDS, measure, now


class Worker(Agent[Assignment, str]):
    """It perceives and remembers as the members do that an arc makes."""

    max_memories = 0

    async def perceive(self, ctx):
        ctx.deps.began = now()
        return Perception(str(ctx.trigger))

    async def plan(self, ctx, observation):
        if ctx.deps.seconds:
            await asyncio.sleep(ctx.deps.seconds)
            ctx.deps.times.append((ctx.deps.began, now()))
        return Plan(WORK)

    async def learn(self, ctx, outcome):
        return []


class Asker(Worker):
    """Does its work, and then asks the next agent."""

    def __init__(self, number: int) -> None:
        self.name, self.next = f"r{number}", f"r{number + 1}" * (number + 1 < ROLES)

    async def execute(self, ctx, plan):
        return await ctx.ask_agent(ctx.trigger, agent=self.next) if self.next else plan.output


class Opener(Agent[Goal, str]):
    memory_mode = "shared"

    async def plan(self, ctx, observation):
        return Plan(await ctx.ask_agent(Assignment(goal=WORK, ticket="T1"), agent="r0"))


class Splitter(Agent[Assignment, Breakdown]):
    async def plan(self, ctx, observation):
        parts = [f"part {number}" for number in range(int(ctx.trigger.goal))]
        return Plan(Breakdown(summary=WORK, parts=parts))


async def asking(folder: Path) -> list[tuple[float, float]]:
    agents, watch = (
        [Opener(), *map(Asker, range(ROLES))],
        SimpleNamespace(seconds=WORK_SECONDS, times=[]),
    )
    async with Runtime(folder / "log.db", agents=agents, deps=watch) as runtime:
        for goal in range(GOALS):
            await runtime.run(Goal(arc="none", text=f"goal {goal}"))
    return watch.times


async def chain(folder: Path) -> list[tuple[float, float]]:
    arc = Arc("chain", [Role(f"r{n}", agent=Worker) for n in range(ROLES)])
    watch = SimpleNamespace(seconds=WORK_SECONDS, times=[])
    async with Runtime(folder / "log.db", agents=arc.agents, deps=watch) as runtime:
        for goal in range(GOALS):
            await runtime.run(arc.goal(f"goal {goal}"))
    return watch.times


async def fan_out(folder: Path, parts: int) -> float:
    each = Role("work", agent=Worker, for_each="split", max_parts=parts)
    arc = Arc("fan", [Role("split", agent=Splitter), each, Role("join", agent=Worker)])
    watch = SimpleNamespace(seconds=0)
    async with Runtime(folder / "log.db", agents=arc.agents, deps=watch) as runtime:
        began = now()
        run = await runtime.run(arc.goal(str(parts)))
        assert len(run.output.work) == parts + 2
        return now() - began


if __name__ == "__main__":
    measure(fan_out, {"hand-over": asking, "role to role": chain})
