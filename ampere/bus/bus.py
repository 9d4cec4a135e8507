"""The log as the event loop sees it: store first, then dispatch."""

import asyncio
import logging
import secrets
from collections.abc import AsyncIterator, Callable, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any, Protocol

from ampere.bus.attachment import Mentioned
from ampere.bus.event import Builtin, Event
from ampere.bus.log import PAGE, Log
from ampere.bus.record import PLACE, PUBLISHED, Record
from ampere.bus.subscription import Subscription
from ampere.bus.writer import Append, Fate, Writer
from ampere.errors import ConflictError, UsageError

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


class Elsewhere(Protocol):
    """Other processes, if the log's database can carry word to them."""

    def is_read(self, run: str) -> bool: ...

    def reader_came(self) -> None: ...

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
        self.elsewhere: Elsewhere | None = None
        self._writer = Writer(log, self.position, self._dispatch)

    async def close(self) -> None:
        if self.elsewhere:
            await self.elsewhere.close()
        await self._writer.close()
        for subscriptions in list(self._subscriptions.values()):
            for subscription in list(subscriptions):
                subscription.close()

    # Writing

    def submit(
        self,
        records: list[Record],
        mentioned: Mentioned | None,
        fate: Fate,
        done: asyncio.Future[None] | None = None,
    ) -> None:
        attachments = self.codec.attachment_records(mentioned, self.now()) if mentioned else []
        self._writer.submit(Append(records, attachments, fate, done))

    def commit(
        self, records: list[Record], mentioned: Mentioned | None = None, fate: Fate | None = None
    ) -> asyncio.Future[None]:
        """Done once `records`, and all before them, are stored and dispatched."""
        done = asyncio.get_running_loop().create_future()
        self.submit(records, mentioned, fate or Fate(), done)
        return done

    async def refresh(self) -> None:
        """Dispatch whatever other processes have appended."""
        await self.commit([])

    async def append(self, stream: str, seq: int, event: Event, **envelope: Any) -> Record:
        """Append at exactly `seq`, or raise `ConflictError`."""
        mentioned = Mentioned()
        record = self.codec.record(event, stream, seq, self.now(), mentioned, **envelope)
        await self.commit([record], mentioned)
        return record

    async def append_next(self, stream: str, event: Event, **envelope: Any) -> Record:
        """Append to a stream that anyone may write."""
        while True:
            last = await asyncio.to_thread(self.log.last, stream)
            try:
                return await self.append(stream, last.seq + 1 if last else 1, event, **envelope)
            except ConflictError:
                continue

    async def publish(self, event: Event, event_id: str | None, traceparent: str | None) -> Record:
        """Append `event`, or return the record that already has this id and content."""
        check_publishable(event)
        event_id = checked_id(event_id)
        try:
            return await self.append(PUBLISHED + event_id, 1, event, traceparent=traceparent)
        except ConflictError:
            (stored,) = await self.stream(PUBLISHED + event_id)
        again = self.codec.record(event, stored.stream, 1, stored.time, Mentioned())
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
            self._subscriptions[run].remove(closed)
            if not self._subscriptions[run]:
                del self._subscriptions[run]

        if buffer < 1:
            raise UsageError("a subscription's buffer must hold at least one record")
        self.codec.registry.add(*types)
        subscription = Subscription(types, forks or run is not None, buffer, forget)
        self._subscriptions.setdefault(run, []).append(subscription)
        if self.elsewhere and subscription._wants_text(False):
            self.elsewhere.reader_came()
        return subscription

    def text_readers(self, run: str, fork: bool) -> list[Subscription]:
        candidates = (*self._subscriptions.get(run, ()), *self._subscriptions.get(None, ()))
        return [subscription for subscription in candidates if subscription._wants_text(fork)]

    def has_text_readers(self, run: str, fork: bool) -> bool:
        return bool(
            self.text_readers(run, fork) or (self.elsewhere and self.elsewhere.is_read(run))
        )

    def runs_being_read(self) -> list[str | None]:
        """Those whose text has a reader here. `None` stands for all."""
        return [
            run
            for run, readers in self._subscriptions.items()
            if any(reader._wants_text(False) for reader in readers)
        ]

    def show_text(self, record: Record) -> None:
        self.offer_text(record)
        if self.elsewhere:
            self.elsewhere.show(record)

    def offer_text(self, record: Record) -> None:
        self.texts[record.stream, record.call] = record
        for subscription in self.text_readers(record.run or "", record.fork):
            subscription._offer(record)

    def _dispatch(self, records: list[Record]) -> None:
        for record in records:
            self.position = record.position
            for listener in self._listeners_of(self.codec.registry[record.type]):
                try:
                    listener(record)
                except Exception:
                    logger.exception("could not deliver event %s", record.id)
            for run in {None, record.run} if self._subscriptions else ():
                for subscription in self._subscriptions.get(run, ()):
                    subscription._offer(record)

    def _listeners_of(self, kind: type[Event]) -> list[Listener]:
        if kind not in self._listeners_by_type:
            found = [listener for types, listener in self._listeners if issubclass(kind, types)]
            self._listeners_by_type[kind] = found
        return self._listeners_by_type[kind]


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
