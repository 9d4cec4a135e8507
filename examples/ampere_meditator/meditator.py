"""The object that programs open."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import AsyncExitStack
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Self

from starlette.websockets import WebSocket

from ampere import Limits, Runtime, UsageError
from ampere.config import Config
from ampere.events import PermissionGranted, PermissionRevoked
from ampere.plugins import Permission
from ampere.ui import serve_socket
from ampere_meditator import architecture, git, lineage
from ampere_meditator.archml.elements import suggestion
from ampere_meditator.chronicle import Chronicle
from ampere_meditator.dry import dry_model
from ampere_meditator.events import ClockDue, Offered, Pictured, Reported, Spoke, Thought
from ampere_meditator.member import Member
from ampere_meditator.mind import Awake
from ampere_meditator.models import Models, Role, Voice
from ampere_meditator.parts.agency import DAY
from ampere_meditator.parts.base import Seat
from ampere_meditator.parts.structure import Mind, Socket
from ampere_meditator.parts.workshop import Rooted, Shell
from ampere_meditator.service import Service
from ampere_meditator.setting import Setting
from ampere_meditator.sockets import converse
from ampere_meditator.spending import SpendTracker
from ampere_meditator.thinker import Thinker
from ampere_meditator.vault import check_wakeable
from ampere_meditator.wire import Frame, Wire
from ampere_meditator.worker import Worker

logger = logging.getLogger("ampere")

Place = str | PathLike[str]

EXAMPLES = Path(__file__).parent / "minds"

_HEARD = (ClockDue, Offered, Reported, Pictured, Spoke, Thought)
_GRANTS = (PermissionGranted, PermissionRevoked)
_STANDARD_PORTS = range(7627, 7727)
_DRY_PAUSE = 0.01  # seconds between the pieces of a dry burst


class Meditator:
    """A mind, an agent or a society. `async with` wakes it, and leaving puts it to sleep.

    The arguments mirror the flags of `ampere meditator`, with times in seconds.
    """

    def __init__(
        self,
        architecture_file: Place,
        *,
        db: Place = "ampere.db",
        vault: Place = "memory",
        model: Any = None,
        dry_run: bool = False,
        max_bursts: int | None = None,
        pace: float | None = None,
        name: str | None = None,
        origin: str | None = None,
        objective: str | None = None,
        interlocutor: str | None = None,
        components: architecture.Components = (),
        grants: Iterable[Permission | str] = (),
        config: Config | Place | None = None,
        models_config: Place | None = None,
        model_profile: str | None = None,
        voice_model: str | None = None,
        utility_model: str | None = None,
        image_model: Any = None,
        image_size: str | None = None,
        image_format: str = "png",
        ws_port: int | Literal["next"] | None = None,
        ws_control: bool = False,
        allow_origins: Sequence[str] = (),
        sandbox: bool = True,
        max_concurrency: int = 4,
        stream_stall: float = 30,
    ) -> None:
        if min(max_concurrency, 1 if max_bursts is None else max_bursts) < 1:
            raise UsageError("max_bursts and max_concurrency are 1 or more")
        if not (0 <= (pace or 0) < 1e9 and stream_stall > 0):
            raise UsageError("the pace is a number of seconds from 0 up, and stream_stall above 0")
        roles: dict[Role, str | None] = {"voice": voice_model, "utility": utility_model}
        overrides = {role: named for role, named in roles.items() if named}
        if dry_run:
            model = image_model = dry_model(0 if pace == 0 else _DRY_PAUSE)
            overrides, config = {}, None
        setting = Setting(
            Path(vault).expanduser().resolve(),
            dry_run,
            Models(Path(models_config) if models_config else None, model_profile, model, overrides),
            # An embedded model writes one reply at a time, so a burst waits for all before it.
            asyncio.Semaphore(1 if Voice(model).is_embedded else max_concurrency),
            pace,
            max_bursts,
            stream_stall,
            sandbox,
            image_model,
            image_size,
            image_format,
        )
        kinds = architecture.kinds_of(components)
        given = {"name": name, "objective": objective, "interlocutor": interlocutor}
        file = _found(architecture_file)
        self._woken_from = file.absolute(), given
        self._root = architecture.read(file, kinds, given | {"origin": origin})
        self._seats = architecture.seats_of(self._root, kinds, setting)
        self.runtime = _runtime(self._seats, db, [*map(Permission.parse, grants)], config)
        self._wire = Wire()
        self.members: dict[str, Member] = {seat.name: self._member(seat) for seat in self._seats}
        self.addresses: dict[str, str] = {}  # of each member's WebSocket
        self._ws = ws_port, ws_control, allow_origins
        self._awake = asyncio.Event()
        self._life: asyncio.Task[None] | None = None

    def _member(self, seat: Seat) -> Member:
        return (
            Awake(seat, self._wire, self._seats) if seat.first(Mind) else Service(seat, self._wire)
        )

    async def __aenter__(self) -> Self:
        if self._life:
            raise UsageError("a Meditator wakes once; make another to wake the mind again")
        async with AsyncExitStack() as stack:
            for seat in self._seats:
                check_wakeable(seat)
                stack.enter_context(git.claim(seat.setting.vault, seat.mind))
                if not stack.enter_context(self.runtime.lock(f"mind {seat.mind}")):
                    raise UsageError(f"{seat.mind} is awake already on this log, in another vault")
            await self._open_sockets(stack)
            stack.callback(self._wire.close)
            await stack.enter_async_context(self.runtime)
            news = stack.enter_context(self.runtime.subscribe(*_HEARD, *_GRANTS, buffer=100_000))
            stack.callback(asyncio.create_task(self._pass_on(news)).cancel)
            for member in self.members.values():
                stack.push_async_callback(member.settle)
                await member.wake(self._root.as_markup(), *self._woken_from)
            self._opened = stack.pop_all()
        self._life = asyncio.create_task(self._live())
        self._awake.set()
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            self.put_to_sleep()
            await self.wait()
        finally:
            self.stop()
            await self._opened.aclose()

    async def say(self, text: str, to: str | None = None) -> None:
        """Speak to a member, by default the first or the society's external face."""
        await self._named(to).say(text)

    async def frames(self) -> AsyncIterator[Frame]:
        """The frames of the WebSocket protocol, each with its `member`, until all are asleep."""
        with self._wire.listen() as frames:
            while news := await frames.get():
                yield {**news[1], "member": news[0]}

    def put_to_sleep(self) -> None:
        """Announce sleep to every member. `wait` returns once they are asleep."""
        for member in self.members.values():
            member.put_to_sleep()

    async def wait(self) -> None:
        """Return once all are asleep."""
        if self._life:
            await asyncio.wait([self._life])
            if not self._life.cancelled():
                self._life.result()

    def stop(self) -> None:
        """Stop with no warning. It will be told on waking that it crashed."""
        if self._life:
            self._life.cancel()

    async def why(self, words: str, of: str | None = None) -> lineage.Provenance:
        """The first memory that held these words, and the thoughts that it was made from."""
        return await lineage.why(self.runtime, self._named(of).seat.mind, words)

    async def fork(self, name: str, at: int | None = None, of: str | None = None) -> str:
        """Make a new mind, as this one was after the burst `at`. Wake it with `name=`."""
        seat = self._named(of).seat
        return await lineage.fork(self.runtime, seat.setting.vault, seat.mind, at, name)

    def _named(self, name: str | None) -> Member:
        name = name or self._root.attrs.get("external-face") or next(iter(self.members))
        if name not in self.members:
            raise UsageError(f"there is no member {name}; {suggestion(name, self.members)}")
        return self.members[name]

    async def _live(self) -> None:
        async def live(member: Member) -> None:
            try:
                await member.live()
            except Exception:
                member.state = "crashed"
                self.put_to_sleep()
                raise

        try:
            ends = await asyncio.gather(*map(live, self.members.values()), return_exceptions=True)
        finally:
            self._wire.close()
        for end in ends:
            if end:
                raise end

    async def _pass_on(self, news: AsyncIterator[Any]) -> None:
        async for record in news:
            for member in self.members.values():
                try:
                    member.hear(record)
                except Exception:
                    logger.exception("%s could not take in event %s", member.name, record.id)

    async def _open_sockets(self, stack: AsyncExitStack) -> None:
        override, control, origins = self._ws

        async def talk(member: Member, socket: WebSocket) -> None:
            await self._awake.wait()
            await converse(socket, member, self.put_to_sleep if control else None)

        for member in self.members.values():
            if not (socket := member.seat.first(Socket)):
                continue
            ports: Sequence[int] = _STANDARD_PORTS if override == "next" else [socket.port]
            if override != "next" and override is not None and not (override and self.addresses):
                ports = [override]
            for port in ports:
                server = serve_socket(partial(talk, member), port=port, origins=origins)
                try:
                    self.addresses[member.name] = await stack.enter_async_context(server)
                    break
                except UsageError as error:
                    if port == ports[-1]:
                        raise socket.element.fault(f"{error}; --ws-port 0 picks any") from None


