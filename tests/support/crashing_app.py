"""An app whose process can be killed, frozen or starved of disk at a chosen point.

Every effect appends a line to effects.txt. If the file `fault` names that point, it strikes once.
"""

import os
import signal
import time
from pathlib import Path

from ampere import Agent, Event, tool
from ampere.testing import ScriptedModel, ToolCall


def reach(point):
    fault = Path("fault")
    if fault.exists() and (words := fault.read_text().split())[0] == point:
        fault.unlink()
        if words[1] == "SIGSTOP":
            time.sleep(1)  # or a thread may freeze in mid-commit, holding SQLite's lock
        os.kill(os.getpid(), getattr(signal, words[1]))
        time.sleep(0.2 * (words[1] != "SIGSTOP"))  # lets the handler run while the tool does


def effect(name):
    with Path("effects.txt").open("a") as effects:
        print(name, file=effects)
    reach(name)


class Order(Event):
    padding: int = 0


class Shop(Agent[Order, str]):
    async def perceive(self, ctx):
        await ctx.step(lambda: effect("step"), idempotent=True)
        reach("after-step")
        return await super().perceive(ctx)

    async def plan(self, ctx, observation):
        plan = await super().plan(ctx, observation)
        reach("after-plan")
        return plan

    @tool(idempotent=True)
    def check(self, ctx) -> str:
        effect("check")
        return "x" * ctx.trigger.padding

    @tool
    def charge(self) -> str:
        effect("charge")
        return "charged"

    async def learn(self, ctx, outcome):
        reach("learn")
        return []


def reply(request):
    effect(f"model{request.step}")
    return [ToolCall("check"), ToolCall("charge"), request.messages[-1].text][request.step - 1]


model = ScriptedModel(reply)
