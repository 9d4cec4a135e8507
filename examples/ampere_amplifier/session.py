"""One opening of the amplifier: its name, its files, and its entries as they come."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from ampere import Runtime, UsageError
from ampere_amplifier.events import Noted
from ampere_amplifier.files import JournalFiles
from ampere_amplifier.jobs import Job
from ampere_amplifier.journal import Entry, Journal, entries

_LAST = sa.select(sa.func.coalesce(sa.func.max(entries.c.number), 0).label("number"))


class Session:
    def __init__(self, runtime: Runtime, folder: Path) -> None:
        self._runtime = runtime
        self._folder = folder
        self._files = JournalFiles(runtime, folder)
        self._name: str | None = None
        self._written = 0
        self._working: set[asyncio.Task[object]] = set()
        self._path: Path | None = None

    @property
    def name(self) -> str:
        if self._name is None:
            raise UsageError("the amplifier is not open: use it inside `async with Amplifier(...)`")
        return self._name

    @property
    def path(self) -> Path:
        return self._path or self._files.path(self.name)

    @asynccontextmanager
    async def open(self, models: Sequence[str]) -> AsyncIterator[None]:
        # From a little way back, since a crash may have kept the last entries from their files.
        self._written = max(0, await self._last() - 20)
        self._name = await self._claim_name()
        self._path = self._files.path(self._name)
        await self._runtime.publish(Noted(session=self.name, text=f"Models: {', '.join(models)}"))
        await self._write()
        try:
            yield
        finally:
            self._name = None
            await asyncio.gather(*map(_stop, self._working), return_exceptions=True)
            await self._write()

    async def during(
        self, work: Callable[[Job], Coroutine[Any, Any, object]]
    ) -> AsyncIterator[Entry]:
        """Do the work, and yield each of its entries once it is in the files."""
        job = Job(self._runtime)
        mine = (
            entries.select().filter_by(session=self.name, job=job.name).order_by(entries.c.number)
        )
        seen = await self._last()
        with self._runtime.subscribe(*Journal.handles, buffer=1) as news:
            self._working.add(working := asyncio.create_task(work(job)))
            working.add_done_callback(self._working.discard)
            working.add_done_callback(lambda _: news.close())
            try:
                while True:
                    is_over = await anext(news, None) is None
                    rows = await self._runtime.query(Journal, mine.where(entries.c.number > seen))
                    await self._write()
                    for row in rows:
                        seen = row["number"]
                        yield Entry(**row["entry"])
                    if is_over:
                        break
                await working
            finally:
                _stop(working)

    async def _last(self) -> int:
        return int((await self._runtime.query(Journal, _LAST))[0]["number"])

    async def _write(self) -> None:
        after, last = self._written, await self._last()
        for session in await self._files.sessions(after):
            await self._files.write(session)
        self._written = last

    async def _claim_name(self) -> str:
        """Names go by the second, so a quick restart takes the next that is free."""
        self._folder.mkdir(parents=True, exist_ok=True)
        time = datetime.now(UTC)
        while True:
            name, time = f"session_{time:%Y%m%d_%H%M%S}", time + timedelta(seconds=1)
            if await self._runtime.query(
                Journal, entries.select().filter_by(session=name).limit(1)
            ):
                continue
            try:
                self._files.path(name).touch(exist_ok=False)
            except FileExistsError:
                continue
            return name


def _stop(task: asyncio.Task[object]) -> asyncio.Task[object]:
    if not task.cancelling():  # a second time would interrupt the cancelling of its run
        task.cancel()
    return task
