"""What the protocols' routes have in common: reading a body, streaming, and refusing."""

import logging
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import ExitStack, aclosing
from functools import partial
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from sse_starlette import EventSourceResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from ampere.declarations import faults
from ampere.errors import AmpereError, LimitError, NotFoundError, StorageError, UsageError, describe
from ampere.runtime.runtime import is_open, options_of
from ampere.serving.callers import caller_of
from ampere.serving.chats import Chat, Chats
from ampere.serving.replies import Failure

logger = logging.getLogger("ampere")

M = TypeVar("M", bound=BaseModel)
Refuse = Callable[[Failure], Response]

_CODES = {401: "unauthorized", 403: "forbidden", 404: "not_found", 413: "too_large"}
_UNAVAILABLE = Failure("unavailable", "The server cannot answer now. Send the request again.", 503)
_MOST_FAULTS = 3


class Visit:
    """One request to a protocol's route."""

    def __init__(self, request: Request, chats: Chats, stack: ExitStack) -> None:
        self.request = request
        self.chats = chats
        self._stack = stack

    def chat(self, agent: str | None = None) -> Chat:
        name = self.request.path_params["agent"] if agent is None else agent
        is_revoked = partial(self.request.app.state.access.is_revoked, self.request)
        chat = Chat(self.chats, caller_of(self.request), name, is_revoked)
        return self._stack.enter_context(chat)

    async def body(self) -> bytes:
        request, most = self.request, options_of(self.chats.runtime).limits.event_bytes
        # No other site can make a browser send this type without asking first.
        if request.headers.get("content-type", "").partition(";")[0].strip() != "application/json":
            raise HTTPException(415, "send the body as application/json")
        too_large = LimitError(f"the request is over {most:,} bytes (Limits.event_bytes)")
        declared, body = request.headers.get("content-length", ""), bytearray()
        if declared.isdecimal() and int(declared) > most:
            raise too_large
        async for piece in request.stream():
            body += piece
            if len(body) > most:
                raise too_large
        return bytes(body)

    async def read(self, model: type[M]) -> M:
        return model.model_validate_json(await self.body())


class Endpoint:
    """An ASGI app, so that a chat's subscriptions end with the response, however that ends."""

    def __init__(
        self, chats: Chats, handle: Callable[[Visit], Awaitable[Response]], refuse: Refuse
    ) -> None:
        self.refuse = refuse
        self._chats = chats
        self._handle = handle

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with ExitStack() as stack:
            try:
                if not is_open(self._chats.runtime):
                    raise StorageError("the runtime is not open")
                response = await self._handle(Visit(Request(scope, receive), self._chats, stack))
            except ClientDisconnect:
                return
            except Exception as error:
                response = self.refuse(failure_for(error))
            await response(scope, receive, send)


def failure_for(error: Exception) -> Failure:
    """A caller learns what is wrong with their request, and nothing about the server."""
    match error:
        case HTTPException(status_code=status, detail=message):
            pass
        case ValidationError():
            status, message = 400, "; ".join(list(faults(error))[:_MOST_FAULTS])[:1000]
        case UsageError() | LimitError():
            status = 404 if isinstance(error, NotFoundError) else 400
            status, message = 413 if isinstance(error, LimitError) else status, describe(error)
        case _:
            is_ours = isinstance(error, AmpereError)
            logger.warning("a request failed: %s", describe(error), exc_info=not is_ours)
            return _UNAVAILABLE if is_ours else Failure("failed", "The server failed.", 500)
    return Failure(_CODES.get(status, "invalid_request"), message, status)


def event_stream(
    events: AsyncGenerator[bytes, None], on_failure: Callable[[Failure], bytes], **options: Any
) -> Response:
    """`events` are pulled as the client reads, so a slow one holds up nothing but itself."""

    async def lines() -> AsyncGenerator[bytes, None]:
        try:
            async with aclosing(events):
                async for data in events:
                    yield b"data: %s\n\n" % data
        except Exception as error:
            yield b"data: %s\n\n" % on_failure(failure_for(error))

    return EventSourceResponse(lines(), sep="\n", **options)
