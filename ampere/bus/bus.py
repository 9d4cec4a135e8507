"""The log as the event loop sees it: store first, then dispatch."""

import asyncio
import logging
import secrets
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack
from datetime import UTC, datetime
from functools import partial
from typing import Any, Protocol

from ampere.bus.encoding.record import PLACE, PUBLISHED, Record
from ampere.bus.events.attachment import AttachmentMap
from ampere.bus.events.base import Builtin, Event
from ampere.bus.events.builtin import MessagesJoined
from ampere.bus.storage.log import PAGE, Log
from ampere.bus.storage.writer import Append, LogWriter, WriteSession
from ampere.bus.subscription import Subscription
from ampere.errors import AmpereError, ConflictError, StorageError, UsageError, describe

logger = logging.getLogger("ampere")

Clock = Callable[[], datetime]
Listener = Callable[[Record], object]

MAX_ID_LENGTH = 500


system_clock: Clock = partial(datetime.now, UTC)


def check_publishable(event: object) -> None:
    if not isinstance(event, Event):
        raise UsageError(f"only an Event can be published, not {type(event).__name__}")
    if isinstance(event, Builtin):
        raise UsageError(f"only Ampere itself writes {event.__wire_name__}")


class OtherProcesses(Protocol):
    """Readers of streamed text in other processes, if the database can notify them."""

    def is_read(self, run: str) -> bool: ...

    def reader_joined(self) -> None: ...

    def show(self, record: Record) -> None: ...

    async def close(self) -> None: ...


