import pytest

from ampere import Agent, Plan, Runtime, UsageError
from ampere.testing import ScriptedModel, ToolCall, replay
from tests.support.shop import A17, LOOK_UP, MAY_REFUND, REFUND, YES, Clerk, RefundDecided, run_once

pytestmark = pytest.mark.contract

NO = RefundDecided(approved=False, reason="too late")
SCRIPT = [LOOK_UP, REFUND, YES]


@pytest.fixture
async def parent(db):
    return (await run_once(Clerk(), SCRIPT, db=db, grants=MAY_REFUND))[0]


def opened(db, *agents, **options):
    return Runtime(db, agents=agents, model=ScriptedModel(SCRIPT), **options)


async def test_another_model_takes_over_and_the_prefix_is_neither_run_nor_copied(db, parent):
    clerk, other = Clerk(), ScriptedModel(lambda _: NO)
    async with opened(db, clerk) as runtime:
        before = await runtime.trace(parent.id)
        fork = await runtime.fork(parent.id, "execute.2", model=other)
        trace = await runtime.trace(fork.id)
        own = [record.type async for record in runtime.events(run=fork.id)]
        assert (await runtime.trace(parent.id)).model_dump() == before.model_dump()
    assert (fork.output, fork.fork_of, clerk.done) == (NO, parent.id, [])
    assert [m.text for m in other.requests[0].messages] == [
        m.text for m in before.prompt("execute.2")[1]
    ]
    assert [(call.inherited, call.route) for call in trace.model_calls] == [
        (True, "default"),
        (False, "fork"),
    ]
    assert "ampere.ToolFinished" not in own


async def test_a_result_can_be_replaced(db, parent):
    model = ScriptedModel(
        lambda request: RefundDecided(approved=False, reason=request.messages[-1].text)
    )
    async with opened(db, Clerk()) as runtime:
        tool_fork = await runtime.fork(
            parent.id, "execute.1", result="A17 was never sold", model=model
        )
        model_fork = await runtime.fork(parent.id, "execute.4", result=NO)
    assert (tool_fork.output.reason, model_fork.output) == ("A17 was never sold", NO)


async def test_changed_code_runs_where_the_fork_was_made_while_another_process_serves(db, parent):
    class Strict(Clerk):
        """Refuse."""

        name = "Clerk"

    old, new = Clerk(), Strict()
    async with opened(db, old) as serving, opened(db, new) as forking:
        fork = await forking.fork(parent.id)
        await serving.answer(fork.questions[0].id, True)
        assert (await serving.wait(fork.id)).output == YES
        assert (await forking.trace(fork.id)).prompt("plan.1")[0].instructions == "Refuse."
    assert (old.done, new.done) == ([], [("look_up", "A17"), ("refund", "A17")])


async def test_a_fork_asks_before_any_tool_that_is_not_read_only_even_across_a_restart(db, parent):
    clerk = Clerk()
    async with opened(db, clerk) as runtime:
        fork = await runtime.fork(parent.id)
    assert (fork.status, clerk.done) == ("waiting", [("look_up", "A17")])
    assert fork.questions[0].surface.title == "Allow a fork of Clerk to run refund?"
    async with opened(db, clerk) as runtime:
        await runtime.answer(fork.questions[0].id, False)
        assert (await runtime.wait(fork.id)).status == "completed"
    assert len(clerk.done) == 1


async def test_a_fork_obeys_the_grants_of_now(db, parent):
    async with opened(db, Clerk()) as runtime:
        await runtime.revoke("Clerk", "native_action:refund")
        fork = await runtime.fork(parent.id, "execute.3")
        assert (await runtime.trace(fork.id)).tool_calls[-1].status == "denied"


async def test_a_fork_wakes_nobody_and_teaches_nothing(db, parent):
    class Listener(Agent[RefundDecided, str]):
        async def plan(self, ctx, observation):
            return Plan("woken")

    async with opened(db, Clerk(), Listener()) as runtime:
        live = runtime.subscribe(RefundDecided)
        await runtime.fork(parent.id, "execute.4", result=NO)
        await runtime.idle()
    async with opened(db, Clerk(), Listener()) as runtime:
        assert await runtime.runs(agent="Listener") == []
        trace = await runtime.trace((await runtime.run(A17)).id)
    assert [memory["run"] for memory in trace.calls[0].data["memories"]] == [parent.id]
    assert [record async for record in live] == []


async def test_parallel_siblings_are_served_and_a_fork_forks_and_replays(db):
    script = [[ToolCall("look_up", {"order": order}) for order in "abc"], YES]
    parent, _, _ = await run_once(Clerk(), script, db=db)
    clerk = Clerk()
    async with Runtime(db, agents=[clerk], model=ScriptedModel(script)) as runtime:
        fork = await runtime.fork(parent.id, "execute.1-2.1")
        second = await runtime.fork(fork.id, "execute.1-1.1", result="gone")
        _, messages = (await runtime.trace(second.id)).prompt("execute.2")
        await runtime.export(second.id, db.parent / "fork.jsonl")
    assert clerk.done == [("look_up", "b")]
    assert [message.text for message in messages[2:]] == ["gone", "b is a kettle", "c is a kettle"]
    assert replay(db.parent / "fork.jsonl", Clerk()).output == YES


async def test_a_wrong_place_is_refused_with_the_right_ones(db, parent):
    async with opened(db, Clerk()) as runtime:
        with pytest.raises(UsageError, match=r"plan\.1, execute\.1, execute\.2"):
            await runtime.fork(parent.id, "7")
        with pytest.raises(UsageError, match="is neither"):
            await runtime.fork(parent.id, "recall.1", result="x")
        assert len(await runtime.runs()) == 1
