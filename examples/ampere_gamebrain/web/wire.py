"""Requests to checked values, and results and refusals to the contract's JSON."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, Field, ValidationError
from pydantic_core import from_json, to_json
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from ampere import AmpereError, LimitError, StorageError
from ampere_gamebrain.contract import check_size, faults

T = TypeVar("T")
Model = TypeVar("Model", bound=BaseModel)

Cursor = Annotated[int, Field(ge=0, le=2**53)]

_STATUSES = {LimitError: 413, StorageError: 503}


class Refusal(Exception):
    def __init__(self, status: int, detail: str) -> None:
        super().__init__(detail)
        self.status = status


def route(method: str, path: str, handler: Callable[[Request], Awaitable[object]]) -> Route:
    async def endpoint(request: Request) -> Response:
        try:
            return Response(to_json(await handler(request)), media_type="application/json")
        except Refusal as error:
            return JSONResponse({"detail": str(error)}, error.status)
        except AmpereError as error:
            return JSONResponse({"detail": str(error)}, _STATUSES.get(type(error), 422))
        except (ClientDisconnect, asyncio.CancelledError):
            return JSONResponse({"detail": "the brain is stopping"}, 503)

    return Route(path, endpoint, methods=[method])


async def read(request: Request, kind: type[Model]) -> Model:
    """From a GET's query, or else the body. Thinker sends names in the game's own code page."""
    try:
        if request.method != "POST":
            return kind.model_validate({k: v for k, v in request.query_params.items() if v})
        check_size(body := await request.body())
        text = body.decode("utf-8-sig", "replace")
        return kind.model_validate(from_json(text or "{}", allow_inf_nan=False))
    except ValidationError as error:
        raise Refusal(422, faults(error)) from None
    except ValueError as error:
        raise Refusal(422, f"the body is not JSON: {error}") from None


async def while_connected(request: Request, work: Coroutine[Any, Any, T]) -> T:
    """Cancels the work if the caller hangs up. The body must have been read."""
    working, leaving = asyncio.create_task(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
    finally:
        leaving.cancel()
        if working.cancel():
            await asyncio.wait([working])
    if working.cancelled():
        raise ClientDisconnect
    return working.result()
