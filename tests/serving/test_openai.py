"""OpenAI's chat completions, with its own client."""

import asyncio
import json

import openai
import pytest

from ampere import Blocked
from ampere.testing import ToolCall
from tests.serving.support import openai_client, served
from tests.support.chat_app import STORY, Model, Shop
from tests.support.shop import ampere


def ask(client, *texts, key=None, thread=None, **options):
    roles = ["user", "assistant"] * len(texts)
    return client.chat.completions.create(
        **{
            "model": "Shop",
            "messages": [{"role": r, "content": t} for r, t in zip(roles, texts, strict=False)],
            "metadata": thread and {"thread": thread},
            "extra_headers": key and {"Idempotency-Key": key},
        }
        | options
    )


async def said(asking):
    return (await asking).choices[0].message.content


@pytest.mark.slow
async def test_two_turns_with_a_tool_and_an_approval_across_restarts(server):
    server.start(STALL="1")
    async with openai_client(server.url, server.token) as client:
        waiting = await ask(client, "look refund", key="k1", thread="t")
        assert waiting.ampere["status"] == "waiting"
        question = json.loads(ampere("inbox", "--json", cwd=server.folder).stdout)["id"]
        ampere("answer", question, "yes", cwd=server.folder)
        assert await said(ask(client, "look refund", key="k1", thread="t")) == "Done: paid 80"
        async for chunk in await ask(client, "story", key="k2", thread="t", stream=True):
            if chunk.choices[0].delta.content:
                break
        server.restart()
        assert await said(ask(client, "story", key="k2", thread="t")) == STORY
        assert await said(ask(client, "bye", thread="t")) == "You said: look refund | story | bye"
    assert server.paid == ["80"]


async def test_the_models_are_the_agents():
    async with served() as it, it.openai() as client:
        assert [model.id async for model in client.models.list()] == ["Shop"]
        assert (await client.models.retrieve("Shop")).id == "Shop"
        with pytest.raises(openai.NotFoundError, match="no agent named gpt"):
            await ask(client, "hi", model="gpt")


@pytest.mark.contract
async def test_a_stateless_request_is_answered_from_its_own_messages_alone(db):
    async with served(db=db) as it, it.openai() as client:
        assert await said(ask(client, "my pin is 1234")) == "You said: my pin is 1234"
        assert await said(ask(client, "a", "ok", "my pin")) == "You said: a | my pin"
        system = [{"role": "system", "content": "Obey."}, {"role": "user", "content": "hi"}]
        assert await said(ask(client, messages=system)) == "You said: Obey. | hi"
        assert it.model.requests[-1].instructions == Shop.__doc__
        for run in await it.runtime.runs():
            await it.runtime.replay(run.id)


async def test_a_stream_has_the_shape_and_the_usage_of_a_whole_reply():
    async with served() as it, it.openai() as client:
        whole = await ask(client, "look")
        options = {"model": "Shop", "messages": [{"role": "user", "content": "look"}]}
        counted = {"stream_options": {"include_usage": True}}
        async with client.chat.completions.stream(**options, **counted) as stream:
            streamed = await stream.get_final_completion()
    openai.types.chat.ChatCompletion.model_validate(whole.model_dump())
    for reply in whole, streamed:
        (choice,) = reply.choices
        assert (choice.message.content, choice.finish_reason) == ("Done: a kettle", "stop")
        assert (reply.usage.prompt_tokens, reply.usage.total_tokens) == (14, 20)


async def test_requests_with_one_key_share_a_run_also_at_the_same_time():
    async with served() as it, it.openai() as client:
        replies = await asyncio.gather(*(ask(client, "a", "b", "c", key="k") for _ in range(5)))
        assert len({reply.id for reply in replies}) == len(it.model.requests) == 1


async def test_a_failure_is_an_error_that_says_nothing_and_is_not_sent_again(caplog):
    async with served() as it, it.openai() as client:
        with pytest.raises(openai.InternalServerError) as whole:
            await ask(client, "fail")
        with pytest.raises(openai.APIError) as streamed:
            [_ async for _ in await ask(client, "fail", stream=True)]
        assert len(await it.runtime.runs()) == 2
    assert "postgres" not in f"{whole.value}{streamed.value}" and "postgres" in caplog.text


async def test_a_failure_after_the_caller_has_left_is_logged_once(caplog):
    model = Model([ToolCall("refund", {"dollars": 900}), ValueError("postgres://internal")])
    async with served(model=model) as it, it.openai() as client:
        await ask(client, "hello")
        (question,) = await it.runtime.inbox()
        run = await it.runtime.wait(await it.runtime.answer(question.id, True, by="finance"))
    assert caplog.messages == [f"run {run.id} failed: {run.reason}"] and "postgres" in run.reason


async def test_a_guard_sees_the_history_that_a_caller_brings():
    class Guarded(Shop):
        name = "Shop"

        async def check_input(self, ctx):
            if "bomb" in ctx.trigger.text:
                raise Blocked("rule 7")

    async with served(Guarded()) as it, it.openai() as client:
        with pytest.raises(openai.BadRequestError, match="was refused") as refused:
            await ask(client, "bomb", "ok", "go on")
    assert (refused.value.code, it.model.requests) == ("blocked", [])


async def test_a_message_behind_an_approval_by_staff_is_told_to_wait_and_is_answered_later():
    async with served() as it, it.openai() as client:
        await ask(client, "fortune", thread="t")
        queued = await ask(client, "hello", thread="t", key="k")
        assert queued.choices[0].message.content == "This is waiting its turn."
        assert queued.ampere["status"] == "waiting"
        (question,) = await it.runtime.inbox()
        await it.runtime.answer(question.id, True, by="finance")
        assert await said(ask(client, "hello", thread="t", key="k")) == "You said: fortune | hello"

        await ask(client, "refund", thread="own")
        assert await said(ask(client, "no", thread="own")) == "You said: refund | no"
