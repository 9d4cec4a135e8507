"""The default phases are examples: a user can write each of them."""

import inspect
import textwrap

import pytest

import ampere
from ampere import Agent, Event, Lesson, Message, Plan, Runtime, tool
from ampere.events import ModelReplied
from ampere.testing import ScriptedModel, ToolCall

PHASES = ("perceive", "recall", "observe", "plan", "execute", "learn")


class Complaint(Event):
    order: str
    city: str


class Clerk(Agent[Complaint, str]):
    """Answer the complaint."""

    def key(self, trigger):
        return "ada"

    @tool(read_only=True)
    def look_up(self, order: str) -> str:
        return "a kettle"


def copy_of(phase):
    source = textwrap.dedent(inspect.getsource(getattr(Agent, phase)))
    assert "._" not in source
    public = {name: getattr(ampere, name) for name in ampere.__all__}
    exec(f"from __future__ import annotations\n{source}", public)
    return public[phase]


def script():
    return ScriptedModel([ToolCall("look_up", {"order": "A17"}), "We will send another."])


async def two_runs(agent, model):
    async with Runtime(":memory:", agents=[agent], model=model) as runtime:
        moved = Lesson("order A17", "deliver by bike", facts={"city": "Oslo"})
        await runtime.memory.add("Clerk", moved)
        for _ in range(2):
            run = await runtime.run(Complaint(order="A17", city="Bergen"))
        calls = [(r.call, r.type) async for r in runtime.events(run=run.id)]
        return run.output, calls, [request.messages for request in model.requests]


async def test_the_default_phases_can_be_copied_into_a_users_agent():
    copied = type("Clerk", (Clerk,), {phase: copy_of(phase) for phase in PHASES})
    output, calls, prompts = await two_runs(copied(), script())
    assert (output, calls, prompts) == await two_runs(Clerk(), script())
    *history, asked = prompts[2]
    assert [message.role for message in history] == ["user", "assistant", "tool", "assistant"]
    assert "We will send another" not in asked.text  # the history has it
    assert "Memory has city as Oslo, but now it is Bergen." in asked.text


@pytest.mark.parametrize("method", ["call_model", "run_to_output"])
async def test_a_reply_is_stored_before_a_users_phase_sees_it(method, db):
    class Own(Agent[Complaint, str]):
        async def plan(self, ctx, observation):
            await getattr(ctx, method)([Message("user", "Hello.")])
            async with Runtime(db) as reader:
                return Plan(str(len([_ async for _ in reader.events(ModelReplied)])))

    async with Runtime(db, agents=[Own()], model=ScriptedModel(["Hi."])) as runtime:
        assert (await runtime.run(Complaint(order="A17", city="Oslo"))).output == "1"


async def test_call_model_offers_the_tools_and_runs_none():
    class Peeking(Clerk):
        async def plan(self, ctx, observation):
            reply = await ctx.call_model(observation.messages())
            return Plan(reply.calls[0].name)

    async with Runtime(":memory:", agents=[Peeking()], model=(model := script())) as runtime:
        run = await runtime.run(Complaint(order="A17", city="Oslo"))
        assert (run.output, (await runtime.trace(run.id)).tool_calls) == ("look_up", [])
    assert [offered.name for offered in model.requests[0].tools] == ["look_up"]
