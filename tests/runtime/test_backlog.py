"""Runs that wait for a slot stay on the log, and say that they are queued."""

import asyncio
import gc
import json

import pytest

from ampere import Record, Runtime
from ampere.runtime.runtime import engine_of
from ampere.runtime.scheduling.waiter import RunWaiter
from tests.support.shop import Said, planning, until
from tests.support.storage import cli

pytestmark = pytest.mark.contract

LARGE = "x" * 200_000


def gated(**attributes):
    begun, gate = [], asyncio.Event()

    async def plan(ctx):
        begun.append(ctx.trigger.text[:3])
        await gate.wait()

    return planning(plan, max_concurrent=1, memory_mode="off", **attributes), begun, gate


async def started(runtime, count):
    async with asyncio.timeout(60):
        while len(await runtime.runs(limit=None)) < count:
            await asyncio.sleep(0.01)


@pytest.mark.parametrize("attributes", [{}, {"key": lambda *_: "ada"}])
async def test_a_run_is_queued_until_it_begins(db, attributes):
    agent, begun, gate = gated(**attributes)
    async with Runtime(db, agents=[agent]) as runtime:
        for text in "abc":
            await runtime.publish(Said(text=text))
        await until(lambda: begun)
        await started(runtime, 3)
        runs = await runtime.runs()
        assert [run.queued for run in runs] == [False, True, True]
        assert (
            await runtime.runs(status="queued")
            == runs[1:]
            == [await runtime.get(r.id) for r in runs[1:]]
        )
        gate.set()
        await runtime.idle()
        assert [(run.status, run.queued) for run in await runtime.runs()] == [
            ("completed", False)
        ] * 3


@pytest.mark.slow
async def test_the_command_lists_queued_runs_as_that(db):
    agent, begun, gate = gated()
    async with Runtime(db, agents=[agent]) as runtime:
        for text in "ab":
            await runtime.publish(Said(text=text))
        await until(lambda: begun)
        await started(runtime, 2)
        listed = (await cli(db, "runs")).stdout
        lines = (await cli(db, "runs", "--json")).stdout.splitlines()
        gate.set()
    assert (listed.count("running"), listed.count("queued")) == (1, 1)
    assert [json.loads(line).get("queued") for line in lines] == [None, True]


@pytest.mark.slow
@pytest.mark.parametrize("is_missed", [False, True])
async def test_a_backlog_stays_on_the_log_and_runs_in_order(db, is_missed):
    agent, begun, gate = gated()
    texts = [f"{number:03}" for number in range(120)]

    async def publish(runtime):
        for text in texts:
            await runtime.publish(Said(text=text + LARGE))

    async with Runtime(db, agents=[agent], execute=False) as runtime:
        await publish(runtime) if is_missed else None
    async with Runtime(db, agents=[agent]) as runtime:
        None if is_missed else await publish(runtime)
        await started(runtime, len(texts))
        gc.collect()
        held = [
            it
            for it in gc.get_objects()
            if type(it) is Record and len(it.payload or "") > len(LARGE)
        ]
        assert len(held) < len(texts) / 3
        gate.set()
        await runtime.idle()
        assert {run.status for run in await runtime.runs(limit=None)} == {"completed"}
    assert begun == texts


@pytest.mark.sqlite
async def test_a_caller_is_not_refused_because_its_run_began_during_a_slow_read(db):
    async def slow_read(waiter, run):
        patch.undo()  # only the first is from before the run was stored
        gate.set()
        await runtime.idle()
        await engine_of(runtime).consumers[agent.name].save_checkpoint(at_once=True)

    agent, begun, gate = gated(key=lambda *_: "ada")
    async with Runtime(db, agents=[agent]) as runtime:
        await runtime.publish(Said(text="a"))
        await until(lambda: begun)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(RunWaiter, "find", slow_read)
            assert (await runtime.run(Said(text="b"))).status == "completed"
