"""Writes a log that has every type of event: `python -m tests.formats.writing FILE`."""

import asyncio
import json
import os
import sqlite3
import sys
from contextlib import chdir, closing
from pathlib import Path
from tempfile import TemporaryDirectory

from ampere import Attachment, Lesson, Runtime
from ampere.arcs import Board, Breakdown
from ampere.config import Config
from ampere.testing import ManualClock, ScriptedModel, ToolCall
from tests.amplifier import helpers as amplifier
from tests.formats.program import AGENTS, MODEL, TEAM, Complained, Pondered, Reviewed
from tests.gamebrain import helpers as game
from tests.meditator import helpers as mind
from tests.support.provider import Provider, Status
from tests.support.shop import ampere, until

DB = "ampere.db"


async def framework(provider):
    clock, grants = ManualClock(), TEAM.grants("board") | {"Clerk": ["native_action:refund"]}
    async with Runtime(DB, agents=AGENTS, model=MODEL, grants=grants, clock=clock) as runtime:

        async def agreed(event, answer=True):
            run = await runtime.run(event)
            await runtime.answer(run.questions[0].id, answer)
            await runtime.idle()
            return run

        await runtime.revoke("Clerk", "native_action:ban")
        await runtime.import_history("Clerk", "ada", [{"role": "user", "content": "Hello."}])
        photo = Attachment(b"a picture", "image/png")
        first = await agreed(Complained(customer="ada", item="kettle", photo=photo))
        await agreed(Reviewed(customer="ada"))
        await runtime.fork(first.id, "execute.1", result="kettle: fine")
        await agreed(Complained(customer="bob", item="vase"))
        await runtime.forget("bob")

        provider.replies += [Status(503, headers={"Retry-After": 0}), "Because.", Status(400)]
        await agreed(Pondered())
        await agreed(Pondered())
        await runtime.dismiss((await runtime.run(Pondered())).questions[0].id)
        await runtime.cancel((await runtime.run(Pondered())).id)
        await runtime.run(Pondered(seconds=5))
        await runtime.unschedule(await runtime.schedule(Pondered(), every=60))
        await runtime.schedule(Pondered(seconds=1), after=5)
        for _ in range(2):
            clock.advance(10)
            await runtime.idle()

        await agreed(TEAM.goal("Store it"), {"answer": "Use files."})
        await Board(runtime).assign(await Board(runtime).open("Add an index"), "team.code")
        await runtime.publish(Breakdown(summary="Two parts.", parts=["one", "two"]))

        await runtime.run(Complained(customer="cy", item="clock"))  # left waiting
        await runtime.memory.add("Clerk", Lesson("a late parcel", "Wait a week."))
        provider.replies += [lambda text: [1.0, 0.0]] * 5
        runtime.configure(Config(embeddings="openai/text-embedding-3-small"))
        await runtime.memory.retract((await runtime.memory.search("parcel"))[0].id, "outdated")
        await agreed(Complained(customer="ada", item="cup"))


async def thought_amplifier(provider):
    async with amplifier.opened(Path(), amplifier.saying([amplifier.GOOD])) as it:
        await amplifier.thoughts(it, 3, "tides")
        await it.review(seed=0)
        await amplifier.gathered(it.ask("Why is the sea salt?"))
        await amplifier.gathered(it.explore("mirror", "Ice flows.", steps=1))
        await amplifier.gathered(it.watch(provider.url, max_checks=1))
        await amplifier.gathered(it.distill("tides", iterations=1))


async def meditator(provider):
    parts = """<m-memory tailLength="300" blockMin="200"/><m-image every="1" cooldown="0"/>
        <m-interrupts threshold="0" rateLimit="0"/><m-associate every="1"/><m-kb every="1"/>
        <m-speech every="1" cooldown="0"/><m-facts><m-fact key="tea">hot</m-fact></m-facts>"""
    async with mind.awake(mind.mind(parts), dry_run=True, max_bursts=6, pace=0.05) as watch:
        await watch.meditator.say("Hello.")
        await watch.meditator.wait()

    def working(request):
        if request.step == 1:
            return ToolCall("spawn", {"language": "bash", "script": "echo tea"})
        return "Done."

    file = mind.written('<m-agent name="max">You work.<m-jobs/><m-ws/></m-agent>')
    async with mind.awake(file, ScriptedModel(working), grants=["native_action:terminal"]) as watch:
        await watch.meditator.say("Make tea.")
        await watch.seen("agent/answer")
        await watch.meditator.runtime.idle()
    ampere("meditator", "retire", "max", cwd=".").check_returncode()


async def game_brain():
    granary = {"surface_id": "base.production", "action_id": "facility:3"}
    rich = {"metric": "energy_reserves", "comparator": "at_least", "target": 50}
    async with game.engine(DB, game_dir=Path.cwd()) as it:
        await it.post("turn", {"turn": 70, "faction_id": 1})
        await it.decide(game.view(trace={"traceparent": "t1"}))
        await it.post("outcome", {"traceparent": "t1"})
        await it.post("agent/plan", {"faction_id": 1, "turn": 71, "entries": [granary]})
        await it.post("agent/queue", granary | {"faction_id": 1, "predicates": [rich]})
        ordering = asyncio.create_task(it.post("order", {"command": "build 4 -3"}))
        await until(Path("na-command").exists)
        Path("na-command").unlink()
        Path("na-command-result").write_text('{"ok": true}')
        await ordering
        await it.brain.learn()
    async with game.engine(DB, kind="agent") as it:
        asking = asyncio.create_task(it.brain.decide(game.hurry()))
        await it.post("agent/next", {"wait": 60})
    await asking


async def write(target):
    with TemporaryDirectory() as folder, chdir(folder), Provider() as provider:
        os.environ.update(OPENAI_API_BASE=provider.url, OPENAI_API_KEY=provider.key)
        for write_part in framework, thought_amplifier, meditator:
            await write_part(provider)
        await game_brain()
        async with Runtime(DB) as runtime:
            runs = {run.id: run.status for run in await runtime.runs(limit=None)}
        with closing(sqlite3.connect(DB)) as db:
            db.execute("VACUUM INTO ?", [str(target)])
    target.with_suffix(".json").write_text(json.dumps(runs, indent=0) + "\n")


if __name__ == "__main__":
    asyncio.run(write(Path(sys.argv[1]).resolve()))
