"""A conversation with memories, stubs and summaries. This wrote `edition_3.db`."""

import asyncio
import sqlite3
import sys
from contextlib import closing
from tempfile import TemporaryDirectory

from ampere import Agent, Event, Lesson, Runtime, Summarize, tool
from ampere.config import Config, ModelInfo
from ampere.testing import ScriptedModel, ToolCall


class Asked(Event):
    text: str


class Reader(Agent[Asked, str]):
    compaction = Summarize()

    def key(self, trigger):
        return "ada"

    @tool(read_only=True)
    def read(self, words: int) -> str:
        return "tide " * words


def reply(request):
    if not request.tools:
        return "A summary."
    sizes = [*map(int, request.messages[-1].text.partition("Read ")[2].split()[:1])]
    return ToolCall("read", {"words": sizes[0]}) if sizes else "Done."


def opened(db):
    config = Config(models={"scripted": ModelInfo(context_tokens=1500)})
    return Runtime(db, agents=[Reader()], model=ScriptedModel(reply), config=config)


async def write(db):
    async with opened(db) as runtime:
        await runtime.memory.add("Reader", Lesson("read", "slowly"))
        for words in 10, 2000, 150, 160, 170, 180, 190, 200:
            await runtime.run(Asked(text=f"Read {words} words{', please' * 12}."))


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        asyncio.run(write(f"{folder}/log.db"))
        with closing(sqlite3.connect(f"{folder}/log.db")) as written:
            written.execute("VACUUM INTO ?", [sys.argv[1]])
