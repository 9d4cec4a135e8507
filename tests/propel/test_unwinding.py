"""An agent's own `finally`, timeouts and task groups, as a run leaves memory and comes back."""

import asyncio
import json
import resource
import signal
import time

import anyio
import pytest
from pydantic import SecretStr

from ampere import Agent, Limits, ModelError, Runtime, StorageError, tool
from ampere.surfaces import Confirmation, Form, SecretField
from ampere.testing import ScriptedModel, ToolCall
from tests.support.provider import calls
from tests.support.shop import (
    Said,
    ampere,
    assert_every_call_ends_once,
    planning,
    stored_bytes,
    until,
)

HELLO = Said(text="hello")
OK = Confirmation("OK?")


async def answered(runtime, value=True):
    run = await runtime.run(HELLO)
    await runtime.answer(run.questions[0].id, value)
    run = await runtime.wait(run.id)
    await assert_every_call_ends_once(runtime, run.id)
    return run


async def test_a_finally_block_does_its_calls_after_the_wait_and_not_before():
    done = []

    async def plan(ctx):
        try:
            done.append((await ctx.ask_person(OK)).value)
        finally:
            await ctx.step(lambda: done.append("unlock"))

    async with Runtime(":memory:", agents=[planning(plan)]) as runtime:
        assert (await answered(runtime)).status == "completed"
    assert done == [True, "unlock"]


async def test_a_question_can_be_asked_inside_a_task_group():
    async def plan(ctx):
        async with anyio.create_task_group():
            return (await ctx.ask_person(OK)).value

    async with Runtime(":memory:", agents=[planning(plan)]) as runtime:
        assert (await answered(runtime)).output == "True"


async def hang_in_parallel(ctx):
    return await ctx.parallel(ctx.ask("a"), ctx.ask("b"))


async def finish_too_late(ctx):
    async def block() -> str:
        time.sleep(0.1)  # so the deadline passes as the result is being committed
        return "real"

    return await ctx.step(block, read_only=True)


@pytest.mark.parametrize("slow", [hang_in_parallel, finish_too_late, lambda ctx: ctx.ask("a")])
async def test_an_agents_own_timeout_stands_on_resume_replay_and_fork(slow):
    async def plan(ctx):
        try:
            seen = await asyncio.wait_for(slow(ctx), 0.05)
        except TimeoutError:
            seen = "gave up"
        await ctx.ask_person(Confirmation(str(seen)))
        return seen

    model = ScriptedModel(lambda _: asyncio.Event().wait())
    async with Runtime(":memory:", agents=[planning(plan)], model=model) as runtime:
        run = await answered(runtime)
        assert (await runtime.replay(run.id)).output == run.output
        assert (await runtime.fork(run.id, "execute")).output == run.output
    assert len({request.step for request in model.requests}) == len(model.requests)


async def test_an_error_before_a_call_has_one_type_at_every_reading():
    async def plan(ctx):
        try:
            await ctx.ask("?")
        except Exception as error:
            await ctx.ask_person(Confirmation(type(error).__name__))
            return error

    agent = planning(plan, instructions=lambda self, ctx: {}["gone"])
    async with Runtime(":memory:", agents=[agent], model=ScriptedModel([])) as runtime:
        assert (await answered(runtime)).output == "KeyError: 'gone'"


class Payer(Agent[Said, str]):
    def __init__(self, idempotent=False):
        self.done, self.go_on = [], asyncio.Event()

        async def pay(ctx) -> str:
            await ctx.step(self.debit)
            await ctx.step(lambda: self.done.append("credit"))
            return "paid"

        self.tools = [tool(idempotent=idempotent)(pay)]

    async def debit(self) -> None:
        self.done.append("debit")
        await self.go_on.wait()


