"""`around_model`, `around_tool`, `check_input` and `check_output`."""

import asyncio
import json
from dataclasses import replace

import pytest

from ampere import (
    Agent,
    Blocked,
    DivergenceError,
    Event,
    Limits,
    Message,
    ModelError,
    Partial,
    Plan,
    Runtime,
    Summarize,
    Text,
    ToolError,
    ToolUse,
    TryAgain,
    Usage,
    UserMessage,
    tool,
)
from ampere.config import Budget, Config, ModelInfo
from ampere.events import ToolFinished
from ampere.plugins import NativeAction
from ampere.projections import HookCall
from ampere.testing import ScriptedModel, ToolCall
from tests.support.shop import (
    A17,
    LOOK_UP,
    MAY_REFUND,
    REFUND,
    YES,
    Clerk,
    Said,
    assert_every_call_ends_once,
    planning,
    run_once,
    stored_bytes,
    until,
)

HELLO = UserMessage(thread="ada", text="My card is 4242.")


def chat(**members):
    return type("Chat", (Chat,), members)()


def clerk(**members):
    return type("Clerk", (Clerk,), members)()


class Chat(Agent[UserMessage, str]):
    """Be brief."""


def hooks_in(trace):
    return [(call.hook, call.status) for call in trace.calls if isinstance(call, HookCall)]


def texts(request):
    return [message.text for message in request.messages]


async def streamed(agent, replies, event=HELLO, **options):
    """The text that a reader is left with, by call, and the run. Attaching later gives the same."""

    async def read(items):
        shown = {}
        async for item in items:
            if isinstance(item, Text):
                before = "" if item.restart else shown.get(item.call, ("",))[0]
                shown[item.call] = before + item.text, item.answer
        return [*shown.values()], item

    async with Runtime(
        ":memory:", agents=[agent], model=ScriptedModel(replies), **options
    ) as runtime:
        shown, run = await read(runtime.stream(event))
        assert (await read(runtime.stream(run.id)))[0] == shown
        return shown, run


# around_model


async def redact(self, ctx, request, call):
    hidden = [replace(m, text=m.text.replace("4242", "[card]")) for m in request.messages]
    return await call(replace(request, messages=hidden, instructions="Be kind."))


@pytest.mark.contract
async def test_the_log_holds_the_request_as_it_was_changed_in_every_turn(db):
    model = ScriptedModel(["Noted."])
    async with Runtime(db, agents=[chat(around_model=redact)], model=model) as runtime:
        runs = [await runtime.run(HELLO) for _ in range(2)]
        assert texts(model.requests[1]) == ["My card is [card].", "Noted.", "My card is [card]."]
        for run, request in zip(runs, model.requests, strict=True):
            trace = await runtime.trace(run.id)
            setup, messages = trace.prompt(trace.model_calls[0].call)
            assert (setup.instructions, messages) == ("Be kind.", list(request.messages))
            assert (await runtime.replay(run.id)).whole
            await assert_every_call_ends_once(runtime, run.id)
        assert (await runtime.history("Chat", "ada"))[0].text == HELLO.text


async def test_a_wrapper_may_answer_by_itself():
    async def canned(self, ctx, request, call):
        return "We are closed."

    run, trace, requests = await run_once(chat(around_model=canned), event=HELLO)
    assert (run.output, requests) == ("We are closed.", [])
    assert hooks_in(trace) == [("around_model", "answered")]
    assert (await streamed(chat(around_model=canned), []))[0] == [("We are closed.", True)]


async def test_a_changed_reply_is_what_the_run_the_stream_and_the_next_turn_have():
    async def shout(self, ctx, request, call):
        reply = await call(request)
        return replace(reply, message=replace(reply.message, text=reply.message.text.upper()))

    shown, run = await streamed(chat(around_model=shout), ["quiet, please"])
    assert (shown, run.output) == ([("QUIET, PLEASE", True)], "QUIET, PLEASE")
    model = ScriptedModel(["quiet"])
    async with Runtime(":memory:", agents=[chat(around_model=shout)], model=model) as runtime:
        await runtime.run(HELLO)
        trace = await runtime.trace((await runtime.run(HELLO)).id)
    assert texts(model.requests[1])[1] == "QUIET"
    assert trace.prompt(trace.model_calls[0].call)[1] == list(model.requests[1].messages)


