"""AG-UI, with its own client."""

import pytest

from ampere import Runtime
from ampere.testing import replay
from tests.serving.support import ag_ui_input, approving, bearer, js_client, served, text_in
from tests.support.browser import client_of
from tests.support.chat_app import STORY, Shop
from tests.support.shop import ampere

LOCATE = [{"name": "locate", "description": "Where the user is.", "parameters": {"type": "object"}}]


def shown(state):
    assert "error" not in state
    calls = lambda it: [call["function"]["name"] for call in it.get("toolCalls", ())]  # noqa: E731
    return [(it["role"], it.get("content") or calls(it)) for it in state["messages"]]


@pytest.mark.slow
async def test_two_turns_with_a_tool_and_an_approval_across_restarts(server):
    server.start(STALL="1")
    async with js_client("ag-ui", server.url, server.token) as client:
        state = await client(say="look refund")
        server.restart(STALL="1")
        state = await client(resume=approving([state["last"]]))
        assert sorted(shown(state), key=str) == sorted(
            [
                ("user", "look refund"),
                ("assistant", ["look_up"]),
                ("assistant", ["refund"]),
                ("tool", "a kettle"),
                ("tool", "paid 80"),
                ("assistant", "Done: paid 80"),
            ],
            key=str,
        )
        assert await client(say="story", watch="Once upon") == {"seen": True}
        server.restart()
        await client.read()
        assert shown(await client())[6:] == [("user", "story"), ("assistant", STORY)]
        assert shown(await client(say="bye"))[-1] == (
            "assistant",
            "You said: look refund | story | bye",
        )
    assert server.paid == ["80"]
    async with Runtime(server.folder / "ampere.db") as runtime:
        first, *others = await runtime.runs()
        calls = (await runtime.trace(first.id)).calls
    assert (first.key, len(others)) == ("ada/t", 2)
    assert [call.by for call in calls if call.kind == "question"] == ["ada"]


@pytest.mark.slow
async def test_reasoning_a_question_and_a_front_ends_tool(tmp_path):
    async with served() as it, js_client("ag-ui", it.url) as client:
        assert shown(await client(say="think"))[1:] == [
            ("reasoning", "Hmm."),
            ("assistant", "Yes."),
        ]
        (asked,) = (await client(say="colour"))["last"]["outcome"]["interrupts"]
        assert (asked["reason"], asked["responseSchema"]["enum"]) == (
            "input_required",
            ["red", "blue"],
        )
        resume = [{"interruptId": asked["id"], "status": "resolved", "payload": "blue"}]
        assert shown(await client(resume=resume))[-1] == ("assistant", "Done: blue")
        for result, told in ({"content": "Oslo"}, "Oslo"), ({"error": "no GPS"}, "Error: no GPS"):
            (call,) = (await client(say="locate", tools=LOCATE))["last"]["outcome"][
                "pendingToolCallIds"
            ]
            state = await client(result={"toolCallId": call} | result, tools=LOCATE)
            assert [role for role, _ in shown(state)[-4:]] == [
                "user",
                "assistant",
                "tool",
                "assistant",
            ]
            assert shown(state)[-1] == ("assistant", f"Done: {told}")
        await it.runtime.export((await it.runtime.runs())[-1].id, tmp_path / "run.jsonl")
        assert "Oslo" not in shown(await client(say="locate"))[-1][1]  # offered only with a message
    assert replay(tmp_path / "run.jsonl", Shop()).output == "Done: Error: no GPS"


@pytest.mark.contract
async def test_a_message_or_an_answer_that_is_sent_again_does_nothing_twice(db):
    async with served(db=db) as it:
        first, second = await it.ag_ui("refund"), await it.ag_ui("refund")
        assert first == second
        for _ in range(2):
            assert text_in(await it.ag_ui("refund", resume=approving(first))) == "Done: paid 80"
        assert (it.agent.paid, len(await it.runtime.runs())) == ([80], 1)


async def test_a_client_that_has_the_start_of_a_text_gets_only_the_rest():
    async with served() as it:
        name = (await it.ag_ui("story"))[1]["messageId"]
        held = [
            {"id": "m1", "role": "user", "content": "story"},
            {"id": name, "role": "assistant", "content": STORY[:9]},
        ]
        assert text_in(await it.ag_ui("", messages=held)) == STORY[9:]


async def test_a_cancelled_interrupt_refuses_the_tool():
    async with served() as it:
        (entry,) = approving(await it.ag_ui("refund"))
        events = await it.ag_ui("refund", resume=[entry | {"status": "cancelled"}])
        assert "refund was not run" in text_in(events) and it.agent.paid == []


async def test_only_a_caller_who_may_answer_changes_a_tools_arguments():
    async with served() as it:
        resume = approving(await it.ag_ui("refund"), editedArgs={"dollars": 400})
        assert (await it.ag_ui("refund", resume=resume)).status_code == 403
        await it.ag_ui("refund", "ada+chat+answer", resume=resume)
        assert it.agent.paid == [400]


async def test_the_apps_context_and_a_picture_reach_the_model():
    picture = {
        "type": "image",
        "source": {"type": "data", "value": "AAAA", "mimeType": "image/png"},
    }
    async with served() as it:
        context = [{"description": "page", "value": "/cart"}]
        await it.ag_ui([{"type": "text", "text": "hi"}, picture], context=context)
    (message,) = it.model.requests[0].messages
    assert message.text == "Context from the app:\n- page: /cart\n\nhi"
    assert message.attachments[0].data == b"\0\0\0"


async def test_a_tools_result_counts_though_a_new_message_comes_with_it():
    async with served() as it:
        call = (await it.ag_ui("locate", tools=LOCATE))[1]["toolCallId"]
        messages = [
            {"id": "m1", "role": "user", "content": "locate"},
            {"id": "m2", "role": "tool", "toolCallId": call, "content": "Paris"},
            {"id": "m3", "role": "user", "content": "thanks"},
        ]
        await it.ag_ui("", messages=messages)
    assert "Done: Paris" in str(it.model.requests[-1].messages)


@pytest.mark.slow
@pytest.mark.parametrize("stop", ["terminate", "revoke"])
async def test_an_open_stream_ends_with_an_error_when_its_server_or_token_does(server, stop):
    server.start()
    async with (
        client_of(server.url, headers=bearer(server.token)) as client,
        client.stream("POST", "agents/Shop/ag-ui", json=ag_ui_input("fortune")) as response,
    ):
        lines = response.aiter_lines()
        while "waiting" not in await anext(lines):
            pass
        if stop == "revoke":
            ampere("token", "revoke", "ada", cwd=server.folder)
        else:
            server.process.terminate()
        assert "RUN_ERROR" in "".join([line async for line in lines])
    if stop == "revoke":
        server.process.terminate()
    assert "Traceback" not in server.process.communicate()[1] and server.process.returncode == 0