async def test_closing_lets_an_unrepeatable_tool_make_its_own_calls(db):
    agent, model = Payer(), ScriptedModel([ToolCall("pay"), "done"])
    async with Runtime(db, agents=[agent], model=model) as runtime:
        await runtime.publish(HELLO, id="1")
        await until(lambda: agent.done)
        asyncio.get_running_loop().call_later(0.1, agent.go_on.set)
    async with Runtime(db, agents=[agent], model=model) as runtime:
        assert (await runtime.run(HELLO, id="1")).output == "done"
    assert agent.done == ["debit", "credit"]


async def test_failing_an_unknown_step_fails_the_run_through_its_tool(db):
    agent, model = Payer(idempotent=True), ScriptedModel([ToolCall("pay"), ToolCall("pay"), "done"])
    async with Runtime(db, agents=[agent], model=model, limits=Limits(shutdown_seconds=0)) as first:
        await first.publish(HELLO, id="1")
        await until(lambda: agent.done)
    async with Runtime(db, agents=[agent], model=model) as runtime:
        run = await runtime.run(HELLO, id="1")
        await runtime.answer(run.questions[0].id, "fail")
        assert (await runtime.wait(run.id)).status == "failed"
    assert agent.done == ["debit"]


async def test_closing_is_not_held_up_by_a_tools_cleaning_up():
    began = []

    async def linger():
        try:
            began.append(True)
            await asyncio.Event().wait()
        finally:
            await asyncio.Event().wait()

    agent = planning(lambda ctx: ctx.step(linger))
    async with Runtime(":memory:", agents=[agent], limits=Limits(shutdown_seconds=0)) as runtime:
        await runtime.publish(HELLO)
        await until(lambda: began)


async def test_a_branch_stopped_by_closing_does_not_wait_for_its_siblings_answer(db):
    done, go_on = [], asyncio.Event()

    async def first() -> None:
        done.append(1)
        await go_on.wait()

    async def work(ctx):
        await ctx.step(first)
        await ctx.step(lambda: done.append(2))

    agent = planning(lambda ctx: ctx.parallel(ctx.ask_person(OK), work(ctx)))
    async with Runtime(db, agents=[agent]) as runtime:
        await runtime.publish(HELLO)
        await until(lambda: done)
        asyncio.get_running_loop().call_later(0.1, go_on.set)
    async with Runtime(db, agents=[agent]) as runtime:
        await runtime.idle()
    assert done == [1, 2]


@pytest.mark.slow
async def test_a_run_stopped_by_a_full_disk_goes_on_by_itself_and_frees_its_key(db):
    limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    agent = planning(lambda ctx: ctx.step(lambda: "x" * 3_000_000, read_only=True))
    agent.key = lambda trigger: "ada"
    async with Runtime(db, agents=[agent]) as runtime:
        resource.setrlimit(resource.RLIMIT_FSIZE, (2_500_000, limit[1]))
        try:
            with pytest.raises(StorageError, match="can be resumed"):
                await runtime.run(HELLO)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limit)
            signal.signal(signal.SIGXFSZ, handler)
        await runtime.publish(HELLO)
        while len(await runtime.runs(status="completed")) < 2:
            await asyncio.sleep(0.1)


async def test_a_missing_key_does_not_end_a_resumed_run(db, provider, monkeypatch):
    class Careful(Agent[Said, str]):
        model = "openai/gpt-4o-mini"

        @tool(approval=True)
        def pay(self) -> str:
            return "paid"

    provider.replies += [calls(("pay", "{}")), "done"]
    async with Runtime(db, agents=[Careful()]) as runtime:
        run = await runtime.run(HELLO)
    with monkeypatch.context() as keyless:
        keyless.delenv("OPENAI_API_KEY")
        async with Runtime(db, agents=[Careful()]) as runtime:
            await runtime.answer(run.questions[0].id, True)
            with pytest.raises(ModelError, match=r"can be resumed.*OPENAI_API_KEY"):
                await runtime.wait(run.id)
    async with Runtime(db, agents=[Careful()]) as runtime:
        assert (await runtime.wait(run.id)).output == "done"
        assert (await runtime.replay(run.id)).whole


