"""A run with a sparse log stores less, and resumes, replays, forks and retries as any other."""

import pytest

from ampere import Agent, Attachment, DivergenceError, Event, Perception, Plan, Runtime, tool
from ampere.bus.storage.compression import decompress
from ampere.events import ModelCalled, PhaseEntered
from ampere.testing import ScriptedModel, ToolCall
from tests.support.storage import set_state, state_at, verified

pytestmark = pytest.mark.contract

BRIEF = "Count the herons on the far bank, and say how many of them stand on one leg. " * 3
NOTES = "There were five at dawn, and two more came in with the tide an hour after that. " * 3


class Survey(Event):
    brief: str = BRIEF
    notes: str = NOTES


class Counter(Agent[Survey, str]):
    sparse_log = True
    memory_mode = "off"

    def __init__(self):
        self.counts = 0

    @tool(read_only=True)
    def count(self) -> int:
        self.counts += 1
        return 7


class Quoter(Counter):
    async def perceive(self, ctx):
        return Perception("")

    async def plan(self, ctx, observation):
        question = f"Notes: {ctx.trigger.notes}Well?"
        return Plan(await ctx.ask(question, instructions=ctx.trigger.brief))


def counting():
    return ScriptedModel(lambda asked: ToolCall("count") if asked.step == 1 else "Seven.")


async def phases_of(runtime):
    return [it.call async for it in runtime.events() if it.is_a(PhaseEntered)]


async def test_only_the_phases_that_made_calls_are_stored_and_the_run_replays(db):
    async with Runtime(db, agents=[agent := Counter()], model=counting()) as runtime:
        run = await runtime.run(Survey())
        assert await phases_of(runtime) == ["perceive", "plan", "execute", "learn"]
        assert (await runtime.replay(run.id)).output == run.output == "Seven."
        assert agent.counts == 1


async def test_the_triggers_text_is_stored_once_and_the_prompt_is_still_whole(db):
    model = ScriptedModel(["Seven."])
    async with Runtime(db, agents=[Quoter()], model=model) as runtime:
        run = await runtime.run(Survey())
        stored = b"".join([it.payload async for it in runtime.events()])
        assert stored.count(BRIEF.strip().encode()) == stored.count(NOTES.strip().encode()) == 1
        (call,) = [it.call async for it in runtime.events() if it.is_a(ModelCalled)]
        setup, messages = (await runtime.trace(run.id)).prompt(call)
        (sent,) = model.requests
        assert (setup.instructions, messages) == (sent.instructions, [*sent.messages])
        assert (await runtime.replay(run.id)).output == "Seven."


async def test_a_run_resumes_as_it_began_whatever_the_agent_says_now(db):
    class Asker(Counter):
        @tool(approval=True)
        def count(self) -> int:
            return 7

    async with Runtime(db, agents=[Asker()], model=counting()) as runtime:
        run = await runtime.run(Survey())
    Asker.sparse_log = False
    async with Runtime(db, agents=[Asker()], model=(model := counting())) as runtime:
        await runtime.answer(run.questions[0].id, True)
        assert (await runtime.wait(run.id)).output == "Seven."
        assert len(model.requests) == 1 and "observe" not in await phases_of(runtime)


async def test_a_fork_and_a_retry_go_on_from_it(db):
    is_broken = True

    class Learner(Counter):
        async def learn(self, ctx, outcome):
            if is_broken:
                raise KeyError("heron")

    model = ScriptedModel(lambda it: ToolCall("count") if it.step == 1 else it.messages[-1].text)
    async with Runtime(db, agents=[agent := Learner()], model=model) as runtime:
        failed = await runtime.run(Survey())
        assert failed.status == "failed"
        is_broken = False
        assert (await runtime.retry(failed.id)).output == "7"
        assert (await runtime.fork(failed.id, "execute.1", result=9)).output == "9"
        assert agent.counts == 1


@pytest.mark.parametrize("change", ["a call", "an error"])
async def test_replay_notices_a_change_in_a_phase_that_was_not_stored(db, change):
    is_changed = False

    class Observer(Counter):
        async def observe(self, ctx, perception, memories):
            if is_changed and change == "an error":
                raise KeyError("heron")
            if is_changed:
                await ctx.ask("Is it light yet?")
            return await super().observe(ctx, perception, memories)

    async with Runtime(db, agents=[Observer()], model=counting()) as runtime:
        run = await runtime.run(Survey())
        is_changed = True
        with pytest.raises(DivergenceError, match="observe"):
            await runtime.replay(run.id)


class Plain(Quoter):
    sparse_log = False


async def states(db, agent, event=None):
    """Of one run and its trigger, as they are stored."""
    async with Runtime(db, agents=[agent], model=ScriptedModel(["Seven."])) as runtime:
        run = await runtime.run(event or Survey())
        ours = [it async for it in runtime.events() if it.run == run.id]
        trigger = [it async for it in runtime.events() if it.id == ours[0].cause]
    return {it.position: bytes(state_at(db, it.position)) for it in (*trigger, *ours)}


async def test_its_events_are_compressed_beside_plain_ones_and_any_reader_gets_them_whole(db):
    plain, sparse = await states(db, Plain()), await states(db, Quoter())
    assert all(state.startswith(b'{"v":1') for state in plain.values())
    unpacked = 0
    async with Runtime(db) as reader:
        async for record in reader.events():
            if state := sparse.get(record.position):
                assert state.startswith(b"z") and b"herons" not in state
                unpacked += len(decompress(state))
        surveys = [it.data async for it in reader.events() if it.type == "Survey"]
    assert surveys == [Survey().model_dump()] * 2
    assert sum(map(len, sparse.values())) < unpacked / 2
    assert (await verified(db))["faults"] == []


async def test_any_damage_to_a_compressed_event_is_found_and_costs_only_that_event(db):
    position, state = list((await states(db, Quoter())).items())[4]
    flipped = [state[:at] + bytes([state[at] ^ 16]) + state[at + 1 :] for at in (0, 1, 9, 40)]
    for changed in *flipped, state[:30], b"z":
        set_state(db, position, changed)
        async with Runtime(db) as reader:
            assert [it.position async for it in reader.events() if it.damaged] == [position]
    assert f"event {position}: it is damaged" in (await verified(db))["faults"][0]


async def test_forgetting_a_key_erases_its_compressed_events_and_their_attachments(db):
    class Sighting(Survey):
        photo: Attachment

    class Keyed(Agent[Sighting, str]):
        sparse_log = True

        def key(self, trigger):
            return "ada"

    await states(db, Keyed(), Sighting(photo=Attachment(b"a heron", "text/plain")))
    async with Runtime(db, agents=[Keyed()], model=ScriptedModel([])) as runtime:
        assert (await runtime.forget("ada")).attachments == 1
        left = b"".join([it.payload or b"" async for it in runtime.events()])
    assert b"heron" not in left and b"Seven" not in left
    assert (await verified(db))["faults"] == []
