"""Follows a run live, and perhaps those that it asks or wakes, until they end or wait."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Iterator, Sequence
from dataclasses import dataclass

from ampere.bus.encoding.record import RUN, Record
from ampere.bus.events import builtin
from ampere.bus.subscription import Subscription
from ampere.journal.call_ids import run_id_for
from ampere.journal.recording import Recording
from ampere.projections.runs import UNFINISHED
from ampere.runtime.engine import Engine
from ampere.runtime.results import Run
from ampere.runtime.scheduling.consumer import AgentConsumer
from ampere.runtime.scheduling.waiter import Trigger
from ampere.runtime.streaming import StreamBuilder, StreamItem


@dataclass
class _Followed:
    builder: StreamBuilder
    trigger: Trigger | None
    stopping: "asyncio.Future[Run]"


def woken_by(
    engine: Engine, record: Record, consumers: Iterable[AgentConsumer]
) -> Iterator[tuple[str, Trigger]]:
    """The runs of these agents that a run's output, or an event that it emits, starts."""
    for consumer in consumers if record.call and not record.to else ():
        if consumer.is_trigger(record):
            run = run_id_for(consumer.name, record.id)
            if record.position > consumer.checkpoint or engine.bus.log.first(RUN + run):
                yield run, Trigger(consumer, record)


class Follower:
    """The log fills in whatever `live` came too late for, or dropped."""

    def __init__(self, engine: Engine, live: Subscription, *, others_too: bool) -> None:
        self._engine = engine
        self._live = live
        self._others_too = others_too
        self._consumers = list(engine.consumers.values()) if others_too else []
        self._runs: dict[str, _Followed] = {}  # askers before the runs that they ask
        self._seen: set[str] = set()
        self._found: list[tuple[str, Trigger | None, StreamBuilder]] = []
        self._woken: list[tuple[str, Trigger | None, StreamBuilder]] = []  # by an output

    async def follow(
        self, run_id: str, trigger: Trigger | None, *, new: bool
    ) -> AsyncGenerator[StreamItem, None]:
        try:
            self._seen.add(run_id)
            async for item in self._attach(run_id, trigger, self._builder(), new=new):
                yield item
            while self._runs or self._found:
                async for item in self._advance():
                    yield item
        finally:
            for followed in self._runs.values():
                followed.stopping.cancel()

    def _builder(self, *, is_asked: bool = False, after: int = 0) -> StreamBuilder:
        return StreamBuilder(lambda record: self._discover(record, is_asked), is_asked, after)

    def _discover(self, record: Record, is_asked: bool) -> None:
        if self._others_too and record.is_a(builtin.AgentAsked) and record.payload:
            if not record.fork:
                self._add(self._found, record.expect(builtin.AgentAsked).run, None, is_asked=True)
            return
        for run, trigger in woken_by(self._engine, record, self._consumers):
            into = self._woken if record.call == "output" else self._found
            self._add(into, run, trigger, is_asked=is_asked)

    def _add(
        self,
        into: list[tuple[str, Trigger | None, StreamBuilder]],
        run: str,
        trigger: Trigger | None,
        *,
        is_asked: bool,
    ) -> None:
        if run not in self._seen:
            self._seen.add(run)
            into.append((run, trigger, self._builder(is_asked=is_asked)))

    async def _attach(
        self, run_id: str, trigger: Trigger | None, builder: StreamBuilder, *, new: bool = False
    ) -> AsyncIterator[StreamItem]:
        engine = self._engine
        engine.bus.extend(self._live, run_id)
        self._runs[run_id] = _Followed(builder, trigger, self._wait(run_id, trigger))
        if not new and (run := await engine.waiter.find(run_id)):
            recording = await asyncio.to_thread(Recording.load, engine.bus.log, run.id)
            for under_way in (text for text in engine.bus.texts.values() if text.run == run_id):
                self._live.offer(under_way)
            for item in builder.catch_up(recording):
                yield item
            if run.joined:
                await self._go_to_host(run.id, run.joined)

    def _wait(self, run: str, trigger: Trigger | None) -> "asyncio.Future[Run]":
        return asyncio.ensure_future(self._engine.waiter.wait(run, trigger))

    async def _go_to_host(self, run: str, host: str) -> None:
        """A message that has joined a run gets that run's items, from where it joined."""
        self._runs.pop(run).stopping.cancel()
        if host not in self._seen:
            self._seen.add(host)
            records = await self._engine.bus.stream(RUN + host)
            joins = (r for r in records if r.is_a(builtin.MessagesJoined))
            after = next((r.seq for r in joins if run in (r.data or {}).get("runs", ())), 0)
            self._found.append((host, None, self._builder(after=after)))

    async def _advance(self) -> AsyncIterator[StreamItem]:
        while self._found:
            async for item in self._attach(*self._found.pop(0)):
                yield item
        stopped = [run for run, it in self._runs.items() if it.stopping.done()]
        going = [it.stopping for it in self._runs.values() if not it.stopping.done()]
        has_ended = any(
            self._runs[run].stopping.result().status not in UNFINISHED for run in stopped
        )
        records = await self._take(() if has_ended else going)
        for record in records:
            async for item in self._items_of(record):
                yield item
        for run in () if records else reversed(stopped):
            if run in self._runs and not self._found:
                async for item in self._finish(run, is_last=not going):
                    yield item

    async def _take(self, unless: Sequence["asyncio.Future[Run]"]) -> list[Record]:
        return await self._live.take_all(unless)

    async def _items_of(self, record: Record) -> AsyncIterator[StreamItem]:
        run = record.run or ""
        if followed := self._runs.get(run):
            builder, missed = followed.builder, []
            if record.stream.startswith(RUN) and record.seq > builder.seq + 1:
                missed = await self._engine.bus.stream(RUN + run, builder.seq + 1)
            for item in builder.items([*missed, record]):
                yield item
        if record.is_a(builtin.MessagesJoined):
            for joined in self._runs.keys() & (record.data or {}).get("runs", ()):
                await self._go_to_host(joined, run)

    async def _finish(self, run_id: str, *, is_last: bool) -> AsyncIterator[StreamItem]:
        """A run that waits is done with only when all do, since the reader may answer meanwhile."""
        engine, followed = self._engine, self._runs[run_id]
        run, builder = followed.stopping.result(), followed.builder
        for item in builder.items(await engine.bus.stream(RUN + run_id, builder.seq + 1)):
            yield item
        if run.joined:
            await self._go_to_host(run_id, run.joined)
        elif run.status not in UNFINISHED and not self._found:
            del self._runs[run_id]
            yield run
            self._found, self._woken = self._woken, []
            self._seen |= builder.private_runs
            for other in await engine.runs_caused_by(run_id) if self._others_too else ():
                self._add(self._found, other, None, is_asked=builder.is_asked)  # in other processes
        elif is_last and not self._found:
            now = {each: await engine.waiter.find(each) for each in self._runs}
            moved = [each for each in self._runs if now[each] != self._runs[each].stopping.result()]
            for each in moved:
                self._runs[each].stopping = self._wait(each, self._runs[each].trigger)
            if not moved:
                del self._runs[run_id]
                yield run
