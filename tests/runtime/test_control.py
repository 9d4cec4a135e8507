import asyncio
from datetime import timedelta

import pytest

from ampere import Agent, Event, Limits, Plan, Runtime, UsageError
from ampere.surfaces import Confirmation
from ampere.testing import ManualClock
from tests.support.shop import Echo, Said, assert_every_call_ends_once, planning, run_once, until

pytestmark = pytest.mark.contract


class Gated(Agent[Said, str]):
    """Each run holds until released. Its key is the first letter of its text."""

    def __init__(self, **settings):
        vars(self).update(settings)
        self.begun, self.released = [], set()

    def key(self, trigger):
        return trigger.text[0]

    async def plan(self, ctx, observation):
        text = ctx.trigger.text
        if text.endswith("?"):
            await ctx.ask_person(Confirmation(text))

        async def hold():
            self.begun.append(text)
            await until(lambda: text in self.released)

        await ctx.step(hold, idempotent=True)
        return Plan(text)


async def publish(runtime, *texts):
    for text in texts:
        await runtime.publish(Said(text=text))


async def statuses(runtime):
    await runtime.idle()
    return [run.status for run in await runtime.runs()]


async def test_parallel_runs_keep_to_the_cap():
    agent = Gated(overlap="parallel", max_concurrent=2)
    async with Runtime(":memory:", agents=[agent]) as runtime:
        await publish(runtime, "a1", "a2", "a3", "a4")
        await until(lambda: len(agent.begun) == 2)
        agent.released.add("a2")
        await until(lambda: len(agent.begun) == 3)
        assert agent.begun == ["a1", "a2", "a3"]
        agent.released.update(["a1", "a3", "a4"])
        assert await statuses(runtime) == ["completed"] * 4


async def test_runs_go_in_order_by_key_even_across_a_restart(db):
    agent = Gated()
    async with Runtime(db, agents=[agent]) as runtime:
        await publish(runtime, "a1", "a2", "a3", "b1")
        await until(lambda: "b1" in agent.begun)
        assert agent.begun == ["a1", "b1"]
    agent = Gated()
    agent.released.update(["a1", "a2", "a3", "b1"])
    async with Runtime(db, agents=[agent]) as runtime:
        assert await statuses(runtime) == ["completed"] * 4
    assert [text for text in agent.begun if text < "b"] == ["a1", "a2", "a3"]


async def test_a_run_behind_a_waiting_one_says_so_and_follows_it(db):
    agent = Gated()
    agent.released.update(["a1?", "a2", "a3"])
    async with Runtime(db, agents=[agent]) as runtime:
        first, second = await asyncio.gather(
            runtime.run(Said(text="a1?")), runtime.run(Said(text="a2"))
        )
        third = await runtime.run(Said(text="a3"))
    assert [run.waits_for for run in (first, second, third)] == ["person", "turn", "turn"]
    async with Runtime(db, agents=[agent]) as runtime:
        await runtime.answer(first.questions[0].id, True)
        assert await statuses(runtime) == ["completed"] * 3
    assert agent.begun == ["a1?", "a2", "a3"]


async def test_the_newest_supersedes_running_and_waiting_runs_of_its_key():
    agent = Gated(overlap="supersede")
    agent.released.update(["a3", "b1"])
    async with Runtime(":memory:", agents=[agent]) as runtime:
        await runtime.run(Said(text="a1?"))
        await publish(runtime, "a2", "b1")
        await until(lambda: "a2" in agent.begun)
        newest = await runtime.run(Said(text="a3"))
        assert await statuses(runtime) == ["cancelled", "cancelled", "completed", "completed"]
        superseded = (await runtime.runs())[1]
        await assert_every_call_ends_once(runtime, superseded.id)
        assert (superseded.reason, await runtime.inbox()) == (f"superseded by run {newest.id}", [])


async def test_a_backlog_is_superseded_without_running(db):
    agent = Gated(overlap="supersede")
    agent.released.add("a9")
    async with Runtime(db, agents=[agent], execute=False) as runtime:
        await publish(runtime, *(f"a{n}" for n in range(10)))
    async with Runtime(db, agents=[agent]) as runtime:
        assert await statuses(runtime) == ["cancelled"] * 9 + ["completed"]
    assert agent.begun == ["a9"]


async def test_running_and_queued_runs_are_cancelled_from_another_process(db):
    agent = Gated(max_concurrent=1)
    async with Runtime(db, agents=[agent]) as runtime, Runtime(db) as elsewhere:
        await publish(runtime, "a1", "a2", "b1")
        await until(lambda: agent.begun)
        for run in (await elsewhere.runs())[::-1]:
            assert (await elsewhere.cancel(run.id)).status == "cancelled"
            await assert_every_call_ends_once(runtime, run.id)
    assert agent.begun == ["a1"]


