"""A conversation is sent as it was sent, and Recall adds only what it lacks."""

import asyncio
from itertools import pairwise

import pytest

from ampere import (
    Agent,
    Event,
    Lesson,
    Message,
    Observation,
    Perception,
    Plan,
    Recollection,
    Runtime,
    tool,
)
from ampere.models import ModelReply
from ampere.testing import ScriptedModel, ToolCall, replay
from tests.support.shop import Said

pytestmark = pytest.mark.contract(slow_on_postgres=True)


class Chat(Agent[Said, str]):
    def key(self, trigger):
        return "ada"

    @tool(read_only=True)
    def peek(self) -> str:
        return "seen"


def chat(base=Chat, **attributes):
    return type("Chat", (base,), attributes)()


def peeking(request):
    return ToolCall("peek") if request.step == 1 else f"answer {len(request.messages)}"


async def say(runtime, *texts):
    runs = [await runtime.run(Said(text=text)) for text in texts]
    assert [run.reason for run in runs] == [None] * len(runs)
    return runs[-1]


def prefix_changes(requests):
    return sum(
        (a.tools, list(a.messages)) != (b.tools, list(b.messages[: len(a.messages)]))
        for a, b in pairwise(requests)
    )


def asked(model):
    return [request.messages[-1].text for request in model.requests if request.step == 1]


async def test_a_prompt_only_grows_at_its_end_even_across_restarts(db):
    model, texts = ScriptedModel(peeking), [f"my kettle, part {n}" for n in range(14)]
    for half in (texts[:7], texts[7:]):
        async with Runtime(db, agents=[Chat()], model=model) as runtime:
            await runtime.memory.add("Chat", Lesson("a kettle", f"tip {len(model.requests)}"))
            await say(runtime, *half)
            history = await runtime.history("Chat", "ada")
    assert prefix_changes(model.requests) == 0 and len(model.requests[-1].messages) == 55
    added = [text for text in asked(model) if text not in texts]
    assert added == [
        f"From earlier runs:\n- a kettle => tip {tip}\n\nmy kettle, part {turn}"
        for tip, turn in ((0, 0), (14, 7))
    ]
    assert [message.text for message in history[::4]] == texts


async def test_a_turn_stores_no_copy_of_its_conversation():
    model, sizes = ScriptedModel(lambda request: f"{len(request.messages)} " + "reply " * 78), []
    async with Runtime(":memory:", agents=[Chat()], model=model) as runtime:
        for turn in range(30):
            run = await say(runtime, f"{turn} " + "words " * 78)
            sizes.append(sum([len(record.payload) async for record in runtime.events(run=run.id)]))
        assert len(await runtime.memory.outcomes("29 words words")) == 1
    assert sizes[-1] < 1.02 * sizes[2] < 4500


async def test_a_late_turn_traces_forks_and_replays_from_its_file(db, tmp_path):
    model = ScriptedModel(peeking)
    async with Runtime(db, agents=[Chat()], model=model) as runtime:
        await runtime.import_history("Chat", "ada", [{"role": "user", "content": "Hello."}])
        await runtime.memory.add("Chat", Lesson("kettle", "descale it"))
        run = await say(runtime, "kettle", "two", "three " * 50)
        sent = model.requests[-1].messages
        await say(runtime, "a later turn")
        fork = await runtime.fork(run.id, "plan.1")
        assert (fork.output, model.requests[-1].messages) == (run.output, sent)
        trace = await runtime.trace(run.id)
        for name, it in ("run", run), ("fork", fork):
            await runtime.export(it.id, tmp_path / f"{name}.jsonl")
    assert trace.prompt(trace.model_calls[-1].call)[1] == sent
    for name in "run", "fork":
        assert replay(tmp_path / f"{name}.jsonl", Chat()).output == run.output
        assert "a later turn" not in (tmp_path / f"{name}.jsonl").read_text()


async def test_turns_that_overlapped_or_were_retried_are_each_seen_once():
    async def slowly(request):
        await asyncio.sleep(0.02)
        return "ok"

    async def learn(self, ctx, outcome):
        if len(model.requests) == 1:
            raise OSError("its turn is stored, and then the run fails")

    model, agent = ScriptedModel(slowly), chat(overlap="parallel", learn=learn)
    async with Runtime(":memory:", agents=[agent], model=model) as runtime:
        first = await runtime.run(Said(text="one"))
        await asyncio.gather(say(runtime, "two"), say(runtime, "three"))
        await say(runtime, "four")
        await runtime.retry(first.id, at="recall")
        for text in "five", "six":
            run = await say(runtime, text)
            sent = model.requests[-1].messages
            assert (await runtime.trace(run.id)).prompt("plan.1")[1] == sent
    said = [message.text for message in sent[::2]]
    assert (sorted(said[:2]), said[2:]) == (["three", "two"], ["four", "one", "five", "six"])


