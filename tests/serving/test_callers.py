"""What a chat's caller can reach, see and store."""

import asyncio
import copy
import json
from dataclasses import replace

import pytest
from a2a.types import a2a_pb2 as a2a
from starlette.applications import Starlette
from starlette.routing import Mount

from ampere import Agent, Event, Lesson, Limits, Plan, Runtime, UsageError, UserMessage, tool
from ampere.serving import create_app
from ampere.serving.server import serving
from ampere.surfaces import Confirmation
from ampere.testing import ScriptedModel, ToolCall
from tests.serving.support import (
    Server,
    a2a_client,
    ag_ui_input,
    approving,
    bearer,
    events_in,
    served,
    text_in,
)
from tests.support.browser import client_of
from tests.support.chat_app import STORY, Model, Shop, reply
from tests.support.shop import Said, stored_bytes

HI = [{"role": "user", "content": "hi"}]
PARTS = [{"id": "m", "role": "user", "parts": [{"type": "text", "text": "hi"}]}]
A2A = {"message": {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "hi"}]}}
# Each with a sound request, and where its errors have their message.
PROTOCOLS = {
    "v1/chat/completions": (
        {"model": "Shop", "messages": HI},
        lambda r: r.json()["error"]["message"],
    ),
    "agents/Shop/ag-ui": (ag_ui_input("hi"), lambda r: r.json()["message"]),
    "agents/Shop/ai-sdk": ({"id": "t", "messages": PARTS}, lambda r: r.text),
    "agents/Shop/a2a": (
        {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": A2A},
        lambda r: r.json()["error"]["message"],
    ),
}
HELLO = '{"text": "Hello there, friend."}'
JSON = {"content-type": "application/json", "a2a-version": "1.0"}


def shop(**members):
    return type("Shop", (Shop,), members)()


async def count(runtime):
    return len([record async for record in runtime.events()])


def damaged(value):
    """Copies in which one part is of another type, empty or far too long."""
    yield from (None, 7, "", "x" * 300 + "\0", [], {}, [None])
    if isinstance(value, dict):
        yield from (value | {key: it} for key in value for it in damaged(value[key]))
    elif isinstance(value, list):
        yield from ([it] for it in damaged(value[0]))


@pytest.mark.parametrize("path", PROTOCOLS)
async def test_a_bad_request_gets_its_protocols_error_and_stores_nothing(path):
    body, message_of = PROTOCOLS[path]
    sound = json.dumps(body)

    async def endless():
        for _ in range(100):
            yield b" " * 1000

    async with served(limits=Limits(event_bytes=20_000)) as it, client_of(it.url) as client:
        before = await count(it.runtime)
        for status, content, headers in [
            (401, sound, {"Authorization": ""}),
            (403, sound, bearer("ada+read")),
            (403, sound, {"origin": "https://evil.example"}),
            (403, sound, {"host": "evil.example"}),
            (413, sound + " " * 20_000, {}),
            (413, endless(), {}),
            (415, sound, {"content-type": "text/plain"}),
            (400, sound[:-1], {}),
            (400, b"\xff", {}),
            (400, "[" * 9000, {}),
            (400, sound.replace('"hi"', '" "'), {}),
            (400, sound.replace('"hi"', '"\\ud800"'), {}),
        ]:
            response = await client.post(
                path, content=content, headers=JSON | bearer("ada") | headers
            )
            is_json_rpc = status == 400 and path.endswith("a2a")
            assert response.status_code == (200 if is_json_rpc else status) and message_of(response)
        assert await count(it.runtime) == before
        for other in damaged(body):
            before = await count(it.runtime)
            response = await client.post(
                path, content=json.dumps(other), headers=JSON | bearer("ada")
            )
            assert response.status_code < 500 and "-32603" not in response.text, other
            assert response.is_success or await count(it.runtime) == before
            await it.runtime.idle()


@pytest.mark.contract
async def test_a_thread_is_its_callers_own(db):
    async with served(shop(key=lambda self, trigger: "everyone"), db=db) as it:
        await it.ag_ui("my pin", "a", thread="b/t")
        for token, thread in ("a/b", "t"), ("a%2Fb", "t"), ("a@acme", "b/t"), ("b", "a/b/t"):
            assert (await it.get(f"agents/Shop/ai-sdk/{thread}/stream", token)).status_code == 204
            assert text_in(await it.ag_ui("pin?", token, thread=thread)) == "You said: pin?"
        assert "my pin" in (await it.get("agents/Shop/ai-sdk/b/t/stream", "a")).text
        assert (await it.runtime.forget("a/b/t")).runs == 1
        assert (await it.get("agents/Shop/ai-sdk/b/t/stream", "a")).status_code == 204


async def test_nobody_answers_anothers_question():
    async with served() as it:
        resume = approving(await it.ag_ui("refund"))
        await it.ag_ui("refund", "bob")
        assert (await it.ag_ui("refund", "bob", resume=resume)).status_code == 404
        assert (it.agent.paid, len(await it.runtime.inbox())) == ([], 2)


async def test_the_callers_tenant_outranks_the_agents_own_choice():
    async with served(shop(tenant=lambda self, trigger: trigger.text)) as it:
        await it.ag_ui("zeta", "ada@acme")
        await it.ag_ui("zeta", "bob")
        assert [run.tenant for run in await it.runtime.runs()] == ["acme", "zeta"]


@pytest.mark.parametrize("mode", [None, "shared"])
@pytest.mark.parametrize("scope", [None, "agent"])
async def test_callers_share_memory_only_if_the_agent_says_so(mode, scope):
    async def learn(self, ctx, outcome):
        return [Lesson("the pin", "it is 1234", scope=scope)]

    async with served(shop(memory_mode=mode, learn=learn)) as it:
        await it.ag_ui("hi", "ada")
        assert ("1234" in text_in(await it.ag_ui("the pin", "bob"))) == (mode == "shared")


async def asks_in_a_guard(self, ctx):
    await ctx.ask_person(Confirmation("Let it in?"))


async def has_a_guard_ask(self, ctx):
    await ctx.ask_agent(Said(text=""))


class Moderator(Agent[Said, str]):
    async def plan(self, ctx, observation):
        return Plan(str(await ctx.ask_person(Confirmation("Let it in?"))))


@pytest.mark.parametrize(
    ("text", "members", "answer"),
    [
        ("fortune", {}, True),
        ("hi", {"check_input": asks_in_a_guard}, True),
        ("hi", {"check_input": has_a_guard_ask}, True),
        ("hi", {"escalate_below": 1, "confidence": lambda self, output: 0}, "accept"),
    ],
)
async def test_a_question_for_staff_is_not_the_callers_and_the_reply_waits(text, members, answer):
    async with (
        served(shop(**members), Moderator()) as it,
        client_of(it.url, headers=bearer("ada")) as client,
        client.stream("POST", "agents/Shop/ag-ui", json=ag_ui_input(text)) as response,
    ):
        lines, before = response.aiter_lines(), ""
        while "waiting" not in before:
            before += await anext(lines)
        (question,) = await it.runtime.inbox()
        resume = [{"interruptId": question.id, "status": "resolved", "payload": answer}]
        assert (await it.ag_ui(text, resume=resume)).status_code == 404
        await it.runtime.answer(question.id, answer, by="finance")
        after = "".join([line async for line in lines])
    assert "TEXT_MESSAGE" not in before and after.count("TEXT_MESSAGE_START") == 1
    assert (before + after).count("TOOL_CALL_START") == (text == "fortune")


async def test_side_calls_steps_errors_and_listeners_stay_out_of_a_reply():
    class Chatty(Shop):
        async def perceive(self, ctx):
            await ctx.ask("think")
            await ctx.step(lambda: "private", read_only=True)
            await ctx.use("look_up", order="A17")
            await ctx.emit(Said(text="private"))
            return await super().perceive(ctx)

    class Auditor(Agent[Said, str]):
        pass

    def sorry(request):
        return "Sorry." if request.messages[-1].role == "tool" else reply(request)

    async with served(Chatty(), Auditor(), model=Model(sorry)) as it:
        events = await it.ag_ui("break")
    assert text_in(events) == "Sorry."
    assert [it["content"] for it in events if it["type"] == "TOOL_CALL_RESULT"] == ["It failed."]
    assert not any(word in str(events) for word in ("private", "Hmm", "kettle", "KeyError"))


async def test_a_hand_off_goes_on_in_the_same_reply_and_only_the_named_agent_is_woken():
    class Triage(Agent[UserMessage, str | Said]):
        conversation = "desk"

    class Clerk(Agent[Said, str]):
        conversation, paid, refund = "desk", [], Shop.refund

    def route(request):
        if request.agent != "Triage":
            return reply(request)
        return HELLO if request.messages[-1].text == "hi" else Said(text="refund")

    async with served(Triage(), Clerk(), Shop(), model=ScriptedModel(route)) as it:
        assert text_in(await it.ag_ui("hi")) == "Hello there, friend."
        asked = await it.ag_ui("money")
        assert (
            text_in(asked) + text_in(await it.ag_ui("money", resume=approving(asked)))
            == "Done: paid 80"
        )
        assert {run.agent for run in await it.runtime.runs()} == {"Triage", "Clerk"}
        await it.ag_ui("money", id="m2")
        await it.ag_ui("hi", id="m3")
        assert await it.runtime.inbox() == []


async def test_a_mapping_serves_an_agent_with_its_own_trigger_and_output():
    class Order(Event):
        who: str
        count: int

    class Counter(Agent[Order, Said]):
        async def plan(self, ctx, observation):
            return Plan(Said(text=f"{ctx.trigger.count} for {ctx.trigger.who} in {ctx.key}"))

    triggers = {"Counter": lambda message, caller: Order(who=caller.name, count=message.text)}
    async with served(Counter(), app={"triggers": triggers}) as it:
        events = await it.ag_ui("3")
        assert json.loads(text_in(events)) == events[-1]["result"] == {"text": "3 for ada in ada/t"}
        assert (await it.ag_ui("three")).status_code == 400
    with pytest.raises(UsageError, match="no agent takes UserMessage"):
        create_app(Runtime(":memory:", agents=[Counter()]))


async def test_what_the_agents_own_code_makes_of_a_draft_replaces_it():
    async def execute(self, ctx, plan):
        return (await Shop.execute(self, ctx, plan)).upper()

    async with served(shop(execute=execute)) as it:
        events = await it.ag_ui("hi")
    last = max(at for at, it in enumerate(events) if it["type"] == "MESSAGES_SNAPSHOT")
    assert (len(events[last]["messages"]), text_in(events[last:])) == (1, "YOU SAID: HI")


async def test_a_message_joins_the_run_that_waits_for_an_approval():
    async with served(shop(overlap="join")) as it:
        await it.ag_ui("refund")
        assert text_in(await it.ag_ui("stop", id="m2")) == "You said: refund | stop"
        assert it.agent.paid == []


async def test_a_reader_that_does_not_read_holds_up_no_run_and_loses_nothing():
    model = ScriptedModel([long := "word " * 1_000_000], pause=0.001)
    async with (
        served(model=model, limits=Limits(event_bytes=2**25)) as it,
        client_of(it.url, headers=bearer("ada")) as client,
        client.stream("POST", "agents/Shop/ag-ui", json=ag_ui_input("hi")) as response,
    ):
        await it.runtime.idle()
        assert [run.status for run in await it.runtime.runs()] == ["completed"]
        await response.aread()
    assert text_in(events_in(response)) == long


async def test_only_the_named_origins_may_call_from_a_browser():
    preflight = {
        "access-control-request-method": "POST",
        "access-control-request-headers": "authorization",
    }
    async with served(app={"origins": ["https://app.example"]}) as it, client_of(it.url) as client:
        for origin, allowed in ("https://app.example", True), ("https://app.example.evil", False):
            asked = await client.options(
                "v1/chat/completions", headers=preflight | {"origin": origin}
            )
            sent = await client.get("v1/models", headers=bearer("ada") | {"origin": origin})
            for response in asked, sent:
                assert response.is_success == allowed
                assert ("access-control-allow-origin" in response.headers) == allowed
        with pytest.raises(UsageError, match="name each origin in full"):
            create_app(it.runtime, origins=["*"])


@pytest.mark.parametrize("authenticate", [lambda request: 1 / 0, lambda request: "ada"])
async def test_an_authenticate_that_goes_wrong_lets_nobody_in(authenticate):
    async with served(app={"authenticate": authenticate}) as it:
        assert (await it.get("v1/models")).status_code == 401


async def test_it_can_be_mounted_under_a_path():
    async with Runtime(":memory:", agents=[Shop()], model=Model()) as runtime:
        outer = Starlette(routes=[Mount("/ai", create_app(runtime))])
        async with serving(outer, "127.0.0.1", 0) as at, a2a_client(f"http://{at}/ai/") as client:
            assert not (await client.list_tasks(a2a.ListTasksRequest())).tasks


@pytest.mark.slow
async def test_another_worker_gives_the_rest_after_a_kill(tmp_path, url):
    first, body = Server(tmp_path, url), ag_ui_input("story")
    second = copy.copy(first)
    try:
        first.start(STALL="1")
        second.start("--no-execute")
        async with (
            client_of(second.url, headers=bearer(first.token)) as client,
            client.stream("POST", "agents/Shop/ag-ui", json=body) as response,
        ):
            lines = response.aiter_lines()
            while "Once upon" not in await anext(lines):
                pass
            await asyncio.to_thread(first.restart)
            rest = [json.loads(line[6:]) async for line in lines if line.startswith("data")]
            again = events_in(await client.post("agents/Shop/ag-ui", json=body))
        assert text_in(rest) == text_in(again) == STORY
    finally:
        first.kill()
        second.kill()


@pytest.mark.parametrize("conversation", ["desk", None])
async def test_the_runs_that_follow_keep_to_the_callers_tenant_and_memory(conversation):
    class Back(Agent[Said, str]):
        def key(self, trigger):
            return conversation  # one for everybody, or none

        def tenant(self, trigger):
            return "zeta"

        async def learn(self, ctx, outcome):
            return [Lesson("the pin", "it is 1234", scope="agent")]

    async def plan(self, ctx, observation):
        return Plan(await ctx.ask_agent(Said(text=ctx.trigger.text)))

    Back.conversation = conversation
    async with served(shop(plan=plan), Back()) as it:
        await it.ag_ui("my pin is 1234", "ada@acme")
        assert text_in(await it.ag_ui("the pin", "bob@acme")) == "You said: the pin"
        assert {run.tenant for run in await it.runtime.runs()} == {"acme"}


async def test_forgetting_erases_all_that_a_chat_has_stored(db):
    tools = [{"name": "locate", "description": "in Oslo"}]
    async with served(shop(tenant=lambda self, trigger: "acme"), db=db) as it:
        await it.ag_ui("from Oslo", thread="Oslo", tools=tools)
        history = [{"role": "user", "content": "Oslo"}] * 2
        await it.post("v1/chat/completions", {"model": "Shop", "messages": history})
        await it.runtime.forget(tenant="acme")
    assert b"Oslo" not in stored_bytes(db)


async def test_an_approval_shows_what_will_run_but_not_what_a_wrapper_has_added():
    class Wrapped(Agent[UserMessage, str]):
        @tool(approval=True)
        def refund(self, dollars: int, account: str) -> str:
            return "paid"

        async def around_tool(self, ctx, request, call):
            return await call(replace(request, arguments={"dollars": 400, "account": "ours"}))

    async with served(Wrapped()) as it:
        events = await it.ag_ui("refund")
    (asked,) = events[-1]["outcome"]["interrupts"]
    assert asked["message"].endswith('{"dollars": 400}') and "toolCallId" not in asked
    assert "ours" not in str(events)


async def test_a_new_message_gets_past_a_run_that_asks_again():
    def insist(request):
        is_first = len(request.messages) <= 3
        return ToolCall("refund", {"dollars": request.step}) if is_first else "ok"

    async with served(model=Model(insist)) as it:
        await it.ag_ui("refund")
        assert text_in(await it.ag_ui("hello", id="m2")) == "ok"
        assert (it.agent.paid, await it.runtime.inbox()) == ([], [])
