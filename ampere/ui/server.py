"""Serves the app inside a program that has other work to do."""

import asyncio
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext

import uvicorn
from starlette.routing import BaseRoute, Router, WebSocketRoute
from starlette.types import ASGIApp
from starlette.websockets import WebSocket

from ampere.bus.events.builtin import TextStreamed
from ampere.errors import UsageError
from ampere.runtime.runtime import Runtime
from ampere.ui.app import Page, create_app
from ampere.ui.guard import Guard, is_loopback

_LONGEST_MESSAGE_BYTES = 2**20


class _Server(uvicorn.Server):
    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        return nullcontext()  # they are the program's own


@asynccontextmanager
async def serve(
    runtime: Runtime,
    *,
    port: int = 8700,
    host: str = "127.0.0.1",
    pages: Sequence[Page] = (),
    routes: Sequence[BaseRoute] = (),
    token: str | None = None,
    hosts: Sequence[str] = (),
) -> AsyncIterator[str]:
    """Serve `create_app(...)` for the length of an `async with`, which gives its address."""
    if not (token or is_loopback(host)):
        raise UsageError(
            f"serving on {host} needs a token, since whoever connects can steer agents"
        )
    app = create_app(runtime, pages=pages, routes=routes, token=token, hosts=[host, *hosts])
    # A model call streams only if someone listens as it begins, and a page may open later.
    with runtime.subscribe(TextStreamed, forks=True, buffer=1):
        async with _serving(app, host, port) as address:
            try:
                yield f"http://{address}/"
            finally:
                app.state.site.closing = True


@asynccontextmanager
async def serve_socket(
    talk: Callable[[WebSocket], Awaitable[None]], *, port: int, origins: Sequence[str] = ()
) -> AsyncIterator[str]:
    """Serve a WebSocket alone, on loopback and any path. Pages from `origins` may connect."""
    if isinstance(origins, str):
        raise UsageError(f"`origins` is a list: origins=[{origins!r}]")
    app = Guard(Router([WebSocketRoute("/{path:path}", talk)]), None, (), origins)
    async with _serving(app, "127.0.0.1", port) as address:
        yield f"ws://{address}/"


@asynccontextmanager
async def _serving(app: ASGIApp, host: str, port: int) -> AsyncIterator[str]:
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
        serving = asyncio.create_task(server.serve([listener]))
        try:
            yield f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        finally:
            server.should_exit = True
            await serving


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (")[0]
        raise UsageError(f"cannot serve on {host}, port {port}: {cause}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener
