"""AG-UI 1.0. A question is an interrupt, and a front end's tool is a call that is left pending."""

from collections.abc import AsyncGenerator, Iterator
from contextlib import suppress
from typing import Any

from ag_ui import core
from pydantic_core import to_jsonable_python
from starlette.responses import Response as HttpResponse

from ampere.bus.encoding.record import Record
from ampere.bus.events.attachment import Attachment
from ampere.bus.events.messages import ToolSchema
from ampere.errors import UsageError
from ampere.memory.history_import import from_base64
from ampere.propel.people.surfaces import Confirmation
from ampere.propel.phases import as_text
from ampere.serving.chats import Chat, Incoming
from ampere.serving.http import Visit, event_stream
from ampere.serving.questions import OpenQuestion, Response
from ampere.serving.replies import (
    Delta,
    End,
    Part,
    Reply,
    ToolCall,
    ToolResult,
    Void,
    Waiting,
    call_ids_around,
    failure_of,
)

_NO_PARAMETERS = {"type": "object", "properties": {}}


async def run(visit: Visit) -> HttpResponse:
    chat = visit.chat()
    given = await visit.read(core.RunAgentInput)
    asked = [index for index, it in enumerate(given.messages) if it.role == "user"]
    if not asked:
        raise UsageError("there is no message from the user")
    incoming, since = _incoming(given, given.messages[asked[-1]]), given.messages[asked[-1] + 1 :]
    results = {it.tool_call_id: it for it in given.messages if isinstance(it, core.ToolMessage)}
    if given.resume or any(it.role == "tool" for it in since):
        message = await chat.message(chat.id_of(incoming))
        await chat.answer(await _responses(chat, message, given.resume or [], results))
    else:
        if asked[:-1] and given.messages[asked[-1] - 1].role == "tool":  # perhaps never sent
            with suppress(UsageError):
                earlier = await chat.message(
                    chat.id_of(_incoming(given, given.messages[asked[-2]]))
                )
                await chat.answer(await _responses(chat, earlier, [], results))
        message = await chat.send(incoming)
    texts = {it.id: it.content for it in since if isinstance(it.content, str)}
    calls = [call.id for it in since for call in getattr(it, "tool_calls", None) or ()]
    reply = Reply(chat, message, held=lambda it: texts.get(it.id, ""), calls=calls, results=results)
    return event_stream(
        _Writer(given).events(reply),
        lambda failure: _json(core.RunErrorEvent(message=failure.message, code=failure.code)),
    )


def _incoming(given: core.RunAgentInput, message: Any) -> Incoming:
    text, files = _read(message.content)
    context = "".join(f"- {it.description}: {it.value}\n" for it in given.context or ())
    tools = [
        ToolSchema(it.name, it.description, it.parameters or _NO_PARAMETERS)
        for it in given.tools or ()
    ]
    context = context and f"Context from the app:\n{context}\n"
    return Incoming(given.thread_id, message.id, text, files, context, tools)


def _read(content: str | list[Any]) -> tuple[str, list[Attachment]]:
    if isinstance(content, str):
        return content, []
    sources = [part.source for part in content if not isinstance(part, core.TextPart)]
    if not all(isinstance(source, core.DataSource) for source in sources):
        raise UsageError("a file must be sent as data, not as an address")
    text = "\n".join(part.text for part in content if isinstance(part, core.TextPart))
    return text, [from_base64(source.value, source.mime_type) for source in sources]


async def _responses(
    chat: Chat,
    message: Record,
    resume: list[core.ResumeEntry],
    results: dict[str, core.ToolMessage],
) -> list[Response]:
    asked, responses = {it.id: it for it in await chat.open_questions(message)}, []
    for entry in resume:
        if (to := asked.pop(entry.interrupt_id, None)) is None:
            await chat.check_closed(entry.interrupt_id)
        else:
            responses.append(
                Response(to) if entry.status == "cancelled" else Response.of(to, entry.payload)
            )
    for to in (it for it in asked.values() if it.is_client_tool):
        if result := next(filter(None, map(results.get, call_ids_around(to))), None):
            text = _read(result.content)[0]
            responses.append(
                Response(to, None, result.error) if result.error else Response.of(to, text)
            )
    return responses


def _json(event: core.BaseEvent) -> bytes:
    return event.model_dump_json(by_alias=True).encode()


