"""A2A over JSON-RPC. A task is the reply to one message, and a context is a thread."""

import asyncio
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.metadata import version
from typing import Any, NoReturn

from a2a.helpers import new_data_part, new_text_part
from a2a.server.context import ServerCallContext
from a2a.server.request_handlers.request_handler import RequestHandler
from a2a.server.request_handlers.response_helpers import agent_card_to_dict
from a2a.server.routes.jsonrpc_dispatcher import JsonRpcDispatcher
from a2a.types import a2a_pb2 as a2a
from a2a.utils import errors
from google.protobuf.json_format import MessageToDict
from pydantic_core import to_json, to_jsonable_python
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.responses import Response as HttpResponse

from ampere.bus.encoding.record import RUN, Record
from ampere.bus.events.attachment import Attachment
from ampere.bus.events.builtin import AnswerMatched
from ampere.errors import ConflictError, UsageError
from ampere.journal.call_ids import derive_id
from ampere.runtime.results import Run
from ampere.serving.chats import Chat, Incoming, check_id
from ampere.serving.http import Visit, failure_for
from ampere.serving.questions import OpenQuestion, Response
from ampere.serving.replies import (
    Delta,
    End,
    Reply,
    Void,
    Waiting,
    answer_in,
    failure_of,
    outcome_of,
    waiting_text,
)

_Update = a2a.Task | a2a.TaskStatusUpdateEvent | a2a.TaskArtifactUpdateEvent

CARD = "/.well-known/agent-card.json"
_ARTIFACT = "answer"
_PAGE, _LARGEST_PAGE = 50, 100
_STATES = {
    "completed": a2a.TASK_STATE_COMPLETED,
    "failed": a2a.TASK_STATE_FAILED,
    "cancelled": a2a.TASK_STATE_CANCELED,
}


async def card(visit: Visit) -> HttpResponse:
    """Anyone may read it, so it says nothing of the agent's instructions or tools."""
    name = visit.chats.check_served(visit.request.path_params["agent"])
    url, about = str(visit.request.url.replace(query="")), f"Send {name} a message."
    interface = a2a.AgentInterface(
        url=url.removesuffix(CARD), protocol_binding="JSONRPC", protocol_version="1.0"
    )
    bearer = a2a.HTTPAuthSecurityScheme(scheme="bearer")
    described = a2a.AgentCard(
        name=name,
        description=about,
        version=version("ampere"),
        supported_interfaces=[interface],
        capabilities=a2a.AgentCapabilities(streaming=True),
        default_input_modes=["text/plain", "application/json", "application/pdf", "image/*"],
        default_output_modes=["text/plain", "application/json"],
        skills=[a2a.AgentSkill(id="chat", name=name, description=about, tags=["chat"])],
    )
    if visit.request.app.state.access.is_protected:
        described.security_schemes["bearer"].http_auth_security_scheme.CopyFrom(bearer)
        described.security_requirements.add().schemes["bearer"].SetInParent()
    return JSONResponse(agent_card_to_dict(described))


async def call(visit: Visit) -> HttpResponse:
    chat = visit.chat()
    body = await visit.body()

    async def again() -> dict[str, Any]:
        return {"type": "http.request", "body": body}

    dispatcher = JsonRpcDispatcher(_Handler(chat), enable_v0_3_compat=True)
    return await dispatcher.handle_requests(Request(visit.request.scope, again))


@contextmanager
def _as_a2a_errors() -> Iterator[None]:
    """The dispatcher would send the text of any other exception to the caller."""
    try:
        yield
    except errors.A2AError:
        raise
    except Exception as error:
        failure = failure_for(error)
        if failure.status == 404:
            raise errors.TaskNotFoundError from None
        kind = errors.InternalError if failure.status >= 500 else errors.InvalidParamsError
        raise kind(message=failure.message) from None


