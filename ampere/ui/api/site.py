"""What the API's handlers are given, and the conventions of its routes."""

import asyncio
import inspect
import secrets
from collections.abc import Awaitable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import Field
from pydantic_core import to_json
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from ampere.runtime.engine import Engine
from ampere.runtime.runtime import Runtime, engine_of
from ampere.runtime.tokens import Scope
from ampere.serving.access import Access
from ampere.serving.callers import OWNER, Caller, caller_of, require
from ampere.serving.chats import Chats
from ampere.ui.api.tenancy import limited_to
from ampere.ui.json_routes import Handler, JsonRoutes

Position = Annotated[int, Field(ge=0, lt=2**62)]
Count = Annotated[int, Field(ge=1, le=1000)]
Words = Annotated[str, Field(max_length=500)]


@dataclass
class Site:
    runtime: Runtime
    pages: dict[str, str]  # the apps' own, with their titles
    chats: Chats
    access: Access
    closing: bool = False
    instance: str = field(default_factory=lambda: secrets.token_hex(8))  # new at each start

    @property
    def engine(self) -> Engine:
        return engine_of(self.runtime)


def name_of(caller: Caller, claimed: str | None) -> str | None:
    """Only the server's own token, which has no name, may say who it acts for."""
    return claimed if caller is OWNER else caller.name


class ApiRoutes(JsonRoutes):
    """Routes for callers with any of these scopes.

    Unless they span `all_tenants`, a caller with a tenant may use them, for that tenant alone.
    """

    _unknown_fields = "forbid"

    def __init__(self, *scopes: Scope, all_tenants: bool = False) -> None:
        self._scopes = scopes
        self._all_tenants = all_tenants

    async def body(self, request: Request) -> bytes:
        # No other site can make a browser send this type without asking first.
        if request.headers.get("content-type", "").partition(";")[0].strip() != "application/json":
            raise HTTPException(415, "send the body as application/json")
        return await request.body()

    async def run(self, work: Awaitable[object]) -> object:
        """A trace may take megabytes, so it is encoded off the event loop."""
        if isinstance(result := await work, Response):
            return result
        return Response(await asyncio.to_thread(to_json, result), media_type="application/json")

    def _provided(self, request: Request) -> Mapping[type, object]:
        caller = caller_of(request)
        scope = next(filter(caller.has, self._scopes), self._scopes[0])
        require(caller, scope, all_tenants=self._all_tenants)
        return {**super()._provided(request), Site: request.app.state.site, Caller: caller}

    async def _invoke(
        self, request: Request, handler: Handler, arguments: dict[str, Any]
    ) -> object:
        if tenant := caller_of(request).tenant:
            arguments = await limited_to(tenant, request.app.state.site.engine, arguments)
            if "tenant" in inspect.signature(handler).parameters:
                arguments["tenant"] = tenant
        return await handler(**arguments)
