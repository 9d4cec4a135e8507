"""`overlap = "join"`."""

import asyncio
import copy
import random

import pytest

from ampere import (
    Agent,
    Blocked,
    ModelError,
    Plan,
    Run,
    Runtime,
    Text,
    UserMessage,
    agent_tool,
    tool,
)
from ampere.testing import ScriptedModel, ToolCall
from tests.support.shop import Said, assert_every_call_ends_once, until

pytestmark = pytest.mark.contract(slow_on_postgres=True)


def said(text, thread="ada"):
    return UserMessage(thread=thread, text=text)


def heard(request):
    return [message.text for message in request.messages if message.role == "user"]


class Chat(Agent[UserMessage, str]):
    overlap = "join"

    def __init__(self):
        self.began, self.may_end, self.booked = asyncio.Event(), asyncio.Event(), []

    @tool(read_only=True)
    async def search(self) -> str:
        self.began.set()
        await self.may_end.wait()
        return "found"

    @tool(approval=True)
    def book(self) -> str:
        self.booked.append(1)
        return "booked"

    async def check_input(self, ctx):
        if "secret" in ctx.trigger.text:
            raise Blocked("private")


def reply(request):
    last = request.messages[-1].text
    return ToolCall(last) if last in ("search", "book") else " + ".join(heard(request))


async def during_a_search(runtime, agent, *messages):
    """What each caller gets: that of the search, and those of the messages sent meanwhile."""
    first = asyncio.ensure_future(runtime.run(said("search")))
    await agent.began.wait()
    for number, message in enumerate(messages):
        await runtime.publish(message, id=str(number))
    agent.may_end.set()
    later = [await runtime.run(message, id=str(n)) for n, message in enumerate(messages)]
    return await first, *later


async def test_messages_reach_the_run_before_its_next_call_and_the_history_once(db):
    agent, model = Chat(), ScriptedModel(reply)
    async with Runtime(db, agents=[agent], model=model) as runtime:
        runs = await during_a_search(runtime, agent, said("blue"), said("cheap"), said("hi", "bo"))
        assert [run.output for run in runs] == ["search + blue + cheap"] * 3 + ["hi"]
        assert (await runtime.run(said("thanks"))).output == "search + blue + cheap + thanks"
        everyone = await runtime.runs()
        assert [run.joined for run in everyone] == [None, runs[0].id, runs[0].id, None, None]
        for run in everyone:
            assert (run.status, (await runtime.replay(run.id)).whole) == ("completed", True)
        roles = [message.role for message in await runtime.history("Chat", "ada")]
    assert roles == ["user", "assistant", "tool", "user", "user", "assistant", "user", "assistant"]
    assert len(model.requests) == 4


async def test_a_message_that_comes_after_the_last_call_has_a_run_of_its_own(db):
    may_end = asyncio.Event()

    async def slow(request):
        await may_end.wait()
        return reply(request)

    model = ScriptedModel(slow)
    async with Runtime(db, agents=[Chat()], model=model) as runtime:
        await runtime.publish(said("one"))
        await until(lambda: model.requests)
        await runtime.publish(said("two"))
        may_end.set()
        await runtime.idle()
        assert [run.output for run in await runtime.runs()] == ["one", "one + two"]


async def test_a_blocked_message_does_not_join(db):
    agent = Chat()
    async with Runtime(db, agents=[agent], model=ScriptedModel(reply)) as runtime:
        first, blocked, joined = await during_a_search(runtime, agent, said("secret"), said("ok"))
        assert (first.output, blocked.code, joined.id) == ("search + ok", "blocked", first.id)
        assert (await runtime.replay(first.id)).whole


@pytest.mark.parametrize("restarts", [False, True])
async def test_a_message_supersedes_an_approval(db, restarts):
    agent, model = Chat(), ScriptedModel(reply)

    async def interrupt(runtime):
        run = await runtime.run(said("wait, cancel that"))
        assert (run.id, run.output) == (waiting.id, "book + wait, cancel that")
        assert await runtime.inbox() == []
        with pytest.raises(Exception, match="a new message has superseded it"):
            await runtime.answer(waiting.questions[0].id, True)
        trace = await runtime.trace(run.id)
        assert [call.status for call in trace.calls if call.kind == "question"] == ["superseded"]
        await assert_every_call_ends_once(runtime, run.id)
        assert (await runtime.replay(run.id)).whole

    async with Runtime(db, agents=[agent], model=model) as runtime:
        waiting = await runtime.run(said("book"))
        if not restarts:
            await interrupt(runtime)
    if restarts:
        async with Runtime(db, agents=[agent], model=model) as runtime:
            await interrupt(runtime)
    assert agent.booked == [] and "new message" in model.requests[-1].messages[-2].text


async def test_a_blocked_message_leaves_the_approval_open(db):
    agent = Chat()
    async with Runtime(db, agents=[agent], model=ScriptedModel(reply)) as runtime:
        waiting = await runtime.run(said("book"))
        await runtime.run(said("secret"))
        await runtime.answer(waiting.questions[0].id, True)
        await runtime.idle()
        assert [run.output or run.code for run in await runtime.runs()] == ["book", "blocked"]
    assert agent.booked == [1]