def _found(written: Place) -> Path:
    """A file, or else the example of that name."""
    file, example = Path(written).expanduser(), EXAMPLES / f"{Path(written).name}.archml"
    return (
        example
        if Path(written).name == written and example.is_file() and not file.is_file()
        else file
    )


def _runtime(seats: list[Seat], db: Place, grants: list[Permission], config: Any) -> Runtime[Any]:
    everyone = [(each, SpendTracker(seat)) for seat in seats for each in seat.with_helpers()]
    own = {
        seat.mind: [right for hand in seat.all(Rooted) for right in hand.birthright()]
        for seat, _ in everyone
    }
    walls = [shell.limits[0] for seat in seats for shell in seat.all(Shell)]
    runtime: Runtime[Any] = Runtime(
        db,
        agents=[
            (Thinker if seat.first(Mind) else Worker)(seat, spending) for seat, spending in everyone
        ],
        config=config,
        grants={mind: [*rights, *grants] for mind, rights in own.items()},
        projections=[Chronicle()],
        # Hands and jobs have limits of their own, and sleep lets a script that has begun end.
        limits=Limits(tool_seconds=7 * DAY, shutdown_seconds=10 + max(walls, default=0)),
    )
    for seat, _ in everyone:
        seat.runtime = runtime
    return runtime
