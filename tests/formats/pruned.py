"""The program that wrote pruned.db: python -m tests.formats.pruned FILE."""

import asyncio
import sqlite3
import sys
from contextlib import closing
from tempfile import TemporaryDirectory

from ampere import Agent, Runtime, UserMessage
from ampere.testing import ManualClock, ScriptedModel
from tests.support.shop import ampere


class Chat(Agent[UserMessage, str]):
    pass


def opened(db, clock=None):
    model = ScriptedModel(["Hello."], tokens=(10, 5))
    return Runtime(db, agents=[Chat()], model=model, clock=clock or ManualClock())


async def write(target):
    with TemporaryDirectory() as folder:
        async with opened(db := f"{folder}/ampere.db", clock := ManualClock()) as runtime:
            await runtime.run(UserMessage(thread="ada", text="Hi."))
            clock.advance(86400)
            for thread in ("bob", "cy"):
                await runtime.run(UserMessage(thread=thread, text="Hi."))
            await runtime.prune(older_than="1h")
            await runtime.forget("bob")
        with closing(sqlite3.connect(db)) as file, file:
            last = "SELECT max(rowid) FROM ampere_events WHERE topic = 'ampere.PhaseExited'"
            file.execute(f"UPDATE ampere_events SET state = x'00' WHERE rowid = ({last})")
        assert ampere("copy", "--salvage", db, "saved.db", cwd=folder).returncode == 0
        with closing(sqlite3.connect(f"{folder}/saved.db")) as file:
            file.execute("VACUUM INTO ?", [target])


if __name__ == "__main__":
    asyncio.run(write(sys.argv[1]))
