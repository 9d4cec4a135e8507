import json
import subprocess
import sys

import pytest

from ampere import Agent, Attachment, DivergenceError, Event, Perception, Runtime, UsageError, tool
from ampere.testing import ScriptedModel, ToolCall, replay
from tests.support.shop import A17, LOOK_UP, REFUND, ROOT, YES, Clerk, Said, planning, run_once


@pytest.fixture
def export(db):
    async def record(agent, replies=(), event=None):
        run, _, _ = await run_once(agent, replies, event, db)
        async with Runtime(db) as runtime:
            await runtime.export(run.id, db.parent / "run.jsonl")
        return db.parent / "run.jsonl"

    return record


def changed(**attributes):
    return type("Clerk", (Clerk,), attributes)()


async def test_a_replay_calls_no_model_or_tool_and_writes_nothing(db):
    run, _, _ = await run_once(Clerk(), [[LOOK_UP, REFUND], YES], db=db)
    clerk, model = Clerk(), ScriptedModel([])
    async with Runtime(db, agents=[clerk], model=model) as runtime:
        await runtime.grant("Clerk", "native_action:refund")  # a replay keeps the grants of then
        before = [record.id async for record in runtime.events()]
        result = await runtime.replay(run.id)
        assert [record.id async for record in runtime.events()] == before
    assert (result.output, result.whole, result.calls) == (YES, True, 4)
    assert (clerk.done, model.requests) == ([], [])


@tool(read_only=True)
def look_up(self, order: int) -> str:
    """Fetch an order."""


async def perceive(self, ctx):
    return Perception("Reworded")


async def execute(self, ctx, plan):
    return (await Clerk.execute(self, ctx, plan)).model_copy(update={"approved": False})


@pytest.mark.parametrize(
    ("change", "call", "what", "lines"),
    [
        (
            {"__doc__": "Refuse."},
            "plan.1",
            "instructions",
            ["-Decide refunds under the shop's policy.", "+Refuse."],
        ),
        ({"look_up": look_up}, "plan.1", "tools", ['"type": "string"', '"type": "integer"']),
        ({"settings": {"temperature": 1}}, "plan.1", "settings", ['+  "temperature": 1']),
        ({"perceive": perceive}, "plan.1", "messages", ['+    "text": "Reworded"']),
        ({"execute": execute}, "learn.1", "differs", ["true", "false"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_the_first_divergence_is_named_with_a_diff(export, change, call, what, lines):
    file = await export(Clerk(), [LOOK_UP, YES])
    with pytest.raises(DivergenceError, match=what) as raised:
        replay(file, changed(**change))
    assert raised.value.call == call
    assert [line for line in lines if line not in raised.value.diff] == []


@pytest.mark.parametrize(
    ("calls", "message"),
    [
        ([("b", 1), ("a", 1)], "at plan.1, the record calls a, but the code calls b"),
        ([("a", 1), ("b", 2)], "at plan.2, the arguments of b differ"),
        ([("a", 1)], "at plan.2, the record has a call of b, but the code makes no further call"),
        (
            [("a", 1), ("b", 1), ("a", 1)],
            "at plan.3, the code makes a tool call that the record does not have",
        ),
    ],
)
async def test_a_changed_order_of_calls_diverges(export, calls, message):
    def a(n: int): ...
    def b(n: int): ...

    def calling(sequence):
        async def plan(ctx):
            for name, n in sequence:
                await ctx.use(name, n=n)

        return planning(plan, tools=[a, b])

    file = await export(calling([("a", 1), ("b", 1)]))
    with pytest.raises(DivergenceError, match=message):
        replay(file, calling(calls))


async def test_a_tool_is_opaque_to_replay(export):
    @tool
    async def look_up(self, ctx, order: str) -> str:
        return await ctx.ask("Inner")

    file = await export(changed(look_up=look_up), [LOOK_UP, "inner", YES])
    assert replay(file, changed(look_up=look_up)).output == YES


async def test_failed_and_waiting_runs_replay_as_far_as_they_went(export):
    assert replay(await export(Clerk(), [RuntimeError("down")]), Clerk()).whole

    @tool(approval=True)
    def act(self): ...

    assert not replay(await export(changed(act=act), [ToolCall("act")]), changed(act=act)).whole


async def test_an_export_carries_memories_history_and_attachments(export):
    class Shown(Event):
        text: str
        photo: Attachment

    class Viewer(Agent[Shown, str]):
        def key(self, trigger):
            return "ann"

    for number in range(2):
        event = Shown(text="lid \u2028 é", photo=Attachment(bytes([number]), "image/png"))
        file = await export(Viewer(), ["seen"], event)
    assert replay(file, Viewer()).output == "seen"


async def test_an_export_reads_the_same_as_windows_saves_it(export):
    file = await export(Clerk(), [LOOK_UP, YES])
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n\r\n"))
    assert replay(file, Clerk()).output == YES


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda lines: lines[:-3], "not a whole exported run"),
        (lambda lines: [], "not a whole exported run"),
        (lambda lines: [*lines[:4], lines[4][:30], *lines[5:]], "line 5"),
        (lambda lines: lines[1:], "line 1"),
        (lambda lines: [json.dumps(json.loads(lines[0]) | {"format": 2})], "format 2"),
    ],
)
async def test_a_damaged_export_is_refused_and_never_passes(export, damage, message):
    file = await export(Clerk(), [LOOK_UP, YES])
    file.write_text("\n".join(damage(file.read_text().splitlines())))
    with pytest.raises(UsageError, match=message):
        replay(file, Clerk())


@pytest.mark.slow
async def test_importing_and_replaying_need_no_network(export):
    file = await export(Clerk(), [LOOK_UP, YES], A17)
    script = f"""
import sys
def forbid(event, arguments):
    if event.startswith("socket.") and event != "socket.__new__":  # the event loop's own pair
        raise SystemExit(event)
sys.addaudithook(forbid)
from ampere.testing import replay
from tests.support.shop import Clerk
print(replay({str(file)!r}, Clerk()).whole, "litellm" in sys.modules)
"""
    assert (
        subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True)
        == "True False\n"
    )


async def test_a_replay_needs_the_runs_own_agent(export):
    with pytest.raises(UsageError, match="belongs to Planner"):
        replay(await export(planning(lambda ctx: ctx.now()), event=Said(text="hi")), Clerk())


async def test_what_was_read_is_served_again_and_not_looked_up(export):
    looked = []

    async def stock():
        looked.append(None)
        return {"kettles": len(looked)}

    agent = planning(lambda ctx: ctx.read(stock))
    assert replay(await export(agent), agent).output == "{'kettles': 1}"
    assert len(looked) == 1
