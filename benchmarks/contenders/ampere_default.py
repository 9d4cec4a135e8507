"""Ampere's default path: six phases, the gate, memory, projections and synchronous commits."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path

from ampere import Agent, Event, Runtime, tool
from ampere.plugins import NativeAction
from ampere.testing import ScriptedModel, ToolCall
from benchmarks.workload import FINAL_ANSWER, PROMPT, RunAll, Workload, measure, next_database


class Asked(Event):
    text: str


class Looker(Agent[Asked, str]):
    """Look things up."""

    memory_mode = "shared"  # as by default, without the warning

    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        self.max_steps = workload.steps + 1

    @tool(requires=[NativeAction("look_up")])
    async def look_up(self, step: int) -> str:
        """Fetch one step's text."""
        return self.workload.tool_result(step)


@asynccontextmanager
async def running(folder: Path, agent: Looker, model: str | ScriptedModel) -> AsyncIterator[RunAll]:
    grants = {agent.name: [NativeAction("look_up")]}
    db = next_database() or folder / "ampere.db"
    async with Runtime(db, agents=[agent], model=model, grants=grants) as runtime:

        async def run_all() -> list[object]:
            asked = (runtime.run(Asked(text=PROMPT)) for _ in range(agent.workload.runs))
            runs = await asyncio.gather(*asked)
            return [run.output for run in runs]

        await runtime.rebuild()  # creates the tables, which is start-up
        yield run_all


def contender(folder: Path, workload: Workload) -> AbstractAsyncContextManager[RunAll]:
    calls = [ToolCall("look_up", {"step": step}) for step in range(workload.steps)]
    return running(folder, Looker(workload), ScriptedModel([*calls, FINAL_ANSWER]))


if __name__ == "__main__":
    measure(contender)
