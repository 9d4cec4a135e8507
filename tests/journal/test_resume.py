import asyncio

import pytest

from ampere import Agent, Limits, Perception, Plan, Runtime, StorageError, tool
from ampere.surfaces import Confirmation
from ampere.testing import ManualClock, ScriptedModel, ToolCall
from tests.support.shop import (
    A17,
    LOOK_UP,
    REFUND,
    YES,
    Clerk,
    RefundDecided,
    Said,
    planning,
    run_once,
    until,
)

pytestmark = pytest.mark.contract


class Careful(Clerk):
    name = "Clerk"

    @tool(approval=True)
    def refund(self, order: str) -> str:
        self.done.append(("refund", order))
        return "paid"


async def approve(db, agent, replies=(), **options):
    model = ScriptedModel(replies)
    async with Runtime(db, agents=[agent], model=model, **options) as runtime:
        (question,) = await runtime.inbox()
        await runtime.answer(question.id, True)
        run = await runtime.wait(question.run)
        return run, await runtime.trace(run.id), model.requests


async def test_a_woken_agents_tool_has_run_once_after_approval_and_a_restart(db):
    done = []

    class Payer(Agent[RefundDecided, str]):
        @tool
        def book(self):
            done.append("book")

        @tool(approval=True)
        def pay(self):
            done.append("pay")

    payer = Payer()
    payer.model = ScriptedModel([ToolCall("book"), ToolCall("pay"), "paid"])
    async with Runtime(db, agents=[Clerk(), payer], model=ScriptedModel([YES])) as runtime:
        await runtime.run(A17)
        await runtime.idle()
    run, _, _ = await approve(db, payer)
    assert (run.output, done, len(payer.model.requests)) == ("paid", ["book", "pay"], 3)


async def test_edited_instructions_wording_and_tools_strand_no_waiting_run(db):
    class Deployed(Careful):
        """Be generous."""

        name = "Clerk"
        max_memories = 0

        async def instructions(self, ctx):
            return f"It is {(await ctx.now()).year}."

        async def perceive(self, ctx):
            return Perception("Reworded")

        @tool
        def apologise(self): ...

    replies = [LOOK_UP, REFUND, YES]
    await run_once(Careful(), replies, db=db)
    run, trace, (request,) = await approve(db, Deployed(), replies, clock=ManualClock())

    assert run.output == YES
    setup, messages = trace.prompt("execute.4")
    assert (setup.instructions, messages) == ("Be generous.\n\nIt is 2030.", list(request.messages))
    assert messages[0].text == "Reworded"


async def test_what_was_not_yet_dispatched_is_gated_afresh(db):
    class Gated(Clerk):
        name = "Clerk"

        @tool(approval=True, requires=["native_action:refund"])
        def refund(self, order: str):
            raise AssertionError

    await run_once(Gated(), [REFUND], db=db, grants={"Clerk": ["native_action:refund"]})
    async with Runtime(db) as runtime:
        await runtime.revoke("Clerk", "native_action:refund")
    _, trace, _ = await approve(db, Gated(), [REFUND, YES])
    assert (trace.status, trace.tool_calls[0].status) == ("completed", "denied")


async def original(ctx):
    await ctx.ask("Draft")
    return bool(await ctx.ask_person(Confirmation("Pay 10?")))


async def reordered(ctx):
    await ctx.now()
    return await original(ctx)


async def raised(ctx):
    await ctx.ask("Draft")
    return await ctx.ask_person(Confirmation("Pay 1000?"))


async def broken(ctx):
    raise ImportError("typo")


async def shortened(ctx):
    return await ctx.ask("Draft")


