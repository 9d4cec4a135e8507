"""The minds that the Studio has woken, and the routes that its page uses."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field
from starlette.routing import BaseRoute, WebSocketRoute
from starlette.websockets import WebSocket

from ampere import Runtime, UsageError
from ampere.ui import JsonRoutes, Page, serve
from ampere_meditator.chronicle import Chronicle, lines
from ampere_meditator.meditator import Meditator
from ampere_meditator.member import Member
from ampere_meditator.recollection import Recollection
from ampere_meditator.sockets import converse
from ampere_meditator.studio.catalogue import catalogue, files_in

PAGE = Page("studio", "Studio", Path(__file__).parent / "static")

_ROUTES = JsonRoutes()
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
class _Session:
    """One waking. It is over once its `task` is."""

    meditator: Meditator
    awake: asyncio.Event = field(default_factory=asyncio.Event)
    task: asyncio.Task[None] = field(init=False)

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
        self._sessions: dict[str, tuple[_Session, Member]] = {}

    @asynccontextmanager
    async def serving(self, port: int, token: str | None) -> AsyncIterator[str]:
        routes: list[BaseRoute] = [
            _ROUTES.get("/api/studio/architectures", self._architectures),
            _ROUTES.get("/api/studio/roster", self._roster),
            _ROUTES.get("/api/studio/journal", self._journal),
            _ROUTES.post("/api/studio/wake", self._wake),
            _ROUTES.post("/api/studio/say", self._say),
            _ROUTES.post("/api/studio/sleep", self._sleep),
            WebSocketRoute("/api/studio/socket", self._socket),
        ]
        server = serve(self._runtime, port=port, pages=[PAGE], routes=routes, token=token)
        async with self._runtime, server as url:
            try:
                yield url
            finally:
                for session, _ in self._sessions.values():
                    session.meditator.put_to_sleep()
                tasks = {session.task for session, _ in self._sessions.values()}
                await asyncio.gather(*tasks, return_exceptions=True)

    async def _architectures(self) -> object:
        found = await asyncio.to_thread(catalogue, self._folder, self._options)
        return {"architectures": found, "only_dry": self._dry_run}

    async def _roster(self) -> object:
        return {"minds": [_standing(mind, *pair) for mind, pair in self._sessions.items()]}

    async def _journal(self, mind: str = "") -> object:
        kept = Recollection(self._runtime, mind)
        latest = kept.lines().order_by(lines.c.position.desc(), lines.c.number.desc())
        return {"lines": (await kept.rows(latest.limit(_LINES_SHOWN)))[::-1]}

    async def _wake(self, asked: _Waking) -> object:
        files = await asyncio.to_thread(files_in, self._folder)
        if asked.architecture not in files:
            raise UsageError(f"the Studio has no architecture {asked.architecture[:100]}")
        session = _Session(
            Meditator(
                files[asked.architecture],
                name=asked.name.strip() or None,
                origin=asked.origin,
                dry_run=asked.dry_run or self._dry_run,
                ws_port="next",
                **self._options,
            )
        )
        session.task = asyncio.create_task(session.go_on())
        waking = asyncio.create_task(session.awake.wait())
        await asyncio.wait([session.task, waking], return_when=asyncio.FIRST_COMPLETED)
        waking.cancel()
        if not session.awake.is_set():
            await session.task
        members = session.meditator.members.values()
        self._sessions |= {member.seat.mind: (session, member) for member in members}
        return {"minds": [member.seat.mind for member in members]}

    async def _say(self, asked: _Whom) -> object:
        await self._find(asked.mind)[1].say(asked.text)
        return {}

    async def _sleep(self, asked: _Whom) -> object:
        session, _ = self._find(asked.mind)
        session.meditator.put_to_sleep()
        if asked.force:
            session.meditator.stop()
        return {}

    async def _socket(self, socket: WebSocket) -> None:
        found = self._sessions.get(socket.query_params.get("mind", ""))
        await (converse(socket, found[1], None) if found else socket.close())

    def _find(self, mind: str) -> tuple[_Session, Member]:
        if mind not in self._sessions:
            raise UsageError(f"the Studio has not woken {mind[:100]}")
        return self._sessions[mind]


def _standing(mind: str, session: _Session, member: Member) -> dict[str, Any]:
    task, state = session.task, member.state
    error = None
    if task.done():
        error = None if task.cancelled() else task.exception()
        state = "asleep" if state == "asleep" else "crashed"
    elif state == "asleep" and all(m.state == state for m in session.meditator.members.values()):
        state = "sleeping"  # until its home is free for another waking
    return {
        "mind": mind,
        "state": state,
        "energy": member.spending.energy,
        "spent": member.spending.spent,
        "address": None if task.done() else session.meditator.addresses.get(member.name),
        "error": error and str(error),
    }
