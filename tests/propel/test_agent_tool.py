"""Another agent as a tool."""

import asyncio

import pytest

from ampere import Agent, Event, Limits, Plan, Runtime, UsageError, UserMessage, agent_tool, tool
from ampere.config import Budget
from ampere.testing import ScriptedModel, ToolCall
from tests.support.shop import Said

TOPICS = ["tides", "moons", "comets", "rings"]
ASKED = UserMessage(thread="ada", text="Write it up.")


class Research(Event):
    """Find out about a topic."""

    topic: str


class Findings(Event):
    notes: str


class Researcher(Agent[Research, Findings]):
    """Research it."""


class Lead(Agent[UserMessage, str]):
    tools = (agent_tool(Research, Findings),)

    def tenant(self, trigger):
        return "acme"


def scripted(research, **options):
    def reply(request):
        if request.agent == "Researcher":
            return research(request)
        if request.step == 1:
            return [ToolCall("research", {"topic": topic}) for topic in TOPICS]
        return " ".join(m.text for m in request.messages[-len(TOPICS) :])

    return ScriptedModel(reply, **options)


@pytest.mark.contract(slow_on_postgres=True)
async def test_calls_run_at_once_each_with_a_clean_context_under_the_askers_key(db):
    together = asyncio.Barrier(len(TOPICS))

    async def research(request):
        await together.wait()
        (only,) = request.messages
        return Findings(notes=only.text.split()[-1].upper())

    model = scripted(research)
    async with Runtime(db, agents=[Lead(), Researcher()], model=model) as runtime:
        for _ in range(2):
            run = await runtime.run(ASKED)
            assert run.output == " ".join(f'{{"notes":"{topic.upper()}"}}' for topic in TOPICS)
        assert (await runtime.replay(run.id)).whole
        asked = await runtime.runs(agent="Researcher")
        assert [(it.key, it.tenant) for it in asked] == [("ada", "acme")] * 8
        assert (await runtime.forget("ada", tenant="acme")).runs == 10
    (offered,) = model.requests[0].tools
    assert (offered.name, offered.description) == ("research", "Find out about a topic.")


async def test_waiting_for_the_agent_is_not_timed():
    async def research(request):
        await asyncio.sleep(0.3)
        return Findings(notes="late")

    options = {"model": scripted(research), "limits": Limits(tool_seconds=0.2)}
    async with Runtime(":memory:", agents=[Lead(), Researcher()], **options) as runtime:
        assert (await runtime.run(ASKED)).output.count("late") == len(TOPICS)


@pytest.mark.parametrize("per", ["run", "day"])
async def test_the_askers_budget_pays(per):
    lead = type("Lead", (Lead,), {"budgets": [Budget(calls=3, per=per)]})()
    model = scripted(lambda _: Findings(notes="x"))
    async with Runtime(":memory:", agents=[lead, Researcher()], model=model) as runtime:
        assert ((await runtime.run(ASKED)).code, len(model.requests)) == ("over_budget", 3)


async def test_the_asked_agents_approval_waits_through_a_restart(db):
    class Careful(Agent[Research, Findings]):
        name = "Researcher"

        @tool(approval=True)
        def buy(self) -> str:
            return "bought"

    model = scripted(lambda r: ToolCall("buy") if r.step == 1 else Findings(notes="bought"))
    async with Runtime(db, agents=[Lead(), Careful()], model=model) as runtime:
        run = await runtime.run(ASKED)
    async with Runtime(db, agents=[Lead(), Careful()], model=model) as runtime:
        for question in run.questions:
            await runtime.answer(question.id, True)
        await runtime.idle()
        assert (await runtime.get(run.id)).output.count("bought") == len(TOPICS)
        assert len(await runtime.runs(agent="Researcher")) == len(TOPICS)


async def test_a_failure_or_bad_arguments_go_to_the_model():
    calls = [ToolCall("research", {"topic": "x"}), ToolCall("research", {"theme": "x"})]
    model = ScriptedModel(
        lambda r: ValueError("lost") if r.agent == "Researcher" else [calls, "ok"][r.step - 1]
    )
    async with Runtime(":memory:", agents=[Lead(), Researcher()], model=model) as runtime:
        assert (await runtime.run(ASKED)).output == "ok"
    failed, invalid = (message.text for message in model.requests[-1].messages[-2:])
    assert "lost" in failed and "theme" in invalid


@pytest.mark.parametrize(("isolated", "lengths"), [(True, [1, 1]), (False, [1, 3])])
async def test_ask_agent_has_the_same_as_an_option(isolated, lengths):
    class Asker(Agent[UserMessage, str]):
        async def plan(self, ctx, observation):
            for topic in TOPICS[:2]:
                await ctx.ask_agent(Research(topic=topic), Findings, isolated=isolated)
            return Plan("ok")

    model = scripted(lambda _: Findings(notes="x"))
    async with Runtime(":memory:", agents=[Asker(), Researcher()], model=model) as runtime:
        await runtime.run(ASKED)
    assert [len(request.messages) for request in model.requests] == lengths


def test_it_takes_an_event_and_not_the_agent():
    with pytest.raises(UsageError, match="takes the event that wakes the agent"):
        agent_tool(Researcher)


async def test_the_askers_budget_also_pays_for_the_runs_that_the_agent_asks():
    class Delegator(Agent[Research, Findings]):
        async def plan(self, ctx, observation):
            return Plan(Findings(notes=await ctx.ask_agent(Said(text="Look it up."))))

    class Helper(Agent[Said, str]):
        pass

    lead = type("Lead", (Lead,), {"budgets": [Budget(calls=1, per="day", each="tenant")]})()
    model = scripted(None)
    async with Runtime(":memory:", agents=[lead, Delegator(), Helper()], model=model) as runtime:
        await runtime.run(ASKED)
    assert len(model.requests) == 1
