"""One agent asks another, through the log."""

import asyncio

import pytest

from ampere import (
    Agent,
    Attachment,
    Context,
    DivergenceError,
    Event,
    Plan,
    Runtime,
    ToolError,
    tool,
)
from ampere.config import Budget, Config
from ampere.surfaces import Confirmation
from ampere.testing import ScriptedModel, ToolCall, replay
from tests.support.shop import Said, assert_every_call_ends_once, planning, until

pytestmark = pytest.mark.contract

HELLO = Said(text="hello")


class PriceWanted(Event):
    item: str


class Priced(Event):
    dollars: int
    note: str | None = "none given"
    label: Attachment | None = None


class StockWanted(Event):
    item: str


KETTLE = PriceWanted(item="kettle")


class Pricer(Agent[PriceWanted, Priced]):
    """Price things."""


def pricing(function, **attributes):
    async def plan(self, ctx, observation):
        return Plan(await function(ctx))

    return type("Pricer", (Pricer,), {"plan": plan, **attributes})()


async def nine(ctx):
    return Priced(dollars=9)


async def if_a_person_agrees(ctx):
    return Priced(dollars=9 if await ctx.ask_person(Confirmation("Nine?")) else 0)


async def asks_the_price(ctx):
    return (await ctx.ask_agent(KETTLE, Priced)).dollars


class Hanging:
    def __init__(self):
        self.inside = 0

    async def __call__(self, ctx):
        self.inside += 1
        try:
            await asyncio.Future()
        finally:
            self.inside -= 1


async def statuses(runtime):
    return [(run.agent, run.status) for run in await runtime.runs()]


async def test_the_answer_is_the_asked_agents_typed_output():
    answer, got = Priced(dollars=9, note=None, label=Attachment(b"tag", "image/png")), []

    async def asks(ctx):
        got.append(await ctx.ask_agent(KETTLE, Priced))

    async def answers(ctx):
        return answer

    async with Runtime(":memory:", agents=[planning(asks), pricing(answers)]) as runtime:
        run = await runtime.run(HELLO)
        trace = await runtime.trace(run.id)
        await assert_every_call_ends_once(runtime, run.id)
    (call,) = trace.agent_calls
    assert got == [answer]
    assert (call.agent, call.status, call.output["dollars"]) == ("Pricer", "completed", 9)
    assert trace.caused == [call.run]


async def test_a_request_wakes_only_the_agent_it_is_for():
    async def asks(ctx):
        return (await ctx.ask_agent(KETTLE, agent="Other")).dollars

    agents = [planning(asks), pricing(nine), pricing(nine, name="Other")]
    async with Runtime(":memory:", agents=agents) as runtime:
        assert (await runtime.run(HELLO)).output == "9"
        await runtime.idle()
        assert [agent for agent, _ in await statuses(runtime)] == ["Planner", "Other"]


@pytest.mark.parametrize(
    ("event", "output", "agent", "reason"),
    [
        (KETTLE, Priced, None, "wakes Pricer, Other; choose an agent"),
        (KETTLE, Priced, "Prizer", "no agent named Prizer"),
        (StockWanted(item="kettle"), str, None, "StockWanted wakes no agent"),
        (HELLO, str, None, "Planner asks Planner, and each would wait"),
        (KETTLE, str, "Pricer", "Pricer gave Priced where str is expected"),
        ("kettle", str, None, "only an Event"),
    ],
)
async def test_a_wrong_request_is_refused_by_name(event, output, agent, reason):
    asker = planning(lambda ctx: ctx.ask_agent(event, output, agent=agent))
    agents = [asker, pricing(nine), pricing(nine, name="Other")]
    async with Runtime(":memory:", agents=agents) as runtime:
        run = await runtime.run(HELLO)
        assert run.status == "failed" and reason in run.reason
        assert (await runtime.replay(run.id)).whole


async def test_a_circle_of_askers_is_refused():
    agents = [planning(asks_the_price), pricing(lambda ctx: ctx.ask_agent(HELLO))]
    async with Runtime(":memory:", agents=agents) as runtime:
        assert "Planner asks Pricer asks Planner" in (await runtime.run(HELLO)).reason


async def test_a_failure_reaches_the_asker_which_may_go_on():
    async def asks(ctx):
        try:
            return await asks_the_price(ctx)
        except ToolError as error:
            return error

    model = ScriptedModel([RuntimeError("no prices today")])
    async with Runtime(":memory:", agents=[planning(asks), Pricer()], model=model) as runtime:
        run = await runtime.run(HELLO)
    assert run.output.startswith("Pricer failed: ") and "no prices today" in run.output


