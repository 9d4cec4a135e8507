"""Appends to one run's stream. Events are buffered, and share the next commit."""

import asyncio
import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from datetime import datetime
from typing import Any, Protocol

from ampere.bus.bus import Bus
from ampere.bus.encoding.record import RUN, Record
from ampere.bus.events import builtin
from ampere.bus.events.attachment import AttachmentMap
from ampere.bus.events.base import Event
from ampere.bus.storage.writer import WriteSession
from ampere.errors import StorageError, UsageError
from ampere.journal.call_ids import encloses, phase_of
from ampere.journal.halts import InfrastructureFailure, Stopped
from ampere.journal.recording import EDITION, ENDS, STARTS, Recording

logger = logging.getLogger("ampere")

_UNOBSERVED = nullcontext()
_LINGER_SECONDS = 0.005


class RunObserver(Protocol):
    def on_record(self, record: Record) -> None:
        """Called as each record is appended, before it is stored."""

    def within(self, call: str) -> AbstractContextManager[object]:
        """Surrounds the code that carries out a call."""


class RunWriter:
    def __init__(self, bus: Bus, recording: Recording) -> None:
        self.bus = bus
        self.recording = recording
        self.stopping = False
        self.sealed = False
        self.observer: RunObserver | None = None
        self.unrepeatable: set[str] = set()  # running tools that are not safe to interrupt
        self.wake_at: datetime | None = None  # if it is suspended, when a call wants another try
        self._buffer = [record for record in recording.own if not record.position]
        self._secrets: dict[str, Sequence[bytes]] = {}
        self._attached = AttachmentMap()
        self._stored: set[str] = set()
        self._open = {call: None for call, entry in recording.entries.items() if not entry.end}
        self._last_result: Record | None = None
        self._session = WriteSession()
        self._flushing: asyncio.TimerHandle | None = None

    @classmethod
    def start(
        cls,
        bus: Bus,
        run_id: str,
        agent: str,
        trigger: Record,
        owner: Mapping[str, Any],
        origin: builtin.Origin | None = None,
        inherited: Sequence[Record] = (),
        **fields: Any,
    ) -> "RunWriter":
        """Begin a run. Its first event is the claim, which only one process can store.

        `owner` has its key, tenant and isolation, and `fields` are more of that event's.
        """
        fields.setdefault("edition", EDITION)
        asker = trigger.run if trigger.to and not origin else None
        first = bus.codec.to_record(
            builtin.RunStarted(trigger=trigger.type, origin=origin, asker=asker, **fields),
            RUN + run_id,
            1,
            bus.now(),
            AttachmentMap(),
            **{**owner, "agent": agent},
            cause=trigger.id,
            depth=trigger.depth + 1,
            fork=origin is not None,
        )
        return cls(bus, Recording(trigger, [first], inherited))

    def append(self, event: Event, call: str | None = None) -> Record:
        ends = event.__wire_name__ in ENDS
        if self.sealed or (ends and call not in self._open):
            raise Stopped  # a task that the agent left behind
        if self.recording.is_sparse and call and "." in call:
            self.enter(phase_of(call))
        record = self._record(event, self.recording.own[-1].seq + 1, call)
        if self._secrets and call and not ends and self._holds_secret(record, call):
            raise UsageError("that would put a secret on the log; a tool must keep it to itself")
        self._buffer.append(record)
        self.recording.add(record)
        if self.observer:
            self.observer.on_record(record)
        if call and record.type in STARTS:
            self._open[call] = None
        elif call and ends:
            del self._open[call]
            if not isinstance(event, builtin.PhaseExited):
                self._last_result = record
        return record

    def enter(self, phase: str) -> None:
        if phase not in self.recording.entries:
            self.append(builtin.PhaseEntered(), phase)

    def forbid_secrets(self, tool_call: str, spellings: Sequence[bytes]) -> None:
        """Refuse any event from inside this tool call whose payload has one of these."""
        if spellings:
            self._secrets[tool_call] = spellings

    def _holds_secret(self, record: Record, call: str) -> bool:
        return any(
            secret in (record.payload or b"")
            for tool_call, secrets in self._secrets.items()
            if tool_call == call or encloses(tool_call, call)
            for secret in secrets
        )

    def within(self, call: str) -> AbstractContextManager[object]:
        return self.observer.within(call) if self.observer else _UNOBSERVED

    def abandon(self, reason: str, which: Callable[[str], bool] = bool) -> None:
        """Give open calls their terminal events, innermost first."""
        for call in reversed(list(self._open)):
            if which(call) and self.recording.entries[call].start.payload:
                start = self.recording.entries[call].start.expect(builtin.CallStarted)
                self.append(start.abandoned(reason), call)

    def end(self, ending: builtin.RunEnded) -> None:
        self.abandon(getattr(ending, "reason", "the run ended first"))
        record = self.append(ending)
        # A caller is not told why, and may have left. The stored reason has its keys hidden.
        if record.served and not record.fork and isinstance(ending, builtin.RunFailed):
            logger.warning("run %s failed: %s", record.run, (record.data or {}).get("reason"))

    def flush(self) -> None:
        """Start committing the buffer, without waiting."""
        if self._buffer:
            self.bus.enqueue(*self._take(), self._session)

    async def commit(self) -> None:
        try:
            await self.bus.commit(*self._take(), self._session)
        except StorageError as error:
            raise InfrastructureFailure(error) from None

    async def commit_results(self) -> None:
        """Commit now if a result is in the buffer, and otherwise soon, for live readers."""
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
        """Call before starting an effect. A tool that is being waited for may finish its own."""
        if self.stopping and not any(encloses(outer, call) for outer in self.unrepeatable):
            raise Stopped

    @property
    def has_readers(self) -> bool:
        """A chat's reader may be reconnecting, and a call cannot start to stream midway."""
        run = self.recording
        return run.started.served or self.bus.has_text_readers(run.id, run.started.fork)

    def show_text(self, so_far: builtin.TextStreamed, call: str) -> None:
        self.bus.show_text(self._record(so_far, 0, call))

    def end_text(self, call: str) -> None:
        self.bus.texts.pop((self.recording.started.stream, call), None)

    def _record(self, event: Event, seq: int, call: str | None) -> Record:
        first = self.recording.started
        record = self.bus.codec.to_record(event, first.stream, seq, self.bus.now(), self._attached)
        record.agent, record.key, record.call = first.agent, first.key, call
        record.cause, record.depth, record.fork = first.cause, first.depth, first.fork
        record.tenant, record.isolated, record.served = first.tenant, first.isolated, first.served
        return record

    def _take(self) -> tuple[list[Record], AttachmentMap | None]:
        records, self._buffer = self._buffer, []
        if self._flushing:
            self._flushing.cancel()
            self._flushing = None
        if not self._attached:
            return records, None
        new = AttachmentMap({d: a for d, a in self._attached.items() if d not in self._stored})
        self._stored.update(new)
        self._attached.clear()
        return records, new
