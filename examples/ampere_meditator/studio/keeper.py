"""The minds that the Studio has woken, and the routes that its page uses."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, Field, ValidationError
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import BaseRoute, Route, WebSocketRoute
from starlette.websockets import WebSocket

from ampere import Runtime, UsageError
from ampere.ui import Page, serve
from ampere_meditator.chronicle import Chronicle, lines
from ampere_meditator.meditator import Meditator
from ampere_meditator.member import Member
from ampere_meditator.recollection import Recollection
from ampere_meditator.sockets import converse
from ampere_meditator.studio.catalogue import catalogue, files_in

B = TypeVar("B", bound=BaseModel)

PAGE = Page("studio", "Studio", Path(__file__).parent / "static")

_LINES_SHOWN = 200


class _Waking(BaseModel):
    architecture: str
    name: str = Field("", max_length=200)
    origin: str = Field("", max_length=100_000)
    dry_run: bool = False


class _Whom(BaseModel):
    mind: str
    text: str = ""
    force: bool = False


@dataclass
class _Guest:
    """One waking. It is over once its `stay` is."""

    meditator: Meditator
    awake: asyncio.Event = field(default_factory=asyncio.Event)
    stay: asyncio.Task[None] = field(init=False)

    async def go_on(self) -> None:
        async with self.meditator:
            self.awake.set()
            await self.meditator.wait()


class Studio:
    """Each waking has a runtime of its own on the one log. `options` go to each `Meditator`."""

    def __init__(self, folder: Path, db: str, *, dry_run: bool, **options: Any) -> None:
        if not folder.is_dir():
            raise UsageError(f"there is no folder {folder}")
        self._folder = folder
        self._dry_run = dry_run
        self._options = {"db": db, **options}
        self._runtime: Runtime[Any] = Runtime(db, projections=[Chronicle()])
        self._guests: dict[str, tuple[_Guest, Member]] = {}

    @asynccontextmanager
    async def serving(self, port: int, token: str | None) -> AsyncIterator[str]:
        routes: list[BaseRoute] = [
            _route("GET", "architectures", self._architectures),
            _route("GET", "roster", self._roster),
            _route("GET", "journal", self._journal),
            _route("POST", "wake", self._wake),
            _route("POST", "say", self._say),
            _route("POST", "sleep", self._sleep),
            WebSocketRoute("/api/studio/socket", self._socket),
        ]
        server = serve(self._runtime, port=port, pages=[PAGE], routes=routes, token=token)
        async with self._runtime, server as url:
            try:
                yield url
            finally:
                for guest, _ in self._guests.values():
                    guest.meditator.put_to_sleep()
                stays = {guest.stay for guest, _ in self._guests.values()}
                await asyncio.gather(*stays, return_exceptions=True)

    async def _architectures(self, _: Request) -> object:
        found = await asyncio.to_thread(catalogue, self._folder, self._options)
        return {"architectures": found, "only_dry": self._dry_run}

    async def _roster(self, _: Request) -> object:
        return {"minds": [_standing(mind, *stay) for mind, stay in self._guests.items()]}

    async def _journal(self, request: Request) -> object:
        kept = Recollection(self._runtime, request.query_params.get("mind", ""))
        latest = kept.lines().order_by(lines.c.position.desc(), lines.c.number.desc())
        return {"lines": (await kept.rows(latest.limit(_LINES_SHOWN)))[::-1]}

    async def _wake(self, request: Request) -> object:
        asked = await _body(request, _Waking)
        files = await asyncio.to_thread(files_in, self._folder)
        if asked.architecture not in files:
            raise UsageError(f"the Studio has no architecture {asked.architecture[:100]}")
        guest = _Guest(
            Meditator(
                files[asked.architecture],
                name=asked.name.strip() or None,
                origin=asked.origin,
                dry_run=asked.dry_run or self._dry_run,
                ws_port="next",
                **self._options,
            )
        )
        guest.stay = asyncio.create_task(guest.go_on())
        waking = asyncio.create_task(guest.awake.wait())
        await asyncio.wait([guest.stay, waking], return_when=asyncio.FIRST_COMPLETED)
        waking.cancel()
        if not guest.awake.is_set():
            await guest.stay
        members = guest.meditator.members.values()
        self._guests |= {member.seat.mind: (guest, member) for member in members}
        return {"minds": [member.seat.mind for member in members]}

    async def _say(self, request: Request) -> object:
        asked = await _body(request, _Whom)
        await self._find(asked.mind)[1].say(asked.text)
        return {}

    async def _sleep(self, request: Request) -> object:
        asked = await _body(request, _Whom)
        guest, _ = self._find(asked.mind)
        guest.meditator.put_to_sleep()
        if asked.force:
            guest.meditator.stop()
        return {}

    async def _socket(self, socket: WebSocket) -> None:
        stay = self._guests.get(socket.query_params.get("mind", ""))
        await (converse(socket, stay[1], None) if stay else socket.close())

    def _find(self, mind: str) -> tuple[_Guest, Member]:
        if mind not in self._guests:
            raise UsageError(f"the Studio has not woken {mind[:100]}")
        return self._guests[mind]


def _standing(mind: str, guest: _Guest, member: Member) -> dict[str, Any]:
    stay, state = guest.stay, member.state
    error = None
    if stay.done():
        error = None if stay.cancelled() else stay.exception()
        state = "asleep" if state == "asleep" else "crashed"
    elif state == "asleep" and all(m.state == state for m in guest.meditator.members.values()):
        state = "sleeping"  # until its home is free for another waking
    return {
        "mind": mind,
        "state": state,
        "energy": member.purse.energy,
        "spent": member.purse.spent,
        "address": None if stay.done() else guest.meditator.addresses.get(member.name),
        "error": error and str(error),
    }


def _route(method: str, name: str, handler: Callable[[Request], Awaitable[object]]) -> Route:
    async def endpoint(request: Request) -> JSONResponse:
        return JSONResponse(await handler(request))

    return Route(f"/api/studio/{name}", endpoint, methods=[method])


async def _body(request: Request, shape: type[B]) -> B:
    try:
        return shape.model_validate_json(await request.body())
    except ValidationError as error:
        fault = error.errors()[0]
        raise UsageError(": ".join([*map(str, fault["loc"]), fault["msg"]])) from None
