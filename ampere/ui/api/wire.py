"""Requests to checked arguments, and results and errors to JSON."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    JsonValue,
    TypeAdapter,
    ValidationError,
    create_model,
)
from pydantic_core import to_json
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from ampere.errors import LimitError, NotFoundError, StorageError, UsageError, describe
from ampere.runtime.engine import Engine
from ampere.runtime.runtime import Runtime

Position = Annotated[int, Field(ge=0, lt=2**62)]
Count = Annotated[int, Field(ge=1, le=1000)]
Words = Annotated[str, Field(max_length=500)]

Handler = Callable[..., Awaitable[object]]

_STATUSES = {NotFoundError: 404, LimitError: 413, StorageError: 503}
_BODY = TypeAdapter(dict[str, JsonValue], config=ConfigDict(allow_inf_nan=False, defer_build=True))


@dataclass
class Site:
    """What every handler is given first."""

    runtime: Runtime
    pages: dict[str, str]  # the apps' own, with their titles
    closing: bool = False

    @property
    def engine(self) -> Engine:
        return self.runtime._engine


def get(path: str, handler: Handler) -> Route:
    """The handler's parameters are those of the path and the query, after the site."""

    async def endpoint(request: Request) -> Response:
        query, fields = request.query_params, _arguments_of(handler).model_fields
        lists = {name for name, field in fields.items() if field.default == ()}
        given = {n: query.getlist(n) if n in lists else query[n] for n in query if query[n]}
        if "after" in fields and (resumed := request.headers.get("last-event-id")):
            given["after"] = resumed  # as a browser sends on reconnecting to a stream
        return await _call(handler, request, given)

    return Route(path, endpoint)


def post(path: str, handler: Handler) -> Route:
    """The handler's parameters are those of the path and the fields of a JSON body."""

    async def endpoint(request: Request) -> Response:
        # No other site can make a browser send this type without asking first.
        if request.headers.get("content-type", "").partition(";")[0].strip() != "application/json":
            raise HTTPException(415, "send the body as application/json")
        body = await request.body() or b"{}"
        return await _call(handler, request, _checked(_BODY.validate_json, body))

    return Route(path, endpoint, methods=["POST"])


@cache
def _arguments_of(handler: Handler) -> type[BaseModel]:
    _, *parameters = inspect.signature(handler).parameters.values()
    fields: dict[str, Any] = {
        p.name: (p.annotation, ... if p.default is p.empty else p.default) for p in parameters
    }
    return create_model(handler.__name__, __config__=ConfigDict(extra="forbid"), **fields)


def _checked(validate: Callable[[Any], Any], given: object) -> Any:
    try:
        return validate(given)
    except ValidationError as error:
        raise UsageError(describe(error)) from None


async def _call(handler: Handler, request: Request, given: dict[str, Any]) -> Response:
    arguments = _checked(_arguments_of(handler).model_validate, given | request.path_params)
    named = {name: getattr(arguments, name) for name in arguments.model_fields_set}
    result = await handler(request.app.state.site, **named)
    if isinstance(result, Response):
        return result
    return Response(await asyncio.to_thread(to_json, result), media_type="application/json")


def refusal(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return JSONResponse({"error": error.detail}, error.status_code, error.headers)
    status = next((code for kind, code in _STATUSES.items() if isinstance(error, kind)), 400)
    return JSONResponse({"error": describe(error)}, status)