async def test_it_supersedes_the_approval_of_an_agent_that_the_run_asked(db):
    class Booker(Agent[Said, str]):
        @tool(approval=True)
        def book(self) -> str:
            raise AssertionError

    def delegate(request):
        if request.step > 1:
            return reply(request)
        return ToolCall("book") if request.agent == "Booker" else ToolCall("said", {"text": "go"})

    agent = type("Chat", (Chat,), {"tools": [agent_tool(Said)]})()
    async with Runtime(db, agents=[agent, Booker()], model=ScriptedModel(delegate)) as runtime:
        assert (await runtime.run(said("a table"))).questions
        assert (await runtime.run(said("no"))).output == "a table + no"


async def test_the_stream_of_a_joining_message_has_the_answer(db):
    async with Runtime(db, agents=[Chat()], model=ScriptedModel(reply)) as runtime:
        waiting = await runtime.run(said("book"))
        items = [item async for item in runtime.stream(said("no"), id="no")]
        again = [item async for item in runtime.stream(said("no"), id="no")]
    for seen in items, again:
        assert "".join(item.text for item in seen if isinstance(item, Text)) == "book + no"
        assert isinstance(seen[-1], Run) and (seen[-1].id, seen[-1].output) == (
            waiting.id,
            "book + no",
        )


async def test_a_retry_keeps_the_messages_that_had_joined(db):
    agent, is_down = Chat(), True
    model = ScriptedModel(lambda r: ModelError("down") if is_down and r.step > 1 else reply(r))
    async with Runtime(db, agents=[agent], model=model) as runtime:
        first, joined = await during_a_search(runtime, agent, said("blue"))
        assert (first.status, joined.status) == ("failed", "failed")
        await runtime.idle()
        is_down = False
        assert (await runtime.retry(first.id)).output == "search + blue"


@pytest.mark.parametrize("seed", range(3))
async def test_whenever_messages_come_each_is_heard_once_and_in_order(db, seed):
    chance = random.Random(seed)

    async def busy(request):
        await asyncio.sleep(chance.random() / 200)
        return ToolCall("search") if request.step < 3 else "ok"

    agent, model = Chat(), ScriptedModel(busy)
    agent.may_end.set()
    sent = [f"m{number}" for number in range(15)]
    async with Runtime(db, agents=[agent], model=model) as runtime:
        for text in sent:
            await runtime.publish(said(text))
            await asyncio.sleep(chance.random() / 100)
        await runtime.idle()
        assert [m.text for m in await runtime.history("Chat", "ada") if m.role == "user"] == sent
        assert {run.status for run in await runtime.runs()} == {"completed"}
    assert heard(model.requests[-1]) == sent


@pytest.mark.parametrize("is_first", [True, False])
@pytest.mark.parametrize("asks", [False, True])
async def test_an_approval_counts_only_if_it_came_before_the_message(db, is_first, asks):
    class Booker(Agent[Said, str]):
        @tool(approval=True)
        def book(self) -> str:
            return agent.book()

    def delegate(request):
        if asks and request.agent == "Chat" and request.messages[-1].text == "book":
            return ToolCall("said", {"text": "book"})
        return reply(request)

    agent = type("Chat", (Chat,), {"tools": [agent_tool(Said)]})()
    options = {"agents": [agent, Booker()], "model": ScriptedModel(delegate)}
    async with Runtime(db, **options) as runtime:
        (question,) = (await runtime.run(said("book"))).questions
    async with Runtime(db) as runtime:  # while no worker is up
        for is_answer in is_first, not is_first:
            await (runtime.answer(question.id, True) if is_answer else runtime.publish(said("no")))
    async with Runtime(db, **options) as runtime:
        await runtime.idle()
        assert {run.status for run in await runtime.runs()} == {"completed"}
    assert agent.booked == [1] * is_first


async def test_a_loop_that_copies_its_messages_keeps_the_one_that_joined(db):
    class Copier(Chat):
        async def plan(self, ctx, observation):
            messages = observation.messages()
            for _ in range(3):
                messages = copy.deepcopy([*messages, *await ctx.turn(messages)])
            return Plan("ok")

    agent, model = Copier(), ScriptedModel([ToolCall("search")] * 3)
    async with Runtime(db, agents=[agent], model=model) as runtime:
        await during_a_search(runtime, agent, said("blue"))
    assert heard(model.requests[-1]) == ["search", "blue"]


async def test_a_failure_is_remembered_with_the_message_that_joined(db):
    agent, model = Chat(), ScriptedModel([ToolCall("search"), ValueError("down")])
    async with Runtime(db, agents=[agent], model=model) as runtime:
        await during_a_search(runtime, agent, said("cancel it"))
        assert [it.situation for it in await runtime.memory.outcomes()] == ["search cancel it"]
