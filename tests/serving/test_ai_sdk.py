"""The AI SDK's UI message stream, with its own client."""

import asyncio
from dataclasses import replace

import pytest

from ampere import ModelError
from ampere.testing import ScriptedModel
from tests.serving.support import js_client, served
from tests.support.chat_app import STORY, delegating, reply

pytestmark = pytest.mark.slow


def parts(state):
    assert "error" not in state
    return [part for part in state["messages"][-1]["parts"] if part["type"] != "step-start"]


def shown(state):
    return [it.get("text") or (it["type"], it["state"], it.get("output")) for it in parts(state)]


def approval(state, approved=True):
    asked = next(part for part in parts(state) if part["state"] == "approval-requested")
    return {"id": asked["approval"]["id"], "approved": approved, "reason": "as agreed"}


async def test_two_turns_with_a_tool_and_an_approval_across_restarts(server):
    server.start()
    async with js_client("ai-sdk", server.url, server.token) as client:
        assert await client(reconnect=True) == {"messages": []}
        state = await client(say="look refund")
        server.restart(STALL="1")
        assert shown(await client(approval=approval(state))) == [
            ("tool-look_up", "output-available", "a kettle"),
            ("tool-refund", "output-available", "paid 80"),
            "Done: paid 80",
        ]
        assert await client(say="story", watch="Once upon") == {"seen": True}
        server.restart()
        assert "error" in await client.read()
        state = await client(reconnect=True)
        assert (shown(state), len(state["messages"])) == ([STORY], 4)
        assert shown(await client(say="bye")) == ["You said: look refund | story | bye"]
    assert server.paid == ["80"]


async def test_reasoning_a_refusal_a_question_and_a_tools_error():
    async with served() as it, js_client("ai-sdk", it.url) as client:
        assert shown(await client(say="think")) == ["Hmm.", "Yes."]
        use, text = shown(await client(approval=approval(await client(say="refund"), False)))
        assert use == ("tool-refund", "output-denied", None) and text.endswith("as agreed")
        asked = parts(await client(say="colour"))[-1]
        assert (asked["type"], asked["input"]["title"]) == ("tool-ask_person", "Which colour?")
        output = {"tool": "ask_person", "toolCallId": asked["toolCallId"], "output": "red"}
        assert shown(await client(output=output))[-1] == "Done: red"
        assert parts(await client(say="break"))[0]["errorText"] == "It failed."


async def test_text_that_is_written_anew_replaces_the_draft_and_earlier_text_comes_once():
    class Drafts(ScriptedModel):
        async def complete(self, request, on_text):
            if request.step == 1:
                answer = await super().complete(request, on_text)
                return replace(answer, message=replace(answer.message, text="One moment."))
            if len(self.requests) == 1:
                self.requests.append(request)
                on_text("A bad sta")
                await asyncio.sleep(0.05)
                raise ModelError("down", code="unavailable", retry_after=0)
            return await super().complete(request, on_text)

    async with served(model=Drafts(reply)) as it, js_client("ai-sdk", it.url) as client:
        state = await client(approval=approval(await client(say="refund")))
    assert shown(state)[::2] == ["One moment.", "Done: paid 80"] and len(shown(state)) == 3


async def test_regenerating_retries_a_run_that_failed():
    replies = [ValueError("down")]
    async with served(model=ScriptedModel(replies)) as it, js_client("ai-sdk", it.url) as client:
        assert (await client(say="hi"))["error"].startswith("The agent could not answer")
        replies[0] = "Hello."
        assert shown(await client(regenerate=True)) == ["Hello."]
        assert len(await it.runtime.runs()) == 1


async def test_an_approval_inside_another_agent_is_put_to_the_caller():
    front, back, model = delegating()
    async with (
        served(front, back, model=model) as it,
        js_client("ai-sdk", it.url, agent="Front") as client,
    ):
        assert shown(await client(approval=approval(await client(say="hi")))) == [
            ("tool-said", "output-available", "Done: paid 80"),
            ("tool-refund", "output-available", "Approved."),
            "Done: Done: paid 80",
        ]


async def test_a_new_message_dismisses_the_approval_that_it_passes_over():
    async with served() as it, js_client("ai-sdk", it.url) as client:
        await client(say="refund")
        assert shown(await client(say="never mind")) == ["You said: refund | never mind"]
        assert (it.agent.paid, await it.runtime.inbox()) == ([], [])


async def test_a_retry_with_no_text_drops_the_draft_and_keeps_its_own_reasoning():
    class Drafts(ScriptedModel):
        async def complete(self, request, on_text):
            answer = await super().complete(request, on_text)
            if request.step == 1:
                on_text(thought := f"Try {len(self.requests)}.", "thinking")
                if len(self.requests) == 1:
                    on_text("I will not ref")
                await asyncio.sleep(0.05)
                if len(self.requests) == 1:
                    raise ModelError("down", code="unavailable", retry_after=0)
                return replace(answer, thinking=thought)
            return answer

    async with served(model=Drafts(reply)) as it, js_client("ai-sdk", it.url) as client:
        state = await client(approval=approval(await client(say="refund")))
    assert shown(state) == [
        "Try 2.",
        ("tool-refund", "output-available", "paid 80"),
        "Done: paid 80",
    ]
