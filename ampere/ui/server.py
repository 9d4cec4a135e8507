"""Serves the UI inside a program that has other work to do."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager

from starlette.routing import BaseRoute, Router, WebSocketRoute
from starlette.websockets import WebSocket

from ampere.bus.events.builtin import TextStreamed
from ampere.errors import UsageError
from ampere.runtime.runtime import Runtime
from ampere.serving.access import Access, Authenticate
from ampere.serving.chats import Triggers
from ampere.serving.guard import Guard
from ampere.serving.server import check_exposure, serving
from ampere.ui.app import Page, create_app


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
    authenticate: Authenticate | None = None,
    triggers: Triggers | None = None,
) -> AsyncIterator[str]:
    """Serve `create_app(...)` for the length of an `async with`, which gives its address."""
    check_exposure(host, Access(runtime, token, authenticate))
    app = create_app(
        runtime,
        pages=pages,
        routes=routes,
        token=token,
        hosts=[host, *hosts],
        authenticate=authenticate,
        triggers=triggers,
    )
    # A model call streams only if someone listens as it begins, and a page may open later.
    with runtime.subscribe(TextStreamed, forks=True, buffer=1):
        async with serving(app, host, port) as address:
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
    app = Guard(Router([WebSocketRoute("/{path:path}", talk)]), Access(), origins=origins)
    async with serving(app, "127.0.0.1", port) as address:
        yield f"ws://{address}/"
