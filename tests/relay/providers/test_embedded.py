"""The real embedded model."""

import asyncio
import json

import pytest
from pydantic import BaseModel, Field

from ampere import Agent, Runtime, Text, tool
from tests.support.downloads import folder_of
from tests.support.shop import Said, ampere, needs_embedded

MODEL = "local/HuggingFaceTB/SmolLM2-135M-Instruct"

pytestmark = needs_embedded


class Chat(Agent[Said, str]):
    settings = {"temperature": 0, "max_tokens": 16}


@pytest.mark.slow
def test_the_demo_extracts_routes_withholds_and_recalls(tmp_path):
    demo = ampere("demo", cwd=tmp_path)
    assert demo.returncode == 0, demo.stderr
    for expected in ("It is tiny", "gate: refund needs", "(from run", "Next, try"):
        assert expected in demo.stdout

    runs = [json.loads(line) for line in ampere("runs", "--json", cwd=tmp_path).stdout.splitlines()]
    # The second letter names no order, so only recall can have supplied it.
    assert (
        runs[0]["output"]
        == runs[2]["output"]
        == {"order": "A17", "item": "kettle", "team": "kitchen"}
    )
    assert "kettle" in runs[3]["output"]
    assert ampere("replay", "ampere.cli.mailroom", runs[2]["id"], cwd=tmp_path).returncode == 0


@pytest.mark.slow
async def test_it_streams_and_reports_usage():
    async with Runtime(":memory:", agents=[Chat()], model=MODEL) as runtime:
        items = [item async for item in runtime.stream(Said(text="What is the capital of France?"))]
        usage = (await runtime.trace(items[0].id)).usage
    pieces = [item.text for item in items if isinstance(item, Text)]
    assert "Paris" in items[-1].output
    assert len(pieces) > 1 and "".join(pieces) == items[-1].output
    assert usage.input_tokens > 5 and usage.output_tokens > 1 and usage.cost == 0


@pytest.mark.slow
async def test_runs_at_the_same_time_each_get_their_own_answer():
    capitals = {"France": "Paris", "Italy": "Rome", "Japan": "Tokyo"}
    async with Runtime(":memory:", agents=[Chat()], model=MODEL) as runtime:
        asked = [Said(text=f"What is the capital of {country}?") for country in capitals]
        runs = await asyncio.gather(*map(runtime.run, asked))
    assert all(city in run.output for city, run in zip(capitals.values(), runs, strict=True))


@pytest.mark.slow
async def test_runs_that_reach_the_model_at_the_same_instant_all_complete():
    class Curt(Chat):
        settings = {"max_tokens": 1}
        max_memories = 0

    async with Runtime(":memory:", agents=[Curt()], model=MODEL) as runtime:
        for _ in range(12):
            runs = await asyncio.gather(*(runtime.run(Said(text="Hi")) for _ in range(4)))
            assert [(run.status, run.reason) for run in runs] == [("completed", None)] * 4


@pytest.mark.slow
async def test_a_folder_serves_as_a_model_and_nested_arguments_are_held_to_their_schema():
    class City(BaseModel):
        name: str = Field(max_length=12)

    class Traveller(Chat):
        settings = {"temperature": 0, "tool_choice": "required"}
        max_steps = 1

        @tool
        def visit(self, city: City) -> str:
            """Go to a city."""

    folder = folder_of(MODEL.removeprefix("local/"))
    async with Runtime(":memory:", agents=[Traveller()], model=f"local/{folder}") as runtime:
        run = await runtime.run(Said(text="Go to Paris."))
        (call,) = (await runtime.trace(run.id)).tool_calls
    assert json.loads(call.arguments) == {"city": {"name": "Paris"}}


async def test_what_it_cannot_do_is_named(tmp_path):
    class Wordy(Chat):
        def instructions(self, ctx):
            return "hi " * 9000  # which no trimming can shorten

    for model, reason in ((f"local/{tmp_path}", "is not a model"), (MODEL, "greater than 8192")):
        async with Runtime(":memory:", agents=[Wordy()], model=model) as runtime:
            assert reason in (await runtime.run(Said(text="hi"))).reason