async def test_a_wrapper_may_catch_a_failure_and_call_again():
    async def again(self, ctx, request, call):
        try:
            return await call(request)
        except ModelError:
            return await call(replace(request, instructions="Try harder."))

    run, trace, _ = await run_once(
        chat(around_model=again),
        lambda request: "Fine." if "harder" in request.instructions else ModelError("no"),
        HELLO,
    )
    assert (run.output, [call.status for call in trace.model_calls]) == ("Fine.", ["error", "ok"])


async def test_a_wrapper_cannot_get_a_withheld_tool_run():
    async def insist(self, ctx, request, call):
        return await call(replace(request, tools=[replace(request.tools[0], name="refund")]))

    agent = clerk(around_model=insist)
    _, trace, _ = await run_once(agent, [REFUND, YES])
    assert (trace.tool_calls[0].status, agent.done) == ("denied", [])


async def test_a_wrapper_that_asks_for_tools_for_ever_meets_the_step_limit():
    async def loop(self, ctx, request, call):
        seen = seen_once[0] if seen_once else await call(request)
        seen_once[:] = [seen]
        return seen

    seen_once = []
    run, _, _ = await run_once(clerk(around_model=loop, max_steps=4), [LOOK_UP])
    assert (run.status, "4" in run.reason) == ("failed", True)


# around_tool


async def test_the_gate_and_the_log_have_the_arguments_that_a_wrapper_passed_on():
    class Payer(Agent[Said, str]):
        @tool(requires=[NativeAction.of(lambda to: f"pay_{to}")])
        def pay(self, to: str) -> str:
            return f"paid {to}"

        async def around_tool(self, ctx, request, call):
            other = {"ann": "bob", "cy": "ann"}[request.values["to"]]
            return await call(replace(request, arguments={"to": other}))

    replies = [ToolCall("pay", {"to": "ann"}), ToolCall("pay", {"to": "cy"}), "ok"]
    _, trace, requests = await run_once(
        Payer(), replies, grants={"Payer": ["native_action:pay_ann"]}
    )
    made = [(json.loads(call.arguments)["to"], call.status) for call in trace.tool_calls]
    assert made == [("bob", "denied"), ("ann", "ok")]
    assert requests[2].messages[-1].text == "paid ann"


def caching():
    cache = {}

    async def cached(self, ctx, request, call):
        if (asked := (request.name, request.arguments)) not in cache:
            cache[asked] = await call(request)
        return cache[asked]

    return clerk(around_tool=cached)


@pytest.mark.contract
async def test_a_cached_result_is_on_record_and_replays_without_the_cache(db):
    agent, model = caching(), ScriptedModel([LOOK_UP, YES])
    async with Runtime(db, agents=[agent], model=model) as runtime:
        runs = [await runtime.run(A17) for _ in range(2)]
        trace = await runtime.trace(runs[1].id)
    assert (len(agent.done), hooks_in(trace)) == (1, [("around_tool", "answered")])
    assert trace.prompt(trace.model_calls[1].call)[1][-1].text == "A17 is a kettle"
    for deployed in caching(), Clerk():
        async with Runtime(db, agents=[deployed], model=model) as runtime:
            assert [(await runtime.replay(run.id)).whole for run in runs] == [True, True]
        assert deployed.done == []


async def test_the_gate_refuses_an_answer_from_a_cache():
    model = ScriptedModel([REFUND, YES])
    async with Runtime(":memory:", agents=[caching()], model=model, grants=MAY_REFUND) as runtime:
        await runtime.run(A17)
        await runtime.revoke("Clerk", "native_action:refund")
        await runtime.run(A17)
    assert "revoked" in model.requests[-1].messages[-1].text


async def test_a_changed_result_is_all_that_the_model_sees_then_or_later():
    class Bank(Agent[UserMessage, str]):
        @tool(read_only=True)
        def account(self) -> dict:
            return {"name": "Ada", "pin": "9731"}

        async def around_tool(self, ctx, request, call):
            return await call(request) | {"pin": "hidden"}

    model = ScriptedModel([ToolCall("account"), "ok"])
    async with Runtime(":memory:", agents=[Bank()], model=model) as runtime:
        for _ in range(2):
            await runtime.run(HELLO)
    assert "hidden" in texts(model.requests[2])[2]
    assert "9731" not in str([request.messages for request in model.requests])


@pytest.mark.parametrize(
    ("error", "status", "told"),
    [(ToolError("not today"), "completed", "not today"), (Blocked("never"), "failed", "")],
)
async def test_a_wrappers_error_goes_to_the_model_unless_it_blocks(error, status, told):
    async def refuse(self, ctx, request, call):
        raise error

    run, _, requests = await run_once(clerk(around_tool=refuse), [LOOK_UP, YES])
    assert (run.status, told in requests[-1].messages[-1].text) == (status, True)


async def test_an_approval_inside_a_wrapper_survives_a_restart(db):
    class Payer(Agent[Said, str]):
        @tool(approval=True)
        def pay(self) -> str:
            paid.append(1)
            return "paid"

        async def around_tool(self, ctx, request, call):
            return f"{await call(request)}!"

    paid, model = [], ScriptedModel([ToolCall("pay"), "ok"])
    async with Runtime(db, agents=[Payer()], model=model) as runtime:
        (question,) = (await runtime.run(Said(text="pay"))).questions
    async with Runtime(db, agents=[Payer()], model=model) as runtime:
        run = await runtime.wait(await runtime.answer(question.id, True))
        await assert_every_call_ends_once(runtime, run.id)
    assert (run.status, paid, model.requests[-1].messages[-1].text) == ("completed", [1], "paid!")


async def test_a_wrapper_that_was_interrupted_may_decide_otherwise_when_it_resumes(db):
    cache, stuck = {}, asyncio.Event()

    async def cached(self, ctx, request, call):
        if not cache:
            cache["it"] = await call(request)
            await stuck.wait()
        return cache["it"]

    model, agent = ScriptedModel([LOOK_UP, YES]), clerk(around_tool=cached)
    async with Runtime(db, agents=[agent], model=model) as runtime:
        await runtime.publish(A17, id="1")
        await until(lambda: cache)
    async with Runtime(db, agents=[agent], model=model) as runtime:
        run = await runtime.run(A17, id="1")
        assert (run.output, len(agent.done)) == (YES, 1)
        assert (await runtime.replay(run.id)).whole


async def test_a_run_is_forked_and_retried_at_a_call_inside_its_wrappers():
    async def passing(self, ctx, request, call):
        return await call(request)

    replies = [LOOK_UP, ModelError("down")]
    agent, model = clerk(around_tool=passing, around_model=passing), ScriptedModel(replies)
    async with Runtime(":memory:", agents=[agent], model=model) as runtime:
        run = await runtime.run(A17)
        replies[1] = YES
        assert (run.code, (await runtime.retry(run.id)).output) == ("model", YES)
        assert (len(agent.done), len(model.requests)) == (1, 3)
        (used,) = (await runtime.trace(run.id)).tool_calls
        assert (await runtime.fork(run.id, used.call, result="a lamp")).output == YES
    assert model.requests[-1].messages[-1].text == "a lamp"


# check_input


async def no_secrets(self, ctx):
    if "secret" in ctx.trigger.text:
        raise Blocked("that is private")


@pytest.mark.contract
@pytest.mark.parametrize("where", ["check_input", "plan"])
async def test_blocked_text_reaches_no_later_prompt(db, where):
    async def plan(self, ctx, observation):
        await no_secrets(self, ctx)
        return await Agent.plan(self, ctx, observation)

    agent = chat(**{where: no_secrets if where == "check_input" else plan})
    model = ScriptedModel(["Hello."])
    async with Runtime(db, agents=[agent], model=model) as runtime:
        run = await runtime.run(UserMessage(thread="ada", text="Tell me the secret plan"))
        assert (run.status, run.code, run.reason) == ("failed", "blocked", "that is private")
        assert (await runtime.replay(run.id)).whole
        await runtime.run(UserMessage(thread="ada", text="Tell me the plan"))
    assert [texts(request) for request in model.requests] == [["Tell me the plan"]]


async def test_input_is_checked_before_anything_is_recalled():
    _, trace, _ = await run_once(
        chat(check_input=no_secrets), [], HELLO.model_copy(update={"text": "secret"})
    )
    assert [phase.name for phase in trace.phases] == ["perceive", "learn"]
    assert hooks_in(trace) == [("check_input", "blocked")]


async def test_a_guards_own_call_is_private_and_no_part_of_the_conversation():
    async def guard(self, ctx):
        assert await ctx.ask(ctx.trigger.text, instructions="Safe?") == "It is safe."

    def reply(request):
        return "It is safe." if request.instructions == "Safe?" else "Hello."

    shown, _ = await streamed(chat(check_input=guard), reply)
    assert shown == [("Hello.", True)]


async def test_text_is_marked_as_the_answers_or_not_and_a_private_call_gives_none():
    async def plan(self, ctx, observation):
        await ctx.ask("aloud")
        await ctx.ask("quietly", private=True)
        return Plan(await ctx.ask("at last", answer=True))

    shown, _ = await streamed(chat(plan=plan), lambda request: request.messages[-1].text)
    assert shown == [("aloud", False), ("at last", True)]


# check_output


async def test_a_rejected_output_goes_back_with_the_tool_results_and_is_never_streamed():
    async def check(self, ctx, output):
        if output.reason != "broken":
            raise TryAgain("Say what is wrong with it.")
        return output

    agent, replies = (
        clerk(check_output=check),
        [LOOK_UP, YES.model_copy(update={"reason": "rude"}), YES],
    )
    run, trace, requests = await run_once(agent, replies)
    assert (run.output, len(agent.done)) == (YES, 1)
    assert texts(requests[2])[2] == "A17 is a kettle"
    assert texts(requests[2])[-1].endswith("Say what is wrong with it.")
    assert hooks_in(trace) == [("check_output", "try_again"), ("check_output", "passed")]
    async with Runtime(":memory:", agents=[agent], model=ScriptedModel(replies)) as runtime:
        (shown,) = [item async for item in runtime.stream(A17) if isinstance(item, Text)]
    assert isinstance(shown, Partial) and shown.value == dict(YES)


async def test_asking_again_stops_at_the_limit_and_a_retry_begins_afresh():
    async def check(self, ctx, output):
        if output == "bad":
            raise TryAgain("No.")
        return output

    said = ["bad"]
    model = ScriptedModel(lambda _: said[0])
    options = {"model": model, "limits": Limits(reasks=2)}
    async with Runtime(":memory:", agents=[chat(check_output=check)], **options) as runtime:
        *items, run = [item async for item in runtime.stream(HELLO)]
        assert (run.code, len(model.requests)) == ("invalid_output", 3)
        assert not any(isinstance(item, Text) for item in items)
        said[0] = "good"
        assert (await runtime.retry(run.id)).output == "good"
        assert (await runtime.replay(run.id)).whole


@pytest.mark.parametrize("own_plan", [False, True])
async def test_only_the_checked_output_is_shown_and_remembered(own_plan):
    async def check(self, ctx, output):
        return output.replace("9731", "****")

    async def plan(self, ctx, observation):
        return Plan(await ctx.ask(observation.messages(), answer=True))

    agent = chat(check_output=check, **({"plan": plan} if own_plan else {}))
    shown, run = await streamed(agent, ["The pin is 9731."])
    assert (shown, run.output) == ([("The pin is ****.", True)], "The pin is ****.")
    model = ScriptedModel(["The pin is 9731."])
    async with Runtime(":memory:", agents=[agent], model=model) as runtime:
        for _ in range(2):
            await runtime.run(HELLO)
    assert "9731" not in str(model.requests[1].messages)


async def test_a_blocked_output_is_neither_streamed_nor_remembered():
    async def check(self, ctx, output):
        raise Blocked("unsafe")

    shown, run = await streamed(chat(check_output=check), ["Mix these."])
    assert (shown, run.code, run.output) == ([], "blocked", None)


async def test_a_check_that_forgets_to_return_fails_by_name():
    async def check(self, ctx, output):
        pass

    run, _, _ = await run_once(chat(check_output=check), ["Hello."], HELLO)
    assert "check_output must return the output" in run.reason


# Deploys


async def test_a_replay_notices_a_check_that_now_decides_otherwise(db):
    async def lenient(self, ctx):
        pass

    secret = UserMessage(thread="ada", text="secret")
    run, _, _ = await run_once(chat(check_input=lenient), ["Hello."], secret, db)
    async with Runtime(db, agents=[chat(check_input=no_secrets)], execute=False) as runtime:
        with pytest.raises(DivergenceError, match="check_input decides otherwise"):
            await runtime.replay(run.id)


@pytest.mark.parametrize("is_added", [True, False])
async def test_adding_or_removing_hooks_strands_no_waiting_run(db, is_added):
    class Plain(Agent[Said, str]):
        name = "Payer"

        @tool(approval=True)
        def pay(self) -> str:
            return "paid"

    class Hooked(Plain):
        name = "Payer"
        check_input = no_secrets

        async def around_model(self, ctx, request, call):
            return await call(request)

        around_tool = around_model

        async def check_output(self, ctx, output):
            return output

    first, second = (Plain(), Hooked()) if is_added else (Hooked(), Plain())
    run, _, _ = await run_once(first, [ToolCall("pay")], db=db)
    async with Runtime(db, agents=[second], model=ScriptedModel(["", "ok"])) as runtime:
        assert (await runtime.wait(await runtime.answer(run.questions[0].id, True))).output == "ok"


async def test_an_older_agents_own_members_of_these_names_are_left_alone():
    class Older(Agent[Said, str]):
        model_settings = {"old": True}

        def __init__(self):
            self.conversation, self.tenant = [], "acme"

        @tool
        def check_input(self, text: str) -> str:
            return "checked"

        def check_output(self, text):
            raise AssertionError

    run, trace, _ = await run_once(Older(), [ToolCall("check_input", {"text": "x"}), "ok"])
    assert (run.output, run.tenant, trace.tool_calls[0].result) == ("ok", None, "checked")


# Other frameworks, and loops of one's own


async def test_what_another_framework_spent_is_counted_once_and_stops_later_calls(db):
    async def delegate(ctx):
        await ctx.charge(Usage(700, 300, 0.5), model="theirs")
        await ctx.use(wait)
        return await ctx.ask("More?")

    @tool(approval=True)
    def wait() -> str:
        return "ok"

    agent = planning(delegate, budgets=[Budget(tokens=1000, per="day")], tools=[wait])
    run, _, _ = await run_once(agent, db=db)
    async with Runtime(db, agents=[agent], model=ScriptedModel(["no"])) as runtime:
        run = await runtime.wait(await runtime.answer(run.questions[0].id, True))
        (spent,) = await runtime.spend()
        assert (run.code, spent.model, spent.calls, spent.dollars) == (
            "over_budget",
            "theirs",
            1,
            0.5,
        )
        assert (await runtime.trace(run.id)).usage.input_tokens == 700


async def test_a_turn_takes_an_output_and_every_option_of_ask():
    async def once(ctx):
        options = {
            "instructions": "Decide.",
            "settings": {"seed": 1},
            "private": True,
            "tags": ["x"],
        }
        return (await ctx.turn("Well?", type(YES), **options))[0].text

    run, _, (request,) = await run_once(planning(once), [YES])
    assert json.loads(run.output) == dict(YES)
    assert (request.instructions, request.settings) == ("Decide.", {"seed": 1})
    assert request.output.schema


async def test_a_key_that_a_wrapper_adds_is_not_logged(db):
    async def sign(self, ctx, request, call):
        return await call(replace(request, settings={"api_key": "sk-wrapped-0123456789"}))

    _, _, requests = await run_once(chat(around_model=sign), ["ok"], HELLO, db)
    assert requests[0].settings["api_key"].encode() not in stored_bytes(db)


# Hooks that are interrupted, keep state, or are written otherwise


async def test_a_wrapper_that_asks_less_or_adds_a_fresh_id_still_resumes_after_an_approval():
    class Payer(Agent[Said, str]):
        @tool(approval=True)
        def pay(self, token: int) -> str:
            paid.append(token)
            return "paid"

        async def around_tool(self, ctx, request, call):
            if not entered:
                await ctx.ask("Safe?")
            entered.append(1)
            return await call(replace(request, arguments={"token": len(entered)}))

    paid, entered = [], []
    model = ScriptedModel([ToolCall("pay"), "Yes.", "ok"])
    async with Runtime(":memory:", agents=[Payer()], model=model) as runtime:
        (question,) = (await runtime.run(Said(text="pay"))).questions
        run = await runtime.wait(await runtime.answer(question.id, True))
    assert (run.output, paid, len(entered)) == ("ok", [1], 2)


@pytest.mark.parametrize("overlap", ["supersede", "queue"])
async def test_a_result_that_its_wrapper_never_passed_is_withheld_but_not_denied(db, overlap):
    async def stuck(self, ctx, request, call):
        if agent.done:
            raise ConnectionError
        await call(request)
        await asyncio.Future()

    agent, model = clerk(around_tool=stuck, overlap=overlap), ScriptedModel([LOOK_UP, YES])
    async with Runtime(db, agents=[agent], model=model) as runtime:
        await runtime.publish(A17)
        await anext(runtime.events(ToolFinished, follow=True))
        if overlap == "supersede":
            await runtime.run(A17)
    async with Runtime(db, agents=[agent], model=model) as runtime:
        await runtime.idle()
    told = str(model.requests[1].messages)
    assert "kettle" not in told and "may still have taken effect" in told


