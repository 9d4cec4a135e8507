"""Each provider as its own docs describe it."""

import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from typing import Annotated, Literal

import jsonschema
import pytest
from pydantic import BaseModel, Field

from ampere import Agent, Event, Runtime, tool
from ampere.plugins import NativeAction
from tests.relay.providers.anthropic_format import signature
from tests.relay.providers.server import Refuse, Say, calling
from tests.relay.providers.test_contract import SURVEY, Finder, Node
from tests.relay.providers.ways import WAYS, Talker, ask, mocked, only, streamed_and_whole, talker
from tests.support.shop import ROOT, Said, ampere

LOOKING = Say(calls=[("look_up", {"order": "A17"})], thinking="I should look.")
ANSWERING = Say(calls=[("final_answer", {"item": "kettle"})], thinking="Now I know.")


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = Field(9, ge=1, le=9)


class Dog(BaseModel):
    kind: Literal["dog"]


def thoughts_in(request):
    blocks = [block for message in request["messages"] for block in message["content"]]
    return sum(block["type"] == "thinking" for block in blocks)


# Claude's signed thinking


@only("anthropic")
@streamed_and_whole
async def test_thinking_goes_back_for_as_long_as_nothing_before_it_has_changed(way, streamed, db):
    class Careful(Finder):
        @tool(approval=True)
        def act(self) -> str:
            return "done"

        @tool(requires=[NativeAction("refund")])
        def refund(self) -> str:
            return "paid"

    acting, way.db = Say(calls=[("act", {})], thinking="Act."), db
    way.script(LOOKING, acting, acting, LOOKING, ANSWERING)
    run = (await way.ask(Careful(), streamed=streamed)).run
    async with way.runtime(Careful()) as runtime:
        await runtime.answer(run.questions[0].id, True)
        run = await runtime.wait(run.id)
        await runtime.grant("Careful", NativeAction("refund"))
        await runtime.answer(run.questions[0].id, True)
        assert (await runtime.wait(run.id)).status == "completed"
    assert [*map(thoughts_in, way.server.requests)] == [0, 1, 2, 0, 1]


@only("anthropic")
async def test_a_trimmed_conversation_goes_on(way):
    def look_up(order: str) -> str:
        return "kettle " * 200

    way.script(*[LOOKING] * 6, "A kettle.")
    got = await way.ask(talker(tools=[look_up]), info={"context_tokens": 1500})
    assert got.run.output == "A kettle." and got.trace.model_calls[-1].trim.dropped


@only("anthropic")
async def test_thinking_that_claude_refuses_after_all_is_left_out(way):
    message = "messages.1.content.0: Invalid `signature` in `thinking` block."
    way.script(LOOKING, Refuse(400, {"error": {"message": message}}), ANSWERING)
    assert (await way.ask(Finder())).run.status == "completed"
    assert [*map(thoughts_in, way.server.requests)] == [0, 1, 0]


@only("anthropic")
async def test_an_older_claude_always_gets_its_thinking_back(way):
    class Clocked(Finder):
        settings = {"reasoning_effort": "high", "max_tokens": 3000}

        async def instructions(self, ctx):
            return str(await ctx.now())

    way.model = "anthropic/claude-sonnet-4-5"
    way.script(LOOKING, ANSWERING)
    await way.ask(Clocked())
    first, second = way.server.requests
    assert second["messages"][1]["content"][0]["signature"] == signature(first, first["messages"])
    assert 1024 <= first["thinking"]["budget_tokens"] < first["max_tokens"]


@only("responses")
async def test_responses_stores_nothing_and_gets_its_reasoning_and_commentary_back(way):
    way.script(Say("", LOOKING.calls, "Plan.|Looking."), Say("A kettle.", thinking="|Nearly."))
    assert (await way.ask(talker(tools=[Finder().look_up]))).run.output == "A kettle."
    request = way.server.requests[1]
    _, reasoning, commentary, _, _ = request["input"]
    assert (request["store"], reasoning["encrypted_content"]) == (False, "sealed")
    assert (commentary["phase"], commentary["content"]) == ("commentary", "|Looking.")


# Fallback


FIRSTS, SECONDS = (
    ["chat", "anthropic", "gemini", "ollama"],
    ["responses", "anthropic", "gemini", "chat"],
)