async def test_askers_wait_out_of_memory_with_the_run_they_asked_and_go_on_after_a_restart(db):
    class Stock(Agent[StockWanted, str]):
        async def plan(self, ctx, observation):
            return Plan(f"${await asks_the_price(ctx)}")

    def agents():
        asker = planning(lambda ctx: ctx.ask_agent(StockWanted(item="kettle"), str))
        return [asker, Stock(), pricing(if_a_person_agrees)]

    async with Runtime(db, agents=agents()) as runtime:
        run = await runtime.run(HELLO)
        await runtime.idle()
    assert (run.status, run.waits_for, run.reason) == ("waiting", "agent", "Stock: Pricer: Nine?")
    async with Runtime(db, agents=agents()) as runtime:
        await runtime.answer(run.questions[0].id, True)
        assert (await runtime.wait(run.id)).output == "$9"
        assert len(await runtime.runs()) == 3


async def test_an_answer_that_comes_while_another_branch_works_is_not_missed():
    release = asyncio.Event()

    async def asks(ctx):
        return await ctx.parallel(asks_the_price(ctx), ctx.step(release.wait, idempotent=True))

    async with Runtime(":memory:", agents=[planning(asks), pricing(if_a_person_agrees)]) as runtime:
        running = asyncio.create_task(runtime.run(HELLO))
        while ("Pricer", "waiting") not in await statuses(runtime):
            await asyncio.sleep(0.01)
        (question,) = await runtime.inbox()
        await runtime.answer(question.id, True)
        await runtime.wait(question.run)
        release.set()
        assert (await running).output == "[9, True]"


async def test_an_asker_goes_on_when_the_run_it_asked_gets_its_turn():
    async def asks_only_about_pots(ctx):
        return await (if_a_person_agrees if ctx.trigger.item == "pot" else nine)(ctx)

    pricer = pricing(asks_only_about_pots, key=lambda self, trigger: "one shelf")
    async with Runtime(":memory:", agents=[planning(asks_the_price), pricer]) as runtime:
        ahead = await runtime.run(PriceWanted(item="pot"))
        run = await runtime.run(HELLO)
        assert run.waits_for == "agent"
        await runtime.answer(ahead.questions[0].id, True)
        await runtime.idle()
        assert (await runtime.get(run.id)).output == "9"


async def test_an_agent_in_another_runtime_answers_even_if_it_starts_later(db):
    asker = planning(lambda ctx: ctx.ask_agent(KETTLE, Priced, agent="Pricer"))
    async with Runtime(db, agents=[pricing(nine)]):
        pass
    async with Runtime(db, agents=[asker]) as runtime:
        with runtime.subscribe(PriceWanted) as asked:
            running = asyncio.create_task(runtime.run(HELLO))
            await anext(asked)
        async with Runtime(db, agents=[pricing(nine)]):
            assert "dollars=9" in (await running).output


async def test_cancelling_an_asker_closes_all_it_asked_first():
    hanging = Hanging()
    asker = planning(lambda ctx: ctx.parallel(*(asks_the_price(ctx) for _ in range(5))))
    async with Runtime(":memory:", agents=[asker, pricing(hanging, max_concurrent=3)]) as runtime:
        await runtime.publish(HELLO)
        await until(lambda: hanging.inside == 3)
        (run,) = await runtime.runs(agent="Planner")
        await runtime.cancel(run.id)
        assert hanging.inside == 0
        assert {status for _, status in await statuses(runtime)} == {"cancelled"}
        await assert_every_call_ends_once(runtime, run.id)


async def test_cancelling_needs_none_of_the_teams_code(db):
    agents = [planning(asks_the_price), pricing(if_a_person_agrees)]
    async with Runtime(db, agents=agents) as runtime:
        run = await runtime.run(HELLO)
    async with Runtime(db) as runtime:
        await runtime.cancel(run.id)
        assert await statuses(runtime) == [("Planner", "cancelled"), ("Pricer", "cancelled")]
        assert await runtime.inbox() == []


async def test_a_request_that_was_given_up_is_never_worked_on_later(db):
    hanging = Hanging()
    asker = planning(lambda ctx: ctx.ask_agent(KETTLE, agent="Pricer"))
    async with Runtime(db, agents=[pricing(hanging)]):
        pass
    async with Runtime(db, agents=[asker]) as runtime:
        with runtime.subscribe(PriceWanted) as asked:
            await runtime.publish(HELLO)
            await runtime.cancel((await anext(asked)).run)
    async with Runtime(db, agents=[pricing(hanging)]) as runtime:
        await runtime.idle()
        assert await statuses(runtime) == [("Planner", "cancelled"), ("Pricer", "cancelled")]


