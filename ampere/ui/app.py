"""Puts the shell, the API and the apps' pages together behind the guard."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.responses import FileResponse
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from ampere.errors import AmpereError, UsageError
from ampere.runtime.runtime import Runtime, options_of
from ampere.serving.access import Access, Authenticate
from ampere.serving.chats import Chats, Triggers
from ampere.serving.guard import Guard
from ampere.serving.metrics import operations
from ampere.ui import api
from ampere.ui.api.site import Site
from ampere.ui.json_routes import JsonRoutes

_STATIC = Path(__file__).parent / "static"
# Apps were free to give a page these names, and such a page takes the place of ours.
_OWN_PAGES = {script.stem for script in (_STATIC / "views").glob("*.js")} - {"chat", "evals"}


@dataclass(frozen=True)
class Page:
    """A page of the shell, at `#/name`. All of `folder` is served, and its `page.js` draws it."""

    name: str
    title: str
    folder: str | PathLike[str]

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[a-z][a-z0-9-]*", self.name) or self.name in _OWN_PAGES:
            taken = ", ".join(sorted(_OWN_PAGES))
            raise UsageError(f"a page's name is a lower-case word, and none of {taken}")
        if not Path(self.folder, "page.js").is_file():
            raise UsageError(f"the page {self.name} needs {Path(self.folder, 'page.js')}")


def create_app(
    runtime: Runtime,
    *,
    pages: Sequence[Page] = (),
    routes: Sequence[BaseRoute] = (),
    token: str | None = None,
    hosts: Sequence[str] = (),
    authenticate: Authenticate | None = None,
    triggers: Triggers | None = None,
) -> Starlette:
    """An ASGI app, to serve or to mount at any path. The runtime must be open while it serves.

    `routes` are your own, behind the same guard. A visitor from another machine needs `token`,
    and `hosts` are the names that it answers to besides loopback's. `authenticate` and
    `triggers` are as for `ampere.serving.create_app`.
    """
    if isinstance(hosts, str):
        raise UsageError(f"`hosts` is a list: hosts=[{hosts!r}]")
    access = Access(runtime, token, authenticate, cookies=True)
    health, metrics = operations(runtime)
    app = Starlette(
        routes=[
            *routes,
            Route("/", lambda _: FileResponse(_STATIC / "index.html")),
            health,
            metrics,
            Mount("/api", routes=api.ROUTES),
            Mount("/static", StaticFiles(directory=_STATIC)),
            *(Mount(f"/pages/{page.name}", StaticFiles(directory=page.folder)) for page in pages),
        ],
        middleware=[Middleware(Guard, access, hosts, public=[health], unscoped=routes)],
        exception_handlers=dict.fromkeys([AmpereError, HTTPException], JsonRoutes().error_reply),
        max_body_size=options_of(runtime).limits.event_bytes,
    )
    titles = {page.name: page.title for page in pages}
    app.state.site = Site(runtime, titles, Chats(runtime, triggers), access)
    return app