@pytest.mark.parametrize("how", ["retract", "correct", "revoke"])
async def test_a_memory_that_no_longer_holds_leaves_the_turns_that_it_was_added_to(how):
    model = ScriptedModel(["ok"])
    async with Runtime(":memory:", agents=[Chat()], model=model) as runtime:
        entry = await runtime.memory.add("Chat", Lesson("kettle", "bleach it"))
        await say(runtime, "kettle", "thanks")
        assert "bleach" in str(model.requests[-1].messages)
        if how == "revoke":
            await runtime.revoke("Chat", "knowledge_query:agent")
        else:
            await getattr(runtime.memory, how)(entry, "descale it")
        run = await say(runtime, "the kettle", "bye")
        assert (await runtime.replay(run.id)).whole
    assert "bleach" not in str(model.requests[-2:]) and prefix_changes(model.requests) == 1
    assert ("descale it" in asked(model)[2]) == (how == "correct")


async def test_a_turn_is_recalled_once_it_has_left_a_window():
    model = ScriptedModel(["noted"])
    async with Runtime(":memory:", agents=[chat(max_history=2)], model=model) as runtime:
        await say(runtime, "my locker is 4711", "which locker?", "hello", "which locker, again?")
    assert asked(model)[1] == "which locker?"
    assert "my locker is 4711 => noted" in asked(model)[3]


async def test_a_lesson_of_the_agents_own_is_recalled_though_its_turn_is_there():
    async def learn(self, ctx, outcome):
        return [Lesson("kettle", "she prefers short answers")]

    model = ScriptedModel(["ok"])
    async with Runtime(":memory:", agents=[chat(learn=learn)], model=model) as runtime:
        await say(runtime, "kettle", "kettle?", "kettle!")
    assert ["short answers" in text for text in asked(model)] == [False, True, False]


async def test_a_turn_is_recalled_when_its_facts_have_changed():
    async def perceive(self, ctx):
        return Perception("where to?", facts={"city": ctx.trigger.text})

    model = ScriptedModel(["ok"])
    async with Runtime(":memory:", agents=[chat(perceive=perceive)], model=model) as runtime:
        await say(runtime, "Oslo", "Oslo", "Bergen")
    assert asked(model)[1] == "where to?"
    assert "city as Oslo, but now it is Bergen" in asked(model)[2]


async def test_notes_corrections_and_the_models_own_words_are_kept_as_they_were_sent():
    class Verdict(Event):
        fine: bool

    class Judge(Agent[Said, Verdict]):
        key = Chat.key

        async def observe(self, ctx, perception, recollection):
            return Observation(perception, recollection, [f"It is run {ctx.run_id}."])

    class Signing(ScriptedModel):
        async def complete(self, request, on_text):
            text = (await super().complete(request, on_text)).message.text
            return ModelReply(Message("assistant", text, opaque={"signature": text}))

    model = Signing(["no JSON", '{ "fine" : true }'])
    async with Runtime(":memory:", agents=[Judge()], model=model) as runtime:
        await say(runtime, "one", "two")
        said = [message.text for message in await runtime.history("Judge", "ada")]
    assert prefix_changes(model.requests) == 0
    assert model.requests[2].messages[3].opaque == {"signature": '{ "fine" : true }'}
    assert said == ["one", '{"fine":true}', "two", '{"fine":true}']


async def test_an_answer_that_a_hook_changed_is_remembered_as_it_was_given():
    class Redacting(Chat):
        async def execute(self, ctx, plan):
            return (await super().execute(ctx, plan)).replace("4711", "****")

    model = ScriptedModel(["The code is 4711."])
    async with Runtime(":memory:", agents=[Redacting()], model=model) as runtime:
        await say(runtime, "code?", "thanks")
    assert model.requests[1].messages[1].text == "The code is ****."


async def test_a_prompt_that_a_hook_writes_the_history_into_does_not_grow_by_its_own_copies():
    async def plan(self, ctx, observation):
        lines = [message.text for message in observation.messages()]
        messages = [Message("user", "Transcript: " + "/".join(lines))]
        return Plan(messages=[*messages, await ctx.call_model(messages)])

    model = ScriptedModel(["ok"])
    async with Runtime(":memory:", agents=[chat(plan=plan)], model=model) as runtime:
        await say(runtime, "one", "two", "three")
    assert asked(model)[-1] == "Transcript: one/ok/two/ok/three"


async def test_an_agent_that_leaves_the_history_out_still_recalls_its_turns():
    async def observe(self, ctx, perception, recollection):
        return Observation(perception, Recollection(recollection.memories))

    model = ScriptedModel(["noted"])
    async with Runtime(":memory:", agents=[chat(observe=observe)], model=model) as runtime:
        await say(runtime, "my locker is 4711", "which locker?")
    assert "my locker is 4711 => noted" in asked(model)[1]
