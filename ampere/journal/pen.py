"""Writes one run's stream. Events are buffered, and share the next commit."""

import asyncio
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from contextvars import ContextVar
from typing import Protocol

from ampere.bus import builtin
from ampere.bus.attachment import Mentioned
from ampere.bus.bus import Bus
from ampere.bus.event import Event
from ampere.bus.record import RUN, Record
from ampere.bus.writer import Fate
from ampere.errors import StorageError, UsageError
from ampere.journal.calls import encloses
from ampere.journal.recording import EDITION, ENDS, STARTS, Recording
from ampere.journal.signals import Hindered, Stopped

# The secrets that the running tool can see, as they would be spelt in a payload.
secrets_in_use: ContextVar[Sequence[bytes]] = ContextVar("ampere_secrets", default=())


_UNWATCHED = nullcontext()
_LINGER_SECONDS = 0.005


class Watcher(Protocol):
    def see(self, record: Record) -> None:
        """Called as each record is written, before it is stored."""

    def within(self, call: str) -> AbstractContextManager[object]:
        """Surrounds the code that carries out a call."""


class Pen:
    def __init__(self, bus: Bus, recording: Recording) -> None:
        self.bus = bus
        self.recording = recording
        self.stopping = False
        self.sealed = False
        self.watcher: Watcher | None = None
        self.unrepeatable: set[str] = set()  # in flight, so an interruption leaves them unknown
        self._buffer = [record for record in recording.own if not record.position]
        self._mentioned = Mentioned()
        self._stored: set[str] = set()
        self._open = {call: None for call, entry in recording.entries.items() if not entry.end}
        self._last_result: Record | None = None
        self._fate = Fate()
        self._flushing: asyncio.TimerHandle | None = None

    @classmethod
    def start(
        cls,
        bus: Bus,
        run_id: str,
        agent: str,
        trigger: Record,
        key: str | None,
        origin: builtin.Origin | None = None,
        inherited: Sequence[Record] = (),
        edition: int = EDITION,
    ) -> "Pen":
        """Begin a run. Its first event is the claim, which only one process can store."""
        asker = trigger.run if trigger.to and not origin else None
        first = bus.codec.record(
            builtin.RunStarted(trigger=trigger.type, origin=origin, asker=asker, edition=edition),
            RUN + run_id,
            1,
            bus.now(),
            Mentioned(),
            agent=agent,
            key=key,
            cause=trigger.id,
            depth=trigger.depth + 1,
            fork=origin is not None,
        )
        return cls(bus, Recording(trigger, [first], inherited))

    def write(self, event: Event, call: str | None = None) -> Record:
        ends = event.__wire_name__ in ENDS
        if self.sealed or (ends and call not in self._open):
            raise Stopped  # a task that the agent left behind
        record = self._record(event, len(self.recording.own) + 1, call)
        if not ends and any(secret in (record.payload or b"") for secret in secrets_in_use.get()):
            raise UsageError("that would put a secret on the log; a tool must keep it to itself")
        self._buffer.append(record)
        self.recording.add(record)
        if self.watcher:
            self.watcher.see(record)
        if call and record.type in STARTS:
            self._open[call] = None
        elif call and ends:
            del self._open[call]
            if not isinstance(event, builtin.PhaseExited):
                self._last_result = record
        return record

    def within(self, call: str) -> AbstractContextManager[object]:
        return self.watcher.within(call) if self.watcher else _UNWATCHED

    def abandon(self, reason: str, keep: str | None = None, within: str | None = None) -> None:
        """Give open calls their terminal events, innermost first."""
        for call in reversed(list(self._open)):
            if call != keep and (within in (None, call) or encloses(within or "", call)):
                start = self.recording.entries[call].start.expect(builtin.CallStarted)
                self.write(start.abandoned(reason), call)

    def end(self, ending: builtin.RunEnded) -> None:
        self.abandon(getattr(ending, "reason", "the run ended first"))
        self.write(ending)

    def flush(self) -> None:
        """Start committing the buffer, without waiting."""
        if self._buffer:
            self.bus.submit(*self._take(), self._fate)

    async def commit(self) -> None:
        try:
            await self.bus.commit(*self._take(), self._fate)
        except StorageError as error:
            raise Hindered(error) from None

    async def settle(self) -> None:
        """Make every result durable, and let watchers see the rest."""
        if self._last_result and not self._last_result.position:
            await self.commit()
        elif self._buffer and not self._flushing:
            # Most hooks return sooner, and then a commit of their own would only hold up the next.
            self._flushing = asyncio.get_running_loop().call_later(
                _LINGER_SECONDS, self._flush_late
            )

    def _flush_late(self) -> None:
        self._flushing = None
        if not self.sealed:
            with suppress(StorageError):  # the run will hear of it at its own next commit
                self.flush()

    def check_running(self, call: str) -> None:
        """Call before announcing an effect. A tool that is being waited for may finish its own."""
        if self.stopping and not any(encloses(outer, call) for outer in self.unrepeatable):
            raise Stopped

    @property
    def has_readers(self) -> bool:
        return self.bus.has_text_readers(self.recording.id, self.recording.started.fork)

    def show_text(self, so_far: builtin.TextStreamed, call: str) -> None:
        self.bus.show_text(self._record(so_far, 0, call))

    def end_text(self, call: str) -> None:
        self.bus.texts.pop((self.recording.started.stream, call), None)

    def _record(self, event: Event, seq: int, call: str | None) -> Record:
        first = self.recording.started
        record = self.bus.codec.record(event, first.stream, seq, self.bus.now(), self._mentioned)
        record.agent, record.key, record.call = first.agent, first.key, call
        record.cause, record.depth, record.fork = first.cause, first.depth, first.fork
        return record

    def _take(self) -> tuple[list[Record], Mentioned | None]:
        records, self._buffer = self._buffer, []
        if self._flushing:
            self._flushing.cancel()
            self._flushing = None
        if not self._mentioned:
            return records, None
        new = Mentioned({d: a for d, a in self._mentioned.items() if d not in self._stored})
        self._stored.update(new)
        self._mentioned.clear()
        return records, new