async def test_cancelling_the_asked_run_fails_the_request(db):
    agents = [planning(asks_the_price), pricing(if_a_person_agrees)]
    async with Runtime(db, agents=agents) as runtime:
        run = await runtime.run(HELLO)
        await runtime.cancel(run.questions[0].run, "too dear")
        assert (await runtime.wait(run.id)).reason == "Pricer was cancelled: too dear"


async def test_a_timeout_stops_the_asked_run_while_the_asker_goes_on():
    hanging = Hanging()

    async def asks(ctx):
        async def expire():
            await until(lambda: hanging.inside)
            deadline.reschedule(0)

        try:
            async with asyncio.timeout(None) as deadline:
                expiring = asyncio.create_task(expire())
                await asks_the_price(ctx)
        except TimeoutError:
            await expiring
            await until(lambda: not hanging.inside)
        return "went on"

    async with Runtime(":memory:", agents=[planning(asks), pricing(hanging)]) as runtime:
        assert (await runtime.run(HELLO)).output == "went on"
        assert await statuses(runtime) == [("Planner", "completed"), ("Pricer", "cancelled")]


@pytest.mark.parametrize(("idempotent", "status"), [(True, "ok"), (False, "error")])
async def test_only_an_idempotent_tool_may_ask(idempotent, status):
    class Shopper(Agent[Said, str]):
        model = ScriptedModel([ToolCall("price"), "done"])

        @tool(idempotent=idempotent)
        async def price(self, ctx: Context) -> int:
            """Ask the price."""
            return await asks_the_price(ctx)

    async with Runtime(":memory:", agents=[Shopper(), pricing(nine)]) as runtime:
        trace = await runtime.trace((await runtime.run(HELLO)).id)
    assert trace.tool_calls[0].status == status


@pytest.mark.parametrize("declared_on", ["agent", "config"])
async def test_an_askers_budget_pays_for_the_runs_it_asks_and_the_trace_says_who_spent(declared_on):
    async def asks(ctx):
        await ctx.ask("Think.")
        return await ctx.parallel(*(asks_the_price(ctx) for _ in range(6)))

    budgets = [Budget(calls=4, per="run")]
    asker = planning(asks, budgets=budgets * (declared_on == "agent"))
    model = ScriptedModel(['{"dollars": 9}'], tokens=(10, 2))
    config = Config(budgets=budgets * (declared_on == "config"))
    async with Runtime(":memory:", agents=[asker, Pricer()], model=model, config=config) as runtime:
        run = await runtime.run(HELLO)
        team = (await runtime.trace(run.id)).team
        assert "over budget" in run.reason and len(model.requests) == 4
        assert (await runtime.run(KETTLE)).status == "completed"
    assert [(s.agent, s.phase, s.calls, s.usage.input_tokens) for s in team] == [
        ("Planner", "plan", 1, 10),
        ("Pricer", "plan", 3, 30),
    ]


async def test_a_team_replays_from_one_file_and_a_change_in_any_member_shows(tmp_path):
    file, asker = tmp_path / "team.jsonl", planning(asks_the_price)
    model = ScriptedModel([Priced(dollars=9)])
    async with Runtime(":memory:", agents=[asker, Pricer()], model=model) as runtime:
        await runtime.export((await runtime.run(HELLO)).id, file)
    replayed = replay(file, [asker, Pricer()])
    assert (replayed.runs, replayed.calls, replayed.output) == (2, 2, "9")
    assert replay(file, asker).runs == 1
    with pytest.raises(DivergenceError, match=r"of Pricer, at plan\.1, the model's instructions"):
        replay(file, [asker, type("Pricer", (Pricer,), {"__doc__": "Haggle."})()])
    with pytest.raises(DivergenceError, match="PriceWanted differs"):
        replay(file, planning(lambda ctx: ctx.ask_agent(PriceWanted(item="pot"))))


async def test_a_fork_keeps_earlier_answers_and_asks_nobody():
    async def asks(ctx):
        return await ctx.ask(f"It costs {await asks_the_price(ctx)}.")

    agents, model = [planning(asks), pricing(nine)], ScriptedModel(["Dear."])
    async with Runtime(":memory:", agents=agents, model=model) as runtime:
        run = await runtime.run(HELLO)
        assert (await runtime.fork(run.id, "plan.2", result="Cheap.")).output == "Cheap."
        assert "a fork wakes nobody" in (await runtime.fork(run.id, "plan.1")).reason
        assert len(await runtime.runs(agent="Pricer")) == 1
