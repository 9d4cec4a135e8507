"""Agents that share a conversation, and streams that follow it."""

import pytest

from ampere import Agent, Event, Plan, Question, Run, Runtime, Text, UserMessage, tool
from ampere.testing import ScriptedModel, ToolCall
from tests.support.shop import Said

pytestmark = pytest.mark.contract(slow_on_postgres=True)
HELP = UserMessage(thread="ada", text="I was billed twice.")
BYE = '{"text":"Bye."}'


class ToBilling(Event):
    why: str


class Front(Agent[UserMessage, ToBilling | str]):
    conversation = "support"


class Billing(Agent[ToBilling, str]):
    conversation = "support"

    @tool(approval=True)
    def refund(self) -> str:
        return "paid"


class Outsider(Agent[ToBilling, str]):
    pass


def scripted(*billing):
    def reply(request):
        if request.agent == "Front":
            return ToBilling(why="twice") if request.messages[-1].text == HELP.text else BYE
        return billing[request.step - 1] if request.agent == "Billing" else "Noted."

    return ScriptedModel(reply)


def told(model, agent):
    return [m.text for m in [r for r in model.requests if r.agent == agent][-1].messages]


async def test_each_agent_of_a_conversation_has_what_the_others_said(db):
    model = scripted("Refunded.")
    async with Runtime(db, agents=[Front(), Billing(), Outsider()], model=model) as runtime:
        for message in HELP, UserMessage(thread="ada", text="Thanks."):
            await runtime.run(message)
            await runtime.idle()
        assert told(model, "Billing")[0] == HELP.text and len(told(model, "Outsider")) == 1
        assert told(model, "Front")[-2:] == ["Refunded.", "Thanks."]
        for name in "support", "Front", "Billing":
            assert len(await runtime.history(name, "ada")) == 6
        await runtime.rebuild()
        for run in await runtime.runs():
            assert (await runtime.replay(run.id)).whole
        await runtime.run(UserMessage(thread="bo", text="Hi."))
    assert told(model, "Front") == ["Hi."]


async def test_an_agent_that_begins_to_share_keeps_its_own_earlier_turns(db):
    alone, model = type("Front", (Front,), {"conversation": None})(), scripted()
    for agent in alone, Front():
        async with Runtime(db, agents=[agent], model=model) as runtime:
            await runtime.run(UserMessage(thread="ada", text="Hi."))
            for run in await runtime.runs():
                assert (await runtime.replay(run.id)).whole
    assert told(model, "Front") == ["Hi.", BYE, "Hi."]


def outline(items):
    return [(item.agent, item.status) for item in items if isinstance(item, Run)]


async def test_a_stream_follows_a_hand_off_only_when_told_to_and_again_later(db):
    async with Runtime(db, agents=[Front(), Billing()], model=scripted("Refunded.")) as runtime:
        live = [item async for item in runtime.stream(HELP, follow=True)]
        later = [item async for item in runtime.stream(live[0].id, follow=True)]
        alone = [item async for item in runtime.stream(HELP)]
    for items in live, later:
        assert outline(items) == [
            (a, s) for a in ("Front", "Billing") for s in ("running", "completed")
        ]
        said = [item.text for item in items if isinstance(item, Text) and item.agent == "Billing"]
        assert "".join(said) == items[-1].output == "Refunded."
    assert {item.agent for item in alone} == {"Front"}


@pytest.mark.parametrize(("answers", "status"), [(True, "completed"), (False, "waiting")])
async def test_a_followed_run_asks_its_question_in_the_stream(db, answers, status):
    model = scripted(ToolCall("refund"), "Refunded.")
    async with Runtime(db, agents=[Front(), Billing()], model=model) as runtime:
        async for item in runtime.stream(HELP, follow=True):
            if isinstance(item, Question) and answers:
                await runtime.answer(item.id, True)
    assert (item.agent, item.status) == ("Billing", status)


async def test_the_text_of_a_run_that_is_asked_is_no_part_of_the_answer(db):
    class Asker(Agent[UserMessage, str]):
        async def plan(self, ctx, observation):
            return Plan(await ctx.ask(await ctx.ask_agent(Said(text="?"), str), answer=True))

    class Helper(Agent[Said, str]):
        pass

    model = ScriptedModel(lambda request: request.agent)
    async with Runtime(db, agents=[Asker(), Helper()], model=model) as runtime:
        items = [item async for item in runtime.stream(HELP, follow=True)]
    said = [(item.agent, item.text, item.answer) for item in items if isinstance(item, Text)]
    assert said == [("Helper", "Helper", False), ("Asker", "Asker", True)]
    assert outline(items)[-2:] == [("Helper", "completed"), ("Asker", "completed")]