class _Handler(RequestHandler):
    def __init__(self, chat: Chat) -> None:
        self._chat = chat

    async def on_message_send(
        self, params: a2a.SendMessageRequest, context: ServerCallContext
    ) -> a2a.Task:
        with _as_a2a_errors():
            message = await self._take(params.message)
            if not params.configuration.return_immediately:
                async for _ in Reply(self._chat, message).parts():
                    pass
            return await self._task(message)

    async def on_message_send_stream(
        self, params: a2a.SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[_Update, None]:
        with _as_a2a_errors():
            async for update in self._updates(await self._take(params.message)):
                yield update

    async def on_subscribe_to_task(
        self, params: a2a.SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[_Update, None]:
        """Also to one that has ended, since it may have done so while the client was away."""
        with _as_a2a_errors():
            async for update in self._updates(await self._chat.message(params.id)):
                yield update

    async def on_get_task(self, params: a2a.GetTaskRequest, context: ServerCallContext) -> a2a.Task:
        with _as_a2a_errors():
            return await self._task(await self._chat.message(params.id))

    async def on_cancel_task(
        self, params: a2a.CancelTaskRequest, context: ServerCallContext
    ) -> a2a.Task:
        with _as_a2a_errors():
            await self._chat.cancel(message := await self._chat.message(params.id))
            if (task := await self._task(message)).status.state != a2a.TASK_STATE_CANCELED:
                raise errors.TaskNotCancelableError
            return task

    async def on_list_tasks(
        self, params: a2a.ListTasksRequest, context: ServerCallContext
    ) -> a2a.ListTasksResponse:
        with _as_a2a_errors():
            size, token = params.page_size or _PAGE, params.page_token or str(2**62)
            if not (0 < size <= _LARGEST_PAGE and token.isdecimal() and int(token[:20]) <= 2**62):
                raise UsageError(f"a page has 1 to {_LARGEST_PAGE} tasks, and a token of ours")
            found = await self._chat.messages(params.context_id or None, size + 1, int(token))
            since = params.status_timestamp_after.ToNanoseconds()
            tasks = [
                task
                for task in [await self._task(message) for message in found[:size]]
                if params.status in (0, task.status.state)
                and task.status.timestamp.ToNanoseconds() >= since
            ]
            more = str(found[size - 1].position) if found[size:] else ""
            return a2a.ListTasksResponse(
                tasks=tasks, next_page_token=more, page_size=size, total_size=len(tasks)
            )

    async def _no_push(self, params: Any, context: ServerCallContext) -> NoReturn:
        raise errors.PushNotificationNotSupportedError

    on_create_task_push_notification_config = on_get_task_push_notification_config = _no_push
    on_list_task_push_notification_configs = on_delete_task_push_notification_config = _no_push

    async def on_get_extended_agent_card(self, params: Any, context: ServerCallContext) -> NoReturn:
        raise errors.UnsupportedOperationError

    # Messages

    async def _take(self, given: a2a.Message) -> Record:
        """The message that began the task."""
        name = check_id("a message's", given.message_id)
        if any(part.url for part in given.parts):
            raise errors.ContentTypeNotSupportedError(message="a file must be sent as raw bytes")
        data = [MessageToDict(part.data) for part in given.parts if part.HasField("data")]
        texts = [part.text for part in given.parts if part.text]
        if not given.task_id:
            text = "\n".join([*texts, *(to_json(each).decode() for each in data)])
            files = [Attachment(p.raw, p.media_type, p.filename) for p in given.parts if p.raw]
            return await self._chat.send(
                Incoming(given.context_id or derive_id(name), name, text, files)
            )
        message = await self._chat.message(given.task_id)
        if given.context_id not in ("", self._chat.thread_of(message.key)):
            raise UsageError("that task is of another context")
        await self._answer(message, name, data[0] if data else "\n".join(texts))
        return message

    async def _answer(self, message: Record, name: str, given: Any) -> None:
        """It is for the first open question. Sent again, it must not answer the next one too."""
        chat, stream = self._chat, f"answer:{derive_id(message.id, name)}"
        asked = _for_agents(await chat.open_questions(message))
        if not (matched := await chat.engine.bus.stream(stream)):
            if not asked:
                raise errors.UnsupportedOperationError(message="the task is not waiting for input")
            chat.check([Response.of(asked[0], given)])
            with suppress(ConflictError):
                await chat.engine.bus.append(stream, 1, AnswerMatched(question=asked[0].id))
            matched = await chat.engine.bus.stream(stream)
        meant = matched[0].expect(AnswerMatched).question
        await chat.answer([Response.of(to, given) for to in asked if to.id == meant])

    # Tasks

    def _ids(self, message: Record) -> dict[str, Any]:
        return {"task_id": message.id, "context_id": self._chat.thread_of(message.key)}

    def _working(self, message: Record) -> a2a.Task:
        ids, text = self._ids(message), str((message.data or {}).get("text", ""))
        first = a2a.Message(
            message_id=message.id.partition(".")[2],
            role=a2a.ROLE_USER,
            parts=[new_text_part(text)],
            **ids,
        )
        return a2a.Task(
            id=message.id,
            context_id=ids["context_id"],
            status=a2a.TaskStatus(state=a2a.TASK_STATE_WORKING, timestamp=message.time),
            history=[first],
            metadata={"run": self._chat.run_of(message)},
        )

    async def _task(self, message: Record) -> a2a.Task:
        task = self._working(message)
        if runs := await self._chat.runs_of(message):
            run, asked = outcome_of(runs), await self._chat.questions_of(runs)
            await self._chat.unblock(message, run)
            task.status.CopyFrom(await self._status(message, run, asked))
            if run.status == "completed" and run.output is not None:
                task.artifacts.append(_artifact(run))
        return task

    async def _status(
        self, message: Record, run: Run, asked: Sequence[OpenQuestion]
    ) -> a2a.TaskStatus:
        state, parts = _STATES.get(run.status, a2a.TASK_STATE_WORKING), []
        if failure := failure_of(run):
            state = a2a.TASK_STATE_REJECTED if failure.code == "blocked" else state
            parts = [new_text_part(failure.message)]
        elif run.status == "waiting" and (first := next(iter(_for_agents(asked)), None)):
            state, surface = (
                a2a.TASK_STATE_INPUT_REQUIRED,
                to_jsonable_python(first.question.surface),
            )
            about = {"question": first.id, "surface": surface, "schema": first.schema}
            parts = [new_text_part(first.text), new_data_part(about)]
        elif run.status == "waiting":
            parts = [new_text_part(waiting_text(run))]
        last = await asyncio.to_thread(self._chat.engine.bus.log.last, RUN + run.id)
        assert last is not None
        said = a2a.Message(
            message_id=derive_id(last.id), role=a2a.ROLE_AGENT, parts=parts, **self._ids(message)
        )
        return a2a.TaskStatus(state=state, message=said if parts else None, timestamp=last.time)

    async def _updates(self, message: Record) -> AsyncGenerator[_Update, None]:
        """The artifact is the text that is being written, and in the end the answer."""
        ids, current = self._ids(message), None
        yield self._working(message)
        async for part in Reply(self._chat, message).parts():
            match part:
                case Delta(is_reasoning=False):
                    piece = a2a.Artifact(artifact_id=_ARTIFACT, parts=[new_text_part(part.text)])
                    yield a2a.TaskArtifactUpdateEvent(
                        artifact=piece, append=current == part.id, **ids
                    )
                    current = part.id
                case Void() if part.id == current:
                    current = None
                case Waiting():
                    yield a2a.TaskStatusUpdateEvent(
                        status=(await self._task(message)).status, **ids
                    )
                case End(run, questions):
                    if run.status == "completed" and run.output is not None:
                        yield a2a.TaskArtifactUpdateEvent(
                            artifact=_artifact(run), last_chunk=True, **ids
                        )
                    status = await self._status(message, run, [it for it, _ in questions])
                    yield a2a.TaskStatusUpdateEvent(status=status, **ids)


def _for_agents(asked: Sequence[OpenQuestion]) -> list[OpenQuestion]:
    return [it for it in asked if not it.is_client_tool]


def _artifact(run: Run) -> a2a.Artifact:
    is_text = isinstance(run.output, str)
    part = (
        new_text_part(answer_in(run)) if is_text else new_data_part(to_jsonable_python(run.output))
    )
    return a2a.Artifact(artifact_id=_ARTIFACT, parts=[part])