class _Writer:
    """It keeps the client's messages, since text is taken back by sending them all anew."""

    def __init__(self, given: core.RunAgentInput) -> None:
        self._ids: dict[str, Any] = {"thread_id": given.thread_id, "run_id": given.run_id}
        self._messages: dict[str, Any] = {it.id: it for it in given.messages}
        self._open: Delta | None = None

    async def events(self, reply: Reply) -> AsyncGenerator[bytes, None]:
        yield _json(core.RunStartedEvent(**self._ids))
        async for part in reply.parts():
            for event in self._events_of(part):
                yield _json(event)

    def _events_of(self, part: Part) -> Iterator[core.BaseEvent]:
        if self._open and not (isinstance(part, Delta) and part.id == self._open.id):
            yield from self._end_text(self._open)
        match part:
            case Delta():
                yield from self._text(part)
            case Void():
                self._messages.pop(part.id, None)
                yield core.MessagesSnapshotEvent(messages=list(self._messages.values()))
            case ToolCall(name, tool, arguments):
                function = core.FunctionCall(name=tool, arguments=arguments)
                calls = [core.ToolCall(id=name, function=function)]
                self._messages[name] = core.AssistantMessage(id=name, tool_calls=calls)
                yield core.ToolCallStartEvent(tool_call_id=name, tool_call_name=tool)
                yield core.ToolCallArgsEvent(tool_call_id=name, delta=arguments)
                yield core.ToolCallEndEvent(tool_call_id=name)
            case ToolResult(call, _, value):
                name, result = f"{call}-result", {"tool_call_id": call, "content": as_text(value)}
                self._messages[name] = core.ToolMessage(id=name, **result)  # type: ignore[arg-type]
                yield core.ToolCallResultEvent(message_id=name, **result)  # type: ignore[arg-type]
            case Waiting():
                yield core.CustomEvent(name="waiting", value=part.text)
            case End():
                yield self._ending(part)

    def _text(self, delta: Delta) -> Iterator[core.BaseEvent]:
        name, is_first, self._open = delta.id, self._open is None, delta
        if name not in self._messages:
            kind = core.ReasoningMessage if delta.is_reasoning else core.AssistantMessage
            self._messages[name] = kind(id=name, content="")
        self._messages[name].content = (self._messages[name].content or "") + delta.text
        if not delta.is_reasoning:
            if is_first:
                yield core.TextMessageStartEvent(message_id=name, role="assistant")
            yield core.TextMessageContentEvent(message_id=name, delta=delta.text)
            return
        if is_first:
            yield core.ReasoningStartEvent(message_id=name)
            yield core.ReasoningMessageStartEvent(message_id=name, role="reasoning")
        yield core.ReasoningMessageContentEvent(message_id=name, delta=delta.text)

    def _end_text(self, delta: Delta) -> Iterator[core.BaseEvent]:
        self._open = None
        if delta.is_reasoning:
            yield core.ReasoningMessageEndEvent(message_id=delta.id)
            yield core.ReasoningEndEvent(message_id=delta.id)
        else:
            yield core.TextMessageEndEvent(message_id=delta.id)

    def _ending(self, end: End) -> core.BaseEvent:
        if end.run.status == "cancelled":
            return core.RunFinishedEvent(**self._ids, outcome=core.RunFinishedCancelledOutcome())
        if failure := failure_of(end.run):
            return core.RunErrorEvent(message=failure.message, code=failure.code)
        if asked := [_interrupt(it, call) for it, call in end.questions if not it.is_client_tool]:
            interrupted = core.RunFinishedInterruptOutcome(interrupts=asked)
            return core.RunFinishedEvent(**self._ids, outcome=interrupted)
        pending = [call for _, call in end.questions if call]
        outcome = core.RunFinishedSuccessOutcome(pending_tool_call_ids=pending or None)
        result = None if isinstance(end.run.output, str) else to_jsonable_python(end.run.output)
        return core.RunFinishedEvent(**self._ids, outcome=outcome, result=result)


def _interrupt(asked: OpenQuestion, call: str | None) -> core.Interrupt:
    question = asked.question
    reason = "confirmation" if isinstance(question.surface, Confirmation) else "input_required"
    details = "" if call else getattr(question.surface, "details", "")
    return core.Interrupt(
        id=asked.id,
        reason="tool_call" if call else reason,
        message=f"{question.surface.title} {details}".strip(),
        tool_call_id=call,
        response_schema=asked.schema,
        expires_at=question.deadline.isoformat() if question.deadline else None,
        metadata={"surface": to_jsonable_python(question.surface)},
    )
