import asyncio
import json
from datetime import timedelta

import pytest

from ampere import Agent, Runtime, tool
from ampere.bus.bus import Bus
from ampere.bus.events.builtin import BudgetCharged
from ampere.config import Budget, Config, ModelInfo
from ampere.testing import ManualClock, ScriptedModel, ToolCall
from tests.support.provider import Pieces, Status
from tests.support.shop import Said, ampere, assert_every_call_ends_once, planning, run_once, until

pytestmark = pytest.mark.contract

HELLO = Said(text="hello")
CENT_A_TOKEN = {"scripted": ModelInfo(input_price=10_000, output_price=10_000)}


class Worker(Agent[Said, str]):
    settings = {"max_tokens": 30}
    max_memories = 0


def worker(name="Worker", **attributes):
    return type(name, (Worker,), attributes)()


def shop(*budgets, db=":memory:", agents=None, model=None, **options):
    config = Config(budgets=budgets, models=CENT_A_TOKEN)
    model = model or ScriptedModel(["ok"], tokens=(10, 10))
    return Runtime(db, agents=agents or [Worker()], model=model, config=config, **options)


async def completed(runtime, count, agent=None):
    runs = await asyncio.gather(*(runtime.run(HELLO, agent) for _ in range(count)))
    assert all("over budget" in run.reason for run in runs if run.status != "completed")
    return sum(run.status == "completed" for run in runs)


@pytest.mark.parametrize(
    ("cap", "least", "most"),
    [({"calls": 17}, 17, 17), ({"tokens": 600}, 27, 30), ({"dollars": 6}, 27, 30)],
)
async def test_a_hundred_runs_at_once_neither_overshoot_nor_leave_much_unspent(cap, least, most):
    model = ScriptedModel(["ok"], tokens=(10, 10))
    async with shop(Budget(**cap, per="day"), model=model) as runtime:
        assert least <= await completed(runtime, 100) == len(model.requests) <= most


async def test_two_processes_cannot_spend_the_same_remainder(db):
    budget, model = Budget(calls=25, per="ever"), ScriptedModel(["ok"])
    async with (
        shop(budget, db=db, agents=[worker("A")], model=model) as first,
        shop(budget, db=db, agents=[worker("B")], model=model) as second,
    ):
        await asyncio.gather(completed(first, 20), completed(second, 20))
        await asyncio.gather(first.idle(), second.idle())
    assert len(model.requests) == 25


async def test_a_restart_resets_nothing_and_a_new_period_does(db):
    clock = ManualClock()

    async def allowed(*budgets):
        async with shop(*budgets, db=db, clock=clock) as runtime:
            return await completed(runtime, 2)

    assert await allowed() == 2  # before there was a budget
    assert [await allowed(Budget(calls=3, per="day")) for _ in range(2)] == [1, 0]
    assert await allowed(Budget(calls=4, per="day")) == 1
    clock.advance(timedelta(days=1))
    assert await allowed(Budget(calls=4, per="day")) == 2


async def test_an_agents_budget_is_its_own():
    thrifty = worker("Thrifty", budgets=[Budget(calls=1, per="month")])
    async with shop(agents=[thrifty, Worker()]) as runtime:
        assert await completed(runtime, 3, thrifty) == 1
        assert await completed(runtime, 3, "Worker") == 3


async def test_a_run_at_its_budget_closes_its_calls_says_why_and_a_fork_obeys_too():
    def ping() -> str:
        return "pong"

    model, agent = (
        ScriptedModel(lambda _: ToolCall("ping")),
        worker(tools=[tool(read_only=True)(ping)]),
    )
    async with shop(Budget(calls=2, per="run"), agents=[agent], model=model) as runtime:
        for _ in range(2):
            run = await runtime.run(HELLO)
        trace = await runtime.trace(run.id)
        await assert_every_call_ends_once(runtime, run.id)
        assert (await runtime.replay(run.id)).whole
        runtime.configure(Config(budgets=[Budget(calls=4, per="day")]))
        assert "4 calls a day" in (await runtime.fork(run.id)).reason
    assert "over budget: it has 2 calls a run" in run.reason
    assert (len(model.requests), len(trace.model_calls), trace.denials[0].reason) == (
        4,
        2,
        "budget",
    )
    assert trace.model_calls[0].reserved.calls == 1


@pytest.mark.parametrize(
    ("waiver", "price", "status"),
    [(False, None, "failed"), (True, None, "completed"), (False, 1, "completed")],
)
async def test_an_unknown_price_is_refused_until_priced_or_waived(provider, waiver, price, status):
    provider.replies.append("ok")
    config = Config(
        budgets=[Budget(dollars=5, per="day", allow_unpriced=waiver)],
        models={"openai/new": ModelInfo(input_price=price, output_price=price)},
    )
    run, trace, _ = await run_once(worker(model="openai/new"), config=config)
    assert (run.status, len(provider.requests)) == (status, status == "completed")
    assert "no known price" in run.reason if run.reason else (trace.usage.cost is None) == waiver


