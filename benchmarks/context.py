"""What the model is sent, what that stores, and what Recall finds, on SQLite and PostgreSQL.

    python -m benchmarks.context FOLDER

FOLDER has `airline/conversations.json` and `locomo/*.json`.
"""

import asyncio
import itertools
import random
import statistics
import sys
import tempfile
from pathlib import Path

from ampere import Agent, Event, Runtime, tool
from ampere.bus.storage.rows import state_of
from ampere.config import Config, ModelInfo
from ampere.testing import ScriptedModel, ToolCall
from benchmarks import airline, locomo
from benchmarks.recall import MINILM
from tests.support.postgres import Cluster

STEPS = 500
_random = random.Random(0)
_WORDS = ["".join(_random.choices("bcdfghklmnprtvaeiou", k=6)) for _ in range(3000)]


def prose(characters: int) -> str:
    return " ".join(_random.choices(_WORDS, k=characters))[:characters]


class Said(Event):
    text: str


class Assistant(Agent[Said, str]):
    """Answer helpfully."""

    max_steps = STEPS + 2

    def key(self, trigger):
        return "conversation-1"


class Researcher(Assistant):
    @tool(read_only=True)
    def read(self, page: int) -> str:
        return f"{prose(950)} The finding of page {page} is F{page * 7919}. {prose(950)}"


async def stored(db) -> None:
    """Envelopes and payloads, of a turn's trigger and of its run."""
    model, sizes, seconds, position = ScriptedModel(lambda _: prose(475)), [], [], 0
    async with Runtime(db, agents=[Assistant()], model=model) as runtime:
        for _ in range(600):
            began = asyncio.get_running_loop().time()
            await runtime.run(Said(text=prose(475)))
            seconds.append(asyncio.get_running_loop().time() - began)
            records = [record async for record in runtime.events(after=position)]
            position = records[-1].position
            sizes.append(sum(len(state_of(record)) for record in records))
    for first, last in (151, 200), (401, 600):
        size, took = (statistics.mean(of[first - 1 : last]) for of in (sizes, seconds))
        print(f"  Turns {first} to {last}: {size / 1000:.1f} kB and {took * 1000:.0f} ms each")


async def long_run(db) -> None:
    def reply(request):
        if request.step < STEPS:
            return ToolCall("read", {"page": request.step})
        if request.step == STEPS:
            return ToolCall("reread_history", {"query": "the finding of page 3"})
        return request.messages[-1].text

    model = ScriptedModel(reply)
    config = Config(models={"scripted": ModelInfo(context_tokens=16_000)})
    async with Runtime(db, agents=[Researcher()], model=model, config=config) as runtime:
        run = await runtime.run(Said(text="Read every page."))
    changes = sum(
        (a.tools, a.messages) != (b.tools, b.messages[: len(a.messages)])
        for a, b in itertools.pairwise(model.requests)
    )
    found = "is" if f"F{3 * 7919}" in run.output else "is NOT"
    print(
        f"  In a 16k context, the finding of step 3 {found} retrieved at step {STEPS}; "
        f"the prefix changed on {changes} of {len(model.requests)} calls"
    )


async def measure(data: Path, new_log) -> None:
    await airline.report(data / "airline/conversations.json", new_log())
    await stored(new_log())
    await long_run(new_log())
    await locomo.report(data / "locomo", new_log, [None, MINILM])


if __name__ == "__main__":
    if len(sys.argv) != 2 or not Path(sys.argv[1], "locomo").is_dir():
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory(prefix="ampere-benchmark-") as folder, Cluster() as server:
        files = (Path(folder, f"{number}.db") for number in itertools.count())
        for store, new_log in ("SQLite", files.__next__), ("PostgreSQL", server.new_database):
            print(store)
            asyncio.run(measure(Path(sys.argv[1]), new_log))
