"""What every way to a model must do. `make test-live` holds real providers to this file."""

from uuid import uuid4

from pydantic import BaseModel, Field

from ampere import Agent, Event, Partial, tool
from tests.relay.providers.server import Say, calling
from tests.relay.providers.ways import Talker, ask, streamed_and_whole, talker
from tests.support.shop import Said


class Found(Event):
    item: str = Field(max_length=40)


class Finder(Agent[Said, Found]):
    """Look up the order, and answer with its item as one word in lower case."""

    max_memories = 0

    @tool(read_only=True)
    def look_up(self, order: str, limit: int = 10) -> str:
        """Fetch an order."""
        return f"{order} is a kettle"


class Node(BaseModel):
    name: str
    kids: list["Node"] = []


class Survey(Event):
    counts: dict[str, int]
    pair: tuple[int, str]
    tree: Node
    note: str | None = None


SURVEY = Survey(counts={"a": 1}, pair=(2, "b"), tree=Node(name="c", kids=[Node(name="d")]))
A17 = Said(text="What is in order A17?")


def answer_with(way, output):
    """Claude is asked through a tool for what its response format cannot say."""
    by_tool = "claude" in way.model and isinstance(output, Survey)
    return calling("final_answer", **output.model_dump()) if by_tool else output.model_dump_json()


@streamed_and_whole
async def test_text_comes_with_its_usage_and_cost(way, streamed):
    way.script("Hello to you too.")
    got = await way.ask(Talker(), Said(text="Say exactly: Hello to you too."), streamed=streamed)
    assert "Hello to you too" in got.run.output
    assert got.shown() == got.run.output * streamed
    usage = got.trace.usage
    assert usage.input_tokens > 0 and usage.output_tokens > 0
    assert usage.cost == 0 if way.name == "ollama" else usage.cost > 0


@streamed_and_whole
async def test_a_tool_is_called_and_then_a_typed_output_given(way, streamed):
    way.script(calling("look_up", order="A17"), calling("final_answer", item="kettle"))
    got = await way.ask(Finder(), A17, streamed=streamed)
    assert got.run.output == Found(item="kettle")
    assert [(call.name, call.result) for call in got.trace.tool_calls] == [
        ("look_up", "A17 is a kettle")
    ]
    partials = [item.value for item in got.items if isinstance(item, Partial)]
    assert partials[-1:] == [{"item": "kettle"}] * streamed


@streamed_and_whole
async def test_maps_tuples_and_recursive_types_come_back_as_an_output(way, streamed):
    class Surveyor(Agent[Said, Survey]):
        """Answer with exactly the JSON that you are given."""

        max_memories = 0

    way.script(answer_with(way, SURVEY))
    got = await way.ask(Surveyor(), Said(text=SURVEY.model_dump_json()), streamed=streamed)
    assert got.run.output == SURVEY


async def test_they_reach_a_tool_too(way):
    def file(counts: dict[str, int], pair: tuple[int, str], tree: Node, note: str | None = None):
        """File a survey."""
        filed.append(Survey(counts=counts, pair=pair, tree=tree, note=note))
        return "filed"

    filed = []
    way.script(calling("file", **SURVEY.model_dump()), "Done.")
    await way.ask(talker(tools=[file]), Said(text=f"File, once: {SURVEY.model_dump_json()}"))
    assert filed == [SURVEY]


@streamed_and_whole
async def test_a_conversation_goes_on_while_its_instructions_change(way, streamed):
    class Clocked(Finder):
        settings = {"reasoning_effort": "low", "drop_params": True}

        def key(self, trigger):
            return thread

        async def instructions(self, ctx):
            return f"It is {await ctx.now()}. Look the order up anew each time."

    thread = uuid4().hex
    look_up = Say(calls=[("look_up", {"order": "A17"})], thinking="I should look.")
    answer = Say(calls=[("final_answer", {"item": "kettle"})], thinking="Now I know.")
    way.script(*[look_up, answer] * 3)
    async with way.runtime(Clocked()) as runtime:
        runs = [(await ask(runtime, A17, streamed=streamed)).run for _ in range(3)]
    assert [(run.reason, run.output) for run in runs] == [(None, Found(item="kettle"))] * 3


@streamed_and_whole
async def test_an_answer_cut_at_the_agents_own_limit_is_marked(way, streamed):
    way.script(Say("1, 2, 3, 4", finish="length"))
    agent = talker(settings={"max_tokens": 200, "reasoning_effort": "none", "drop_params": True})
    run = (await way.ask(agent, Said(text="Count from 1 to 900, in full."), streamed=streamed)).run
    assert (run.status, run.incomplete, "1" in run.output) == ("completed", True, True)


async def test_settings_that_a_model_does_not_take_are_left_out(way):
    way.script(calling("look_up", order="A17"), calling("final_answer", item="kettle"))
    settings = {"temperature": 0, "top_p": 0.9, "seed": 1, "tool_choice": "required"}
    assert (await way.ask(talker(Finder, settings=settings), A17)).run.output == Found(
        item="kettle"
    )
