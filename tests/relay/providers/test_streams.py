"""A reply means the same, streamed or whole."""

import random

import pytest

from ampere import Agent, Event, Limits, Partial, Runtime, Text, Thinking
from tests.relay.providers.server import Cutter, Say, calling
from tests.relay.providers.test_contract import Finder, Found
from tests.relay.providers.ways import Talker, ask, only, streamed_and_whole, talker
from tests.support.provider import Pieces
from tests.support.shop import Said

WORDS = ["tide", " ", "\n", "Ø", "🌊", '"', "\\", "{", "}", "<", "data: ", "<b>", "潮"]


def prose(source):
    return "x" + "".join(source.choices(WORDS, k=source.randint(0, 12)))


def any_reply(source, *, with_calls):
    calls = [
        source.choice([("note", {"text": prose(source), "tags": [1, {}]}), ("notes", {})])
        for _ in range(source.randint(1, 3) * with_calls)
    ]
    text = prose(source) if not with_calls or source.random() < 0.5 else ""
    thought = prose(source) + source.choice(["", "|" + prose(source)])
    match source.choice(["none", "own field", "in tags"]):
        case "own field":
            return Say(text, calls, thought), text, thought
        case "in tags":
            return Say(f"<think>{thought}</think>\n\n{text}", calls), text, thought
    return Say(text, calls), text, ""


def note(text: str, tags: list) -> str:
    return text


def notes() -> str:
    return "none"


def meaning(got):
    said = [(call.text, call.thinking, call.usage) for call in got.trace.model_calls]
    return got.run.output, said, [(c.name, c.arguments, c.result) for c in got.trace.tool_calls]


@pytest.mark.slow
async def test_however_a_server_cuts_numbers_or_names_its_chunks(way):
    async with way.runtime(talker(tools=[note, notes])) as runtime:
        for seed in range(20 if way.settings or way.name in ("gemini", "ollama") else 100):
            source = random.Random(seed)
            replies = [any_reply(source, with_calls=True), any_reply(source, with_calls=False)]
            script, way.server.cutter = [reply for reply, *_ in replies], Cutter(seed)
            way.script(*script, *script)
            whole, streamed = await ask(runtime), await ask(runtime, streamed=True)

            assert meaning(streamed) == meaning(whole), seed
            said = [(call.text, call.thinking) for call in whole.trace.model_calls]
            assert said == [(text, thought) for _, text, thought in replies], seed
            results = [arguments.get("text", "none") for _, arguments in script[0].calls]
            assert [call.result for call in whole.trace.tool_calls] == results, seed
            assert (streamed.shown(Text), streamed.shown(Thinking)) == said[-1], seed
            assert not any(getattr(item, "restart", False) for item in streamed.items), seed


async def test_reasoning_and_text_arrive_in_pieces(way):
    way.script(Say("High tide is at noon.", thinking="The moon is full tonight."))
    items = (await way.ask(Talker(), streamed=True)).items
    kinds = [type(item) for item in items[1:-1]]
    assert kinds == [Thinking] * 7 + [Text] * 6


@only("chat", "responses", "anthropic")
@pytest.mark.parametrize("with_tools", [False, True])
async def test_a_typed_output_grows_as_partial_values(way, with_tools):
    class Plain(Agent[Said, Found]):
        pass

    output = Found(item="a copper kettle")
    by_tool = Say("Here it is.", [("final_answer", dict(output))])
    way.script(by_tool if with_tools else output.model_dump_json())
    got = await way.ask(Finder() if with_tools else Plain(), streamed=True)
    values = [item.value["item"] for item in got.items if isinstance(item, Partial)]
    assert len(values) > 3 and values[-1] == output.item == got.run.output.item
    assert all(output.item.startswith(value) for value in values)


@only("chat")
async def test_a_partial_value_of_a_union_is_that_of_its_member(way):
    class Lost(Event):
        why: str

    class Either(Agent[Said, Found | Lost]):
        pass

    way.script('{"Found": null, "Lost": {"why": "no such order"}}')
    items = (await way.ask(Either(), streamed=True)).items
    assert [it.value for it in items if isinstance(it, Partial)][-1] == {"why": "no such order"}


@pytest.mark.parametrize("reply", [Say("word " * 30), calling("note", text="word " * 30, tags=[])])
async def test_a_stream_that_stops_short_is_no_reply(way, reply):
    way.script(Say(reply.text, reply.calls * 3, breaks=True))
    agent, limits = talker(tools=[note]), Limits(model_retries=0)
    got = await way.ask(agent, streamed=True, limits=limits)
    assert (got.run.status, got.run.code, got.trace.tool_calls) == ("failed", "unavailable", [])
    assert got.trace.usage.cost != 0 or way.name == "ollama"


async def test_a_character_may_be_cut_between_its_surrogates(provider):
    provider.replies = [Pieces(["wave \ud83c", "\udf0a!"], then="end")]
    async with Runtime(":memory:", agents=[Talker()], model="openai/gpt-4.1") as runtime:
        got = await ask(runtime, streamed=True)
    assert [item.text for item in got.items[1:-1]] == ["wave ", "🌊!"]
    assert got.run.output == "wave 🌊!"


@only("chat")
@streamed_and_whole
async def test_calls_with_one_id_or_none_each_get_their_own(way, streamed):
    way.script(
        Say(
            calls=[
                ("note", {"text": t, "tags": []}, id)
                for t, id in zip("abcd", ["", "", "1", "1"], strict=True)
            ]
        ),
        "ok",
    )
    await way.ask(talker(tools=[note]), streamed=streamed)
    assert way.server.form.results(way.server.requests[-1]) == [*"abcd"]
