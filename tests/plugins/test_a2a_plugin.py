"""A remote agent as a tool, against Ampere's own server and the A2A SDK's."""

import asyncio
import json
from contextlib import asynccontextmanager

import pytest
from a2a.helpers import new_task_from_user_message, new_text_message, new_text_part
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import a2a_pb2 as a2a
from a2a.utils.errors import UnsupportedOperationError
from starlette.applications import Starlette

from ampere import Agent, Limits, Runtime
from ampere.plugins import A2A, NetworkDomain
from ampere.serving.server import serving
from ampere.testing import ScriptedModel, ToolCall
from tests.serving.support import bearer, served
from tests.support.shop import Said, stored_bytes, until

GRANTS = {"a2a": [NetworkDomain("127.0.0.1")]}


def relay(request):
    last = request.messages[-1]
    if last.role == "user":
        return ToolCall("ask_a2a", {"message": last.text})
    if last.text.startswith("{"):
        return ToolCall("ask_a2a", {"message": "yes", "task": json.loads(last.text)["task"]})
    return last.text


def asker(url, db=":memory:", grants=GRANTS, model=relay, **options):
    class Asker(Agent[Said, str]):
        plugins = [A2A(url, **options)]
        memory_mode = "off"

    limits = Limits(shutdown_seconds=0.1)
    return Runtime(db, agents=[Asker()], model=ScriptedModel(model), grants=grants, limits=limits)


class Peer(AgentExecutor):
    """The SDK's own server, which makes a new task of every message that it is sent."""

    def __init__(self):
        self.heard, self.polls = [], 0
        self.may_finish, self.may_acknowledge = asyncio.Event(), asyncio.Event()

    async def execute(self, context, queue):
        self.heard.append(text := context.get_user_input())
        if text == "ping":
            return await queue.enqueue_event(new_text_message("pong"))
        await queue.enqueue_event(task := new_task_from_user_message(context.message))
        updater = TaskUpdater(queue, task.id, task.context_id)
        await self.may_finish.wait()
        await updater.add_artifact([new_text_part("finished")])
        return await updater.complete()

    async def cancel(self, context, queue):
        raise UnsupportedOperationError


@asynccontextmanager
async def sdk_peer(lists=True, elsewhere=None):
    class Handler(DefaultRequestHandler):
        async def on_message_send(self, *given):
            sent = await super().on_message_send(*given)
            peer.has_task = True
            await peer.may_acknowledge.wait()
            return sent

        async def on_get_task(self, *given):
            peer.polls += 1
            return await super().on_get_task(*given)

        async def on_list_tasks(self, *given):
            if not lists:
                raise UnsupportedOperationError
            return await super().on_list_tasks(*given)

    peer, app = Peer(), Starlette()
    peer.has_task = False
    async with serving(app, "127.0.0.1", 0) as address:
        peer.url = f"http://{address}"
        interface = a2a.AgentInterface(
            url=f"{elsewhere or peer.url}/", protocol_binding="JSONRPC", protocol_version="1.0"
        )
        card = a2a.AgentCard(name="Peer", supported_interfaces=[interface])
        handler = Handler(peer, InMemoryTaskStore(), card)
        app.routes.extend([*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/")])
        yield peer
        peer.may_acknowledge.set()
        peer.may_finish.set()


async def test_it_is_gated_answers_a_question_and_replays_without_the_peer(db):
    headers = bearer("a-long-secret-token")
    async with served() as it:
        url = f"{it.url}agents/Shop/a2a"
        async with asker(url, grants={}, headers=headers) as runtime:
            assert "network_domain:127.0.0.1" in (await runtime.run(Said(text="look"))).output
            assert await it.runtime.runs() == []
        async with asker(url, db, headers=headers) as runtime:
            run = await runtime.run(Said(text="refund"))
            assert (run.output, it.agent.paid) == ("Done: paid 80", [80])
            assert "ended as failed" in (await runtime.run(Said(text="fail"))).output
        async with asker(url) as runtime:
            assert "valid token" in (await runtime.run(Said(text="look"))).output
    async with asker(url, db, headers=headers) as runtime:
        assert (await runtime.replay(run.id)).output == run.output
    assert b"a-long-secret-token" not in stored_bytes(db)


@pytest.mark.parametrize("was_acknowledged", [True, False])
@pytest.mark.parametrize("lists", [True, False])
async def test_a_task_is_found_again_after_a_restart_and_not_sent_twice(
    db, was_acknowledged, lists
):
    async with sdk_peer(lists) as peer:
        if was_acknowledged:
            peer.may_acknowledge.set()
        async with asker(peer.url, db) as runtime:
            await runtime.publish(Said(text="work"))
            await until(lambda: peer.polls if was_acknowledged else peer.has_task)
        peer.may_finish.set()
        async with asker(peer.url, db) as runtime:
            await runtime.idle()
            (run,) = await runtime.runs()
    assert peer.heard == ["work"]
    assert (run.output or run.waits_for) == ("finished" if lists or was_acknowledged else "person")


async def test_a_reply_without_a_task_is_the_result():
    async with sdk_peer() as peer, asker(peer.url) as runtime:
        peer.may_acknowledge.set()
        assert (await runtime.run(Said(text="ping"))).output == "pong"


async def test_a_card_cannot_send_the_message_to_another_address():
    async with (
        sdk_peer() as other,
        sdk_peer(elsewhere=other.url) as peer,
        asker(peer.url) as runtime,
    ):
        assert "other addresses" in (await runtime.run(Said(text="ping"))).output
    assert other.heard == []


async def test_a_model_cannot_answer_the_task_of_another_conversation():
    replies = [ToolCall("ask_a2a", {"message": "refund"}), "ok"]
    async with served() as it:
        async with asker(f"{it.url}agents/Shop/a2a", model=replies, headers=bearer("x")) as runtime:
            trace = await runtime.trace((await runtime.run(Said(text=""))).id)
            task = trace.tool_calls[0].result["task"]
            replies[0] = ToolCall("ask_a2a", {"message": "yes", "task": task})
            trace = await runtime.trace((await runtime.run(Said(text=""))).id)
        assert "no such task" in trace.tool_calls[0].result and it.agent.paid == []