async def test_a_fork_at_a_parallel_runs_its_branches_and_outlives_its_process(db):
    weather, looks, go_on = ["sun"], [], asyncio.Event()

    async def sky() -> str:
        looks.append(1)
        await go_on.wait()
        return weather[0]

    agent = planning(lambda ctx: ctx.parallel(*(ctx.step(sky, read_only=True) for _ in "ab")))
    async with Runtime(db, agents=[agent]) as server:
        go_on.set()
        run = await server.run(HELLO)
        go_on.clear()
        async with Runtime(db, agents=[agent], execute=False) as visitor:
            forking = asyncio.create_task(visitor.fork(run.id, "plan.1"))
            await until(lambda: len(looks) == 4)
            forking.cancel()
        weather[0] = "rain"
        go_on.set()
        assert (await server.wait((await server.runs())[-1].id)).output == "['rain', 'rain']"


async def test_a_fork_asks_about_a_write_inside_a_read_only_tool():
    class Reader(Agent[Said, str]):
        @tool(read_only=True)
        async def read(self, ctx) -> None:
            await ctx.step(lambda: None)

    model = ScriptedModel([ToolCall("read"), "done"])
    async with Runtime(":memory:", agents=[Reader()], model=model) as runtime:
        assert (await runtime.fork((await runtime.run(HELLO)).id)).waits_for == "person"


async def pass_on(ctx, secret):
    await ctx.ask(f"Is {secret} strong?")


async def fail_with(ctx, secret):
    raise ValueError(json.dumps({"sent": secret}))


async def as_number(ctx, secret):
    return int(secret)


@pytest.mark.parametrize(
    ("leak", "secret"), [(pass_on, "narwhal"), (fail_with, 'narwh"al'), (as_number, "48151623")]
)
async def test_a_tool_cannot_let_a_secret_onto_the_log(db, leak, secret):
    async def log_in(ctx, password: SecretStr):
        return await leak(ctx, password.get_secret_value())

    async def plan(ctx):
        answer = await ctx.ask_person(Form("Log in", [SecretField("password")]))
        return await ctx.use("log_in", password=answer.value["password"])

    agent = planning(plan, tools=[log_in])
    async with Runtime(db, agents=[agent], model=ScriptedModel(["yes"])) as runtime:
        run = await answered(runtime, {"password": secret})
        assert (await runtime.trace(run.id)).tool_calls
    assert secret[:5].encode() not in stored_bytes(db)


async def test_a_key_in_a_question_neither_strands_the_run_nor_shows(monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", key := "sk-0123456789abcdef")
    agent = planning(lambda ctx: ctx.ask_person(Confirmation(f"Use {key}?")))
    async with Runtime(":memory:", agents=[agent]) as runtime:
        assert (await answered(runtime)).status == "completed"


SETS = """
from ampere import Agent, Event, Plan, tool

class Tagged(Event):
    tags: set[str]

class Done(Event):
    tags: set[str]

class Tagger(Agent[Tagged, Done]):
    @tool
    def tag(self, tags: set[str]) -> None: ...

    async def plan(self, ctx, observation):
        await ctx.use("tag", tags=ctx.trigger.tags)
        return Plan(Done(tags=ctx.trigger.tags))

"""


@pytest.mark.slow
def test_a_set_replays_whatever_order_a_process_keeps_it_in(tmp_path):
    (tmp_path / "app.py").write_text(SETS)
    arguments = "run", "app.py", "Tagged", json.dumps({"tags": list("abcde")}), "--json"
    run = json.loads(ampere(*arguments, cwd=tmp_path, env={"PYTHONHASHSEED": "1"}).stdout)
    replayed = ampere("replay", "app.py", run["id"], cwd=tmp_path, env={"PYTHONHASHSEED": "2"})
    assert (run["status"], replayed.returncode) == ("completed", 0)