async def test_a_reply_is_held_to_what_the_budget_can_pay_for(provider):
    provider.replies.append("ok")
    config = Config(budgets=[Budget(dollars=0.001, per="run")])
    _, trace, _ = await run_once(worker(model="openai/gpt-4o-mini", settings={}), config=config)
    assert 1600 < provider.requests[0]["max_tokens"] < 0.001 / 0.6e-6
    assert trace.model_calls[0].reserved.dollars <= 0.001


async def test_a_spent_cloud_budget_falls_back_to_a_free_model():
    chain = [ScriptedModel([name], name=name) for name in ("cloud/big", "home/small")]
    async with shop(Budget(calls=1, per="day", model="cloud/*"), model=chain) as runtime:
        assert [(await runtime.run(HELLO)).output for _ in "12"] == ["cloud/big", "home/small"]


async def test_an_interrupted_call_keeps_its_whole_charge(db):
    budget, hanging = Budget(tokens=80, per="ever"), ScriptedModel(lambda _: asyncio.Event().wait())
    async with shop(budget, db=db, model=hanging) as runtime:
        await runtime.publish(HELLO, id="1")
        await until(lambda: hanging.requests)
    async with shop(budget, db=db) as runtime:
        run = await runtime.run(HELLO, id="1")
        await assert_every_call_ends_once(runtime, run.id)
        assert (await runtime.replay(run.id)).whole
    assert "over budget" in run.reason


async def test_a_refused_request_costs_nothing_and_a_cut_stream_is_charged(provider):
    provider.replies += [Status(400), Pieces(["half"], "cut"), "whole"]
    agent = worker(model="openai/gpt-4o-mini")
    async with shop(Budget(tokens=10_000, per="day"), agents=[agent]) as runtime:
        await runtime.run(HELLO)
        run = [item async for item in runtime.stream(HELLO)][-1]
        cut, _ = (await runtime.trace(run.id)).model_calls
        await runtime.idle()
        charges = [record.data async for record in runtime.events("ampere.BudgetCharged")]
    assert run.output == "whole"
    assert charges[-1]["total"]["tokens"] == cut.reserved.tokens + 120


@pytest.mark.slow
@pytest.mark.sqlite
async def test_spend_is_reported_by_agent_model_and_day(db):
    clock = ManualClock()
    async with shop(db=db, agents=[worker("A"), worker("B")], clock=clock) as runtime:
        for _ in range(2):
            await runtime.publish(HELLO)
            await runtime.idle()
            clock.advance(timedelta(days=1))

    def report(*options):
        lines = ampere("spend", "--json", *options, cwd=db.parent).stdout.splitlines()
        return [json.loads(line) for line in lines]

    assert [(r["day"], r["agent"], r["dollars"]) for r in report("--since", "2030-01-02")] == [
        ("2030-01-02", "A", 0.2),
        ("2030-01-02", "B", 0.2),
    ]
    assert [(r["model"], r["calls"], r["dollars"]) for r in report("--by", "model")] == [
        ("scripted", 4, 0.8)
    ]
    (db.parent / "ampere.toml").write_text("[[budgets]]\ndollars = 5\nper = 'ever'")
    shown = ampere("spend", cwd=db.parent).stdout
    assert "total" in shown and "$5 in all: used 4 calls, 80 tokens and $0.8" in shown


@pytest.mark.parametrize("turns", range(8))
async def test_a_reservation_cancelled_at_any_moment_is_given_back_once(turns):
    async def plan(ctx):
        with runtime.subscribe() as live:
            asking = asyncio.ensure_future(ctx.ask("?"))
            async for record in live:
                if record.type == "ampere.BudgetCharged":
                    break
                for _ in range(turns):
                    await asyncio.sleep(0)
        asking.cancel()
        await asyncio.wait([asking])

    async with shop(Budget(calls=9, per="ever"), agents=[planning(plan)]) as runtime:
        await runtime.run(HELLO)
        await runtime.idle()
        totals = [record.data["total"] async for record in runtime.events("ampere.BudgetCharged")]
    assert min(total["calls"] for total in totals) >= 0


@pytest.mark.parametrize("commit_seconds", [0, 0.1])
async def test_a_budget_that_is_put_back_counts_what_was_spent_without_it(
    monkeypatch, commit_seconds
):
    async def commit_slowly(bus, records, *rest, commit=Bus.commit):
        await commit(bus, records, *rest)
        if records and records[0].is_a(BudgetCharged):  # the configuration changes meanwhile
            await asyncio.sleep(commit_seconds)

    monkeypatch.setattr(Bus, "commit", lambda *given: asyncio.create_task(commit_slowly(*given)))
    capped = Config(budgets=[Budget(calls=3, per="day")])
    async with shop() as runtime:
        counts = []
        for config in (capped, Config(), capped):
            runtime.configure(config)
            counts.append(await completed(runtime, 2))
    assert counts == [2, 2, 0]
