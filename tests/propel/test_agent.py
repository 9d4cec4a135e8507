import asyncio
from dataclasses import dataclass
from typing import Generic, TypeVar

import pytest

from ampere import (
    Agent,
    Attachment,
    Event,
    Lesson,
    Observation,
    Perception,
    Plan,
    Recollection,
    Reply,
    Runtime,
    UsageError,
    run_sync,
    tool,
)
from ampere.testing import ScriptedModel, ToolCall
from tests.support.shop import (
    A17,
    LOOK_UP,
    MAY_REFUND,
    REFUND,
    YES,
    Clerk,
    Echo,
    RefundDecided,
    RefundRequested,
    Said,
    assert_every_call_ends_once,
    planning,
    run_once,
    stored_bytes,
)

PHASES = ["perceive", "recall", "observe", "plan", "execute", "learn"]


class Chat(Agent[Said, str]):
    """Be brief."""


async def test_one_tool_use_is_six_phases_and_two_model_calls():
    run, trace, requests = await run_once(Clerk(), [LOOK_UP, YES])

    assert (run.status, run.output) == ("completed", YES)
    assert [phase.name for phase in trace.phases] == PHASES
    assert [call.call for call in trace.model_calls] == ["plan.1", "execute.2"]
    assert requests[0].instructions == "Decide refunds under the shop's policy."
    assert [m.text for m in requests[1].messages] == [
        "RefundRequested\norder: A17",
        "",
        "A17 is a kettle",
    ]


async def test_every_phase_can_be_overridden_and_needs_no_model():
    class Manual(Agent[Said, str]):
        async def perceive(self, ctx):
            return Perception(ctx.trigger.text + " perceived")

        async def recall(self, ctx, perception):
            return Recollection()

        def observe(self, ctx, perception, recollection):
            return Observation(perception, notes=["observed"])

        async def plan(self, ctx, observation):
            return Plan(f"{observation.perception.text} {observation.notes[0]} planned")

        async def execute(self, ctx, plan):
            return plan.output + " executed"

        async def learn(self, ctx, outcome):
            return [Lesson("always", outcome.output)]

    async with Runtime(":memory:", agents=[Manual()]) as runtime:
        run = await runtime.run(Said(text="it"))
        learned = (await runtime.trace(run.id)).calls[-1].data
    assert run.output == learned["lesson"] == "it perceived observed planned executed"


@pytest.mark.parametrize("phase", PHASES)
async def test_a_phase_that_fails_is_still_bracketed_and_the_run_says_why(phase):
    async def fail(self, *arguments):
        raise KeyError("lid")

    broken = type("Broken", (Chat,), {phase: fail})()
    async with Runtime(":memory:", agents=[broken], model=ScriptedModel(["hi"])) as runtime:
        run = await runtime.run(Said(text="hello"))
        await assert_every_call_ends_once(runtime, run.id)
        trace = await runtime.trace(run.id)
    assert (run.status, run.reason, run.output) == ("failed", "KeyError: 'lid'", None)
    assert [p.name for p in trace.phases] == [*PHASES[: min(PHASES.index(phase) + 1, 5)], "learn"]
    assert [p.name for p in trace.phases if p.error] == [phase]


async def test_a_hook_that_returns_the_wrong_type_is_named():
    class Careless(Agent[Said, RefundDecided]):
        async def plan(self, ctx, observation):
            return Plan("yes")

    run, _, _ = await run_once(Careless())
    assert run.reason == "execute gave str where RefundDecided is expected"


async def test_an_invalid_output_is_asked_for_again_a_bounded_number_of_times():
    fenced = f"```json\n{YES.model_dump_json()}\n```"
    run, _, requests = await run_once(Clerk(), ['{"approved": true}', fenced])
    assert run.output == YES
    assert "reason: Field required" in requests[1].messages[-1].text

    run, _, requests = await run_once(Clerk(), ["no"] * 10)
    assert (run.status, len(requests)) == ("failed", 3)
    assert "Limits.reasks" in run.reason


