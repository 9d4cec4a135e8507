"""Puts the protocols' routes together behind the guard."""

import importlib
import re
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse, Response
from starlette.routing import Match, Route

from ampere.errors import AmpereError, UsageError, needs_extra
from ampere.runtime.runtime import Runtime
from ampere.serving.access import Access, Authenticate
from ampere.serving.chats import Chats, Triggers
from ampere.serving.feedback import take_feedback
from ampere.serving.guard import Guard
from ampere.serving.http import Endpoint, Refuse, Visit, failure_for
from ampere.serving.metrics import operations
from ampere.serving.protocols import ai_sdk, openai
from ampere.serving.replies import Failure

Handler = Callable[[Visit], Awaitable[Response]]


def create_app(
    runtime: Runtime[Any],
    *,
    triggers: Triggers | None = None,
    authenticate: Authenticate | None = None,
    token: str | None = None,
    hosts: Sequence[str] = (),
    origins: Sequence[str] = (),
) -> Starlette:
    """An ASGI app, to serve or to mount at any path. The runtime must be open while it serves.

    It serves each agent that takes `UserMessage`, and each that `triggers` makes an event for.
    `authenticate` gives a request's `Caller`, or `None`. Whoever has `token` is an admin.
    `hosts` are the names that it answers to besides loopback's, and pages from `origins` may call.
    """
    chats = Chats(runtime, triggers)
    if not chats.names:
        raise UsageError("no agent takes UserMessage; give `triggers` for one with its own event")

    def route(method: str, path: str, handle: Handler, refuse: Refuse) -> Route:
        return Route(path, Endpoint(chats, handle, refuse), methods=[method])

    agent, card = "/agents/{agent:path}", "a2a/.well-known/agent-card.json"
    public = [route("GET", f"{agent}/{card}", _optional("a2a", "card"), _as_json_rpc)]
    routes = [
        route("GET", "/v1/models", openai.models, openai.refuse),
        route("GET", "/v1/models/{agent:path}", openai.models, openai.refuse),
        route("POST", "/v1/chat/completions", openai.complete, openai.refuse),
        route("POST", f"{agent}/ag-ui", _optional("ag-ui", "run"), _as_run_error),
        route("POST", f"{agent}/ai-sdk", ai_sdk.send, ai_sdk.refuse),
        route("GET", f"{agent}/ai-sdk/{{thread:path}}/stream", ai_sdk.resume, ai_sdk.refuse),
        route("POST", f"{agent}/feedback", take_feedback, openai.refuse),
        route("POST", f"{agent}/a2a", _optional("a2a", "call"), _as_json_rpc),
    ]
    app = guarded(runtime, Access(runtime, token, authenticate), hosts, origins, routes, public)
    app.state.agents = chats.names
    return app


def guarded(
    runtime: Runtime[Any],
    access: Access,
    hosts: Sequence[str],
    origins: Sequence[str] = (),
    routes: Sequence[Route] = (),
    public: Sequence[Route] = (),
) -> Starlette:
    """These routes, and those for health and metrics."""
    for name, given in ("hosts", hosts), ("origins", origins):
        if isinstance(given, str):
            raise UsageError(f"`{name}` is a list: {name}=[{given!r}]")
    origins = [origin.lower().removesuffix("/") for origin in origins]
    if wrong := [it for it in origins if not re.fullmatch(r"[a-z][\w+.-]*://[^/*\s]+", it)]:
        raise UsageError(f"name each origin in full, such as https://app.example, not {wrong[0]}")

    def refuse(visit: HTTPConnection, error: Exception) -> Response:
        """In the format of the protocol that the path is for."""
        meant = (it.app for it in (*routes, *public) if it.matches(visit.scope)[0] != Match.NONE)
        endpoint = next(meant, None)
        response = (endpoint.refuse if isinstance(endpoint, Endpoint) else openai.refuse)(
            failure_for(error)
        )
        response.headers.update(getattr(error, "headers", None) or {})
        return response

    health, metrics = operations(runtime)
    cors = {"allow_methods": ["GET", "POST"], "allow_headers": ["*"], "allow_credentials": True}
    cors["expose_headers"] = ["x-should-retry"]
    app = Starlette(
        routes=[*routes, *public, health, metrics],
        middleware=[
            *[Middleware(CORSMiddleware, origins, **cors)] * bool(origins),  # type: ignore[arg-type]
            Middleware(Guard, access, hosts, origins, [*public, health], refuse),
        ],
        exception_handlers=dict.fromkeys([AmpereError, HTTPException], refuse),
    )
    app.state.access = access
    return app


def _optional(extra: str, name: str) -> Handler:
    """Of a protocol whose SDK is an extra. It is imported now, so that no request waits for it."""

    async def missing(_: Visit) -> Response:
        raise HTTPException(501, needs_extra("this route needs", extra))

    try:
        module = importlib.import_module(f"ampere.serving.protocols.{extra.replace('-', '_')}")
    except ModuleNotFoundError:
        return missing
    handler: Handler = getattr(module, name)
    return handler


def _as_run_error(failure: Failure) -> Response:
    error = {"type": "RUN_ERROR", "message": failure.message, "code": failure.code}
    return JSONResponse(error, failure.status)


def _as_json_rpc(failure: Failure) -> Response:
    error = {"code": -32603 if failure.status >= 500 else -32600, "message": failure.message}
    return JSONResponse({"jsonrpc": "2.0", "id": None, "error": error}, failure.status)
