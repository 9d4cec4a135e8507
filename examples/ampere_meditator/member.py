"""What a waking mind and a waking agent have in common: a home, permissions and spending."""

import asyncio
import hashlib
import logging
from collections.abc import Awaitable, Callable, Coroutine
from itertools import product
from pathlib import Path
from typing import Any

from ampere import AmpereError, LimitError, Record, Run, UsageError
from ampere.events import PermissionGranted, PermissionRevoked
from ampere_meditator.chronicle import State
from ampere_meditator.events import OfMind, Pictured, Reported, Slept, Stirred, Woke, Worked
from ampere_meditator.frame import LONGEST_STIMULUS
from ampere_meditator.parts.base import Seat
from ampere_meditator.parts.jobs import UNFINISHED
from ampere_meditator.recollection import Recollection
from ampere_meditator.spending import SpendTracker
from ampere_meditator.thinker import SURVEY
from ampere_meditator.vault import Vault, retired
from ampere_meditator.wire import Wire

logger = logging.getLogger("ampere")


class Member:
    def __init__(self, seat: Seat, wire: Wire) -> None:
        self.seat = seat
        self.name = seat.name
        self.state = "waking"
        self.spending = SpendTracker(seat)
        self.failure: str | None = None  # why it has got nowhere, if it has not
        self.runtime = seat.runtime
        self.kept = Recollection(seat.runtime, seat.mind)
        self.wire = wire
        self.drowsy = asyncio.Event()
        self._chores: set[asyncio.Task[None]] = set()
        self._committing: asyncio.Task[None] | None = None
        self._said: dict[str, str] = {}
        self._seats = {each.mind: each for each in seat.with_helpers()}

    # Its day

    async def wake(self, architecture: str, file: Path, overrides: dict[str, str | None]) -> None:
        if (state := await self.kept.state()).retired:
            raise retired(self.seat.mind)
        for seat in self._seats.values():
            await self._survey(seat)
        self.vault = Vault(self.seat, self.kept)
        heritage = await self.vault.heritage(state)
        await self.commit("as it was found")
        for event in heritage:
            await self.runtime.publish(event)
        await self.weigh_spending()
        identity = hashlib.sha256(" ".join(self.seat.parts[0].prompt.split()).encode()).hexdigest()
        await self.come_to(state := await self.kept.state(), identity)
        await self.publish(Woke, identity=identity, file=str(file), **overrides)
        await self.vault.open(state, architecture)
        self.commit_meanwhile("wake")
        self.state = "awake"

    async def come_to(self, state: State, identity: str) -> None:
        """Take up the past, which `state` describes."""

    async def live(self) -> None:
        """Go on until it is time to sleep, and then sleep."""
        await self.go_on()
        self.state = "sleeping"
        await self.wind_down()
        await self.settle()
        await self.runtime.publish(Slept(mind=self.seat.mind))
        await self.vault.write()
        await self.commit("sleep")
        self.state = "asleep"

    async def go_on(self) -> None:
        raise NotImplementedError

    async def wind_down(self) -> None:
        raise NotImplementedError

    def put_to_sleep(self) -> None:
        self.drowsy.set()

    async def say(self, text: str) -> None:
        """Once this returns, the words are on the log."""
        if not (text := text.strip()):
            raise UsageError("a message cannot be empty")
        if len(text) > LONGEST_STIMULUS:
            raise LimitError(f"a message can have at most {LONGEST_STIMULUS:,} characters")
        if self.state != "awake" or self.drowsy.is_set():
            raise UsageError(f"{self.name} is not awake")
        await self.listen_to(text.encode(errors="replace").decode())

    async def listen_to(self, text: str) -> None:
        raise NotImplementedError

    def hear(self, record: Record) -> None:
        """Each new event of any mind on the log, and each change of permissions."""
        match event := record.event:
            case PermissionGranted() | PermissionRevoked() if event.subject in self._seats:
                self.in_background(self._survey(self._seats[event.subject]))
            case Reported() if event.mind in self._seats:
                own = event.mind == self.seat.mind
                member = self.name if own else f"{self.name}/{self._seats[event.mind].name}"
                self.wire.event(member, f"{event.process}/{event.kind}", **event.data)
                if (event.process, event.kind) == ("agent", "status"):
                    self.wire.send(member, "status", **event.data)
            case Pictured() if event.mind == self.seat.mind:
                kind = event.picture.media_type
                self.show(
                    "image/generated",
                    **event.model_dump(include={"prompt", "model", "size"}),
                    revisedPrompt=None,
                    dataUrl=f"data:{kind};base64,{event.picture.base64}",
                    url=None,
                    mimeType=kind,
                )

    # Means

    @property
    def trouble(self) -> str | None:
        """Why its latest burst or task failed, if it did."""
        return self._said.get("stream") or self._said.get("task") or None

    def show(self, topic: str, /, **data: Any) -> None:
        self.wire.event(self.name, topic, **data)

    async def notice(self, about: str, message: str | None) -> None:
        """Tell people, and the journal. The same word about one thing is not repeated."""
        if message and self._said.get(about) != message:
            data: Any = {"message": message}
            await self.publish(
                Reported, process="mind", kind="notice", data=data, backstage=message
            )
            logger.warning("%s: %s", self.name, message)  # by now a console has ended its line
        self._said[about] = message or ""

    async def publish(self, kind: type[OfMind], /, **fields: Any) -> Record:
        return await self.runtime.publish(kind(mind=self.seat.mind, **fields))

    def in_background(self, work: Coroutine[Any, Any, object]) -> asyncio.Task[None]:
        async def guarded() -> None:
            try:
                await work
            except (AmpereError, OSError) as error:
                logger.warning("%s: %s", self.name, error)

        task = asyncio.create_task(guarded())
        self._chores.add(task)
        task.add_done_callback(self._chores.discard)
        task.add_done_callback(lambda _: work.close())  # in case it never began
        return task

    async def stop_chores(self) -> None:
        while self._chores:
            for chore in self._chores:
                chore.cancel()
            await asyncio.wait(self._chores)

    async def cancel_runs(self, why: str, chosen: Callable[[Run], bool] = lambda _: True) -> None:
        for mind, status in product(self._seats, UNFINISHED):
            for run in filter(
                chosen, await self.runtime.runs(agent=mind, status=status, limit=None)
            ):
                await self.runtime.cancel(run.id, why)

    async def commit(self, occasion: str) -> None:
        await self.carrying_on(self.vault.commit(occasion), "git", "the vault is not committed")

    def commit_meanwhile(self, occasion: str) -> None:
        """Git takes longer as the day's journal grows, so no thought waits for it."""
        if self._committing is None or self._committing.done():
            self._committing = asyncio.create_task(self.commit(occasion))

    async def settle(self) -> None:
        await self.stop_chores()
        if self._committing:
            await asyncio.wait([self._committing])

    async def carrying_on(self, work: Awaitable[None], about: str, so: str) -> None:
        """The log has everything, so no trouble with the files need stop a mind."""
        try:
            await work
        except (AmpereError, OSError) as error:
            await self.notice(about, f"{so}: {error}")

    # Permissions and spending

    async def _survey(self, seat: Seat) -> None:
        run = await self.runtime.run(Stirred(mind=seat.mind, part=SURVEY))
        if not isinstance(run.output, Worked):
            raise UsageError(f"cannot tell what {seat.name} may do: {run.reason}")
        seat.lacking = run.output.result
        whose = "" if seat is self.seat else f"{seat.name}'s "
        for why in dict.fromkeys(seat.lacking.values()):
            for is_off, verb in ((True, "goes without"), (False, "has limited use of")):
                parts = [p for p in seat.parts if seat.lacking.get(p.id) == why]
                if names := ", ".join(p.title for p in parts if p.works != is_off):
                    await self.notice(whose + names, f"{verb} {whose}{names}: {why}")

    async def weigh_spending(self) -> None:
        await (spending := self.spending).weigh()
        if spending.economy:
            self.show(
                "economy/energy",
                energy=spending.energy,
                spent=spending.spent,
                paceFactor=spending.slowness,
            )
