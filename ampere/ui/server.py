"""Serves the app inside a program that has other work to do."""

import asyncio
import socket
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext

import uvicorn
from starlette.routing import BaseRoute

from ampere.bus.builtin import TextStreamed
from ampere.errors import UsageError
from ampere.runtime.runtime import Runtime
from ampere.ui.app import Page, create_app
from ampere.ui.guard import is_loopback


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
    config = uvicorn.Config(
        app,
        lifespan="off",
        log_config=None,
        access_log=False,  # it would hold the token
        reset_contextvars=True,
        timeout_graceful_shutdown=2,
    )
    server = _Server(config)
    # A model call streams only if someone listens as it begins, and a page may open later.
    with _listen(host, port) as listener, runtime.subscribe(TextStreamed, forks=True, buffer=1):
        port = listener.getsockname()[1]
        serving = asyncio.create_task(server.serve([listener]))
        try:
            yield f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"
        finally:
            server.should_exit = app.state.site.closing = True
            await serving


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (")[0]
        raise UsageError(f"cannot serve on {host}, port {port}: {cause}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener
