"""Agents that wake one another for ever, or wait for one another for ever, are stopped by name."""

import asyncio

import pytest

from ampere import Agent, Event, Limits, Plan, Runtime
from ampere.events import RunFailed
from ampere.surfaces import Confirmation

pytestmark = pytest.mark.contract(slow_on_postgres=True)


class Posted(Event):
    by: str = "a person"


class Member(Agent[Posted | RunFailed, Posted]):
    max_memories = 0

    def __init__(self, name):
        self.name = name

    def accepts(self, trigger):
        return getattr(trigger, "by", None) != self.name

    async def plan(self, ctx, observation):
        return Plan(Posted(by=self.name))


# At most one run for each path that visits no member twice is left uncounted.
@pytest.mark.parametrize(("members", "before_any_cycle"), [(2, 4), (4, 64)])
async def test_one_event_causes_only_so_many_runs_through_cycles(members, before_any_cycle, db):
    options = {"agents": [Member(f"M{n}") for n in range(members)], "limits": Limits(cycle_runs=10)}
    async with Runtime(db, **options) as runtime:
        await runtime.publish(Posted())
    async with Runtime(db, **options) as runtime:  # a restart resets nothing
        await runtime.idle()
        completed = len(await runtime.runs(status="completed", limit=None))
        assert 10 < completed <= 10 + before_any_cycle
        refused = await runtime.runs(status="failed", limit=None)
        assert refused and all("Limits.cycle_runs" in run.reason for run in refused)
        assert {run.code for run in refused} == {"limit"}
        assert (await runtime.run(Posted(by="M1"), "M0")).status == "completed"


class Split(Event):
    pass


class Part(Event):
    pass


class Worked(Event):
    pass


async def test_a_wide_fan_out_is_not_limited():
    class Splitter(Agent[Split, None]):
        async def plan(self, ctx, observation):
            for _ in range(8):
                await ctx.emit(Part())
            return Plan(None)

    class Worker(Agent[Part, Worked]):
        async def plan(self, ctx, observation):
            return Plan(Worked())

    class Collector(Agent[Worked, None]):
        async def plan(self, ctx, observation):
            return Plan(None)

    agents = [Splitter(), Worker(), Collector()]
    async with Runtime(":memory:", agents=agents, limits=Limits(cycle_runs=2)) as runtime:
        await runtime.publish(Split())
        await runtime.idle()
        assert [run.status for run in await runtime.runs()] == ["completed"] * 17


class Job(Event):
    to: str
    asks: str | None = None


class Peer(Agent[Job, str]):
    def __init__(self, name, meeting, **settings):
        vars(self).update(name=name, meeting=meeting, **settings)

    def accepts(self, trigger):
        return trigger.to == self.name

    def key(self, trigger):
        return "ada" if self.max_concurrent > 1 else None

    async def plan(self, ctx, observation):
        if not ctx.trigger.asks:
            return Plan(f"{self.name} answers")
        await self.meeting(ctx)
        return Plan(await ctx.ask_agent(Job(to=ctx.trigger.asks), agent=ctx.trigger.asks))


def all_begun(count):
    begun, everyone = set(), asyncio.Event()

    async def meeting(ctx):
        begun.add(ctx.run_id)
        if len(begun) == count:
            everyone.set()
        await everyone.wait()

    return meeting


def assert_one_failed_by_name(runs, names):
    (failed,) = [run for run in runs if run.status == "failed"]
    assert "deadlock" in failed.reason and all(f"{name} (run " in failed.reason for name in names)
    assert {run.status for run in runs} == {"failed", "completed"}


@pytest.mark.parametrize(("names", "slots"), [("AB", 100), ("ABC", 100), ("AB", 1)])
async def test_runs_that_wait_in_a_circle_fail_by_name_and_the_rest_finish(names, slots):
    meeting = all_begun(len(names))
    agents = [Peer(name, meeting, max_concurrent=slots) for name in names]
    jobs = [Job(to=name, asks=names[index - 1]) for index, name in enumerate(names)]
    async with Runtime(":memory:", agents=agents) as runtime:
        assert_one_failed_by_name(await asyncio.gather(*map(runtime.run, jobs)), names)


async def test_a_circle_across_processes_is_found(db):
    meeting = all_begun(2)
    async with (
        Runtime(db, agents=[Peer("A", meeting)]) as first,
        Runtime(db, agents=[Peer("B", meeting)]) as second,
    ):
        runs = first.run(Job(to="A", asks="B")), second.run(Job(to="B", asks="A"))
        assert_one_failed_by_name(await asyncio.gather(*runs), "AB")


async def test_a_circle_of_suspended_runs_is_found_and_a_mere_wait_is_left_alone():
    agents = [Peer(name, lambda ctx: ctx.ask_person(Confirmation("Go on?"))) for name in "AB"]
    async with Runtime(":memory:", agents=agents) as runtime:
        runs = [await runtime.run(Job(to=to, asks=asks)) for to, asks in ("AB", "BA")]
        await runtime.answer(runs[0].questions[0].id, True)
        await runtime.idle()
        assert {run.status for run in await runtime.runs()} == {"waiting"}
        await runtime.answer(runs[1].questions[0].id, True)
        await runtime.idle()
        assert_one_failed_by_name([await runtime.get(run.id) for run in runs], "AB")
