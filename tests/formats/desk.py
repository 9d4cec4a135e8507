"""A tenant's chat, with hooks, a charge and joined messages. This wrote `desk.db`."""

import asyncio
import sqlite3
import sys
from contextlib import closing
from tempfile import TemporaryDirectory

from ampere import Agent, Runtime, Usage, UserMessage, tool
from ampere.testing import ScriptedModel, ToolCall


class Booker(Agent[UserMessage, str]):
    overlap = "join"
    conversation = "bookings"

    def tenant(self, trigger):
        return "acme"

    async def check_input(self, ctx):
        await ctx.charge(Usage(5, 1, 0.01), model="guard")

    async def around_tool(self, ctx, request, call):
        return f"{await call(request)}!"

    @tool(approvers=["host"])
    def book(self, seats: int) -> str:
        return f"{seats} seats"


def reply(request):
    last = request.messages[-1]
    return last.text if last.role == "tool" else ToolCall("book", {"seats": int(last.text[-1])})


def opened(db):
    return Runtime(db, agents=[Booker()], model=ScriptedModel(reply))


async def write(db):
    async with opened(db) as runtime:
        for seats in "23":
            run = await runtime.run(UserMessage(thread="ada", text=f"A table for {seats}"))
        await runtime.answer(run.questions[0].id, True, by="host", arguments={"seats": 4})
        await runtime.idle()
        await runtime.run(UserMessage(thread="ada", text="Another for 5"))  # left waiting


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        asyncio.run(write(f"{folder}/log.db"))
        with closing(sqlite3.connect(f"{folder}/log.db")) as written:
            written.execute("VACUUM INTO ?", [sys.argv[1]])