@pytest.mark.parametrize(
    ("changed", "call"),
    [(reordered, "plan.1"), (raised, "plan.2"), (broken, "plan.1"), (shortened, "plan.2")],
)
async def test_code_that_no_longer_fits_says_where_and_loses_nothing(db, changed, call):
    await run_once(planning(original), ["draft"], db=db)
    run, _, requests = await approve(db, planning(changed))

    assert (run.status, run.waits_for, requests) == ("waiting", "code", [])
    assert (
        f"at {call}," in run.reason
        and f"--at {call}" in run.reason
        and "ampere cancel" in run.reason
    )
    async with Runtime(db, agents=[planning(original)]) as runtime:
        assert (await runtime.wait(run.id)).output == "True"


async def test_a_run_that_no_longer_fits_can_be_forked_there_and_cancelled(db):
    await run_once(planning(original), ["draft"], db=db)
    run, _, _ = await approve(db, planning(shortened))
    async with Runtime(db, agents=[planning(shortened)]) as runtime:
        assert (await runtime.fork(run.id, "plan.2")).output == "draft"
        assert (await runtime.cancel(run.id)).status == "cancelled"


async def test_time_chance_and_caught_errors_are_the_same_after_a_restart(db):
    seen = []

    async def plan(ctx):
        values = [await ctx.now(), (await ctx.random()).random()]
        for failing in (ctx.ask("?"), ctx.step(lambda: 1 / 0), ctx.emit(Said(text="x" * 3000))):
            try:
                await failing
            except Exception as error:
                values.append((type(error), str(error)))
        seen.append(values)
        return bool(await ctx.ask_person(Confirmation("Go on?")))

    await run_once(planning(plan), [RuntimeError("down")], db=db, limits=Limits(event_bytes=2000))
    run, _, requests = await approve(db, planning(plan))
    assert (run.output, requests, len(seen[0])) == ("True", [], 5)
    assert seen[0] == seen[1]


@pytest.mark.slow
async def test_a_call_that_the_agent_timed_out_is_not_made_again(db):
    async def hang(request):
        await asyncio.Event().wait()

    async def plan(ctx):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(ctx.ask("Slow"), 0.2)
        return bool(await ctx.ask_person(Confirmation("Go on?")))

    await run_once(planning(plan), hang, db=db)
    run, _, requests = await approve(db, planning(plan))
    assert (run.output, requests) == ("True", [])


async def test_a_finished_branch_is_durable_while_its_sibling_still_runs(db):
    keys, hang = [], True

    class Both(Agent[Said, str]):
        @tool
        async def quick(self):
            keys.append("quick")

        @tool(idempotent=True)
        async def slow(self, ctx):
            keys.append(ctx.idempotency_key)
            await until(lambda: not hang)

        async def plan(self, ctx, observation):
            return Plan(str(await ctx.parallel(ctx.use("slow"), ctx.use("quick"))))

    async with Runtime(db, agents=[Both()]) as runtime, Runtime(db) as watcher:
        running = asyncio.create_task(runtime.run(Said(text="go")))
        finished = await anext(watcher.events("ampere.ToolFinished", follow=True))
        trace = await watcher.trace(finished.run)
        assert [call.status for call in trace.tool_calls] == ["unfinished", "ok"]
    with pytest.raises(StorageError, match="it can be resumed"):
        await running
    hang = False
    async with Runtime(db, agents=[Both()]) as runtime:
        assert (await runtime.wait(finished.run)).status == "completed"
    assert keys == [keys[0], "quick", keys[0]]


async def test_a_tool_that_outlasts_the_shutdown_has_an_unknown_outcome(db):
    begun = asyncio.Event()

    async def hang():
        begun.set()
        await asyncio.Event().wait()

    agent = planning(lambda ctx: ctx.step(hang))
    async with Runtime(db, agents=[agent], limits=Limits(shutdown_seconds=0)) as runtime:
        await runtime.publish(Said(text="go"))
        await begun.wait()
    async with Runtime(db, agents=[agent]) as runtime:
        await runtime.idle()
        assert [q.surface.title for q in await runtime.inbox()] == [
            "Outcome unknown: hang was interrupted"
        ]