@pytest.mark.parametrize("event", [A17, Said(text="hi")])
@pytest.mark.parametrize(("reply", "output"), [(YES, YES), (A17, A17), ("{}", None)])
async def test_triggers_and_outputs_may_be_unions(event, reply, output):
    class Either(Agent[Said | RefundRequested, RefundDecided | RefundRequested | None]):
        pass

    run, _, _ = await run_once(Either(), [reply], event)
    assert (run.status, run.output) == ("completed", output)


async def test_types_are_found_through_a_generic_base_class():
    Answer = TypeVar("Answer")

    class Base(Agent[Said, Answer], Generic[Answer]):
        """Inherited."""

    class Decider(Base[RefundDecided]):
        pass

    run, _, requests = await run_once(Decider(), [YES])
    assert (run.agent, run.output, requests[0].instructions) == ("Decider", YES, "Inherited.")


async def test_instructions_and_tools_get_the_unlogged_deps(db):
    @dataclass
    class Deps:
        shop: str
        password: str

    class Greeter(Chat):
        async def instructions(self, ctx):
            return f"You work at {ctx.deps.shop}."

        @tool
        def connect(self, ctx) -> int:
            return len(ctx.deps.password)

    deps = Deps("Volt & Co", "correct horse")
    _, trace, requests = await run_once(Greeter(), [ToolCall("connect"), "hi"], db=db, deps=deps)
    assert requests[0].instructions == "Be brief.\n\nYou work at Volt & Co."
    assert requests[0].tools[0].parameters["properties"] == {}
    assert trace.tool_calls[0].result == 13
    assert b"correct horse" not in stored_bytes(db)


async def test_an_agents_own_model_wins_and_the_route_is_recorded():
    chat = Chat()
    chat.model = ScriptedModel(["mine"])
    run, trace, _ = await run_once(chat, ["default"])
    assert (run.output, trace.model_calls[0].route) == ("mine", "agent:Chat")


async def test_ask_gives_any_type():
    async def plan(ctx):
        return await ctx.ask("Count.", list[int], instructions="Numbers only.")

    run, _, requests = await run_once(planning(plan), ['{"value": [1, 2]}'])
    assert (run.output, requests[0].instructions) == ("[1, 2]", "Numbers only.")


async def test_a_reply_says_which_model_wrote_it_even_in_parallel():
    first, second = (ScriptedModel(["FIRST", "SECOND"], name=name) for name in ("first", "second"))

    async def plan(ctx):
        replies = await ctx.parallel(*(ctx.ask("?", Reply, model=m) for m in (first, second)))
        return [(reply.text, reply.model, reply.finish) for reply in replies]

    run, _, _ = await run_once(planning(plan), [])
    assert run.output == "[('FIRST', 'first', 'stop'), ('SECOND', 'second', 'stop')]"


async def test_calls_at_the_same_time_must_go_through_parallel():
    async def plan(ctx):
        return await asyncio.gather(ctx.ask("a"), ctx.ask("b"))

    run, _, _ = await run_once(planning(plan), ["x", "y"])
    assert "need ctx.parallel()" in run.reason


async def test_attachments_reach_the_model_and_are_stored_once(db):
    photo = Attachment(bytes(range(256)) * 400, "image/png", "lid.png")
    manual = Attachment(b"%PDF-1.7", "application/pdf")

    class Photographed(Event):
        photo: Attachment

    class Inspector(Agent[Photographed, str]):
        @tool
        def fetch(self):
            return {"files": [manual, photo]}

    for _ in range(3):
        replies = [ToolCall("fetch"), "cracked"]
        _, trace, requests = await run_once(Inspector(), replies, Photographed(photo=photo), db)
    _, messages = trace.prompt("execute.2")
    assert messages == list(requests[1].messages)
    assert [message.attachments for message in messages] == [(photo,), (), (manual, photo)]
    assert len(photo.data) < db.stat().st_size < 2 * len(photo.data)


def test_there_is_no_silent_default_model():
    with pytest.raises(UsageError, match=r"Chat needs a model.*ollama_chat/.*local/"):
        Runtime(":memory:", agents=[Chat()])


