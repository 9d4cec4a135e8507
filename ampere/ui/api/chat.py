"""The Chat page: a caller's messages, and each reply as it is written."""

import asyncio
from collections.abc import AsyncGenerator
from types import SimpleNamespace
from typing import Any

from pydantic_core import to_json

from ampere.bus.encoding.record import RUN, Record
from ampere.bus.events.builtin import RunWaiting
from ampere.propel.phases import as_text
from ampere.serving.callers import Caller
from ampere.serving.chats import Chat, Incoming
from ampere.serving.http import event_stream
from ampere.serving.replies import Delta, End, Reply, Void, failure_of
from ampere.ui.api.site import Count, Position, Site
from ampere.ui.markdown import tokens_of

_PAUSE_SECONDS = 0.04  # since a text is rendered whole each time


async def messages(
    site: Site,
    caller: Caller,
    agent: str,
    thread: str | None = None,
    before: Position = 2**62 - 1,
    limit: Count = 20,
) -> object:
    with Chat(site.chats, caller, agent) as chat:
        found = await chat.messages(thread, limit + 1, before)
        next_run = SimpleNamespace(id="", agent=chat.agent, status="running", fork_of=None)
        return {
            "messages": [_shown(chat, it) for it in found[:limit]],
            "more": len(found) > limit,
            "unattended": bool(await site.engine.unattended([next_run])),
        }


async def send(site: Site, caller: Caller, agent: str, thread: str, id: str, text: str) -> object:
    with Chat(site.chats, caller, agent) as chat:
        return _shown(chat, await chat.send(Incoming(thread, id, text)))


def _shown(chat: Chat, message: Record) -> dict[str, Any]:
    data = message.data or {}
    return {
        "id": message.id,
        "thread": chat.thread_of(message.key),
        "text": as_text(data.get("text", data)),
        "run": chat.run_of(message),
        "position": message.position,
        "time": message.time,
    }


async def reply(site: Site, caller: Caller, agent: str, message: str) -> object:
    with Chat(site.chats, caller, agent) as chat:
        found = await chat.message(message)

    async def parts() -> AsyncGenerator[bytes, None]:
        texts: dict[str, str] = {}
        with Chat(site.chats, caller, agent) as chat:
            async for part in Reply(chat, found, patient=False).parts():
                shown: dict[str, Any] = {"type": type(part).__name__}
                if isinstance(part, End):
                    yield to_json(
                        shown | _ending(part, caller) | {"position": await _last_wait(chat, part)}
                    )
                elif isinstance(part, Delta):
                    texts[part.id] = texts.get(part.id, "") + part.text
                    shown["markdown"] = await asyncio.to_thread(tokens_of, texts[part.id])
                    yield to_json(shown | {"id": part.id, "is_reasoning": part.is_reasoning})
                    await asyncio.sleep(_PAUSE_SECONDS)
                else:
                    if isinstance(part, Void):
                        texts.pop(part.id, None)
                    yield to_json(shown | part._asdict())

    return event_stream(parts(), lambda it: to_json({"type": "Error", "text": it.message}))


async def _last_wait(chat: Chat, end: End) -> int:
    """The position after which the page listens for the run to go on."""
    own = await chat.engine.bus.stream(RUN + end.run.id) if end.run.status == "waiting" else ()
    return max((record.position for record in own if record.is_a(RunWaiting)), default=0)


def _ending(end: End, caller: Caller) -> dict[str, Any]:
    run, failure, reads = end.run, failure_of(end.run), caller.has("read")
    return {
        "run": run.id,
        "status": run.status,
        "reason": failure and (run.reason if reads else failure.message),
        "questions": run.questions if reads else [it.question for it, _ in end.questions],
    }
