import asyncio
from datetime import timedelta

import pytest

from ampere import Agent, Event, Limits, Plan, Runtime, UsageError
from ampere.events import RunFailed
from ampere.testing import ManualClock, ScriptedModel
from tests.support.shop import A17, LOOK_UP, YES, Clerk, Echo, RefundDecided, Said, ampere, planning

pytestmark = pytest.mark.contract


class Shouted(Said):
    pass


class Notifier(Agent[RefundDecided, str]):
    async def plan(self, ctx, observation):
        return Plan(f"told: {ctx.trigger.reason}")


async def outputs(runtime, **filters):
    await runtime.idle()
    return [run.output for run in await runtime.runs(**filters)]


async def test_agents_chain_by_type():
    agents = [Clerk(), Notifier()]
    async with Runtime(":memory:", agents=agents, model=ScriptedModel([YES])) as runtime:
        run = await runtime.run(A17)
        assert await outputs(runtime) == [YES, "told: broken"]
        assert (await runtime.trace(run.id)).caused == [(await runtime.runs())[1].id]


async def test_an_event_is_stored_before_anyone_sees_it(db):
    async with Runtime(db) as runtime, Runtime(db) as other:
        with runtime.subscribe(Said) as live:
            publishing = asyncio.create_task(runtime.publish(Said(text="hi")))
            seen = await anext(live)
        assert [record.id async for record in other.events(Said)] == [seen.id]
        assert (await publishing).position == seen.position


async def test_a_subscription_gets_subtypes_and_closes_alone():
    async with Runtime(":memory:") as runtime:
        parents, twin, children = (runtime.subscribe(kind) for kind in (Said, Said, Shouted))
        await runtime.publish(Said(text="a"))
        twin.close()
        await runtime.publish(Shouted(text="b"))
        await runtime.publish(A17)
    seen = [[record.event.text async for record in live] for live in (parents, twin, children)]
    assert seen == [["a", "b"], ["a"], ["b"]]


async def test_a_slow_reader_loses_the_oldest_and_is_told_how_many():
    async with Runtime(":memory:") as runtime:
        live = runtime.subscribe(Said, buffer=3)
        for number in range(10):
            await runtime.publish(Said(text=str(number)))
    assert ([record.event.text async for record in live], live.dropped) == (["7", "8", "9"], 7)


async def test_a_failing_subscriber_harms_neither_publisher_nor_neighbours():
    async def fail(ctx):
        raise SystemExit("no")

    agents = [planning(fail, name="A"), planning(fail, name="B", key=lambda *_: 1 / 0), Echo()]
    async with Runtime(":memory:", agents=agents) as runtime:
        await runtime.publish(Said(text="hi"))
        assert sorted(await outputs(runtime), key=bool) == [None, None, "hi"]
        reasons = [run.reason for run in await runtime.runs(status="failed")]
    assert {*reasons} == {"plan raised SystemExit: no", "ZeroDivisionError: division by zero"}


@pytest.mark.slow
@pytest.mark.sqlite
async def test_an_event_from_another_process_reaches_a_running_runtime(db):
    async with Runtime(db, agents=[Echo()]) as runtime:
        (db.parent / "app.py").write_text("from tests.support.shop import Echo")
        arguments = "run", "app.py", "Said", '{"text": "from afar"}', "--json"
        with runtime.subscribe(Said) as live:
            done = await asyncio.to_thread(ampere, *arguments, cwd=db.parent)
            assert (await anext(live)).event == Said(text="from afar")
    assert '"output": "from afar"' in done.stdout


async def test_a_new_agent_starts_at_the_present_and_then_misses_nothing(db):
    async def publish(text):
        async with Runtime(db) as runtime:
            await runtime.publish(Said(text=text), id=text)

    await publish("before")
    async with Runtime(db, agents=[Echo()]) as runtime:
        with pytest.raises(UsageError, match="before Echo listened"):
            await runtime.run(Said(text="before"), id="before")
    await publish("while away")
    for _ in range(2):
        async with Runtime(db, agents=[Echo()]) as runtime:
            assert await outputs(runtime) == ["while away"]


async def test_one_id_published_five_times_at_once_is_one_run(db):
    clerk, model = Clerk(), ScriptedModel([LOOK_UP, YES])
    async with (
        Runtime(db, agents=[clerk], model=model) as a,
        Runtime(db, agents=[clerk], model=model) as b,
    ):
        runs = await asyncio.gather(*(r.run(A17, id="webhook#1") for r in (a, b, a, b, a)))
        with pytest.raises(UsageError, match="other content"):
            await a.publish(Said(text="else"), id="webhook#1")
    assert {(run.id, run.status) for run in runs} == {(runs[0].id, "completed")}
    assert (len(clerk.done), len(model.requests)) == (1, 2)