@pytest.mark.parametrize(("first", "second"), [(a, b) for a in FIRSTS for b in SECONDS if a != b])
async def test_a_fallback_takes_over_in_mid_run_with_only_what_it_accepts(
    first, second, monkeypatch
):
    own = {
        "chat": {"seed": 1, "temperature": 1.5, "presence_penalty": 0.1, "stop": "END"},
        "anthropic": {"thinking": {"type": "adaptive"}, "top_k": 5},
        "gemini": {"reasoning_effort": "low", "top_k": 5},
        "ollama": {"num_ctx": 8192, "repeat_penalty": 1.1, "temperature": 0},
    }
    with mocked(first, monkeypatch) as way, mocked(second, monkeypatch) as other:
        # Both may be OpenAI's, whose one variable names the second.
        way.settings = {"api_base": way.server.url}
        way.script(
            Say("", [("look_up", {"order": "A17"}, "odd:" + "x" * 50)], "Hm."), Refuse(400, {})
        )
        other.script(ANSWERING)
        got = await way.ask(talker(Finder, settings=own[first]), fallback=[other.model])
    assert (got.run.reason, got.trace.model_calls[-1].model) == (None, other.model)
    assert other.server.form.results(other.server.requests[0]) == ["A17 is a kettle"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["responses", "anthropic"])
def test_the_demo_runs_on_a_hosted_model(name, monkeypatch, tmp_path):
    def reply(request):
        if not form.tools(request):
            return "Sorry about your kettle."
        if len(form.results(request)) < 2:  # the first is the demo's worked example
            return calling("look_up", order="A17")
        return calling("final_answer", order="A17", item="kettle", team="kitchen")

    with mocked(name, monkeypatch) as way:
        form, way.server.replies = way.server.form, reply
        done = ampere("demo", "--model", way.model, cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "") and "Sorry about your kettle." in done.stdout


@only("ollama")
async def test_ollama_is_told_how_much_context_to_keep(way):
    way.server.replies = lambda _: "ok"
    await way.ask(Talker())
    await way.ask(Talker(), info={"context_tokens": 32000})
    await way.ask(Talker(), Said(text="word " * 12000))
    got = await way.ask(talker(settings={"num_ctx": 2048}), Said(text="word " * 12000))
    sent = [request["options"].get("num_ctx") for request in way.server.requests]
    assert sent == [None, 32000, 32768, 2048] and got.trace.model_calls[0].trim


# Waits

LIMITED = {"error": {"message": "You exceeded your current quota.", "status": "RESOURCE_EXHAUSTED"}}
LATER = format_datetime(datetime.now(UTC) + timedelta(hours=9), usegmt=True)


def with_details(**detail):
    return {"error": LIMITED["error"] | {"code": 429, "details": [detail]}}


@pytest.mark.parametrize(
    ("headers", "is_retried"),
    [
        ({"retry-after-ms": "1", "retry-after": "3600"}, True),
        ({"retry-after-ms": "3600000"}, False),
        ({"retry-after": "0.01"}, True),
        ({"retry-after": "3600.5"}, False),
        ({"retry-after": LATER}, False),
    ],
)
@only("chat", "responses", "anthropic")
async def test_a_wait_is_read_from_the_headers(way, headers, is_retried):
    """One that would pass the deadline is not waited for, which shows that it was read."""
    way.script(Refuse(429, LIMITED, headers), "ok")
    run = (await way.ask(Talker())).run
    assert (run.output, run.code) == (("ok", None) if is_retried else (None, "rate_limited"))


@only("gemini")
@streamed_and_whole
@pytest.mark.parametrize(("delay", "output"), [("0.01s", "ok"), ("3600s", None)])
async def test_geminis_wait_is_read_from_the_body(way, delay, output, streamed):
    way.script(Refuse(429, with_details(retryDelay=delay)), "ok")
    assert (await way.ask(Talker(), streamed=streamed)).run.output == output


@streamed_and_whole
@only("chat", "responses", "anthropic", "gemini")
async def test_an_exhausted_quota_is_not_retried(way, streamed):
    a_day = [{"quotaId": "GenerateRequestsPerDayPerProjectPerModel-FreeTier"}]
    openai = Refuse(429, {"error": {"message": "Check your plan.", "code": "insufficient_quota"}})
    replies = {
        "gemini": Refuse(429, with_details(violations=a_day)),
        "anthropic": Refuse(400, {"error": {"message": "Your credit balance is too low."}}),
    }
    way.script(replies.get(way.name.partition("-")[0], openai), "ok")
    run = (await way.ask(Talker(), streamed=streamed)).run
    assert (run.code, len(way.server.requests)) == ("quota", 1)


# Schemas


