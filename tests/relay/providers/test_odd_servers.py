"""Servers that end, fail or spell things in ways of their own."""

import pytest

from ampere import Limits
from ampere.config import Budget
from tests.relay.providers.server import Raw, Refuse, Say, calling
from tests.relay.providers.test_contract import Finder
from tests.relay.providers.ways import Talker, ask, mocked, only, streamed_and_whole, talker

ONCE = Limits(model_retries=0)
HEAD = {"id": "c", "created": 1, "model": "m"}
USAGE = {"prompt_tokens": 10, "completion_tokens": 3000, "total_tokens": 3010}


def chunk(finish=None, **delta):
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    return HEAD | {"object": "chat.completion.chunk", "choices": [choice]}


def saying(finish, *deltas, **whole):
    choice = {"index": 0, "message": {"role": "assistant", **whole}, "finish_reason": finish}
    events = [*(chunk(**delta) for delta in deltas), chunk(finish), "[DONE]"]
    return Raw(HEAD | {"object": "chat.completion", "choices": [choice], "usage": USAGE}, events)


def piece(**function):
    return chunk(tool_calls=[{"index": 0, "function": function}])


@pytest.fixture(params=["openai", "hosted_vllm", "openrouter"])
def compatible(request, monkeypatch):
    with mocked("chat", monkeypatch) as way:
        way.server.form.check = lambda _: None
        way.model, way.settings = f"{request.param}/m", {"api_base": way.server.url, "api_key": "k"}
        yield way


@streamed_and_whole
async def test_an_ending_that_says_the_server_gave_up_is_no_answer(compatible, streamed):
    async with compatible.runtime(Talker(), limits=ONCE) as runtime:
        for finish in "error", "abort", "insufficient_system_resource":
            compatible.script(saying(finish, {"content": "Hal"}, content="Hal"))
            assert (await ask(runtime, streamed=streamed)).run.code == "unavailable", finish


@pytest.mark.parametrize(
    "trouble",
    [
        {"error": {"message": "boom", "code": "server_error"}},
        {"object": "error", "message": "boom", "code": 500},
        {"type": "error", "message": "boom"},
        piece(name="look_up", arguments=""),
    ],
)
async def test_done_does_not_make_a_broken_stream_whole(compatible, trouble):
    compatible.script(Raw(events=[chunk(content="Hal"), trouble, "[DONE]"]))
    got = await compatible.ask(Finder(), streamed=True, limits=ONCE)
    assert (got.run.code, got.trace.tool_calls) == ("unavailable", [])


@only("responses", "anthropic")
async def test_nor_does_it_in_a_format_that_has_an_ending_of_its_own(way):
    def cut(request):
        events = [*way.server.form.events(Say("word " * 9), request, way.server.cutter)]
        return Raw(events=[*events[:6], "[DONE]"])

    way.server.replies = cut
    assert (await way.ask(Talker(), streamed=True, limits=ONCE)).run.status == "failed"


async def test_a_name_may_follow_its_arguments_and_done_may_be_the_only_ending(monkeypatch):
    with mocked("chat", monkeypatch) as way:
        pieces = [piece(arguments='{"order": "A17"}'), piece(name="look_up")]
        way.script(Raw(events=[*pieces, "[DONE]"]), calling("final_answer", item="kettle"))
        got = await way.ask(Finder(), streamed=True)
    assert [call.result for call in got.trace.tool_calls] == ["A17 is a kettle"]


@pytest.mark.parametrize("name", ["chat", "responses"])
async def test_a_whole_failure_that_reports_usage_is_paid_for(name, monkeypatch):
    used = {"input_tokens": 10, "output_tokens": 3000}
    failed = {"status": "failed", "output": [], "error": {"message": "boom"}, "usage": used}
    with mocked(name, monkeypatch) as way:
        way.server.replies = lambda _: Raw(
            {"choices": [], "usage": USAGE} if name == "chat" else failed
        )
        way.budgets = [Budget(tokens=4000, per="ever")]
        async with way.runtime(Talker(), limits=ONCE) as runtime:
            codes = [(await ask(runtime)).run.code for _ in range(2)]
            (spent,) = await runtime.spend()
    assert (codes, spent.output_tokens) == (["unavailable", "over_budget"], 3000)


