"""Sends a remote agent one message, and waits for its task.

The task's id is journalled. A crash may come before that is stored, so the message's id is derived
from the call, and the agent's tasks are searched for it before anything is sent.
"""

import asyncio
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

import httpx
from a2a.client import A2ACardResolver, Client, ClientConfig, ClientFactory
from a2a.client.errors import A2AClientError
from a2a.helpers import new_text_part
from a2a.types import a2a_pb2 as a2a
from a2a.utils import errors
from google.protobuf.json_format import MessageToDict
from pydantic_core import to_json

from ampere.errors import ToolError, describe
from ampere.journal.call_ids import derive_id

_REQUEST_SECONDS = 60
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.05, 2
_GOING = (a2a.TASK_STATE_SUBMITTED, a2a.TASK_STATE_WORKING)


async def ask_remote(
    ctx: Any, name: str, url: str, headers: Mapping[str, str], text: str, task: str
) -> Any:
    context = derive_id(name, ctx.tenant or "", ctx.key or ctx.run_id)
    message = a2a.Message(
        message_id=derive_id(ctx.idempotency_key),
        context_id=context,
        task_id=task,
        role=a2a.ROLE_USER,
        parts=[new_text_part(text)],
    )
    options = {"headers": headers, "timeout": _REQUEST_SECONDS, "trust_env": False}
    async with await asyncio.to_thread(httpx.AsyncClient, **options) as http:  # type: ignore[arg-type]
        exchange = _Exchange(http, url, message)
        try:
            can_find = await ctx.step(exchange.can_find_again, read_only=True)
            sent = await ctx.step(exchange.send, idempotent=can_find)
            return sent["reply"] if "reply" in sent else _result(await exchange.wait(sent["task"]))
        except errors.A2AError as error:
            raise ToolError(f"the remote agent failed: {describe(error)}") from None


class _Exchange:
    """The names of `can_find_again` and `send` are stored."""

    def __init__(self, http: httpx.AsyncClient, url: str, message: a2a.Message) -> None:
        self._http = http
        self._url = url
        self._message = message
        self._client: Client | None = None

    async def can_find_again(self) -> bool:
        """If not, a person is asked about a message that a crash cut off."""
        client = await self._connect()
        try:
            await (self._continued() if self._message.task_id else self._listed(client))
        except (errors.MethodNotFoundError, errors.UnsupportedOperationError, NotImplementedError):
            return False
        return True

    async def send(self) -> dict[str, str]:
        client, message = await self._connect(), self._message
        try:
            tasks = [await self._continued()] if message.task_id else await self._listed(client)
        except (errors.MethodNotFoundError, errors.UnsupportedOperationError, NotImplementedError):
            tasks = []
        for task in tasks:
            if any(earlier.message_id == message.message_id for earlier in task.history):
                return {"task": task.id}
        (sent,) = [it async for it in client.send_message(a2a.SendMessageRequest(message=message))]
        if sent.HasField("message"):
            return {"reply": _text(sent.message.parts)}
        return {"task": sent.task.id}

    async def wait(self, name: str) -> a2a.Task:
        """It waits out a restart of the remote agent, within the tool's timeout."""
        pause = _FIRST_PAUSE_SECONDS
        while True:
            try:
                task = await (await self._connect()).get_task(a2a.GetTaskRequest(id=name))
                if task.status.state not in _GOING:
                    return task
            except (A2AClientError, errors.InternalError) as error:
                cause = error.__cause__
                if isinstance(cause, httpx.HTTPStatusError) and cause.response.is_client_error:
                    raise
            await asyncio.sleep(pause)
            pause = min(1.5 * pause, _LONGEST_PAUSE_SECONDS)

    async def _connect(self) -> Client:
        if self._client is None:
            card = await A2ACardResolver(self._http, self._url).get_agent_card()
            # The grant and the headers are for this address alone.
            home = urlsplit(self._url)[:2]
            near = [it for it in card.supported_interfaces if urlsplit(it.url)[:2] == home]
            if not near:
                raise ToolError("the remote agent's card names only other addresses than its own")
            del card.supported_interfaces[:]
            card.supported_interfaces.extend(near)
            config = ClientConfig(False, True, self._http, None, ["JSONRPC", "HTTP+JSON"])
            self._client = ClientFactory(config).create(card)
        return self._client

    async def _listed(self, client: Client) -> list[a2a.Task]:
        asked = a2a.ListTasksRequest(context_id=self._message.context_id)
        return list((await client.list_tasks(asked)).tasks)

    async def _continued(self) -> a2a.Task:
        """A model must not reach into the task of another conversation."""
        client = await self._connect()
        task = await client.get_task(a2a.GetTaskRequest(id=self._message.task_id))
        if task.context_id != self._message.context_id:
            raise ToolError("this conversation has no such task")
        return task


def _result(task: a2a.Task) -> Any:
    state, said = task.status.state, _text(task.status.message.parts)
    if state == a2a.TASK_STATE_INPUT_REQUIRED:
        return {"needs_input": said, "task": task.id}
    if state != a2a.TASK_STATE_COMPLETED:
        how = a2a.TaskState.Name(state).removeprefix("TASK_STATE_").lower().replace("_", " ")
        raise ToolError(f"the remote task ended as {how}. {said}".strip())
    return "\n\n".join(_text(artifact.parts) for artifact in task.artifacts) or said


def _text(parts: Any) -> str:
    def one(part: a2a.Part) -> str:
        if part.HasField("data"):
            return "\n" + to_json(MessageToDict(part.data)).decode()
        return part.text or f"\n[file: {part.filename or part.media_type} {part.url}]"

    return "".join(map(one, parts)).strip()
