"""What the API's handlers are given, and the conventions of its routes."""

import asyncio
from collections.abc import Awaitable, Mapping
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field
from pydantic_core import to_json
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from ampere.runtime.engine import Engine
from ampere.runtime.runtime import Runtime, engine_of
from ampere.ui.json_routes import JsonRoutes

Position = Annotated[int, Field(ge=0, lt=2**62)]
Count = Annotated[int, Field(ge=1, le=1000)]
Words = Annotated[str, Field(max_length=500)]


@dataclass
class Site:
    runtime: Runtime
    pages: dict[str, str]  # the apps' own, with their titles
    closing: bool = False

    @property
    def engine(self) -> Engine:
        return engine_of(self.runtime)


class ApiRoutes(JsonRoutes):
    unknown_fields = "forbid"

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

    def provided(self, request: Request) -> Mapping[type, object]:
        return {**super().provided(request), Site: request.app.state.site}
