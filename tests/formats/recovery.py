"""Runs that were stopped, patched, held up by an outage and retried. This wrote `recovery.db`."""

import asyncio
import sqlite3
import sys
from contextlib import closing
from functools import partial
from tempfile import TemporaryDirectory

from ampere import Agent, Event, Limits, ModelError, Plan, Runtime
from ampere.testing import ManualClock, ScriptedModel

PAID = []


class Owed(Event):
    who: str


def pay(who: str) -> str:
    PAID.append(who)
    return "paid"


class Settler(Agent[Owed, str]):
    outage_seconds = 60

    async def plan(self, ctx, observation):
        if ctx.patched("pay first"):
            await ctx.step(partial(pay, ctx.trigger.who))
        return Plan(await ctx.ask("Write a receipt."))


def opened(db, reply, clock):
    model, limits = ScriptedModel(lambda _: reply()), Limits(model_retries=0)
    return Runtime(db, agents=[Settler()], model=model, clock=clock, limits=limits)


async def write(db):
    clock, asked = ManualClock(), asyncio.Event()
    async with opened(db, lambda: asked.set() or asyncio.Future(), clock) as runtime:
        await runtime.publish(Owed(who="ann"))
        await asked.wait()
    async with opened(db, lambda: ModelError("down", code="unavailable"), clock) as runtime:
        for who in "bob", "cy":
            await runtime.run(Owed(who=who))
        await runtime.idle()
        clock.advance(60)
        await runtime.idle()
        ann, bob, _ = await runtime.runs(status="failed")
        await runtime.retry(ann.id)  # left waiting for the provider
        await runtime.retry(bob.id, at="plan.1")  # left waiting for a person


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        asyncio.run(write(f"{folder}/log.db"))
        with closing(sqlite3.connect(f"{folder}/log.db")) as written:
            written.execute("VACUUM INTO ?", [sys.argv[1]])
