"""The route by which a chat's caller judges a reply."""

import asyncio
from typing import Any

from pydantic import BaseModel, ConfigDict, Field
from starlette.responses import JSONResponse, Response

from ampere.bus.encoding.record import RUN
from ampere.bus.storage.log import Log
from ampere.errors import NotFoundError
from ampere.serving.callers import require
from ampere.serving.http import Visit


class _Feedback(BaseModel):
    model_config = ConfigDict(extra="forbid")

    reply: str = Field(pattern=r"^[\w.-]{1,200}$")
    score: float
    comment: str = ""
    expected: Any = None


async def take_feedback(visit: Visit) -> Response:
    """After a hand-off, it is for the last run, which gave the answer."""
    chat = visit.chat()
    given = await visit.read(_Feedback)
    # Each protocol's id for a reply is that of its run, with something before or after.
    run = given.reply.removeprefix("chatcmpl-").partition("-")[0]
    message = await chat.message(await asyncio.to_thread(_first_cause, chat.engine.bus.log, run))
    runs = await chat.runs_of(message)
    if not runs or run not in {chat.run_of(message), *(each.id for each in runs)}:
        raise NotFoundError("this server has no such reply")
    spec = chat.engine.consumer(runs[-1].agent).spec
    if given.expected is not None and (
        spec.memory_mode == "shared" or "check_input" in spec.overridden
    ):
        require(chat.caller, "answer")  # it would reach other callers' prompts, or pass the guard
    await chat.runtime.feedback(
        runs[-1].id, given.score, given.comment, given.expected, by=chat.caller.name
    )
    return JSONResponse({})


def _first_cause(log: Log, run: str | None) -> str:
    cause = ""
    while run and (started := log.first(RUN + run)):
        trigger = log.get(cause := started.cause or "")
        run = trigger.run if trigger else None
    return cause
