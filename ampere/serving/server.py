"""Serves an app inside a program that has other work to do."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext

import uvicorn
from starlette.types import ASGIApp

from ampere.errors import UsageError
from ampere.serving.access import Access
from ampere.serving.guard import is_loopback

_LONGEST_MESSAGE_BYTES = 2**20


class _Server(uvicorn.Server):
    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        return nullcontext()  # they are the program's own


def check_exposure(host: str, access: Access) -> None:
    if not (is_loopback(host) or access.is_protected):
        raise UsageError(
            f"serving on {host} needs a token, since whoever connects can steer agents"
        )


@asynccontextmanager
async def serving(app: ASGIApp, host: str, port: int) -> AsyncIterator[str]:
    """Gives the host and port."""
    config = uvicorn.Config(
        app,
        lifespan="off",
        log_config=None,
        access_log=False,  # it would hold the token
        reset_contextvars=True,
        timeout_graceful_shutdown=2,
        ws_max_size=_LONGEST_MESSAGE_BYTES,
    )
    server = _Server(config)
    with listen(host, port) as listener:
        port = listener.getsockname()[1]
        task = asyncio.create_task(server.serve([listener]))
        try:
            yield f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        finally:
            server.should_exit = True
            await task


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (")[0]
        raise UsageError(f"cannot serve on {host}, port {port}: {cause}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener
