"""Which model a call goes to, when, and with how much of its prompt."""

import asyncio

import pytest

from ampere import Agent, Attachment, Event, Runtime, Spark, UsageError, tool
from ampere.config import Config, ModelInfo, Needs, ProviderLimit, Route
from ampere.testing import ManualClock, ScriptedModel, ToolCall
from tests.support.provider import Status, calls
from tests.support.shop import Said, assert_every_call_ends_once, planning, run_once, until

HELLO = Said(text="hello")


class Worker(Agent[Said, str]):
    max_memories = 0

    @tool(read_only=True)
    def read(self) -> str:
        return "word " * 400


def worker(name="Worker", **attributes):
    return type(name, (Worker,), attributes)()


def model(name, replies=None):
    return ScriptedModel(replies or (lambda _: name), name=name)


def routes(trace):
    return [(call.model, call.route, call.status) for call in trace.model_calls]


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({}, ("scripted", "default")),
        ({"model": model("own")}, ("own", "agent:Worker")),
        ({"model": model("own"), "tags": ["deep"]}, ("tagged", "phase:plan tag:deep")),
        ({"sparks": [Spark("s", role="critic")], "tags": ["deep"]}, ("role", "role:critic")),
        ({"needs": Needs(capabilities=["reasoning"])}, ("deep", "capability:reasoning")),
        ({"name": "Boss", "tags": ["deep"]}, ("boss", "agent:Boss")),
    ],
)
async def test_the_first_matching_route_wins_and_its_reason_is_recorded(attributes, expected):
    rules = [
        Route(model("never"), phase="learn"),
        Route(model("never"), capability="images"),
        Route(model("deep"), capability="reasoning"),
        Route(model("boss"), agent="Boss"),
        Route(model("role"), role="critic"),
        Route(model("tagged"), tag="deep", phase="plan"),
    ]
    config = Config(routes=rules, models={"deep": ModelInfo(capabilities=["reasoning"])})
    _, trace, _ = await run_once(worker(**attributes), ["ok"], config=config)
    assert routes(trace) == [(*expected, "ok")]


async def test_the_cheapest_capable_model_comes_from_litellms_catalogue(provider):
    class Shown(Event):
        files: list[Attachment]

    class Looker(Agent[Shown, str]):
        pass

    names = ["openai/gpt-4o", "openai/unheard-of", "openai/gpt-4o-mini", "openai/blind"]
    config = Config(
        routes=[Route(names, cheapest=True)],
        models={"openai/blind": ModelInfo(input_price=0.01, output_price=0.02)},
    )
    provider.replies += ["a", "b"]
    traces = [
        (await run_once(Looker(), event=Shown(files=files), config=config))[1]
        for files in ([], [Attachment(b"png", "image/png")])
    ]
    assert [routes(trace)[0][:2] for trace in traces] == [
        ("openai/blind", "cheapest capable"),
        ("openai/gpt-4o-mini", "cheapest capable, passing over openai/unheard-of, openai/blind"),
    ]
    assert traces[0].usage.cost == pytest.approx((100 * 0.01 + 20 * 0.02) / 1e6)


async def test_a_quality_floor_binds_every_route_and_never_downgrades():
    good, poor = model("good", [OSError("down")]), model("poor")
    grades = {"good": ModelInfo(quality=3), "poor": ModelInfo(quality=1)}
    config = Config(routes=[Route([poor, good, model("ungraded")])], models=grades)

    run, trace, _ = await run_once(worker(needs=Needs(quality=3)), ["ok"], config=config)
    assert (run.status, routes(trace)) == (
        "failed",
        [("good", "route, passing over poor, ungraded", "error")],
    )

    run, trace, asked = await run_once(worker(needs=Needs(quality=4)), ["ok"], config=config)
    assert "good has quality 3, and the floor is 4" in run.reason
    assert "scripted has no quality grade" in run.reason
    assert trace.model_calls == poor.requests == asked == []


async def test_a_chain_falls_back_past_failed_and_revoked_models_and_replays():
    chain = [model("a", [OSError("down")]), model("b"), model("c"), model("d")]
    async with Runtime(":memory:", agents=[worker(max_steps=1)], model=chain) as runtime:
        await runtime.revoke("Worker", "model:b")
        run = await runtime.run(HELLO)
        trace = await runtime.trace(run.id)
        await assert_every_call_ends_once(runtime, run.id)
        assert run.output == (await runtime.replay(run.id)).output == "c"
    assert routes(trace) == [("a", "default", "error"), ("c", "default, fallback from a, b", "ok")]
    assert [denial.permission for denial in trace.denials] == ["model:b"]


async def test_when_a_whole_chain_fails_the_run_gives_every_reason():
    chain = [model(name, [OSError(f"{name} is down")]) for name in "ab"]
    async with Runtime(":memory:", agents=[Worker()], model=chain) as runtime:
        run = await runtime.run(HELLO)
        await assert_every_call_ends_once(runtime, run.id)
        assert (await runtime.replay(run.id)).whole
    assert "a is down" in run.reason and "b is down" in run.reason


@pytest.mark.parametrize("way", ["route", "fallback"])
async def test_an_agents_key_goes_only_to_its_own_model(provider, way):
    settings = {"api_key": "sk-for-its-own-model", "temperature": 0.5}
    provider.replies.append("ok")
    chain = [model("home/x", [OSError("down")]), "openai/gpt-4o-mini"]
    config = Config(routes=[Route(chain[1])] * (way == "route"))
    await run_once(worker(model=chain, settings=settings), config=config)
    (request,) = provider.requests
    assert (provider.authorization, request["temperature"]) == (f"Bearer {provider.key}", 0.5)


async def test_routes_are_swapped_between_two_calls_of_a_run():
    def swap(request):
        runtime.configure(Config(routes=[Route(model("new"))]))
        return ToolCall("read")

    async with Runtime(":memory:", agents=[Worker()], model=model("old", swap)) as runtime:
        assert (await runtime.run(HELLO)).output == "new"


async def test_a_config_file_is_followed_and_a_wrong_edit_changes_nothing(tmp_path, caplog):
    async def runs_out():
        return (await runtime.run(HELLO)).status == "failed"

    path = tmp_path / "ampere.toml"
    path.write_bytes("# Café\r\n[[budgets]]\r\ncalls = 0\r\nper = 'run'\r\n".encode("utf-8-sig"))
    async with Runtime(":memory:", agents=[Worker()], model=model("a"), config=path) as runtime:
        path.write_text("[[budgets]")
        await until(lambda: "the earlier configuration stays" in caplog.text)
        assert await runs_out()
        path.write_text("")
        while await runs_out():
            await asyncio.sleep(0.1)


def test_a_wrong_config_file_gets_all_its_faults_at_once(tmp_path):
    (path := tmp_path / "ampere.toml").write_text(
        """
        modle = "x"
        [[routes]]
        phase = "think"
        [models."a/b"]
        quality = 9
        [providers.openai]
        concurrent = 0
        [[budgets]]
        per = "day"
        """
    )
    with pytest.raises(UsageError) as raised:
        Runtime(config=path)
    for expected in (
        *(str(path), "modle: unknown key", "routes[0].model", "routes[0].phase"),
        *("models.a/b.quality", "providers.openai.concurrent", "budgets[0]: a budget needs"),
    ):
        assert expected in str(raised.value)


async def test_a_busy_provider_serves_by_priority_and_then_agents_in_turn():
    order, go_on = [], asyncio.Event()

    async def reply(request):
        order.append(request.agent)
        await go_on.wait()
        return "ok"

    def asking(name, times, **attributes):
        async def plan(ctx):
            arrived.append(name)
            return await ctx.parallel(*(ctx.ask("?") for _ in range(times)))

        return planning(plan, name=name, **attributes)

    arrived, agents = (
        [],
        [asking("Greedy", 5), asking("Modest", 2), asking("Urgent", 2, priority=1)],
    )
    config = Config(providers={"cloud": ProviderLimit(concurrent=1)})
    async with Runtime(
        ":memory:", agents=agents, model=model("cloud/x", reply), config=config
    ) as rt:
        await rt.publish(HELLO)
        await until(lambda: len(arrived) == 3 and order)
        assert order == ["Greedy"]
        go_on.set()
        await rt.idle()
    assert "".join(name[0] for name in order) == "GUUMGMGGG"


@pytest.mark.parametrize("limit", [{"calls_per_minute": 2}, {"tokens_per_minute": 210}])
async def test_a_rate_limit_holds_calls_until_the_minute_is_over(limit):
    clock, counted = ManualClock(), ScriptedModel(["ok"], name="cloud/x", tokens=(100, 3))
    config = Config(providers={"cloud": ProviderLimit(**limit)})
    async with Runtime(
        ":memory:", agents=[Worker()], model=counted, config=config, clock=clock
    ) as rt:
        await rt.run(HELLO), await rt.run(HELLO)
        third, doomed = (asyncio.create_task(rt.run(HELLO)) for _ in range(2))
        while len(await rt.runs()) < 4:
            await asyncio.sleep(0.01)
        await asyncio.wait([third], timeout=0.3)
        await rt.cancel((await rt.runs())[-1].id)
        assert len(counted.requests) == 2
        clock.advance(60)
        statuses = {run.status for run in await asyncio.gather(third, doomed)}
    assert (statuses, len(counted.requests)) == ({"completed", "cancelled"}, 3)


@pytest.mark.parametrize("context", [400, 900, 1500, 2500])
async def test_an_over_long_prompt_is_trimmed_and_that_is_recorded(provider, context):
    provider.replies += [calls(("read", "{}"), ("read", "{}"))] * 3 + ["done"]
    config = Config(
        model="openai/small", models={"openai/small": ModelInfo(context_tokens=context)}
    )
    agent = worker(key=lambda self, trigger: "ada")
    async with Runtime(":memory:", agents=[agent], config=config) as runtime:
        history = [{"role": role, "content": "old " * 99} for role in ("user", "assistant")]
        await runtime.import_history("Worker", "ada", history * 3)
        run = await runtime.run(Said(text="the task"))
        trace = await runtime.trace(run.id)
        assert run.output == (await runtime.replay(run.id)).output == "done"
    sent = provider.requests[-1]["messages"]
    asked = [message["content"][:8] for message in sent if message["role"] == "user"]
    assert (asked, sent[-1]["role"]) == (["old old ", "the task"], "tool")
    assert sum(len(message.get("content") or "") for message in sent) < 4 * context
    assert trace.model_calls[-1].trim.dropped >= 8
    recorded = trace.prompt(trace.model_calls[-1].call)[1]
    assert [m.text for m in recorded] == [m.get("content") or "" for m in sent]


async def test_a_provider_that_finds_a_prompt_too_long_gets_a_shorter_one(provider):
    provider.replies += [Status(400, "This model's maximum context length is 1000 tokens"), "ok"]
    run, trace, _ = await run_once(worker(model="openai/x"), event=Said(text="long " * 2000))
    first, second = (len(request["messages"][-1]["content"]) for request in provider.requests)
    assert (run.output, second < first / 2 + 50) == ("ok", True)
    assert [call.trim is None for call in trace.model_calls] == [True, False]
