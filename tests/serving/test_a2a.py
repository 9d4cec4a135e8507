"""A2A, with its own client."""

import pytest
from a2a.types import a2a_pb2 as a2a
from a2a.utils import errors

from ampere.testing import ScriptedModel, ToolCall
from tests.serving.support import a2a_client, a2a_message, served
from tests.support.chat_app import STORY


async def settled(updates):
    """The task, with the updates applied."""
    task = a2a.Task()
    async for update in updates:
        if update.HasField("task"):
            task.CopyFrom(update.task)
        elif update.HasField("status_update"):
            task.status.CopyFrom(update.status_update.status)
        elif update.artifact_update.append:
            task.artifacts[0].parts.extend(update.artifact_update.artifact.parts)
        else:
            del task.artifacts[:]
            task.artifacts.append(update.artifact_update.artifact)
    return task


def send(client, text, id, **ids):
    return settled(client.send_message(a2a_message(text, id, **ids)))


def answer_of(task):
    assert task.status.state == a2a.TASK_STATE_COMPLETED
    return "".join(part.text for part in task.artifacts[0].parts)


@pytest.mark.slow
async def test_two_turns_with_a_tool_and_an_approval_across_restarts(server):
    server.start()
    async with a2a_client(server.url, server.token) as client:
        task = await send(client, "look refund", "m1")
        assert task.status.state == a2a.TASK_STATE_INPUT_REQUIRED
        assert task.status.message.parts[0].text.endswith('{"dollars": 80}\nAnswer yes or no.')
        server.restart(STALL="1")
        assert answer_of(await send(client, "Yes.", "m2", task_id=task.id)) == "Done: paid 80"
        thread = {"context_id": task.context_id}
        async for update in client.send_message(a2a_message("story", "m3", **thread)):
            if cut := update.artifact_update.task_id:
                break
        server.restart()
        assert (
            answer_of(await settled(client.subscribe(a2a.SubscribeToTaskRequest(id=cut)))) == STORY
        )
        assert answer_of(await send(client, "bye", "m4", **thread)).endswith("refund | story | bye")
    assert server.paid == ["80"]


@pytest.mark.contract
async def test_tasks_are_got_listed_and_cancelled_by_their_own_caller_alone(db):
    async with served(db=db) as it, a2a_client(it.url, streaming=False) as client:
        done = await send(client, "look", "m1", context_id="c")
        waiting = await send(client, "refund", "m2", context_id="c")
        assert answer_of(await client.get_task(a2a.GetTaskRequest(id=done.id))) == "Done: a kettle"
        for token in "bob", "ada@acme":
            async with a2a_client(it.url, token) as other:
                assert not (await other.list_tasks(a2a.ListTasksRequest())).tasks
                with pytest.raises(errors.TaskNotFoundError):
                    await other.get_task(a2a.GetTaskRequest(id=done.id))
                with pytest.raises(errors.TaskNotFoundError):
                    await send(other, "yes", "m3", task_id=waiting.id)
        first = await client.list_tasks(a2a.ListTasksRequest(page_size=1))
        rest = await client.list_tasks(a2a.ListTasksRequest(page_token=first.next_page_token))
        assert [task.id for task in (*first.tasks, *rest.tasks)] == [waiting.id, done.id]
        cancelled = await client.cancel_task(a2a.CancelTaskRequest(id=waiting.id))
        assert (cancelled.status.state, it.agent.paid) == (a2a.TASK_STATE_CANCELED, [])
        with pytest.raises(errors.TaskNotCancelableError):
            await client.cancel_task(a2a.CancelTaskRequest(id=done.id))


async def test_a_yes_that_is_sent_again_does_not_answer_the_next_question():
    refunds = [ToolCall("refund", {"dollars": dollars}) for dollars in (1, 2)]
    async with served(model=ScriptedModel([*refunds, "ok"])) as it, a2a_client(it.url) as client:
        task = await send(client, "hi", "m1")
        with pytest.raises(errors.InvalidParamsError, match="answer yes or no"):
            await send(client, "perhaps", "m2", task_id=task.id)
        for _ in range(2):
            task = await send(client, "yes", "m2", task_id=task.id)
        assert (task.status.state, it.agent.paid) == (a2a.TASK_STATE_INPUT_REQUIRED, [1])


async def test_the_card_is_public_and_a_failure_says_nothing():
    async with served() as it, a2a_client(it.url) as client:
        card = await it.get("agents/Shop/a2a/.well-known/agent-card.json", None)
        task = await send(client, "fail", "m1")
    assert "bearer" in card.json()["securitySchemes"] and "swordfish" not in card.text
    assert task.status.state == a2a.TASK_STATE_FAILED and "postgres" not in str(task)


async def test_a_client_of_the_protocols_earlier_version_is_answered():
    message = {"messageId": "m", "role": "user", "parts": [{"kind": "text", "text": "look"}]}
    call = {"jsonrpc": "2.0", "id": 1, "method": "message/send", "params": {"message": message}}
    async with served() as it:
        result = (await it.post("agents/Shop/a2a", call)).json()["result"]
    assert result["artifacts"][0]["parts"][0]["text"] == "Done: a kettle"


async def test_a_new_task_dismisses_the_open_question_though_nobody_reads_its_reply():
    async with served() as it, a2a_client(it.url, streaming=False, polling=True) as client:
        for text in "refund", "never mind":
            task = await send(client, text, text, context_id="c")
            await it.runtime.idle()
        assert answer_of(await client.get_task(a2a.GetTaskRequest(id=task.id))).endswith("mind")
