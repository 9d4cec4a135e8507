"""Routes that take checked arguments and reply in JSON, for the UI and for apps."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from functools import cached_property
from typing import Any, Literal, get_type_hints

from pydantic import BaseModel, ConfigDict, ValidationError, create_model
from pydantic_core import from_json, to_json
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from ampere.errors import (
    AmpereError,
    FormError,
    LimitError,
    NotFoundError,
    StorageError,
    UsageError,
    describe,
)

Handler = Callable[..., Awaitable[object]]

_MOST_FAULTS = 5


class JsonRoutes:
    """Turns async functions into routes. Subclass it to follow another API's conventions.

    A function's parameters are the fields of the path, and of the query or a POST's body. Instead,
    one parameter may be a pydantic model that holds them all. One of type `Request` gets that.
    """

    error_key = "error"
    """The key under which an error's reply has its message."""

    bad_json = "Invalid JSON"
    """How the message about a body that is not JSON begins."""

    statuses: Mapping[type[AmpereError], int] = {
        NotFoundError: 404,
        LimitError: 413,
        StorageError: 503,
        AmpereError: 400,
    }
    """The HTTP status for each kind of error. The first that matches is used."""

    _unknown_fields: Literal["ignore", "forbid"] = "ignore"  # a model decides for itself

    def get(self, path: str, handler: Handler) -> Route:
        """A route that calls `handler` with the fields of the path and the query."""
        return self._route("GET", path, handler)

    def post(self, path: str, handler: Handler) -> Route:
        """A route that calls `handler` with the fields of the path and the JSON body."""
        return self._route("POST", path, handler)

    async def body(self, request: Request) -> str | bytes:
        """The JSON text of a POST."""
        return await request.body()

    def _provided(self, request: Request) -> Mapping[type, object]:
        """What a parameter of each of these types is given."""
        return {Request: request}

    async def run(self, work: Awaitable[object]) -> object:
        """Surrounds the reading of a request and the call of its function."""
        return await work

    def error_reply(self, request: Request, error: Exception) -> Response:
        """The reply to an `AmpereError` or an `HTTPException`. It also serves as a handler."""
        if isinstance(error, HTTPException):
            return JSONResponse({self.error_key: error.detail}, error.status_code, error.headers)
        status = next(code for kind, code in self.statuses.items() if isinstance(error, kind))
        fields = {"fields": error.fields} if isinstance(error, FormError) else {}
        return JSONResponse({self.error_key: describe(error), **fields}, status)

    def _route(self, method: str, path: str, handler: Handler) -> Route:
        signature: _Signature | None = None

        async def call(request: Request) -> object:
            nonlocal signature
            provided = self._provided(request)
            signature = signature or _Signature(handler, provided, self._unknown_fields)
            fields = await self._fields(request, signature) if signature.reads_input else {}
            return await self._invoke(request, handler, signature.arguments(fields, provided))

        async def endpoint(request: Request) -> Response:
            try:
                result = await self.run(call(request))
            except (AmpereError, HTTPException) as error:
                return self.error_reply(request, error)
            if isinstance(result, Response):
                return result
            return Response(to_json(result), media_type="application/json")

        return Route(path, endpoint, methods=[method])

    async def _invoke(
        self, request: Request, handler: Handler, arguments: dict[str, Any]
    ) -> object:
        return await handler(**arguments)

    async def _fields(self, request: Request, signature: "_Signature") -> dict[str, Any]:
        if request.method != "POST":
            query, lists = request.query_params, signature.lists
            given = {n: query.getlist(n) if n in lists else query[n] for n in query if query[n]}
            return given | request.path_params
        try:
            body = from_json(await self.body(request) or "{}", allow_inf_nan=False)
        except ValueError as error:
            raise UsageError(f"{self.bad_json}: {error}") from None
        if not isinstance(body, dict):
            raise UsageError("the body must be a JSON object (a dictionary)")
        return body | request.path_params


class _Signature:
    def __init__(self, handler: Handler, provided: Mapping[type, object], unknown: Any) -> None:
        hints = get_type_hints(handler, include_extras=True)
        parameters = inspect.signature(handler).parameters
        self._provided = {n: hints[n] for n in parameters if any(hints[n] is t for t in provided)}
        own: dict[str, Any] = {
            name: (hints[name], ... if each.default is each.empty else each.default)
            for name, each in parameters.items()
            if name not in self._provided
        }
        self.reads_input = bool(own) or unknown == "forbid"
        self._whole = next((name for name in own if _is_model(hints[name]) and len(own) == 1), None)
        self._model: type[BaseModel] = (
            hints[self._whole]
            if self._whole
            else create_model(handler.__name__, __config__=ConfigDict(extra=unknown), **own)
        )

    @cached_property
    def lists(self) -> set[str]:
        """The fields that a query may repeat."""
        return {name for name, field in self._model.model_fields.items() if field.default == ()}

    def arguments(self, fields: dict[str, Any], provided: Mapping[type, object]) -> dict[str, Any]:
        try:
            checked = self._model.model_validate(fields)
        except ValidationError as error:
            raise UsageError(_faults(error)) from None
        named = {name: provided[kind] for name, kind in self._provided.items()}
        if self._whole:
            return named | {self._whole: checked}
        return named | {name: getattr(checked, name) for name in checked.model_fields_set}


def _is_model(kind: object) -> bool:
    return isinstance(kind, type) and issubclass(kind, BaseModel)


def _faults(error: ValidationError) -> str:
    named = (
        (".".join(map(str, fault["loc"]))[:200], fault["msg"].removeprefix("Value error, "))
        for fault in error.errors(include_input=False)[:_MOST_FAULTS]
    )
    return "; ".join(": ".join(filter(None, fault)) for fault in named)
