"""Where the contract's HTTP differs from the UI's."""

import asyncio
from collections.abc import Awaitable, Coroutine
from datetime import UTC, datetime
from typing import Annotated, Any, TypeVar

from pydantic import Field
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request

from ampere import AmpereError, LimitError, StorageError
from ampere.ui import JsonRoutes
from ampere_gamebrain.contract import check_size

T = TypeVar("T")

Cursor = Annotated[int, Field(ge=0, le=2**53)]


class _ContractRoutes(JsonRoutes):
    error_key = "detail"
    bad_json = "the body is not JSON"
    statuses = {LimitError: 413, StorageError: 503, AmpereError: 422}

    async def body(self, request: Request) -> str:
        """Thinker sends names in the game's own code page."""
        request.state.arrived = datetime.now(UTC)  # a decision's time runs from here
        check_size(body := await request.body())
        return body.decode("utf-8-sig", "replace")

    async def run(self, work: Awaitable[object]) -> object:
        try:
            return await work
        except (ClientDisconnect, asyncio.CancelledError):
            raise HTTPException(503, "the brain is stopping") from None


contract = _ContractRoutes()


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
