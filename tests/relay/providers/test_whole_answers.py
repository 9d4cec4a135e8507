"""`completed` means a whole answer."""

import pytest

from ampere import Agent, Limits, Reply
from ampere.config import Budget
from ampere.testing import ScriptedModel
from tests.relay.providers.server import SOURCE, WRITTEN, Say, calling
from tests.relay.providers.test_contract import Finder, Found
from tests.relay.providers.ways import Talker, ask, only, streamed_and_whole, talker
from tests.support.shop import Said, planning

LOOK_UP = [("look_up", {"order": "A17"})]
SEARCH = {
    "anthropic": {"type": "web_search_20250305", "name": "web_search"},
    "responses": {"type": "web_search"},
    "gemini": {"googleSearch": {}},
}
FAILURES = {
    "refused": (Say("Not that.", finish="refusal"), {"refused", "filtered"}),
    "filtered": (Say("Step one is", LOOK_UP, finish="filter"), {"refused", "filtered"}),
    "empty": (Say(" \n"), {"empty"}),
    "only reasoning": (Say(thinking="Hm.", finish="length"), {"cut_off"}),
    "cut in its answer": (Say("Do NOT", finish="length"), {"cut_off"}),
    "cut in its calls": (Say("", LOOK_UP, finish="length"), {"cut_off"}),
}


@streamed_and_whole
async def test_a_reply_that_is_no_answer_fails_runs_no_tool_and_is_paid_for(way, streamed):
    failures = [it for it in FAILURES.values() if way.name != "ollama" or "filtered" not in it[1]]
    async with way.runtime(talker(tools=[Finder().look_up])) as runtime:
        for reply, codes in failures:
            way.script(reply)
            got = await ask(runtime, streamed=streamed)
            assert (got.run.status, got.run.output, got.trace.tool_calls) == ("failed", None, [])
            assert got.run.code in codes, reply
            assert (await runtime.get(got.run.id)).code == got.trace.code == got.run.code
            assert got.trace.usage.output_tokens == WRITTEN, reply
        (spent,) = await runtime.spend()
    assert (spent.calls, spent.output_tokens) == (len(failures), len(failures) * WRITTEN)


@only("chat", "responses", "anthropic")
@streamed_and_whole
async def test_a_refusal_keeps_its_words_and_the_fallback_is_tried(way, streamed):
    way.script(Say("Not that.", finish="refusal"))
    got = await way.ask(Talker(), streamed=streamed, fallback=[ScriptedModel(["Here."])])
    refused = got.trace.model_calls[0]
    assert (refused.code, refused.error) == ("refused", f"{way.model}: it refused: Not that.")
    assert (got.run.output, got.run.code, got.shown()) == ("Here.", None, "Here." * streamed)


@only("chat")
@pytest.mark.parametrize("output", [str | None, Found | None, None])
async def test_an_empty_reply_is_none_where_the_output_may_be(way, output):
    class Maybe(Agent[Said, output]):
        pass

    way.script(Say())
    run = (await way.ask(Maybe())).run
    assert (run.status, run.output) == ("completed", None)


@only("chat")
async def test_a_cut_is_allowed_only_by_the_agents_or_the_calls_own_limit(way):
    async def outcome(agent, *replies):
        way.script(*replies)
        async with way.runtime(agent) as runtime:
            run = (await ask(runtime)).run
            assert run == await runtime.get(run.id)
        return run.status, run.code, run.incomplete

    async def classifying(ctx):
        await ctx.ask("Which kind?", settings=limit)
        return await ctx.ask("Answer.")

    cut, limit = Say("Do NOT", finish="length"), {"max_tokens": 5}
    capped = talker(budgets=[Budget(tokens=1000, per="day")])
    assert await outcome(capped, cut) == ("failed", "cut_off", False)
    asking = planning(lambda ctx: ctx.ask("?", settings=limit))
    assert await outcome(asking, cut) == ("completed", None, True)
    assert await outcome(planning(classifying), cut, "Whole.") == ("completed", None, False)
    half = Say('{"item": "ket', finish="length")
    assert await outcome(talker(Finder, settings=limit), half) == ("failed", "cut_off", False)


@only("anthropic")
@streamed_and_whole
async def test_a_paused_turn_is_continued_under_a_reservation_of_its_own(way, streamed):
    paused = Say("High tide ", thinking="Search.", search="tides", finish="pause")
    way.script(paused, Say("is at noon.", thinking="Found."))
    way.budgets = [Budget(calls=2, per="ever")]
    async with way.runtime(talker(settings={"tools": [SEARCH["anthropic"]]})) as runtime:
        got = await ask(runtime, streamed=streamed)
        assert (await ask(runtime)).run.code == "over_budget"
    sent = way.server.requests[1]["messages"][-1]
    kinds = ["thinking", "server_tool_use", "web_search_tool_result", "text"]
    assert (sent["role"], sorted(it["type"] for it in sent["content"])) == (
        "assistant",
        sorted(kinds),
    )
    (call,) = got.trace.model_calls
    assert (got.run.output, call.searches) == ("High tide is at noon.", ["tides"])
    assert call.usage.output_tokens == 2 * WRITTEN


@only("anthropic")
async def test_a_turn_that_pauses_for_ever_fails(way):
    way.server.replies = lambda _: Say(search="tides", finish="pause")
    got = await way.ask(talker(settings={"tools": [SEARCH["anthropic"]]}))
    assert (got.run.code, got.trace.usage.output_tokens) == ("cut_off", 10 * WRITTEN)


@only(*SEARCH)
@streamed_and_whole
async def test_a_providers_tools_go_beside_the_agents_and_show_what_they_found(way, streamed):
    class Researcher(Finder):
        settings = {"tools": [search := SEARCH[way.name.partition("-")[0]]]}

        async def learn(self, ctx, outcome):
            replies.append(await ctx.ask("When is high tide?", Reply))

    replies, searching = [], Say("At noon.", search="tides")
    looking = Say("Looking.", LOOK_UP, search="kettles")
    way.script(looking, calling("final_answer", item="kettle"), searching)
    got = await way.ask(Researcher(), streamed=streamed)

    first = way.server.requests[0]
    assert Researcher.search in first["tools"] and "look_up" in way.server.form.tools(first)
    assert [call.name for call in got.trace.tool_calls] == ["look_up"]
    assert [call.searches for call in got.trace.model_calls] == [["kettles"], [], ["tides"]]
    (reply,) = replies
    assert [(it.url, it.title) for it in reply.citations] == [tuple(SOURCE.values())]
    assert (reply.searches, [*reply.citations]) == (("tides",), got.trace.model_calls[2].citations)
    assert reply.usage.cost > 0.01  # the search's fee


@streamed_and_whole
async def test_an_invalid_answer_is_asked_for_again_under_the_enforced_format(way, streamed):
    form = way.server.form
    way.server.replies = lambda asked: (
        '{"item": "kettle"}' if form.is_strict(asked) else "A kettle!"
    )
    got = await way.ask(Finder(), streamed=streamed)
    assert (got.run.output, len(way.server.requests)) == (Found(item="kettle"), 2)
    again = way.server.requests[1]
    assert not form.tools(again) or again["tool_choice"] == {"type": "none"}


@only("chat")
async def test_no_valid_output_has_a_code(way):
    way.script("A kettle!")
    assert (await way.ask(Finder(), limits=Limits(reasks=0))).run.code == "invalid_output"
