"""With `outage_seconds`, a run leaves memory while its provider is down."""

import asyncio

import pytest

from ampere import Agent, Limits, ModelError, Runtime, tool
from ampere.events import TextOutput
from ampere.surfaces import Confirmation
from ampere.testing import ManualClock, ScriptedModel, ToolCall
from tests.runtime.test_retry import DOWN, HELLO, Began, Boss, Payer, Provider, opened, paying
from tests.support.provider import Status
from tests.support.shop import Said, assert_every_call_ends_once, planning, run_once

pytestmark = pytest.mark.contract(slow_on_postgres=True)


class Patient(Payer):
    outage_seconds = 600


async def after(seconds, clock, runtime, run):
    clock.advance(seconds)
    await runtime.idle()
    return await runtime.get(run.id)


async def test_a_run_waits_through_a_restart_and_goes_on_when_the_provider_is_back(db):
    payer, model, clock = Patient(), paying(), ManualClock()
    async with opened(Boss(), payer, model=model, clock=clock, db=db) as runtime:
        boss = await runtime.run(Began())
        (run,) = await runtime.runs(agent="Patient")
        assert (boss.waits_for, run.waits_for) == ("agent", "provider")
        assert "the provider is down" in run.reason
        assert not [task for task in asyncio.all_tasks() if run.id in task.get_name()]
        assert (await after(30, clock, runtime, run)).waits_for == "provider"
    async with opened(Boss(), payer, model=model, clock=clock, db=db) as runtime:
        await runtime.idle()
        assert len(model.requests) == 3
        model.is_down = False
        assert (await after(30, clock, runtime, boss)).output == "done"
        assert (await runtime.replay(run.id)).whole
        await assert_every_call_ends_once(runtime, run.id)
    assert len(payer.paid) == 1


async def test_it_fails_once_the_time_is_up_and_a_retry_waits_anew():
    model, clock = paying(), ManualClock()
    async with opened(Patient(), model=model, clock=clock) as runtime:
        run = await runtime.run(HELLO)
        assert (await after(599, clock, runtime, run)).status == "waiting"
        assert (await after(1, clock, runtime, run)).code == "unavailable"
        assert (await runtime.retry(run.id)).waits_for == "provider"
        model.is_down = False
        assert (await runtime.retry(run.id)).status == "completed"


async def test_a_branch_tries_again_while_another_waits_for_a_person():
    def plan(ctx):
        return ctx.parallel(ctx.ask_person(Confirmation("Go on?")), ctx.ask("Well?"))

    model, clock = Provider("fine"), ManualClock()
    async with opened(planning(plan, outage_seconds=60), model=model, clock=clock) as runtime:
        run = await runtime.run(HELLO)
        model.is_down = False
        assert (await after(5, clock, runtime, run)).waits_for == "person"
        assert (await runtime.trace(run.id)).model_calls[-1].text == "fine"


async def test_only_an_outage_is_waited_for_and_never_inside_a_tool_that_cannot_be_repeated():
    run, *_ = await run_once(Patient(), [ModelError("no such model", code="bad_request")])
    assert run.status == "failed"

    def plan(ctx):
        return ctx.step(lambda: ctx.ask("Well?"))

    async with opened(planning(plan, outage_seconds=60), model=ScriptedModel([DOWN])) as runtime:
        assert (await runtime.run(HELLO)).status == "failed"


async def test_it_comes_back_by_itself_on_the_real_clock_and_wire(provider):
    provider.replies += [Status(503), "Back."]
    agent = planning(lambda ctx: ctx.ask("Well?"), outage_seconds=60)
    limits = Limits(model_retries=0)
    async with Runtime(":memory:", agents=[agent], model="openai/gpt-6-luna", limits=limits) as it:
        with it.subscribe(TextOutput) as outputs:
            assert (await it.run(HELLO)).waits_for == "provider"
            assert (await anext(outputs)).event.text == "Back."


async def test_a_tool_may_still_be_named_outage_seconds():
    class Monitor(Agent[Said, str]):
        @tool
        def outage_seconds(self) -> int:
            return 7

    run, trace, _ = await run_once(Monitor(), [ToolCall("outage_seconds"), ModelError("gone")])
    assert (trace.tool_calls[0].result, run.status) == (7, "failed")