async def test_a_conflict_in_a_shared_commit_fails_only_its_author():
    async with Runtime(":memory:") as runtime:
        await runtime.publish(Said(text="first"), id="7")
        attempts = (runtime.publish(Said(text="later"), id=str(n)) for n in range(20))
        results = await asyncio.gather(*attempts, return_exceptions=True)
        assert [n for n, result in enumerate(results) if isinstance(result, UsageError)] == [7]
        assert len([record async for record in runtime.events(Said)]) == 20


async def test_run_needs_exactly_one_agent_and_appends_nothing_otherwise():
    twin = Echo()
    twin.name = "Twin"
    async with Runtime(":memory:", agents=[Echo(), twin]) as runtime:
        with pytest.raises(UsageError, match="wakes no agent"):
            await runtime.run(A17)
        with pytest.raises(UsageError, match="wakes Echo, Twin"):
            await runtime.run(Said(text="hi"))
        assert [record async for record in runtime.events(Said, type(A17))] == []
        assert (await runtime.run(Said(text="hi"), twin)).agent == "Twin"


async def test_agents_cannot_wake_each_other_for_ever():
    class Parrot(Agent[Said, Said]):
        async def plan(self, ctx, observation):
            return Plan(ctx.trigger)

    class Supervisor(Agent[RunFailed, str]):
        async def plan(self, ctx, observation):
            return Plan("noticed")

    async with Runtime(
        ":memory:", agents=[Parrot(), Supervisor()], limits=Limits(causal_depth=5)
    ) as runtime:
        await runtime.publish(Said(text="again"))
        await runtime.idle()
        runs = await runtime.runs(agent="Parrot")
    assert [run.status for run in runs] == ["completed"] * 5 + ["failed"]
    assert "Limits.causal_depth" in runs[-1].reason


async def test_an_agent_for_every_event_is_not_woken_by_amperes_own():
    class Auditor(Agent[Event, None]):
        async def plan(self, ctx, observation):
            return Plan()

    async with Runtime(":memory:", agents=[Auditor()]) as runtime:
        await runtime.publish(Said(text="hi"))
        await runtime.idle()
        assert [(run.trigger, run.status) for run in await runtime.runs()] == [
            ("Said", "completed")
        ]


@pytest.mark.parametrize("seconds", [0, -60])
async def test_a_clock_that_stands_still_or_runs_backward_changes_no_order(seconds):
    clock = ManualClock()

    def reading():
        clock.advance(seconds)
        return clock()

    async with Runtime(":memory:", agents=[Echo()], clock=reading) as runtime:
        for text in "abc":
            await runtime.publish(Said(text=text))
        assert await outputs(runtime) == list("abc")
        trace = await runtime.trace((await runtime.runs())[0].id)
    assert [phase.name[0] for phase in trace.phases] == list("propel")


async def test_history_can_be_queried_by_type_agent_and_time():
    clock = ManualClock()
    async with Runtime(":memory:", agents=[Echo()], clock=clock) as runtime:
        for text in "abc":
            clock.advance(10)
            await runtime.run(Said(text=text))
        span = {"since": clock.now - timedelta(seconds=10), "until": clock.now}
        assert [record.event.text async for record in runtime.events(Said, **span)] == ["b"]
        assert {record.agent async for record in runtime.events(agent="Echo")} == {"Echo"}


class Named(Echo):
    def __init__(self, name):
        self.name = name

    def accepts(self, trigger):
        return trigger.text[0] == self.name


async def test_an_agent_has_no_run_for_an_event_that_it_declines(db):
    agents = [Named("a"), Named("b")]
    async with Runtime(db, agents=agents, execute=False) as runtime:
        await runtime.publish(Said(text="before anyone serves"))
    async with Runtime(db, agents=agents) as runtime:
        assert (await runtime.run(Said(text="at once"))).agent == "a"
        with pytest.raises(UsageError, match="wakes no agent"):
            await runtime.run(Said(text="nobody's"))
        await runtime.idle()
        assert [run.agent for run in await runtime.runs()] == ["b", "a"]


async def test_an_error_in_accepts_fails_a_run_where_it_can_be_seen():
    async with Runtime(":memory:", agents=[Named("a")]) as runtime:
        run = await runtime.run(Said(text=""))
    assert (run.status, run.reason) == ("failed", "IndexError: string index out of range")
