"""What no longer fits is cut rarely and by much, and stays within the model's reach."""

import json
import random
import re

import pytest

from ampere import (
    Agent,
    Attachment,
    Event,
    Lesson,
    Limits,
    Message,
    Plan,
    Runtime,
    Spark,
    Summarize,
    Text,
    UsageError,
    tool,
)
from ampere.config import Budget, Config, ModelInfo
from ampere.errors import ModelError
from ampere.testing import ScriptedModel, ToolCall, replay
from tests.memory.test_history import prefix_changes, say
from tests.support.provider import Status
from tests.support.shop import Said

pytestmark = pytest.mark.contract(slow_on_postgres=True)

REREAD = "reread_history"


class Reader(Agent[Said, str]):
    max_steps = 600

    def key(self, trigger):
        return "ada"

    @tool(read_only=True)
    def read(self, page: int, size: int = 1900) -> str:
        filler = "lorem ipsum " * (size // 24)
        return f"{filler}The finding of page {page} is F{page * 7919}. {filler}"


def reader(**attributes):
    return type("Reader", (Reader,), attributes)()


def opened(agent, model, context=4000, db=":memory:", budgets=(), **options):
    config = Config(models={model.name: ModelInfo(context_tokens=context)}, budgets=budgets)
    return Runtime(db, agents=[agent], model=model, config=config, **options)


def is_summary(request):
    return request.instructions.startswith("You summarise")


def answers(model):
    return [request for request in model.requests if not is_summary(request)]


def reading(steps, size=1900, then="finding of page 3"):
    def reply(request):
        if is_summary(request):
            pages = re.findall(r"(?:of page|PAGE) (\d+)", request.messages[0].text)
            return " ".join(f"PAGE {page}" for page in dict.fromkeys(pages))
        if request.step < steps:
            return ToolCall("read", {"page": request.step, "size": size})
        if request.step == steps and then:
            return ToolCall(REREAD, {"query": then})
        return request.messages[-1].text

    return ScriptedModel(reply)


def check_well_formed(request, context):
    """As a provider would, and one that wants users and the assistant to take turns."""
    open_calls, last = [], "assistant"
    for message in request.messages:
        if message.role == "tool":
            assert open_calls.pop(0) == message.answers
        else:
            assert not open_calls and message.role != last
            open_calls = [call.id for call in message.calls]
        last = message.role
    assert not open_calls and last != "assistant"
    assert sum(len(message.text.encode()) for message in request.messages) <= 3.5 * context


@pytest.mark.parametrize(
    ("steps", "context"), [(60, 12_000), pytest.param(500, 16_000, marks=pytest.mark.slow)]
)
async def test_an_early_finding_is_within_reach_at_the_end_of_a_long_run(steps, context):
    model = reading(steps)
    async with opened(Reader(), model, context) as runtime:
        run = await say(runtime, "Read it all.")
        trace = await runtime.trace(run.id)
        assert (await runtime.replay(run.id)).output == run.output
    assert f"F{3 * 7919}" in run.output and f"F{3 * 7919}" not in str(model.requests[-2])
    assert 0 < prefix_changes(model.requests) < steps / 10
    offered = [REREAD in [tool.name for tool in request.tools] for request in model.requests]
    assert offered == [call.trim is not None for call in trace.model_calls] == sorted(offered)
    for request in model.requests:
        check_well_formed(request, context)
        assert request.messages[0].text.startswith("Read it all.")
    setup, messages = trace.prompt(trace.model_calls[-1].call)
    assert (setup.tools, messages) == (model.requests[-1].tools, model.requests[-1].messages)


async def test_an_oversized_result_is_read_back_whole_by_its_id_even_a_turn_later():
    pages = []

    def reply(request):
        last = request.messages[-1]
        if len(request.messages) < 4:
            return ToolCall("read", {"page": 1, "size": 30_000}) if request.step == 1 else "ok"
        if last.role == "tool":
            text, _, place = last.text.rpartition("\n\n[Page ")
            pages.append(text)
            if place == f"{len(pages)} of {len(pages)}]":
                return "done"
        mark = re.search(r"Its id is (\w+)", request.messages[2].text)[1]
        return ToolCall(REREAD, {"query": mark, "page": len(pages) + 1})

    async with opened(Reader(), ScriptedModel(reply), 6000) as runtime:
        await say(runtime, "Read.", "Read it again.")
    assert "".join(pages) == Reader().read(1, 30_000)


@pytest.mark.parametrize("compaction", [None, Summarize()])
async def test_a_long_conversation_keeps_its_opening_and_is_compacted_rarely(db, compaction):
    def reply(request):
        if is_summary(request):
            return f"SUMMARY of {len(request.messages[0].text)}"
        if request.step == 1 and request.messages[-1].text.endswith("my locker?"):
            return ToolCall(REREAD, {"query": "locker"})
        return request.messages[-1].text if request.step == 2 else "A reply. " * 15

    texts = [f"Turn {n}. " + "More words. " * 12 for n in range(60)]
    texts[:2] = "Plan my trip.", "My locker is 4711."
    model = ScriptedModel(reply)
    for half in (texts[:35], [*texts[35:], "Which is my locker?"]):
        async with opened(reader(compaction=compaction), model, 2200, db) as runtime:
            run = await say(runtime, *half)
            assert (await runtime.replay(run.id)).whole
            said = await runtime.history("Reader", "ada")
    sent = answers(model)
    assert 1 < prefix_changes(sent) <= 5 and "4711" in run.output and len(said) == 124
    assert {request.messages[0].text for request in sent} == {"Plan my trip."}
    assert ("SUMMARY" in sent[-1].messages[1].text) == bool(compaction)
    summaries = [request.messages[0].text for request in model.requests if is_summary(request)]
    assert len(summaries) == prefix_changes(sent) * bool(compaction)
    assert all("SUMMARY" in transcript for transcript in summaries[1:])


async def test_a_conversation_has_a_bound_of_its_own_and_its_old_turns_can_be_recalled():
    model = ScriptedModel(lambda request: "ok " * (10_000 if len(request.messages) > 4 else 1))
    async with Runtime(":memory:", agents=[Reader()], model=model) as runtime:
        await say(runtime, "Hello.", "My locker is 4711.", *map(str, range(12)))
        await say(runtime, "Which is my locker?")
    sizes = [sum(len(message.text) for message in request.messages) for request in model.requests]
    assert 180_000 < max(sizes) <= 200_100 and prefix_changes(model.requests) == 2
    *history, asked = model.requests[-1].messages
    assert "4711" in asked.text and "4711" not in str(history) and history[0].text == "Hello."


async def test_a_huge_import_is_summarised_in_pieces_and_stays_within_reach():
    def reply(request):
        if is_summary(request):
            return "SUMMARY"
        return ToolCall(REREAD, {"query": "w7"}) if request.step == 1 else request.messages[-1].text

    model, roles = ScriptedModel(reply), ["user", "assistant"] * 30
    async with Runtime(":memory:", agents=[reader(compaction=Summarize())], model=model) as runtime:
        for n, role in enumerate(roles):
            await runtime.import_history(
                "Reader", "ada", [{"role": role, "content": f"w{n} " * 3000}]
            )
        run = await say(runtime, "And?", "And then?")
        assert (await runtime.replay(run.id)).whole
    first, note = answers(model)[-1].messages[:2]
    assert first.text.startswith("w0 w0") and "SUMMARY" in note.text and "w7 w7" in run.output
    assert prefix_changes(answers(model)) == 0 and 1 < len(model.requests) - 4 < 6


async def test_summaries_are_journalled_counted_and_never_streamed(tmp_path):
    model, agent = reading(25, then=None), reader(compaction=Summarize(), max_steps=25)
    async with opened(agent, model) as runtime:
        *items, run = [item async for item in runtime.stream(Said(text="Read."))]
        trace = await runtime.trace(run.id)
        (spent,) = await runtime.spend()
        await runtime.export(run.id, tmp_path / "run.jsonl")
    assert run.status == "completed" and spent.calls == len(model.requests) > 27
    assert "".join(item.text for item in items if isinstance(item, Text)) == run.output
    assert [call.private for call in trace.model_calls] == list(map(is_summary, model.requests))
    covered = re.findall(r"(?:of page|PAGE) (\d+)", str(model.requests[-1].messages))
    assert set(map(int, covered)) == set(range(1, 25))
    assert replay(tmp_path / "run.jsonl", agent).output == run.output


async def test_a_run_goes_on_when_its_summaries_are_over_budget():
    model, cheap = reading(30), ScriptedModel(lambda _: "SUMMARY", name="cheap")
    agent, budgets = (
        reader(compaction=Summarize(model=cheap)),
        [Budget(calls=1, per="day", model="cheap")],
    )
    async with opened(agent, model, budgets=budgets) as runtime:
        run = await say(runtime, "Read.")
        assert (await runtime.replay(run.id)).whole
    assert len(cheap.requests) == 1 and "SUMMARY" in model.requests[-1].messages[0].text
    assert f"F{3 * 7919}" in run.output


async def test_a_resumed_run_goes_on_from_the_same_prefix_and_summary(db):
    class Pausing(Reader):
        compaction = Summarize()

        @tool(approval=lambda page: page == 12)
        def read(self, page: int, size: int) -> str:
            return super().read(page, size)

    whole, resumed = reading(20), reading(20)
    async with opened(reader(compaction=Summarize()), whole) as runtime:
        await say(runtime, "Read.")
    async with opened(Pausing(), resumed, db=db) as runtime:
        run = await runtime.run(Said(text="Read."))
    async with opened(Pausing(), resumed, db=db) as runtime:
        await runtime.answer(run.questions[0].id, True)
        assert (await runtime.wait(run.id)).status == "completed"
    assert prefix_changes(answers(resumed)) == prefix_changes(answers(whole)) > 1
    assert len(resumed.requests) == len(whole.requests)


async def test_a_context_that_only_the_provider_knows_is_compacted_as_rarely():
    inner = reading(60, 900)

    async def reply(request):
        if sum(len(message.text) for message in request.messages) > 16_000:
            return ModelError("too long", code="too_long")
        said = (await inner.complete(request, None)).message
        return [ToolCall(call.name, call.arguments) for call in said.calls] or said.text

    async with Runtime(":memory:", agents=[Reader()], model=ScriptedModel(reply)) as runtime:
        assert f"F{3 * 7919}" in (await say(runtime, "Read.")).output
    assert prefix_changes(inner.requests) <= 5


async def test_a_turn_too_large_to_store_whole_is_reread_from_its_run():
    def reply(request):
        if request.messages[-1].text.endswith("Which?"):
            return ToolCall(REREAD, {"query": "finding of page 2"})
        if len(request.messages) < 8:
            return ToolCall("read", {"page": request.step, "size": 20_000})
        return request.messages[-1].text[:3000]

    model, limits = ScriptedModel(reply), Limits(event_bytes=40_000)
    async with Runtime(":memory:", agents=[Reader()], model=model, limits=limits) as runtime:
        assert f"F{2 * 7919}" in (await say(runtime, "Read.", "Which?")).output
    assert REREAD in [tool.name for tool in model.requests[-2].tools]


async def test_a_spark_does_not_withhold_the_rereader_and_a_tool_of_that_name_is_kept():
    async with opened(reader(sparks=[Spark("narrow", tools=["read"])]), reading(20)) as runtime:
        assert f"F{3 * 7919}" in (await say(runtime, "Read.")).output

    def reread_history(query: str) -> str:
        return "mine"

    async with opened(reader(tools=[reread_history]), model := reading(20)) as runtime:
        assert (await say(runtime, "Read.")).output == "mine"
    assert [tool.name for tool in model.requests[-1].tools] == ["read", REREAD]


async def test_a_model_that_takes_no_tools_is_not_failed_by_the_rereader(provider):
    provider.replies += [Status(400, "this model does not support tools"), "ok"]
    config = Config(model="openai/small", models={"openai/small": ModelInfo(context_tokens=900)})
    async with Runtime(":memory:", agents=[reader(read=None)], config=config) as runtime:
        assert (await say(runtime, "word " * 2000)).output == "ok"
    assert ["tools" in request for request in provider.requests] == [True, False]


async def test_a_large_text_file_is_shortened_and_can_be_searched():
    class Sent(Event):
        file: Attachment

    class Analyst(Agent[Sent, str]):
        pass

    def reply(request):
        asking = ToolCall(REREAD, {"query": "item1500"})
        return asking if request.step == 1 else request.messages[-1].text

    rows = "".join(f"item{n},{n * 7}\n" for n in range(3000))
    async with opened(Analyst(), model := ScriptedModel(reply)) as runtime:
        run = await runtime.run(Sent(file=Attachment(rows.encode(), "text/csv", "stock.csv")))
    assert "item1500,10500" in run.output and "item1500," not in str(model.requests[0])


@pytest.mark.sqlite
@pytest.mark.parametrize(
    "seed", [*range(3), *(pytest.param(n, marks=pytest.mark.slow) for n in range(3, 25))]
)
async def test_any_conversation_is_sent_well_formed_and_as_it_is_recorded(seed):
    source = random.Random(seed)
    context, letter = source.choice([1200, 3000, 8000]), source.choice("a가")

    def text():
        return f"{letter * 4} " * int(
            source.choice([2, 20, 20, 100, 100, 1500]) * source.random() + 1
        )

    def reply(request):
        if is_summary(request) or source.random() < 0.4:
            return text()
        sizes = source.choices([50, 900, 20_000], [5, 5, 1], k=source.randint(1, 3))
        return [ToolCall("read", {"page": source.randrange(10**6), "size": size}) for size in sizes]

    model, agent = ScriptedModel(reply), reader(compaction=source.choice([None, Summarize()]))
    async with opened(agent, model, context) as runtime:
        for turn in range(12):
            before = len(model.requests)
            run = await say(runtime, f"Request {turn}. {text()}")
            trace = await runtime.trace(run.id)
            recorded = [trace.prompt(call.call)[1] for call in trace.model_calls]
            assert recorded == [request.messages for request in model.requests[before:]]
            assert (await runtime.replay(run.id)).whole
    for request in answers(model):
        check_well_formed(request, context)
        assert request.messages[0].text.startswith("Request 0.")


async def test_examples_the_opening_and_the_request_stay_in_a_loop_of_ones_own():
    examples = [Message("user", "Example?"), Message("assistant", "Example.")]

    class Nudging(Reader):
        async def plan(self, ctx, observation):
            messages = [*examples, *observation.messages()]
            for _ in range(12 * (ctx.trigger.text != "Hello.")):
                messages += [*await ctx.turn(messages), Message("user", "Go on.")]
            return Plan("Done.")

    async with opened(Nudging(), model := reading(99), 3000) as runtime:
        await say(runtime, "Hello.", "Read it all.")
    assert prefix_changes(model.requests) > 1
    for request in model.requests:
        assert [message.text for message in request.messages[:3]] == [
            "Example?",
            "Example.",
            "Hello.",
        ]
        assert request.messages[4].text.startswith("Read it all.")


@pytest.mark.parametrize("how", ["ask", "window"])
async def test_a_conversation_is_not_summarised_anew_at_each_turn(how):
    async def plan(self, ctx, observation):
        return Plan(await ctx.ask(observation.messages()))

    own = {"plan": plan} if how == "ask" else {"max_history": 40}
    model = ScriptedModel(lambda _: "A reply. " * 15)
    async with opened(
        reader(compaction=Summarize(), max_memories=0, **own), model, 1500
    ) as runtime:
        await say(runtime, *(f"Turn {n}. " + "More words. " * 12 for n in range(25)))
    assert sum(map(is_summary, model.requests)) in ((1, 2) if how == "ask" else (0,))


async def test_a_smaller_summariser_reads_everything_and_no_recalled_memory():
    small, model = reading(0), reading(30, then=None)
    small.name = "small"
    sizes = {"scripted": ModelInfo(context_tokens=12_000), "small": ModelInfo(context_tokens=2500)}
    agent = reader(compaction=Summarize(model=small))
    async with Runtime(":memory:", agents=[agent], model=model, config=Config(models=sizes)) as it:
        await it.memory.add("Reader", Lesson("read", "a secret"))
        await say(it, "Read.")
    covered = re.findall(r"(?:of page|PAGE) (\d+)", str(model.requests[-1].messages))
    assert set(map(int, covered)) == set(range(1, 30)) and "secret" not in str(small.requests)


async def test_a_run_does_not_wait_for_a_summariser_that_is_down():
    down = ScriptedModel(lambda _: ModelError("down", code="unavailable"), name="down")
    agent = reader(compaction=Summarize(model=down), outage_seconds=600)
    async with opened(agent, reading(12), limits=Limits(model_retries=0)) as runtime:
        assert (await say(runtime, "Read.")).status == "completed" and down.requests


async def test_a_fallback_to_a_small_model_leaves_the_conversation_whole():
    def reply(request):
        return ModelError("no") if request.messages[-1].text == "Fail." else "word " * 200

    large, small = ScriptedModel(reply), ScriptedModel(["ok"], name="small")
    config = Config(models={"small": ModelInfo(context_tokens=1000)})
    async with Runtime(":memory:", agents=[Reader()], model=[large, small], config=config) as it:
        await say(it, *"abcdef", "Fail.", "g")
    assert len(small.requests[0].messages) < 13 and prefix_changes(large.requests) == 0


async def test_pictures_count_towards_a_conversations_bound():
    class Shown(Event):
        picture: Attachment

    class Viewer(Agent[Shown, str]):
        key = Reader.key

    async with Runtime(":memory:", agents=[Viewer()], model=(model := ScriptedModel(["ok"]))) as it:
        for n in range(14):
            await it.run(Shown(picture=Attachment(bytes([n]) * 1_000_000, "image/png")))
    counts = [sum(len(message.attachments) for message in r.messages) for r in model.requests]
    assert max(counts) == 11 and prefix_changes(model.requests) == 1


async def test_oversized_arguments_are_shortened_and_stay_json():
    def write(text: str) -> str:
        return "ok"

    model = ScriptedModel([ToolCall("write", {"text": "long " * 5000}), "Done."])
    async with opened(reader(tools=[write]), model) as runtime:
        await say(runtime, "Write. " * 100)
    asked, called, _ = model.requests[-1].messages
    assert (
        asked.text == "Write. " * 100
        and len(json.loads(called.calls[0].arguments)["shortened"]) < 12_000
    )


def test_a_class_in_place_of_an_instance_is_named():
    with pytest.raises(UsageError, match=r"write Summarize\(\)"):
        Runtime(":memory:", agents=[reader(compaction=Summarize)])
