"""A model that repeats itself is told so, and cannot repeat an effect that may have happened."""

import asyncio
import itertools

import pytest

from ampere import Agent, Runtime, tool
from ampere.testing import ScriptedModel, ToolCall
from tests.support.shop import Said, run_once


class Looker(Agent[Said, str]):
    def __init__(self):
        self.ticks, self.paid = itertools.count(), []

    @tool(read_only=True)
    def look(self, what: str, where: str = "") -> str:
        return str(next(self.ticks)) if what == "clock" else "nothing"

    @tool(timeout=0.02)
    async def pay(self, dollars: int, who: str = "") -> str:
        self.paid.append(dollars)
        await asyncio.Future()

    @tool(timeout=0.02, idempotent=True)
    async def book(self) -> str:
        self.paid.append("booked")
        await asyncio.Future()


def told(requests):
    return ["same call" in request.messages[-1].text for request in requests[1:]]


async def test_the_third_same_call_with_the_same_result_gets_a_note():
    keys = ToolCall("look", {"what": "keys", "where": "here"})
    respelled = ToolCall("look", '{"where":"here","what":"keys"}')
    clock, other = ToolCall("look", {"what": "clock"}), ToolCall("look", {"what": "cat"})
    script = [keys, clock, respelled, clock, other, clock, keys, keys, "I give up."]
    async with Runtime(":memory:", agents=[Looker()], model=(model := ScriptedModel(script))) as it:
        run = await it.run(Said(text="Find them."))
        assert told(model.requests) == [False] * 6 + [True] * 2
        assert (await it.trace(run.id)).tool_calls[-1].result == "nothing"
        assert (await it.replay(run.id)).whole


@pytest.mark.contract
@pytest.mark.parametrize(
    ("answer", "status", "payments"),
    [("supply", "completed", 1), ("retry", "completed", 2), ("fail", "failed", 1)],
)
async def test_repeating_a_call_that_timed_out_asks_a_person(answer, status, payments, db):
    first, again = '{"dollars": 5}', '{"who":"","dollars":5.0}'
    agent, model = (
        Looker(),
        ScriptedModel([ToolCall("pay", first), ToolCall("pay", again), "Done."]),
    )
    async with Runtime(db, agents=[agent], model=model) as runtime:
        run = await runtime.run(Said(text="Pay."))
        assert (run.waits_for, agent.paid) == ("person", [5])
    async with Runtime(db, agents=[agent], model=model) as runtime:
        await runtime.answer(run.questions[0].id, answer, "paid")
        assert ((await runtime.wait(run.id)).status, len(agent.paid)) == (status, payments)


async def test_an_idempotent_or_different_call_asks_nobody():
    calls = [ToolCall("book")] * 2 + [ToolCall("pay", {"dollars": n}) for n in (1, 2)]
    run, *_ = await run_once(agent := Looker(), [*calls, "Done."])
    assert (run.status, agent.paid) == ("completed", ["booked", "booked", 1, 2])