async def test_a_tools_schema_accepts_and_refuses_what_its_signature_does(way):
    def file(
        counts: dict[str, int],
        pair: tuple[int, str],
        tree: Node,
        pet: Annotated[Cat | Dog, Field(discriminator="kind")],
        note: str | None = None,
    ):
        pass

    way.script("ok")
    await way.ask(talker(tools=[file]))
    fits = jsonschema.Draft202012Validator(
        way.server.form.tools(way.server.requests[0])["file"]
    ).is_valid
    good = json.loads(SURVEY.model_dump_json(exclude={"note"})) | {"pet": {"kind": "cat"}}
    assert fits(good) and fits(good | {"note": None})
    wrong = [
        {"counts": {"a": "one"}},
        {"pair": ["b", 2]},
        {"pair": [2, "b", 3]},
        {"tree": {"name": "c", "kids": [{"name": "d", "kids": [{"name": 5}]}]}},
        {"pet": {"kind": "fish"}},
        {"note": 5},
    ]
    assert [change for change in wrong if fits(good | change)] == []


async def test_an_enforced_format_takes_defaults_bounds_and_unions(way):
    class Adopted(Event):
        pet: Annotated[Cat | Dog, Field(discriminator="kind")]
        format: str = Field("short", max_length=5)  # a field may be named like a keyword

    class Shelter(Agent[Said, Adopted]):
        pass

    answer = {"pet": {"kind": "cat", "lives": 3}, "format": "long"}
    way.script("A cat!", json.dumps(answer))
    assert (await way.ask(Shelter())).run.output == Adopted(**answer)
    form, again = way.server.form, way.server.requests[1]
    assert form.is_strict(again)
    jsonschema.validate(answer, form.schema(again))


async def test_an_output_that_is_itself_recursive_is_an_object_at_the_top(way):
    class Outline(Event):
        parts: list["Outline"] = []

    class Outliner(Agent[Said, Outline]):
        pass

    way.script('{"parts": [{"parts": []}]}')
    assert (await way.ask(Outliner())).run.output == Outline(parts=[Outline()])
    form, (request,) = way.server.form, way.server.requests
    fits = jsonschema.Draft202012Validator(
        form.schema(request) or form.tools(request)["final_answer"]
    ).is_valid
    assert fits({"parts": [{"parts": []}]}) and not fits({"parts": [{"parts": 5}]})


# Which client and which format


@pytest.mark.slow
@pytest.mark.parametrize("name", ["chat", "responses", "anthropic", "chat-litellm"])
def test_litellm_is_imported_only_when_a_call_needs_it(name, monkeypatch):
    program = f"""
import sys
from ampere import run_sync
from tests.relay.providers.ways import HELLO, talker
agent = talker(settings={WAYS[name][1]})
run = run_sync(agent, HELLO, db=":memory:", model="{WAYS[name][0].model}")
print(run.output, "litellm" in sys.modules)
"""
    with mocked(name, monkeypatch) as way:
        way.script("hi")
        done = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True)
    assert (done.stdout.decode().split(), done.stderr) == (["hi", str("litellm" in name)], b"")


async def test_a_program_that_configures_litellm_still_goes_through_it(monkeypatch):
    from ampere.relay.providers.clients.through_litellm import litellm  # with its bundled prices

    monkeypatch.setattr(litellm, "headers", {"X-Team": "tides"})
    with mocked("chat", monkeypatch) as way:
        way.script("hi")
        await way.ask(Talker())
        assert (await way.ask(talker(settings={"mock_response": "mocked"}))).run.output == "mocked"
    assert way.server.headers["X-Team"] == "tides"


async def test_the_readmes_model_takes_its_tools_by_responses_at_openai(monkeypatch):
    """A proxy on loopback stands in for the host, which only the request line names."""
    with mocked("responses", monkeypatch) as way:
        monkeypatch.setenv("OPENAI_API_BASE", "http://api.openai.com/v1")
        monkeypatch.setenv("http_proxy", way.server.url)
        way.script(LOOKING, ANSWERING)
        async with Runtime(":memory:", agents=[Finder()], model="openai/gpt-6-luna") as runtime:
            assert (await ask(runtime)).run.status == "completed"
    assert way.server.headers["Authorization"] == "Bearer loopback"


async def test_a_key_does_not_follow_a_redirect(monkeypatch):
    with mocked("chat", monkeypatch) as elsewhere, mocked("anthropic", monkeypatch) as way:
        way.script(Refuse(307, {}, {"Location": f"{elsewhere.server.url}/chat/completions"}))
        assert (await way.ask(Talker())).run.code == "rejected"
    assert elsewhere.server.requests == []
