"""The Vercel AI SDK's UI message stream. Other questions than approvals are tool calls."""

from collections.abc import AsyncGenerator, Iterator
from contextlib import suppress
from itertools import takewhile
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel
from pydantic_core import to_json
from starlette.responses import PlainTextResponse
from starlette.responses import Response as HttpResponse

from ampere.bus.encoding.record import Record
from ampere.bus.events.messages import ToolRequest
from ampere.errors import UsageError
from ampere.memory.history_import import from_data_url
from ampere.runtime.history.retry import start_retry
from ampere.serving.chats import Chat, Incoming
from ampere.serving.http import Visit, event_stream
from ampere.serving.questions import OpenQuestion, Response
from ampere.serving.replies import (
    Delta,
    End,
    Failure,
    Part,
    Reply,
    ToolCall,
    ToolResult,
    Void,
    Waiting,
    failure_of,
)

Chunk = dict[str, Any]

_HEADERS = {"x-vercel-ai-ui-message-stream": "v1"}
_ASK_PERSON = "ask_person"


class _Camel(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)


class _Approval(_Camel):
    id: str
    approved: bool | None = None
    reason: str | None = None


class _Part(_Camel):
    type: str
    text: str = ""
    url: str = ""
    filename: str | None = None
    tool_call_id: str | None = None
    state: str = ""
    output: Any = None
    error_text: str | None = None
    approval: _Approval | None = None


class _Message(_Camel):
    id: str
    role: Literal["system", "user", "assistant"]
    parts: list[_Part]


class _Request(_Camel):
    id: str
    messages: list[_Message] = Field(min_length=1)
    trigger: str = "submit-message"


def refuse(failure: Failure) -> HttpResponse:
    """The client shows the body as the error's message."""
    return PlainTextResponse(failure.message, failure.status)


async def send(visit: Visit) -> HttpResponse:
    chat = visit.chat()
    given = await visit.read(_Request)
    said = [it for it in given.messages if it.role == "user"]
    if not said:
        raise UsageError("there is no message from the user")
    incoming, (*others, last) = _incoming(given.id, said[-1]), given.messages
    if last.role == "assistant":
        message = await chat.message(chat.id_of(incoming))
        await chat.answer(await _responses(chat, message, last.parts))
        return _stream(chat, message, last)
    if said[:-1] and any(_is_answer(part) for part in others[-1].parts):  # perhaps never sent
        with suppress(UsageError):
            earlier = await chat.message(chat.id_of(_incoming(given.id, said[-2])))
            await chat.answer(await _responses(chat, earlier, others[-1].parts))
    message = await chat.send(incoming)
    for run in await chat.runs_of(message) if given.trigger == "regenerate-message" else ():
        if (failure := failure_of(run)) and failure.status in (429, 500):
            with suppress(UsageError):  # the reply then gives the same failure
                await start_retry(chat.engine, run.id)
    return _stream(chat, message)


def _incoming(thread: str, said: _Message) -> Incoming:
    text = "\n".join(part.text for part in said.parts if part.type == "text")
    files = [from_data_url(it.url, it.filename or "") for it in said.parts if it.type == "file"]
    return Incoming(thread, said.id, text, files)


def _is_answer(part: _Part) -> bool:
    return part.state == "approval-responded" or part.type == f"tool-{_ASK_PERSON}"


async def resume(visit: Visit) -> HttpResponse:
    """Also a reply that has ended, since it may have done so while the client was away."""
    chat = visit.chat()
    latest = await chat.messages(visit.request.path_params["thread"], 1)
    return _stream(chat, latest[0]) if latest else HttpResponse(status_code=204)


async def _responses(chat: Chat, message: Record, parts: list[_Part]) -> list[Response]:
    asked, responses = {it.id: it for it in await chat.open_questions(message)}, []
    for part in parts:
        if part.state == "approval-responded" and (approval := part.approval):
            if to := asked.pop(approval.id, None):
                responses.append(Response(to, bool(approval.approved), approval.reason or ""))
            else:
                await chat.check_closed(approval.id)
        elif part.state.startswith("output") and (to := asked.pop(part.tool_call_id or "", None)):
            is_given = part.state == "output-available"
            responses.append(
                Response.of(to, part.output)
                if is_given
                else Response(to, None, part.error_text or "")
            )
    return responses


def _stream(chat: Chat, message: Record, begun: _Message | None = None) -> HttpResponse:
    parts = begun.parts if begun else []
    unmatched = [it for it in parts if it.type in ("text", "reasoning")]
    last_step = [*takewhile(lambda it: it.type != "step-start", reversed(parts))]
    droppable = [] if any(it.tool_call_id for it in last_step) else last_step

    def held(whole: Delta) -> str:
        """The client's texts have no ids, but they come in the order in which they were sent."""
        theirs = [it for it in unmatched if it.type == _kind(whole) and it.text and whole.text]
        for part in theirs:
            if whole.text.startswith(part.text) or (part is theirs[0] and part in droppable):
                unmatched.remove(part)
                return part.text
        return ""

    calls = {it.tool_call_id: it for it in parts if it.tool_call_id}
    reply = Reply(
        chat,
        message,
        held=held,
        calls=calls,
        results=[name for name, it in calls.items() if it.state.startswith("output")],
    )
    chunks = _Writer(calls).chunks(reply, begun.id if begun else reply.run)
    return event_stream(chunks, lambda failure: to_json(_error(failure)), headers=_HEADERS)


