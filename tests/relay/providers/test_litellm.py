"""Real litellm, against a server on loopback."""

import json
import socket

import pytest

from ampere import Agent, Attachment, Event, Limits, ModelError, Run, Runtime, Text, tool
from tests.support.provider import Pieces, Status, calls
from tests.support.shop import A17, YES, Clerk, Said, stored_bytes

MODEL = "openai/gpt-4o-mini"
LOOK_UP = ("look_up", '{"order": "A17"}')
ANSWER = calls(("final_answer", YES.model_dump_json()))


class Chat(Agent[Said, str]):
    pass


async def ask(agent, event=None, model=MODEL, db=":memory:", **options):
    async with Runtime(db, agents=[agent], model=model, **options) as runtime:
        run = await runtime.run(event or Said(text="hello"))
        return run, await runtime.trace(run.id)


async def test_a_tool_call_and_a_typed_output_with_usage_and_cost(provider):
    provider.replies = [calls(LOOK_UP), ANSWER]
    run, trace = await ask(Clerk(), A17)

    assert run.output == YES
    assert [tool["function"]["name"] for tool in provider.requests[0]["tools"]] == [
        "look_up",
        "final_answer",
    ]
    assert provider.requests[1]["messages"][-1] == {
        "role": "tool",
        "content": "A17 is a kettle",
        "tool_call_id": "call_0",
    }
    assert (trace.usage.input_tokens, trace.usage.output_tokens, trace.usage.watts) == (
        200,
        40,
        0.24,
    )
    assert trace.usage.cost == pytest.approx(200 * 0.15e-6 + 40 * 0.6e-6)


async def test_without_tools_the_schema_is_a_response_format(provider):
    class Decider(Agent[Said, type(YES)]):
        settings = {"temperature": 0.25}

    provider.replies = [YES.model_dump_json()]
    run, _ = await ask(Decider())
    (request,) = provider.requests
    assert (run.output, request["temperature"]) == (YES, 0.25)
    assert request["response_format"]["json_schema"]["schema"]["required"] == ["approved", "reason"]


async def test_an_unknown_price_is_not_zero(provider):
    provider.replies = ["hi"]
    _, trace = await ask(Chat(), model="openai/house-model")
    assert (trace.usage.input_tokens, trace.usage.cost) == (100, None)


async def test_a_reply_that_reports_no_usage_is_not_free(provider):
    provider.replies = [{"content": "Hello to you too.", "usage": None}]
    usage = (await ask(Chat()))[1].usage
    assert usage.input_tokens > 0 and usage.output_tokens > 0 and usage.cost > 0


@pytest.mark.parametrize("streamed", [False, True])
async def test_a_page_with_no_reply_is_retried_and_a_refusal_fails_with_its_words(
    provider, streamed
):
    provider.replies = [
        Status(200) if streamed else None,
        {"content": None, "refusal": "Not that."},
    ]
    async with Runtime(":memory:", agents=[Chat()], model=MODEL) as runtime:
        said = Said(text="hello")
        run = [i async for i in runtime.stream(said)][-1] if streamed else await runtime.run(said)
    assert (run.reason, provider.replies) == (f"{MODEL}: it refused: Not that.", [])


async def test_an_error_that_a_gateway_sends_as_a_success_is_named(provider):
    provider.replies = [Status(200, "no credit")]
    assert "no credit" in (await ask(Chat()))[0].reason


async def test_a_prompt_is_known_to_be_too_long_by_the_errors_code(provider):
    provider.replies = [Status(400, "Your input is too big.", name="context_length_exceeded"), "hi"]
    run, trace = await ask(Chat(), Said(text="hello " * 2000))
    assert run.output == "hi" and trace.model_calls[-1].trim


async def test_text_and_tool_calls_stream(provider):
    provider.replies = [calls(LOOK_UP), YES.model_dump_json()]
    async with Runtime(":memory:", agents=[Clerk()], model=MODEL) as runtime:
        items = [item async for item in runtime.stream(A17)]
        trace = await runtime.trace(items[0].id)
    pieces = [item.text for item in items if isinstance(item, Text)]
    assert len(pieces) > 3 and "".join(pieces) == YES.model_dump_json()
    assert (items[-1].output, trace.usage.output_tokens, trace.tool_calls[0].status) == (
        YES,
        40,
        "ok",
    )


async def test_a_cut_stream_is_retried_and_the_reader_is_told_to_start_over(provider):
    provider.replies = [Pieces(["Hal", "f a"], then="cut"), "Whole."]
    shown = ""
    async with Runtime(":memory:", agents=[Chat()], model=MODEL) as runtime:
        async for item in runtime.stream(Said(text="hello")):
            if isinstance(item, Text):
                shown = item.text if item.restart else shown + item.text
    assert shown == item.output == "Whole."


async def test_text_seen_before_a_cancellation_is_kept_and_marked_incomplete(provider, db):
    provider.replies = [Pieces(["One ", "two ", "three"])]
    async with Runtime(db, agents=[Chat()], model=MODEL) as runtime:
        async for item in runtime.stream(Said(text="count")):
            if isinstance(item, Run):
                run = item
            elif item.text == "three":
                await runtime.cancel(run.id)
    async with Runtime(db) as runtime:
        (call,) = (await runtime.trace(run.id)).model_calls
    assert (run.status, call.text, call.incomplete) == ("cancelled", "One two three", True)