@only("anthropic")
async def test_the_fees_of_searches_are_reserved(way):
    search = {"type": "web_search_20250305", "name": "web_search", "max_uses": 5}
    way.script("ok")
    way.budgets = [Budget(dollars=0.04, per="ever")]
    async with way.runtime(talker(settings={"tools": [search]})) as runtime:
        assert (await ask(runtime)).run.code == "over_budget"
    assert (
        await way.ask(talker(settings={"tools": [search | {"max_uses": 2}]}))
    ).run.output == "ok"


@streamed_and_whole
async def test_ollamas_older_route_keeps_think_tags_and_endings_too(monkeypatch, streamed):
    ending = {"model": "m", "done": True, "done_reason": "length", "eval_count": 2}
    pieces = [{"model": "m", "response": it, "done": False} for it in ("<think>Hm</th", "ink>Hi")]
    with mocked("ollama", monkeypatch) as way:
        way.model, form = "ollama/qwen3", way.server.form
        form.paths, form.check = "/api/generate", lambda _: None
        way.script(
            Raw(ending | {"response": "<think>Hm</think>Hi"}, [*pieces, ending | {"response": ""}])
        )
        run = (await way.ask(talker(settings={"max_tokens": 2}), streamed=streamed)).run
    assert (run.output, run.incomplete) == ("Hi", True)


@streamed_and_whole
@pytest.mark.parametrize("changes", [False, True])
async def test_claudes_thinking_at_openrouter_goes_back_whole_or_not_at_all(
    monkeypatch, streamed, changes
):
    class Clocked(Finder):
        async def instructions(self, ctx):
            return str(await ctx.now()) * changes

    kind = {"type": "reasoning.text", "index": 0}
    signed = kind | {"text": "ab", "signature": "s"}
    call = {"index": 0, "id": "c1", "type": "function"}
    call["function"] = {"name": "look_up", "arguments": '{"order": "A17"}'}
    parts = [
        {"reasoning_details": [kind | it]}
        for it in ({"text": "a"}, {"text": "b"}, {"signature": "s"})
    ]
    with mocked("chat", monkeypatch) as way:
        way.server.form.check = lambda _: None
        way.model = "openrouter/anthropic/claude-sonnet-5.5"
        way.settings = {"api_base": way.server.url, "api_key": "k"}
        looking = saying(
            "tool_calls",
            *parts,
            {"tool_calls": [call]},
            reasoning_details=[signed],
            tool_calls=[call],
        )
        way.script(looking, calling("final_answer", item="kettle"))
        await way.ask(Clocked(), streamed=streamed)
    assert way.server.requests[1]["messages"][2].get("reasoning_details") == (
        None if changes else [signed]
    )


async def test_a_fallback_gets_a_limit_and_a_demand_that_it_can_take(monkeypatch):
    settings = {"max_tokens": 64_000, "tool_choice": {"type": "tool", "name": "look_up"}}
    with mocked("anthropic", monkeypatch) as way, mocked("chat", monkeypatch) as other:
        way.script(Refuse(400, {}))
        other.script(calling("final_answer", item="kettle"))
        await way.ask(talker(Finder, settings=settings), fallback=["openai/gpt-4o"])
    (sent,) = other.server.requests
    assert (sent["max_tokens"], sent["tool_choice"]["function"]) == (16_384, {"name": "look_up"})


async def test_chat_settings_are_respelt_for_responses(monkeypatch):
    settings = {"response_format": {"type": "json_object"}, "web_search_options": {}}
    with mocked("responses", monkeypatch) as way:
        way.script("{}")
        await way.ask(talker(settings=settings))
    (sent,) = way.server.requests
    assert (sent["text"], sent["tools"]) == (
        {"format": {"type": "json_object"}},
        [{"type": "web_search"}],
    )
