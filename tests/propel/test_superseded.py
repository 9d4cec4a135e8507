"""The run that replaces another sees its message and what it did."""

import asyncio

import pytest

from ampere import Agent, Perception, Runtime, tool
from ampere.testing import ScriptedModel, ToolCall
from tests.support.shop import Said, until

pytestmark = pytest.mark.contract(slow_on_postgres=True)


class Desk(Agent[Said, str]):
    overlap = "supersede"
    max_memories = 0

    def __init__(self, key="ada"):
        self.began, self.customer = [], key

    def key(self, trigger):
        return self.customer

    async def perceive(self, ctx):
        return Perception(ctx.trigger.text.replace("secret", "***"))

    @tool
    def refund(self) -> str:
        self.began.append("refund")
        return "paid"

    @tool
    async def ship(self) -> str:
        self.began.append("ship")
        await asyncio.Future()

    @tool(approval=True)
    def ban(self) -> str:
        return "banned"


def model_that(*first):
    """Makes these calls for the message `first`, hangs for `second`, and answers any other."""

    async def reply(request):
        asked = [message.text for message in request.messages if message.role == "user"][-1]
        if asked == "second":
            await asyncio.Future()
        return first[request.step - 1] if asked.startswith("first") else "Done."

    return ScriptedModel(reply)


def seen(model):
    return [(message.role, message.text) for message in model.requests[-1].messages]


@pytest.mark.parametrize("key", ["ada", None])
async def test_it_sees_each_message_and_what_finished_was_cut_off_or_never_ran(key):
    desk = Desk(key)
    model = model_that(ToolCall("refund"), [ToolCall("ship"), ToolCall("ban")])
    async with Runtime(":memory:", agents=[desk], model=model) as runtime:
        await runtime.publish(Said(text="first"))
        await until(lambda: "ship" in desk.began)
        await runtime.publish(Said(text="second"))
        await until(lambda: len(model.requests) == 3)
        run = await runtime.run(Said(text="third"))
        assert [text for role, text in seen(model) if role != "assistant"] == [
            "first",
            "paid",
            "Error: it was interrupted, and may still have taken effect",
            "Error: it was not run",
            "second",
            "third",
        ]
        assert "Already done: refund. Perhaps done: ship." in seen(model)[6][1]
        assert (await runtime.replay(run.id)).whole
        await runtime.run(Said(text="fourth"))
        assert len(seen(model)) == (12 if key else 1)


async def test_a_run_that_was_waiting_in_another_process_is_seen_as_it_perceived(db):
    model = model_that(ToolCall("refund"), ToolCall("ban"))
    async with Runtime(db, agents=[Desk()], model=model) as runtime:
        assert (await runtime.run(Said(text="first secret"))).status == "waiting"
    async with Runtime(db, agents=[Desk()], model=model, execute=False) as runtime:
        await runtime.publish(Said(text="second secret"))
        await runtime.publish(Said(text="third"))
    async with Runtime(db, agents=[Desk()], model=model) as runtime:
        await runtime.idle()
    assert [text for role, text in seen(model) if role == "user"] == [
        "first ***",
        "second ***",
        "third",
    ]
    assert ("tool", "paid") in seen(model)
