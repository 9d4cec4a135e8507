"""The program that wrote restored.db: python -m tests.formats.restored FILE."""

import asyncio
import sys

from ampere import Agent, Event, Runtime, tool
from ampere.bus.bus import system_clock
from ampere.journal.lost_history import mark_lost_history
from ampere.testing import ScriptedModel, ToolCall


class Due(Event):
    name: str


class Payer(Agent[Due, str]):
    memory_mode = "off"

    def __init__(self):
        self.done = []

    @tool(idempotent=True)
    def reserve(self) -> None:
        pass

    @tool
    def pay(self, ctx) -> str:
        self.done.append(ctx.trigger.name)
        return "paid"


def paying():
    return ScriptedModel([ToolCall("reserve"), ToolCall("pay"), "ok"])


async def write(db):
    async with Runtime(db, agents=[Payer()], model=paying(), execute=False) as runtime:
        await runtime.publish(Due(name="rent"))
    mark_lost_history(db, "a person", system_clock())
    async with Runtime(db, agents=[Payer()], model=paying()) as runtime:
        await runtime.idle()


if __name__ == "__main__":
    asyncio.run(write(sys.argv[1]))
