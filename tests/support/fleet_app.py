"""An app for workers that are killed and frozen. It notes its effects in effects.txt."""

import asyncio
import os
import signal
from pathlib import Path

from ampere import Agent, Event, Limits, Plan
from ampere.surfaces import Confirmation
from ampere.testing import ScriptedModel

limits = Limits(takeover_seconds=4)
model = ScriptedModel(
    [f"<think>{'Hm. ' * 200}</think>" + "Words that take their time. " * 30], pause=0.01
)


class Job(Event):
    name: str
    customer: str | None = None
    seconds: float = 0
    then: str | None = None  # a signal that the first worker to get here sends itself
    idempotent: bool = True
    ask: bool = False


class Chatted(Event):
    pass


def note(what):
    with Path("effects.txt").open("a") as file:
        print(what, os.getpid(), file=file)


class Doer(Agent[Job, str]):
    max_concurrent = 2

    def key(self, trigger):
        return trigger.customer

    async def plan(self, ctx, observation):
        job = ctx.trigger

        async def work():
            note(f"begin:{job.name}")
            if job.then and not (struck := Path(job.name)).exists():
                struck.touch()
                os.kill(os.getpid(), getattr(signal, job.then))
            await asyncio.sleep(job.seconds)
            note(f"end:{job.name}")

        if job.ask:
            await ctx.ask_person(Confirmation("Go?"))
        await ctx.step(work, idempotent=job.idempotent)
        return Plan(str(os.getpid()))


class Talker(Agent[Chatted, str]):
    pass
