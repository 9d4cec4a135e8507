"""What the workers run, in the benchmark and in the chaos proof."""

import asyncio
import os
import time
from pathlib import Path

from ampere import Agent, Context, Event, Perception, Plan, tool
from ampere.testing import ScriptedModel, ToolCall

AT_ONCE = 4
MODEL_SECONDS = 0.2
CALLS = 5


class Pondered(Event):
    pass


class Pinged(Event):
    sent: float


class Ordered(Event):
    number: int
    customer: str | None = None


async def slowly(request):
    await asyncio.sleep(MODEL_SECONDS)
    return ToolCall("look") if request.step < CALLS else "done"


class Thinker(Agent[Pondered, str]):
    model = ScriptedModel(slowly)
    max_concurrent = AT_ONCE

    @tool(read_only=True)
    async def look(self) -> str:
        return "seen"


class Pong(Agent[Pinged, str]):
    async def perceive(self, ctx):
        return Perception(str(1000 * (time.time() - ctx.trigger.sent)))

    async def plan(self, ctx, observation):
        return Plan(observation.perception.text)


async def effect(name: str, ctx: Context[Ordered]) -> str:
    """One write to a file that is opened to append lands whole, whenever the process dies."""
    await asyncio.sleep(0.01)
    with Path("effects.txt").open("a") as file:
        file.write(f"{name} {ctx.trigger.number} {os.getpid()}\n")
    await asyncio.sleep(0.01)
    return "ok"


class Cashier(Agent[Ordered, str]):
    model = ScriptedModel([ToolCall("reserve"), ToolCall("charge"), "paid"])
    max_concurrent = 10

    def key(self, trigger):
        return trigger.customer

    @tool(idempotent=True)
    async def reserve(self, ctx: Context[Ordered]) -> str:
        return await effect("reserve", ctx)

    @tool
    async def charge(self, ctx: Context[Ordered]) -> str:
        return await effect("charge", ctx)