@pytest.mark.parametrize(
    ("agents", "message"),
    [
        ([Echo], r"write Echo\(\)"),
        ([Echo(), Echo()], "two agents are named Echo"),
        ([type("Vague", (Agent,), {})()], "must say which events wake it"),
        ([planning(None, overlap="newest")], "overlap must be"),
        ([planning(None, max_concurrent=0)], "max_concurrent must be at least 1"),
        ([planning(None, tools=[lambda: 1])], "cannot name a tool"),
        ([planning(None, tools=[run_sync])], "as a named parameter"),
    ],
)
def test_a_wrong_definition_is_refused_at_once(agents, message):
    with pytest.raises(UsageError, match=message):
        Runtime(":memory:", agents=agents, model="unused")


def test_a_script_needs_one_line():
    assert run_sync(Clerk(), A17, db=":memory:", model=ScriptedModel([YES])).output == YES


async def test_an_overridden_tool_keeps_its_parents_terms():
    class Generous(Clerk):
        def refund(self, order: str) -> str:
            return "paid twice"

    _, trace, _ = await run_once(Generous(), [REFUND, YES])
    assert trace.denials[0].permission == "native_action:refund"
    _, trace, _ = await run_once(
        Generous(), [REFUND, YES], grants={"Generous": MAY_REFUND["Clerk"]}
    )
    assert trace.tool_calls[0].result == "paid twice"


async def test_a_turn_is_one_gated_step_of_a_loop_of_ones_own():
    class Looper(Clerk):
        async def plan(self, ctx, observation):
            reply, *results = await ctx.turn("Go.")
            (last,) = await ctx.turn([reply, *results], instructions="Sum up.")
            return Plan(RefundDecided(approved=False, reason=f"{results[0].text}; {last.text}"))

    model, agent = ScriptedModel([[LOOK_UP, REFUND], "Not paid."]), Looper()
    async with Runtime(":memory:", agents=[agent], model=model) as runtime:
        run = await runtime.run(A17)
        assert (await runtime.replay(run.id)).output == run.output
    assert run.output.reason == "A17 is a kettle; Not paid." and agent.done == [("look_up", "A17")]
    assert [tool.name for tool in model.requests[1].tools] == ["look_up"]


@pytest.mark.parametrize("reply", [Attachment(b"drawn", "image/png"), "Only words."])
async def test_a_model_can_be_asked_for_a_picture(reply, db):
    async def draw(ctx):
        return (await ctx.ask("A kettle", Attachment)).data

    run, _, _ = await run_once(planning(draw), [reply], db=db)
    if isinstance(reply, str):
        assert run.reason == "the model gave no picture"
    else:
        async with Runtime(db, agents=[planning(draw)]) as runtime:
            assert (await runtime.replay(run.id)).output == "b'drawn'"


async def test_a_newcomers_slips_are_named_or_taken_as_meant(caplog):
    async def key(self, trigger): ...

    with pytest.raises(UsageError, match=r"Planner\.key cannot be async"):
        Runtime(agents=[planning(None, key=key)])
    Runtime(agents=[Echo()], grants={"echo": ["native_action:x"], "Other": ["native_action:x"]})
    assert caplog.messages == ["`grants` names echo; is it Echo?"]
    assert "as JSON" in (await run_once(Clerk(), ["not JSON"]))[0].reason
    agent = planning(lambda ctx: ctx.now(), learn=lambda *_: Lesson("tea", "Boil it."))
    async with Runtime(":memory:", agents=[agent]) as runtime:
        await runtime.run(Said(text="hello"))
        assert [memory.lesson for memory in await runtime.memory.search("tea")] == ["Boil it."]


async def test_a_record_says_which_branch_it_happened_in():
    agent = planning(lambda ctx: ctx.parallel(ctx.now(), ctx.parallel(ctx.now())))
    async with Runtime(":memory:", agents=[agent]) as runtime:
        await runtime.run(Said(text="hello"))
        assert {record.branch async for record in runtime.events("ampere.ValueRead")} == {
            (1,),
            (2, 1),
        }
