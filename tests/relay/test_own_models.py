"""A model that a user writes, on `ampere.models`."""

import pytest

from ampere import Agent, Limits, Message, ModelError, Runtime, Text, Thinking, ToolError
from ampere.config import Budget, Config, ModelInfo
from ampere.models import ModelReply
from ampere.testing import ScriptedModel
from tests.support.shop import Said, planning, run_once


class Chat(Agent[Said, str]):
    max_memories = 0


class Flaky:
    name = "house/flaky"

    def __init__(self, cost=0.25):
        self.asked, self.cost = 0, cost

    async def complete(self, request, on_text):
        self.asked += 1
        if self.asked == 1:
            raise ModelError("busy", code="rate_limited", retry_after=0)
        if on_text:
            on_text("Hm.", "thinking")
            on_text("Yes.")
        return ModelReply(Message("assistant", "Yes."), 7, 3, self.cost, thinking="Hm.")


async def test_it_is_retried_streamed_and_counted_like_any_other():
    async with Runtime(":memory:", agents=[Chat()], model=Flaky()) as runtime:
        _, thought, text, run = [item async for item in runtime.stream(Said(text="Well?"))]
        (call,) = (await runtime.trace(run.id)).model_calls
    assert (thought, text) == (Thinking("Hm.", "plan.1"), Text("Yes.", "plan.1"))
    assert (run.output, call.retries, call.thinking, call.usage.cost) == ("Yes.", 1, "Hm.", 0.25)


async def test_it_is_gated_and_budgeted_like_any_other():
    model = Flaky()
    config = Config(budgets=[Budget(calls=1, per="ever")])
    async with Runtime(":memory:", agents=[Chat()], model=model, config=config) as runtime:
        codes = [(await runtime.run(Said(text="Well?"))).code for _ in range(2)]
        await runtime.revoke("Chat", "model:house/flaky")
        codes.append((await runtime.run(Said(text="Well?"))).code)
    assert (codes, model.asked) == ([None, "over_budget", "denied"], 2)


@pytest.mark.parametrize(("prices", "cost"), [({}, None), ({"input_price": 1e6}, 7)])
async def test_its_unknown_cost_stays_unknown_unless_it_is_given_a_price(prices, cost):
    config = Config(model=Flaky(None), models={Flaky.name: ModelInfo(**prices)})
    async with Runtime(":memory:", agents=[Chat()], config=config) as runtime:
        run = await runtime.run(Said(text="Well?"))
        assert (await runtime.trace(run.id)).usage.cost == cost


async def raising(error):
    raise error


async def asking_twice(ctx):
    return [await ctx.ask("?"), await ctx.ask("?")]


@pytest.mark.contract
@pytest.mark.parametrize(
    ("plan", "code"),
    [
        (lambda ctx: raising(KeyError("x")), "error"),
        (lambda ctx: raising(ToolError("x")), "tool"),
        (lambda ctx: raising(ModelError("x", code="mine")), "mine"),
        (lambda ctx: ctx.ask("?", model=ScriptedModel([OSError()])), "model"),
        (asking_twice, "limit"),
    ],
)
async def test_a_failed_run_has_a_code_that_replays(plan, code, db):
    agent, limits = planning(plan), Limits(steps=1)
    run, trace, _ = await run_once(agent, ["yes"], db=db, limits=limits)
    async with Runtime(db, agents=[agent], limits=limits) as runtime:
        assert run.code == trace.code == (await runtime.get(run.id)).code == code
        assert (await runtime.replay(run.id)).whole
