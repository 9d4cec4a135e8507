"""OpenAI's chat completions. The agent's name is the model."""

import secrets
from collections.abc import AsyncGenerator
from dataclasses import replace
from typing import Any, Literal

from pydantic import BaseModel, Field
from pydantic_core import to_json
from starlette.responses import JSONResponse, Response

from ampere.bus.encoding.record import RUN, Record
from ampere.bus.events.builtin import ModelReplied
from ampere.bus.events.messages import Message, Usage
from ampere.errors import UsageError
from ampere.journal.call_ids import derive_id
from ampere.memory.history_import import from_openai
from ampere.projections.runs import UNFINISHED
from ampere.serving.callers import caller_of, require
from ampere.serving.chats import Chat, Incoming
from ampere.serving.http import Visit, event_stream
from ampere.serving.replies import (
    Delta,
    End,
    Failure,
    Reply,
    Void,
    answer_in,
    failure_of,
    waiting_text,
)

_DONE = b"[DONE]"
_TYPES = {401: "authentication_error", 403: "permission_error", 429: "insufficient_quota"}


class _StreamOptions(BaseModel):
    include_usage: bool | None = None


class _Format(BaseModel):
    type: Literal["text"]


class _Request(BaseModel):
    """Settings such as `temperature` are the agent's to choose, and are ignored."""

    model: str
    messages: list[dict[str, Any]] = Field(min_length=1)
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    metadata: dict[str, str] | None = None
    n: Literal[1] | None = None
    response_format: _Format | None = None
    tools: list[Any] | None = None


def refuse(failure: Failure) -> Response:
    # Its clients would send it again, and a run that failed may have had effects.
    headers = {"x-should-retry": "true" if failure.status == 503 else "false"}
    return JSONResponse(_error(failure), failure.status, headers)


def _error(failure: Failure) -> dict[str, Any]:
    kind = "server_error" if failure.status >= 500 else "invalid_request_error"
    kind = _TYPES.get(failure.status, kind)
    return {
        "error": {"message": failure.message, "type": kind, "param": None, "code": failure.code}
    }


async def models(visit: Visit) -> Response:
    require(caller_of(visit.request), "chat")
    if name := visit.request.path_params.get("agent"):
        return JSONResponse(_model(visit.chats.check_served(name)))
    return JSONResponse({"object": "list", "data": [*map(_model, visit.chats.names)]})


def _model(name: str) -> dict[str, Any]:
    return {"id": name, "object": "model", "created": 0, "owned_by": "ampere"}


async def complete(visit: Visit) -> Response:
    require(caller_of(visit.request), "chat")
    asked = await visit.read(_Request)
    chat = visit.chat(asked.model)
    message = await chat.send(_incoming(chat, asked, visit.request.headers.get("idempotency-key")))
    reply = Reply(chat, message, patient=False, shows_notices=False)
    head = {"id": f"chatcmpl-{reply.run}", "created": int(message.time.timestamp())}
    head["model"] = chat.agent
    if asked.stream:
        with_usage = bool(asked.stream_options and asked.stream_options.include_usage)
        chunks = _chunks(chat, message, reply, head, with_usage=with_usage)
        return event_stream(chunks, lambda failure: to_json(_error(failure)))
    (end,) = [part async for part in reply.parts() if isinstance(part, End)]
    if failure := failure_of(end.run):
        return refuse(failure)
    text = waiting_text(end.run) if end.run.status in UNFINISHED else answer_in(end.run)
    choice = {"index": 0, "message": {"role": "assistant", "content": text}} | _finish(end)
    whole = {"object": "chat.completion", "choices": [choice], "usage": await _usage(chat, message)}
    return JSONResponse(head | whole | _standing(end))


def _incoming(chat: Chat, asked: _Request, key: str | None) -> Incoming:
    if asked.tools:
        raise UsageError("an agent has its own tools; a front end offers its tools over AG-UI")
    thread, name = (asked.metadata or {}).get("thread"), key or secrets.token_hex(10)
    *earlier, last = from_openai(asked.messages if thread is None else asked.messages[-1:])
    if last.role != "user":
        raise UsageError("the last message must be the user's")
    if thread is not None:
        return Incoming(thread, name, last.text, last.attachments)
    thread = f"request-{derive_id(name, to_json(asked.messages).decode())}"
    # A caller's words carry no more weight than a user's, whatever role they claim.
    earlier = [replace(it, role="user") if it.role == "system" else it for it in earlier]
    if earlier and "check_input" in chat.consumer.spec.overridden:
        return _as_transcript(thread, name, [*earlier, last])
    return Incoming(thread, name, last.text, last.attachments, history=earlier)


def _as_transcript(thread: str, name: str, messages: list[Message]) -> Incoming:
    """A guard sees only the new message, so all that the caller brings has to be in it."""
    text = "\n\n".join(f"{it.role}: {it.text}" for it in messages if it.text)
    return Incoming(thread, name, text, [file for it in messages for file in it.attachments])


async def _chunks(
    chat: Chat, message: Record, reply: Reply, head: dict[str, Any], *, with_usage: bool
) -> AsyncGenerator[bytes, None]:
    head = head | {"object": "chat.completion.chunk"}

    def chunk(**delta: str) -> bytes:
        return to_json(head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]})

    yield chunk(role="assistant", content="")
    last = None  # the id of the text so far
    async for part in reply.parts():
        match part:
            case Delta(is_reasoning=True):
                yield chunk(reasoning_content=part.text)
            case Delta():
                yield chunk(content="\n\n" * (last not in (None, part.id)) + part.text)
                last = part.id
            case Void() if part.id == last:  # this format cannot take text back
                last = ""
            case End() if failure := failure_of(part.run):
                yield to_json(_error(failure))
            case End():
                if part.run.status in UNFINISHED:
                    yield chunk(content="\n\n" * (last is not None) + waiting_text(part.run))
                choice = {"index": 0, "delta": {}} | _finish(part)
                yield to_json(head | {"choices": [choice]} | _standing(part))
                if with_usage:
                    yield to_json(head | {"choices": [], "usage": await _usage(chat, message)})
    yield _DONE


def _finish(end: End) -> dict[str, Any]:
    return {"finish_reason": "length" if end.run.incomplete else "stop"}


def _standing(end: End) -> dict[str, Any]:
    return {"ampere": {"run": end.run.id, "status": end.run.status}}


async def _usage(chat: Chat, message: Record) -> dict[str, int]:
    used = Usage()
    for run in await chat.runs_of(message):
        replies = (r for r in await chat.engine.bus.stream(RUN + run.id) if r.is_a(ModelReplied))
        used = sum((r.expect(ModelReplied).usage for r in replies if r.payload), used)
    tokens = {"prompt_tokens": used.input_tokens, "completion_tokens": used.output_tokens}
    return tokens | {"total_tokens": sum(tokens.values())}