async def test_a_run_is_cancelled_with_no_process_serving_it_and_an_ended_one_stays(db):
    waiting, _, _ = await run_once(Gated(), event=Said(text="a?"), db=db)
    ended, _, _ = await run_once(Echo(), db=db)
    async with Runtime(db) as runtime:
        assert [(await runtime.cancel(run.id)).status for run in (waiting, ended)] == [
            "cancelled",
            "completed",
        ]
        await assert_every_call_ends_once(runtime, waiting.id)


async def test_an_agent_that_swallows_its_cancellation_does_nothing_more():
    begun, effects = asyncio.Event(), []

    async def plan(ctx):
        begun.set()
        try:
            await asyncio.Event().wait()
        except BaseException:
            await ctx.step(lambda: effects.append(1))

    async with Runtime(":memory:", agents=[planning(plan)]) as runtime:
        await publish(runtime, "go")
        await begun.wait()
        assert (await runtime.cancel((await runtime.runs())[0].id)).status == "cancelled"
    assert effects == []


async def heard_after(runtime, clock, seconds):
    clock.advance(seconds)
    await runtime.idle()
    return [run.output for run in await runtime.runs()]


async def test_a_timer_fires_once_across_restarts_and_processes(db):
    clock = ManualClock()
    async with Runtime(db, agents=[Echo()], clock=clock) as runtime:
        await runtime.schedule(Said(text="ring"), after=timedelta(hours=1))
        assert await heard_after(runtime, clock, 3599) == []
    async with (
        Runtime(db, agents=[Echo()], clock=clock) as a,
        Runtime(db, agents=[Echo()], clock=clock) as b,
    ):
        clock.advance(1)
        await asyncio.gather(a.idle(), b.idle())
        assert await heard_after(a, clock, 10**6) == ["ring"]


@pytest.mark.slow
async def test_a_repeating_timer_keeps_its_rhythm_collapses_missed_ticks_and_stops(db):
    clock = ManualClock()
    for seconds, ticks in ((9, 0), (1, 1), (105, 2), (5, 3)):
        async with Runtime(db, agents=[Echo()], clock=clock) as runtime:
            await runtime.schedule(Said(text="tick"), every=10, name="pulse")
            assert len(await heard_after(runtime, clock, seconds)) == ticks
    async with Runtime(db, agents=[Echo()], clock=clock) as runtime:
        await runtime.unschedule("pulse")
        assert len(await heard_after(runtime, clock, 100)) == 3


async def test_setting_a_name_again_puts_the_timer_off():
    clock = ManualClock()
    async with Runtime(":memory:", agents=[Echo()], clock=clock) as runtime:
        for text in "ab":
            await runtime.schedule(Said(text=text), after=10, name="watchdog")
            assert await heard_after(runtime, clock, 9) == []
        assert await heard_after(runtime, clock, 1) == ["b"]


async def test_a_timer_starts_the_causal_depth_again():
    clock = ManualClock()
    agent = planning(lambda ctx: ctx.schedule(ctx.trigger, after=1))
    async with Runtime(
        ":memory:", agents=[agent], clock=clock, limits=Limits(causal_depth=2)
    ) as runtime:
        await runtime.run(Said(text="think"))
        for _ in range(5):
            await heard_after(runtime, clock, 1)
        assert await statuses(runtime) == ["completed"] * 6


async def test_a_timer_fires_by_itself_on_the_real_clock():
    async with Runtime(":memory:", agents=[Echo()]) as runtime:
        with runtime.subscribe(Said) as live:
            await runtime.schedule(Said(text="ring"), after=0.01)
            assert (await anext(live)).event.text == "ring"


@pytest.mark.parametrize(
    "when", [{}, {"after": -1}, {"every": 0}, {"after": float("nan")}, {"after": 1e30}]
)
async def test_a_senseless_timer_is_refused(when):
    async with Runtime(":memory:") as runtime:
        with pytest.raises(UsageError):
            await runtime.schedule(Said(text="never"), **when)


async def test_an_agent_that_sets_its_repeating_timer_again_does_not_put_it_off():
    class Tick(Event):
        pass

    clock = ManualClock()
    agent = planning(lambda ctx: ctx.schedule(Tick(), every=100, name="tick"))
    async with Runtime(":memory:", agents=[agent], clock=clock) as runtime:
        for _ in range(5):
            await runtime.run(Said(text="again"))
            clock.advance(60)
            await runtime.idle()
        assert len([record async for record in runtime.events(Tick)]) == 3
