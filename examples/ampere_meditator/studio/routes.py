"""The minds that the Studio has woken, and the routes that its page uses."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field
from starlette.routing import BaseRoute, WebSocketRoute
from starlette.websockets import WebSocket

from ampere import Runtime, UsageError
from ampere.ui import JsonRoutes, Page, serve
from ampere_meditator.architecture import DRY
from ampere_meditator.archml.elements import gathering_warnings
from ampere_meditator.chronicle import Chronicle, lines
from ampere_meditator.lineage import known
from ampere_meditator.meditator import Meditator
from ampere_meditator.member import Member
from ampere_meditator.recollection import Recollection
from ampere_meditator.sockets import converse
from ampere_meditator.studio.catalogue import catalogue, files_in, homes_of
from ampere_meditator.studio.roster import Row, roster

PAGE = Page("studio", "Studio", Path(__file__).parent / "static")

_ROUTES = JsonRoutes()
_LINES_SHOWN = 200
_Number = Annotated[int, Field(ge=0, lt=2**31)]


class _Waking(BaseModel):
    """With `mind`, one that has lived is woken as it was last time."""

    architecture: str = ""
    mind: str = ""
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
    warnings: list[str]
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
            _ROUTES.get("/api/studio/homes", self._homes),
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

    async def _roster(self) -> dict[str, list[Row]]:
        woken = {mind: _standing(*pair) for mind, pair in self._sessions.items()}
        return {"minds": await roster(self._runtime, woken)}

    async def _journal(self, mind: str = "", before: _Number = 2**31 - 1) -> object:
        kept = Recollection(self._runtime, mind)
        latest = kept.lines().order_by(lines.c.position.desc(), lines.c.number.desc())
        rows = await kept.rows(latest.where(lines.c.number < before).limit(_LINES_SHOWN + 1))
        return {"lines": rows[:_LINES_SHOWN][::-1], "more": len(rows) > _LINES_SHOWN}

    async def _homes(self, asked: _Waking) -> object:
        """Who would wake, how each stands now, and whether it would have a past."""
        file, overrides, dry = await self._source(asked)
        found, name = [], overrides.get("name")
        homes = await asyncio.to_thread(homes_of, file, self._options, name, dry=dry)
        states = {row["mind"]: row["state"] for row in (await self._roster())["minds"]}
        for home, remembers in homes.items():
            state = await Recollection(self._runtime, home).state()
            is_imported = not state.life and (self._options["vault"] / home / "memory.md").exists()
            has_past = remembers and (state.has_past or state.heard > 0 or is_imported)
            found.append({"mind": home, "has_past": has_past, "state": states.get(home)})
        return {"homes": found}

    async def _source(self, asked: _Waking) -> tuple[Path, dict[str, str | None], bool]:
        """The file to wake, what is given in place of the file's own, and whether dry."""
        files = await asyncio.to_thread(files_in, self._folder)
        if not asked.mind:
            if asked.architecture not in files:
                raise UsageError(f"the Studio has no architecture {asked.architecture[:100]}")
            dry = asked.dry_run or self._dry_run
            return files[asked.architecture], {"name": asked.name.strip() or None}, dry
        _, state = await known(self._runtime, asked.mind)
        dry, home = asked.mind.startswith(DRY), self._options["vault"] / asked.mind
        if self._dry_run and not dry:
            raise UsageError(f"a Studio with --dry-run cannot wake {asked.mind}")
        offered = [file for file in files.values() if str(file.absolute()) == state.file]
        # Its home keeps the architecture as it was, for one that came from elsewhere.
        file = offered[0] if offered else home / "architecture.archml"
        if not file.is_file():
            raise UsageError(f"wake an architecture below, under the name {asked.mind}")
        return file, state.overrides, dry

    async def _wake(self, asked: _Waking) -> object:
        file, overrides, dry = await self._source(asked)
        given: dict[str, Any] = {**overrides, "origin": asked.origin, "dry_run": dry}
        with gathering_warnings() as warnings:
            meditator = Meditator(file, ws_port="next", **given, **self._options)
        for warning in warnings:
            logging.getLogger("ampere").warning("%s", warning)
        session = _Session(meditator, warnings)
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


def _standing(session: _Session, member: Member) -> dict[str, Any]:
    task, state = session.task, member.state
    error = None
    if task.done():
        error = None if task.cancelled() else task.exception()
        state = "asleep" if state == "asleep" else "crashed"
    elif state == "asleep" and all(m.state == state for m in session.meditator.members.values()):
        state = "sleeping"  # until its home is free for another waking
    return {
        "state": state,
        "energy": member.spending.energy,
        "spent": member.spending.spent,
        "address": None if task.done() else session.meditator.addresses.get(member.name),
        "error": str(error) if error else member.trouble,
        "warnings": session.warnings,
        "company": [other.seat.mind for other in session.meditator.members.values()],
        "is_estimated": member.spending.economy is not None,
        "is_ours": not task.done(),
    }