@pytest.mark.parametrize(
    ("replies", "status", "requests"),
    [
        (
            [
                Status(429, headers={"Retry-After": "0"}),
                Status(503, headers={"Retry-After": "0"}),
                "hi",
            ],
            "completed",
            3,
        ),
        ([None, "hi"], "completed", 2),
        ([Status(500, headers={"Retry-After": "0"})] * 9, "failed", 3),
        ([Status(429, headers={"Retry-After": "3600"}), "hi"], "failed", 1),
        ([Status(400), "hi"], "failed", 1),
    ],
    ids=["transient", "no choices", "bounded", "past the deadline", "permanent"],
)
async def test_retries_are_ours_alone_and_bounded(provider, replies, status, requests):
    provider.replies = list(replies)
    run, trace = await ask(Chat())
    assert (run.status, len(provider.requests)) == (status, requests)
    assert trace.model_calls[0].retries == requests - 1


async def test_a_hanging_provider_meets_the_deadline(provider):
    provider.replies = [Pieces([])]
    run, _ = await ask(Chat(), limits=Limits(model_seconds=0.2))
    assert run.reason == f"{MODEL}: no reply within 0.2 s (Limits.model_seconds)"


async def test_an_unreachable_provider_is_named(provider, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("OPENAI_API_BASE", f"http://127.0.0.1:{closed.getsockname()[1]}")
        run, _ = await ask(Chat(), limits=Limits(model_retries=0))
    assert run.reason.startswith(f"{MODEL}: cannot reach the provider")


async def test_a_missing_key_or_provider_is_named(provider, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    assert (await ask(Chat()))[0].reason == f"{MODEL}: no API key; set OPENAI_API_KEY"
    assert "no provider is known" in (await ask(Chat(), model="nonsense"))[0].reason


async def test_api_keys_never_reach_the_log_a_trace_or_an_error(provider, db):
    own_key = "sk-agent-fedcba9876543210"

    class Leaky(Chat):
        settings = {"api_key": own_key, "extra_headers": {"X-Session": "private-header"}}

        @tool
        def environment(self) -> str:
            return f"OPENAI_API_KEY={provider.key}"

    provider.replies = [calls(("environment", "{}")), Status(401, f"Incorrect key {own_key}")]
    run, trace = await ask(Leaky(), db=db)

    assert "Incorrect key [hidden]" in run.reason
    seen = (
        stored_bytes(db).decode("latin-1") + trace.model_dump_json() + json.dumps(provider.requests)
    )
    assert [secret for secret in (own_key, provider.key, "private-header") if secret in seen] == []


async def test_broken_arguments_are_logged_raw_and_the_next_request_is_valid(provider):
    provider.replies = [calls(("look_up", '{"x":')), ANSWER]
    run, trace = await ask(Clerk(), A17)
    assert (run.status, trace.tool_calls[0].arguments) == ("completed", '{"x":')
    assert provider.requests[1]["messages"][-1]["content"].startswith("Error: bad arguments")


async def test_opaque_provider_fields_and_call_ids_survive_a_restart(provider, db):
    class Careful(Chat):
        @tool(approval=True)
        def act(self) -> str:
            return "done"

    thinking = [{"type": "thinking", "thinking": "hm", "signature": "c2lnbmVk=="}]
    reply = calls(("act", "{}"), thinking_blocks=thinking, reasoning_content="hm")
    reply["tool_calls"][0] |= {
        "id": "toolu_01/é",
        "provider_specific_fields": {"thought_signature": "abc"},
    }
    provider.replies = [reply, "ok"]
    run, _ = await ask(Careful(), db=db)
    async with Runtime(db, agents=[Careful()], model=MODEL) as runtime:
        await runtime.answer(run.questions[0].id, True)
        assert (await runtime.wait(run.id)).output == "ok"
    sent = provider.requests[1]["messages"][1]
    assert (sent["thinking_blocks"], sent["reasoning_content"]) == (thinking, "hm")
    assert sent["tool_calls"] == reply["tool_calls"]


async def test_images_and_pdfs_are_sent_as_native_content(provider):
    class Photographed(Event):
        photo: Attachment

    class Inspector(Agent[Photographed, str]):
        @tool
        def manual(self) -> Attachment:
            return Attachment(b"%PDF", "application/pdf", "manual.pdf")

    provider.replies = [calls(("manual", "{}"), ("manual", "{}")), "ok"]
    run, _ = await ask(Inspector(), Photographed(photo=Attachment(b"PNG", "image/png")))
    asked, _, _, _, returned = provider.requests[1]["messages"]
    assert run.output == "ok"
    assert asked["content"][1]["image_url"]["url"] == "data:image/png;base64,UE5H"
    assert returned["content"][1]["file"] == {
        "filename": "manual.pdf",
        "file_data": "data:application/pdf;base64,JVBERg==",
    }


async def test_loading_models_ahead_finds_a_wrong_name_and_calls_none(provider):
    async with Runtime(":memory:", agents=[Chat()], model=MODEL) as runtime:
        await runtime.load_models()
    async with Runtime(":memory:", agents=[Chat()], model=[MODEL, "no-such-model"]) as runtime:
        with pytest.raises(ModelError, match="no-such-model: no provider"):
            await runtime.load_models()
    assert provider.requests == []
