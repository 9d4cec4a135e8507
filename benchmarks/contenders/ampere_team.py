"""An arc of agents that use no model, with everything else at its default."""

from pathlib import Path

from ampere import Agent, Plan, Runtime
from ampere.arcs import Arc, Assignment, Breakdown, Role
from benchmarks.teamwork import GOALS, ROLES, WORK, measure, now


class Worker(Agent[Assignment, str]):
    # As the members that an arc makes, whose memory is their lead's.
    max_memories = 0

    async def plan(self, ctx, observation):
        ctx.deps.append(now())
        return Plan(WORK)

    async def learn(self, ctx, outcome):
        return []


class Splitter(Agent[Assignment, Breakdown]):
    async def plan(self, ctx, observation):
        parts = [f"part {number}" for number in range(int(ctx.trigger.goal))]
        return Plan(Breakdown(summary=WORK, parts=parts))


async def chain(folder: Path) -> list[list[float]]:
    arc, times = Arc("chain", [Role(f"r{n}", agent=Worker) for n in range(ROLES)]), []
    async with Runtime(folder / "log.db", agents=arc.agents, deps=times) as runtime:
        for goal in range(GOALS):
            await runtime.run(arc.goal(f"goal {goal}"))
    return [times[start : start + ROLES] for start in range(0, len(times), ROLES)]


async def fan_out(folder: Path, parts: int) -> float:
    each = Role("work", agent=Worker, for_each="split", max_parts=parts)
    arc = Arc("fan", [Role("split", agent=Splitter), each, Role("join", agent=Worker)])
    async with Runtime(folder / "log.db", agents=arc.agents, deps=[]) as runtime:
        began = now()
        run = await runtime.run(arc.goal(str(parts)))
        assert len(run.output.work) == parts + 2
        return now() - began


if __name__ == "__main__":
    measure(chain, fan_out)