def _error(failure: Failure) -> Chunk:
    return {"type": "error", "errorText": failure.message}


class _Writer:
    """A step is one reply of a model, with its tools. The client can drop only the last."""

    def __init__(self, calls: dict[str, _Part]) -> None:
        self._held = calls
        self._open: Delta | None = None
        self._step: str | None = None  # the id of its text, or of its first call
        self._unfinished = {name for name, it in calls.items() if not it.state.startswith("output")}
        self._has_result = False
        self._written: list[Delta] = []  # in this step

    async def chunks(self, reply: Reply, message: str) -> AsyncGenerator[bytes, None]:
        yield to_json({"type": "start", "messageId": message})
        for chunk in self._verdicts():
            yield to_json(chunk)
        async for part in reply.parts():
            for chunk in self._chunks_of(part):
                yield to_json(chunk)
        yield b"[DONE]"

    def _verdicts(self) -> Iterator[Chunk]:
        """A call that was shown only to be approved gets no result of its own."""
        for name, part in self._held.items():
            if part.state == "approval-responded" and part.approval and part.approval.id == name:
                status = "ok" if part.approval.approved else "denied"
                yield self._result(ToolResult(name, status, "Approved."))

    def _chunks_of(self, part: Part) -> Iterator[Chunk]:
        if self._open and not (isinstance(part, Delta) and part.id == self._open.id):
            yield {"type": f"{_kind(self._open)}-end", "id": self._open.id}
            self._open = None
        match part:
            case Delta():
                if self._step != (step := part.id.removesuffix("-reasoning")):
                    yield from self._start_step(step)
                self._written.append(part)
                if self._open is None:
                    yield {"type": f"{_kind(part)}-start", "id": part.id}
                self._open = part
                yield {"type": f"{_kind(part)}-delta", "id": part.id, "delta": part.text}
            case Void() if self._step in (None, part.id.removesuffix("-reasoning")):
                yield {"type": "reset-step"}  # which also drops the step's other text
                kept, self._written = [it for it in self._written if it.id != part.id], []
                for delta in kept:
                    yield from self._chunks_of(delta)
            case ToolCall(name, tool, arguments):
                yield from self._call(name, tool, ToolRequest(name, tool, arguments).values)
            case ToolResult():
                yield self._result(part)
            case Waiting():
                yield {"type": "data-waiting", "data": part.text, "transient": True}
            case End():
                yield from self._ending(part)

    def _start_step(self, step: str) -> Iterator[Chunk]:
        if self._step is not None:
            yield {"type": "finish-step"}
        self._step, self._has_result, self._written = step, False, []
        yield {"type": "start-step"}

    def _call(self, name: str, tool: str, given: object) -> Iterator[Chunk]:
        is_after_others = self._has_result or self._step is None
        if is_after_others and not self._unfinished:
            yield from self._start_step(name)
        self._unfinished.add(name)
        yield {"type": "tool-input-available", "toolCallId": name, "toolName": tool, "input": given}

    def _result(self, result: ToolResult) -> Chunk:
        self._unfinished.discard(result.id)
        self._has_result, call = True, {"toolCallId": result.id}
        if result.status == "ok":
            return {"type": "tool-output-available", "output": result.value} | call
        if result.status == "denied":
            return {"type": "tool-output-denied"} | call
        return {"type": "tool-output-error", "errorText": result.value} | call

    def _ending(self, end: End) -> Iterator[Chunk]:
        # The client sends its answers once every call of the last step has one. A call that
        # waits for a question inside it has none, so such a question gets a step to itself.
        asked = [(it, call) for it, call in end.questions if not it.is_client_tool]
        for question, call in asked:
            is_held = (call or question.id) in self._held
            if call is None and not is_held and self._unfinished - {it.id for it, _ in asked}:
                self._unfinished.clear()
                self._has_result = True
            yield from self._question(question, call, is_held=is_held)
        if self._step is not None:
            yield {"type": "finish-step"}
        if end.run.status == "cancelled":
            yield {"type": "abort"}
        elif failure := failure_of(end.run):
            yield _error(failure)
        else:
            reason = "tool-calls" if asked else "length" if end.run.incomplete else "stop"
            yield {"type": "finish", "finishReason": reason, "messageMetadata": {"run": end.run.id}}

    def _question(self, asked: OpenQuestion, call: str | None, *, is_held: bool) -> Iterator[Chunk]:
        question = asked.question
        if call is None and not is_held:
            given = question.arguments if question.tool else question.surface
            yield from self._call(asked.id, question.tool or _ASK_PERSON, given)
        if question.tool:
            ids = {"approvalId": asked.id, "toolCallId": call or asked.id}
            yield {"type": "tool-approval-request"} | ids


def _kind(delta: Delta) -> str:
    return "reasoning" if delta.is_reasoning else "text"
