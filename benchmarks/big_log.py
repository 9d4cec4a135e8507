"""`fill DB EVENTS` runs an agent until the log is that long, and prints the id of its last run.

`open DB RUN` prints the seconds taken to start that agent's runtime and build that run's trace.
"""

import asyncio
import sys
import time

from ampere import Runtime
from ampere.plugins import NativeAction
from ampere.testing import ScriptedModel, ToolCall
from benchmarks.contenders.ampere_default import Asked, Looker
from benchmarks.workload import FINAL_ANSWER, Workload

STEPS = 10
AT_ONCE = 40


def runtime_on(db: str, model: ScriptedModel) -> Runtime:
    grants = {"Looker": [NativeAction("look_up")]}
    return Runtime(db, agents=[Looker(Workload(0, STEPS))], model=model, grants=grants)


async def fill(db: str, events: str) -> str:
    calls = [ToolCall("look_up", {"step": step}) for step in range(STEPS)]
    model = ScriptedModel([*calls, FINAL_ANSWER])
    position = 0
    async with runtime_on(db, model) as runtime:
        while position < int(events):
            asked = (Asked(text=f"order{position + n}") for n in range(AT_ONCE))
            runs = await asyncio.gather(*map(runtime.run, asked))
            position = [record async for record in runtime.events(run=runs[-1].id)][-1].position
            model.requests.clear()
    return runs[-1].id


async def open_and_trace(db: str, run: str) -> float:
    started = time.perf_counter()
    async with runtime_on(db, ScriptedModel([])) as runtime:
        trace = await runtime.trace(run)
        seconds = time.perf_counter() - started
    if len(trace.tool_calls) != STEPS:
        raise SystemExit("The trace is not whole.")
    return seconds


if __name__ == "__main__":
    print(asyncio.run({"fill": fill, "open": open_and_trace}[sys.argv[1]](*sys.argv[2:])))
