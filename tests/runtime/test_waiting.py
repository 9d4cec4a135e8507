"""Waiting for a run's end, and listing the timers that are pending."""

import asyncio
from datetime import timedelta

import pytest

from ampere import Agent, Event, Runtime, tool
from ampere.testing import ManualClock, ScriptedModel, ToolCall

pytestmark = pytest.mark.contract


class Due(Event):
    pass


class Payer(Agent[Due, str]):
    @tool(approval=True)
    def pay(self) -> str:
        return "paid"


@pytest.mark.parametrize("status", ["completed", "cancelled"])
async def test_a_wait_for_the_end_sits_out_each_question(db, status):
    model = ScriptedModel([ToolCall("pay"), ToolCall("pay"), "Done."])
    async with Runtime(db, agents=[Payer()], model=model) as runtime:
        run = await runtime.run(Due())
        ending = asyncio.create_task(runtime.wait(run.id, until_ended=True))
        await runtime.answer(run.questions[0].id, True)
        (second,) = (await runtime.wait(run.id)).questions
        await runtime.idle()
        assert not ending.done()
        await (runtime.answer(second.id, True) if status == "completed" else runtime.cancel(run.id))
        assert (await ending).status == status
        assert (await runtime.wait(run.id, until_ended=True)).status == status


async def test_pending_timers_are_listed_soonest_first_after_a_restart(db):
    clock = ManualClock()
    began = clock()
    async with Runtime(db, clock=clock) as runtime:
        often = await runtime.schedule(Due(), every=60)
        once = await runtime.schedule(Due(), after=5)
        await runtime.unschedule(await runtime.schedule(Due(), after=1))
    async with Runtime(db, agents=[Payer()], model=ScriptedModel(["No."]), clock=clock) as runtime:
        due = [(once, began + timedelta(seconds=5)), (often, began + timedelta(seconds=60))]
        assert [*(await runtime.timers()).items()] == due
        clock.advance(10)
        await runtime.idle()
        assert [*await runtime.timers()] == [often]
