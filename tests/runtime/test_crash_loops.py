"""A run that kills its process is found and parked, and the others finish."""

import asyncio
import json
from contextlib import ExitStack

import pytest

from ampere import Agent, Runtime, tool
from ampere.testing import ScriptedModel, ToolCall
from tests.support.shop import Said, ampere, start, until

APP = """
import asyncio, os, time
from pathlib import Path
from ampere import Agent, Event, Limits, Plan, tool
from ampere.testing import ScriptedModel, ToolCall

limits = Limits(takeover_seconds=1)

class Doc(Event):
    name: str

class Batch(Event):
    name: str

def die_if(doc, where):
    if doc == where and not Path("fixed").exists():
        time.sleep(0.1)
        os.kill(os.getpid(), 9)

class Reader(Agent[Doc, str]):
    max_memories = 0

    async def perceive(self, ctx):
        die_if(ctx.trigger.name, "in-hook")
        return await super().perceive(ctx)

    @tool(read_only=True)
    def parse(self, ctx) -> str:
        die_if(ctx.trigger.name, "in-tool")
        time.sleep(0.3)
        return "parsed"

class Sorter(Agent[Batch, str]):
    async def plan(self, ctx, observation):
        text = await ctx.ask_agent(Doc(name=ctx.trigger.name))
        die_if(ctx.trigger.name, "after-asking")
        return Plan(text)

async def reply(request):
    die_if(request.messages[0].text.split()[-1], "in-model")
    return ToolCall("parse") if request.step == 1 else "Read."

model = ScriptedModel(reply)
"""
FREEZER = """
class Cold(Event):
    pass

class Freezer(Agent[Cold, str]):
    async def plan(self, ctx, observation):
        async def block():
            time.sleep(2.5)

        await ctx.step(block, idempotent=True)
        return Plan("thawed")
"""


async def crash_until_it_stops(folder, db, *events):
    (folder / "app.py").write_text(APP)
    names = {}
    exec(APP, names)
    agents = [names["Reader"](), names["Sorter"]()]
    async with Runtime(db, agents=agents, execute=False) as runtime:
        for kind, name in events:
            await runtime.publish(names[kind](name=name))
    for deaths in range(12):
        if (done := ampere("resume", "app.py", cwd=folder)).returncode != -9:
            return deaths, done
    pytest.fail("it never stopped")


def statuses(folder):
    return [
        json.loads(line)["status"]
        for line in ampere("runs", "--json", cwd=folder).stdout.splitlines()
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("culprits", "most_deaths"), [(["in-hook"], 4), (["in-model"], 4), (["in-tool"] * 2, 5)]
)
async def test_each_culprit_is_parked_and_no_other_run(culprits, most_deaths, db):
    names = ["a", *culprits, "b", "c"]
    deaths, _ = await crash_until_it_stops(db.parent, db, *(("Doc", name) for name in names))
    assert 3 <= deaths <= most_deaths
    assert statuses(db.parent) == ["waiting" if name in culprits else "completed" for name in names]
    assert "all sound" in ampere("verify", cwd=db.parent).stdout


@pytest.mark.slow
@pytest.mark.contract
async def test_a_parked_run_is_failed_or_let_go_on_and_its_asker_is_not_blamed(db):
    folder = db.parent
    await crash_until_it_stops(folder, db, ("Batch", "in-tool"), ("Batch", "a"))
    async with Runtime(db) as runtime:
        (question,) = await runtime.inbox()
        assert question.agent == "Reader" and "the tool parse" in question.surface.details
        await runtime.answer(question.id, "retry")
        assert [ampere("resume", "app.py", cwd=folder).returncode for _ in "12"] == [-9, 0]
        await runtime.answer((await runtime.inbox())[0].id, "fail")
        ampere("resume", "app.py", cwd=folder)
        assert (await runtime.get(question.run)).code == "crashed"
        (folder / "fixed").touch()
        assert ampere("retry", "app.py", "--failed", cwd=folder).returncode == 0
    assert statuses(folder) == ["completed"] * 4


@pytest.mark.slow
@pytest.mark.contract
@pytest.mark.parametrize(("kind", "name"), [("Doc", "in-hook"), ("Batch", "after-asking")])
async def test_a_crash_in_code_that_has_committed_nothing_is_counted(kind, name, db):
    await crash_until_it_stops(db.parent, db, (kind, name))
    assert statuses(db.parent)[0] == "waiting"


@pytest.mark.contract
async def test_any_number_of_orderly_restarts_parks_nothing(db):
    began, may_end = [], asyncio.Event()

    class Slow(Agent[Said, str]):
        @tool(read_only=True)
        async def fetch(self) -> str:
            began.append(1)
            await may_end.wait()
            return "fetched"

    options = {"agents": [Slow()], "model": ScriptedModel([ToolCall("fetch"), "Done."])}
    for number in range(1, 6):
        async with Runtime(db, **options) as runtime:
            await runtime.publish(Said(text="Go."), id="one")
            await until(lambda number=number: len(began) == number)
    may_end.set()
    async with Runtime(db, **options) as runtime:
        assert (await runtime.run(Said(text="Go."), id="one")).output == "Done."


@pytest.mark.slow
async def test_a_run_that_workers_keep_taking_from_one_another_is_parked(url, tmp_path):
    (tmp_path / "app.py").write_text(APP + FREEZER)
    names = {}
    exec(APP + FREEZER, names)
    with ExitStack() as workers:
        for _ in range(2):
            worker = workers.enter_context(start("worker", "app.py", "--db", url, cwd=tmp_path))
            workers.callback(worker.kill)
            worker.stdout.readline()
        async with Runtime(url, agents=[names["Freezer"]()], execute=False) as runtime:
            run = await runtime.run(names["Cold"]())
    assert run.waits_for == "person" and "froze" in run.questions[0].surface.title