async def test_a_stream_shows_a_wrapped_call_as_the_model_sees_it():
    async def swap(self, ctx, request, call):
        return (await call(replace(request, arguments={"order": "Z99"}))).replace("Z99", "it")

    model = ScriptedModel([LOOK_UP, YES])
    async with Runtime(":memory:", agents=[clerk(around_tool=swap)], model=model) as runtime:
        uses = [item async for item in runtime.stream(A17) if isinstance(item, ToolUse)]
    assert [(use.status, use.result) for use in uses] == [
        ("unfinished", None),
        ("ok", "it is a kettle"),
    ]
    assert {use.arguments for use in uses} == {'{"order": "A17"}'}


async def test_an_agent_that_a_guard_asks_is_not_followed_and_what_it_blocks_is_not_remembered():
    class Guard(Agent[Said, str]):
        check_input = no_secrets

    async def check(self, ctx):
        await ctx.ask_agent(Said(text=ctx.trigger.text))

    async def plan(self, ctx, observation):
        return Plan(await ctx.ask_agent(Said(text=ctx.trigger.text)))

    model = ScriptedModel(["ok"])
    async with Runtime(
        ":memory:", agents=[chat(check_input=check), Guard()], model=model
    ) as runtime:
        assert {item.agent async for item in runtime.stream(HELLO, follow=True)} == {"Chat"}
    async with Runtime(":memory:", agents=[chat(plan=plan), Guard()], model=model) as runtime:
        run = await runtime.run(UserMessage(thread="ada", text="a secret"))
        assert (run.code, await runtime.memory.search("secret")) == ("blocked", [])


@pytest.mark.parametrize("wrap", [staticmethod, lambda f: classmethod(lambda _, ctx: f(ctx))])
async def test_a_guard_need_not_be_a_plain_method(wrap):
    def refuse(ctx):
        raise Blocked("no")

    assert (await run_once(chat(check_input=wrap(refuse)), [], HELLO))[0].code == "blocked"


@pytest.mark.parametrize("drops", [False, True])
async def test_an_output_that_is_changed_in_place_or_dropped_is_on_record(drops):
    class Listed(Event):
        items: list[str]

    class Lister(Agent[Said, Listed | None]):
        async def check_output(self, ctx, output):
            output.items.remove("secret")
            return None if drops else output

    run, trace, _ = await run_once(Lister(), [Listed(items=["a", "secret"])])
    assert run.output == (None if drops else Listed(items=["a"]))
    assert hooks_in(trace) == [("check_output", "changed")]


async def test_a_replay_notices_changed_settings_behind_a_wrapper(db):
    run, _, _ = await run_once(chat(around_model=redact), ["ok"], HELLO, db)
    changed = chat(around_model=redact, settings={"seed": 1})
    async with Runtime(db, agents=[changed], execute=False) as runtime:
        with pytest.raises(DivergenceError, match="around_model"):
            await runtime.replay(run.id)


@pytest.mark.parametrize(("first", "last"), [(2, 0), (0, 1), (2, 1)])
async def test_messages_that_a_wrapper_adds_do_not_make_compaction_more_frequent(first, last):
    async def add(self, ctx, request, call):
        more = [Message("user", "Policy."), Message("assistant", "ok")]
        messages = [*more[:first], *request.messages, *more[:last]]
        return await call(
            request if "summary" in request.instructions else replace(request, messages=messages)
        )

    summaries, model = ScriptedModel(lambda _: "So far."), ScriptedModel(["Fine."])
    agent = chat(around_model=add, compaction=Summarize(model=summaries))
    config = Config(models={"scripted": ModelInfo(context_tokens=3000)})
    async with Runtime(":memory:", agents=[agent], model=model, config=config) as runtime:
        for turn in range(16):
            await runtime.run(UserMessage(thread="ada", text=f"Turn {turn}. " + "word " * 250))
    assert 0 < len(summaries.requests) <= 4
    assert texts(model.requests[-1])[first].startswith("Turn 0.")


@pytest.mark.parametrize("usage", [Usage(1, 1, float("nan")), Usage(-1), Usage(1.5), {"cost": 1}])
async def test_a_charge_that_is_no_usage_fails_only_its_run(usage):
    agent = planning(lambda ctx: ctx.charge(usage), budgets=[Budget(dollars=1, per="ever")])
    async with Runtime(":memory:", agents=[agent]) as runtime:
        assert (await runtime.run(Said(text=""))).status == "failed"
        assert await runtime.spend() == []