class Bus:
    def __init__(self, log: Log, clock: Clock) -> None:
        self.log = log
        self.codec = log.codec
        self.position = log.head()  # everything up to here has been dispatched
        self.now: Clock = clock if clock is system_clock else lambda: clock().astimezone(UTC)
        self._listeners: list[tuple[type[Event] | tuple[type[Event], ...], Listener]] = []
        self._listeners_by_type: dict[type[Event], list[Listener]] = {}
        self._subscriptions: dict[str | None, list[Subscription]] = {}
        self.texts: dict[tuple[str, str | None], Record] = {}  # replies that are being streamed
        self.other_processes: OtherProcesses | None = None
        self.on_failure: Callable[[], None] = lambda: None
        self._failures: dict[Record, StorageError] = {}  # of listeners, oldest first
        self._unreported: list[Record] = []
        self._writer = LogWriter(log, self.position, self._dispatch)

    async def close(self) -> None:
        async with AsyncExitStack() as parts:
            parts.callback(self.end_subscriptions)
            parts.push_async_callback(self._writer.close)
            if self.other_processes:
                await self.other_processes.close()

    def end_subscriptions(self) -> None:
        for subscription in [each for its in self._subscriptions.values() for each in its]:
            subscription.close()

    # Writing

    def enqueue(
        self,
        records: list[Record],
        attached: AttachmentMap | None,
        session: WriteSession,
        done: asyncio.Future[None] | None = None,
    ) -> None:
        attachments = self.codec.attachment_records(attached, self.now()) if attached else []
        self._writer.enqueue(Append(records, attachments, session, done))

    def commit(
        self,
        records: list[Record],
        attached: AttachmentMap | None = None,
        session: WriteSession | None = None,
    ) -> asyncio.Future[None]:
        """Done once `records`, and all before them, are stored and dispatched."""
        done = asyncio.get_running_loop().create_future()
        self.enqueue(records, attached, session or WriteSession(), done)
        return done

    async def refresh(self) -> None:
        """Dispatch whatever other processes have appended."""
        await self.commit([])

    async def append(self, stream: str, seq: int, event: Event, **envelope: Any) -> Record:
        """Append at exactly `seq`, or raise `ConflictError`."""
        attached = AttachmentMap()
        record = self.codec.to_record(event, stream, seq, self.now(), attached, **envelope)
        await self.commit([record], attached)
        return record

    async def append_next(self, stream: str, event: Event, **envelope: Any) -> Record:
        """Append to a stream that anyone may write."""
        while True:
            last = await asyncio.to_thread(self.log.last, stream)
            try:
                return await self.append(stream, last.seq + 1 if last else 1, event, **envelope)
            except ConflictError:
                continue

    async def publish(
        self, event: Event, event_id: str | None, traceparent: str | None, tenant: str | None = None
    ) -> Record:
        """Append `event`, or return the record that already has this id and content."""
        check_publishable(event)
        event_id = checked_id(event_id)
        try:
            return await self.append(
                PUBLISHED + event_id, 1, event, traceparent=traceparent, tenant=tenant
            )
        except ConflictError:
            (stored,) = await self.stream(PUBLISHED + event_id)
        again = self.codec.to_record(event, stored.stream, 1, stored.time, AttachmentMap())
        if stored.type != again.type or stored.event != again.event:
            raise UsageError(f"the event id {event_id!r} is already used for other content")
        return stored

    # Reading

    async def stream(self, name: str, first: int = 1) -> list[Record]:
        return await asyncio.to_thread(self.log.stream, name, first)

    async def read(
        self, after: int, through: int, types: Sequence[str] = ()
    ) -> AsyncIterator[Record]:
        while after < through:
            page = await asyncio.to_thread(self.log.read, after, through, types)
            for record in page:
                yield record
            after = page[-1].position if len(page) == PAGE else through

    # Listening

    def listen(self, types: type[Event] | tuple[type[Event], ...], listener: Listener) -> None:
        """Call `listener`, which must not block, with each new record of these types."""
        self._listeners.append((types, listener))
        self._listeners_by_type.clear()

    def subscribe(
        self,
        types: tuple[type[Event], ...],
        run: str | None = None,
        buffer: int = PAGE,
        *,
        forks: bool = False,
    ) -> Subscription:
        def forget(closed: Subscription) -> None:
            for each in closed.runs:
                self._subscriptions[each].remove(closed)
                if not self._subscriptions[each]:
                    del self._subscriptions[each]

        if buffer < 1:
            raise UsageError("a subscription's buffer must hold at least one record")
        self.codec.registry.add(*types)
        subscription = Subscription(types, forks or run is not None, buffer, forget)
        self.extend(subscription, run)
        return subscription

    def extend(self, subscription: Subscription, run: str | None) -> None:
        """Have it receive this run's records too."""
        if run not in subscription.runs:
            subscription.runs.append(run)
            self._subscriptions.setdefault(run, []).append(subscription)
            if self.other_processes and subscription.wants_text(False):
                self.other_processes.reader_joined()

    def text_readers(self, run: str, fork: bool) -> list[Subscription]:
        candidates = (*self._subscriptions.get(run, ()), *self._subscriptions.get(None, ()))
        return [subscription for subscription in candidates if subscription.wants_text(fork)]

    def has_text_readers(self, run: str, fork: bool) -> bool:
        return bool(
            self.text_readers(run, fork)
            or (self.other_processes and self.other_processes.is_read(run))
        )

    def runs_being_read(self) -> list[str | None]:
        """Those whose text has a reader here. `None` stands for all."""
        return [
            run
            for run, readers in self._subscriptions.items()
            if any(reader.wants_text(False) for reader in readers)
        ]

    def show_text(self, record: Record) -> None:
        self.offer_text(record)
        if self.other_processes:
            self.other_processes.show(record)

    def offer_text(self, record: Record) -> None:
        self.texts[record.stream, record.call] = record
        for subscription in self.text_readers(record.run or "", record.fork):
            subscription.offer(record)

    def _dispatch(self, records: list[Record]) -> None:
        for record in records:
            self.position = record.position
            for listener in self._listeners_of(self.codec.registry[record.type]):
                try:
                    listener(record)
                except Exception as error:
                    self._note_failure(record, error)
            for run in {None, record.run, *_joined_by(record)} if self._subscriptions else ():
                for subscription in self._subscriptions.get(run, ()):
                    subscription.offer(record)

    def _note_failure(self, record: Record, error: Exception) -> None:
        """The other listeners still get the record, and whoever waits on it gets the error."""
        failure = StorageError(f"event {record.id} is stored, but not handled: {describe(error)}")
        failure.__cause__ = error
        logger.error("%s", failure, exc_info=not isinstance(error, AmpereError))
        self._failures.setdefault(record, failure)
        self._unreported.append(record)
        self.on_failure()

    def raise_failure(self, concerns: Callable[[Record], bool] | None = None) -> None:
        """Raise if a listener has failed on such a record, or else on any not yet raised for."""
        if failed := list(filter(concerns, self._failures)) if concerns else self._unreported:
            self._unreported = [record for record in self._unreported if record not in failed]
            raise self._failures[failed[0]].with_traceback(None)

    @property
    def delivered_through(self) -> int:
        """Every listener has handled every record up to this position."""
        return next((record.position - 1 for record in self._failures), self.position)

    def _listeners_of(self, kind: type[Event]) -> list[Listener]:
        if kind not in self._listeners_by_type:
            found = [listener for types, listener in self._listeners if issubclass(kind, types)]
            self._listeners_by_type[kind] = found
        return self._listeners_by_type[kind]


def _joined_by(record: Record) -> Sequence[str]:
    """Whoever follows a queued run needs to hear that another has taken its message."""
    is_join = record.type == MessagesJoined.__wire_name__
    return (record.data or {}).get("runs", ()) if is_join else ()


def checked_id(event_id: str | None) -> str:
    """The id to publish under: the caller's, or a new one."""
    if event_id is None:
        return secrets.token_hex(10)
    if not (isinstance(event_id, str) and event_id.isprintable()) or not (
        0 < len(event_id) <= MAX_ID_LENGTH
    ):
        raise UsageError(f"an event id is 1 to {MAX_ID_LENGTH} printable characters")
    if PLACE.fullmatch(event_id):
        raise UsageError(f"ids of the form {event_id!r} are kept for events inside streams")
    return event_id
