"""The append-only log. Every method blocks; `Bus` calls them off the event loop."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from os import PathLike
from typing import Any

from eventsourcing.persistence import (
    ConnectionPoolClosedError,
    IntegrityError,
    Notification,
    PersistenceError,
)
from pydantic_core import from_json, to_json

from ampere.bus.encoding.codec import Codec
from ampere.bus.encoding.record import Record, locate
from ampere.bus.events.attachment import AttachmentMap
from ampere.bus.events.builtin import LogCreated
from ampere.bus.storage import sqlite
from ampere.bus.storage.continuity import Continuity
from ampere.bus.storage.location import Location, postgres
from ampere.errors import ConflictError, StorageError

FORMAT = 1
PAGE = 1000

_FORMAT_STREAM = "log:format"
_READERS = 4
_ENVELOPE = (
    "agent",
    "key",
    "call",
    "cause",
    "depth",
    "fork",
    "traceparent",
    "to",
    "askers",
    "tenant",
    "isolated",
    "served",
    "tools",
    "hidden",
)


class Log:
    def __init__(self, db: str | PathLike[str], codec: Codec, now: datetime) -> None:
        self.codec = codec
        self.location = location = Location(db)
        self.locks = location.locks()
        self.continuity = Continuity(location, self._to_record)
        self._writer: Any
        self._reader: Any
        if location.url:
            codec.keys.learn({"password": location.password})
            with self._failures("open"):
                self._writer = self._reader = postgres("bus.storage.postgres.recorder").Recorder(
                    location, self.continuity.check_row
                )
        else:
            state = sqlite.peek(location.path, _FORMAT_STREAM) if location.path else None
            self._check_format(state)
            self._writer = sqlite.Recorder(location.path, 1)
            self._reader = (
                sqlite.Recorder(location.path, _READERS) if location.path else self._writer
            )
        codec.read_stream, codec.read_record = self.stream, self.get
        try:
            with self._failures("open"):
                if location.url:
                    self._check_format(state := self._reader.last_state(_FORMAT_STREAM))
                self._prepare(state is None, now)
            self.continuity.check_file()
        except BaseException:
            self.close()
            raise

    def _check_format(self, state: bytes | None) -> None:
        found = from_json(state.partition(b"\n")[2])["format"] if state else FORMAT
        if found > FORMAT:
            raise StorageError(
                f"{self.location} is in log format {found}, and this Ampere reads up to format "
                f"{FORMAT}; upgrade Ampere"
            )

    def _prepare(self, is_new: bool, now: datetime) -> None:
        if is_new:
            # Either database refuses, rather than waits, when two processes set it up at once.
            self.locks.acquire("create", sqlite.LOCK_SECONDS)
        if not self.location.url:
            self._writer.commit_synchronously()
        if is_new:
            self._writer.create_table()
            first = LogCreated(format=FORMAT)
            with suppress(ConflictError):
                self.append([self.codec.to_record(first, _FORMAT_STREAM, 1, now, AttachmentMap())])
        self.locks.release_all()
        if self._reader is not self._writer:
            self._writer.keep_connection()

    def append(self, records: Sequence[Record]) -> None:
        """Commit all of `records` or none, and give them their positions."""
        with self._failures("write to"):
            positions = self._writer.insert_rows([as_row(record) for record in records])
        for record, position in zip(records, positions, strict=True):
            record.position = position

    def begin_streams(self, records: Sequence[Record]) -> set[str]:
        """In PostgreSQL: begin those of these streams that nobody else has, and say which."""
        with self._failures("write to"):
            return set(self._writer.insert_new([as_row(record) for record in records]))

    def notify(self, channel: str, payloads: Sequence[str]) -> None:
        """In PostgreSQL: tell whoever listens, and store nothing."""
        with self._failures("write to"):
            self._writer.notify(channel, payloads)

    def head(self) -> int:
        with self._failures("read"):
            return int(self._reader.max_notification_id())

    def read(
        self, after: int, through: int | None = None, types: Sequence[str] = (), limit: int = PAGE
    ) -> list[Record]:
        with self._failures("read"):
            rows = self._reader.select_after(after, limit, through, types)
            return [self._to_record(row) for row in rows]

    def read_on(self, after: int) -> list[Record]:
        """A page, if the log still has the record at `after` that this process knows."""
        with self._failures("read"):
            rows = self._reader.select_after(after - 1, PAGE + 1, None, ())
            self.continuity.check_row(lambda _: rows)
            return [self._to_record(row) for row in rows if row.id > after]

    def at(self, positions: Sequence[int]) -> list[Record]:
        """In the order of the log."""
        with self._failures("read"):
            return [self._to_record(row) for row in self._reader.select_at(positions)]

    def stream(self, name: str, first: int = 1, last: int = 2**31 - 1) -> list[Record]:
        with self._failures("read"):
            return [self._to_record(row) for row in self._reader.select_stream(name, first, last)]

    def last(self, name: str) -> Record | None:
        with self._failures("read"):
            return next(map(self._to_record, self._reader.select_last(name)), None)

    def get(self, event_id: str) -> Record | None:
        stream, seq = locate(event_id)
        return next(iter(self.stream(stream, seq, seq)), None)

    def stream_names(self, prefix: str, limit: int) -> list[str]:
        with self._failures("read"):
            return list(self._reader.select_stream_names(prefix, limit))

    def containing(self, name: str, value: str | None = None) -> list[Record]:
        """Every record with this JSON field, in its envelope or its payload. It scans the log."""
        needle = b"%s:%s" % (to_json(name), b"" if value is None else to_json(value))
        with self._failures("read"):
            return [self._to_record(row) for row in self._reader.select_containing(needle)]

    def erase(self, bare: Sequence[Record], mark: Record) -> None:
        """Store these records in place of those at their positions, in one commit with `mark`."""
        with self._failures("erase from"):
            self._reader.rewrite([(as_row(r)[3], r.position) for r in bare], as_row(mark))

    def scrub(self) -> None:
        with self._failures("erase from"):
            if not self._reader.scrub():
                raise StorageError(
                    f"a reader keeps erased text in {self.location}-wal; forget again"
                )

    def damage(self) -> list[str]:
        """What SQLite finds wrong with its own file. PostgreSQL has tools of its own for that."""
        with self._failures("check"):
            return [] if self.location.url else list(self._reader.select_damage())

    def close(self) -> None:
        with ExitStack() as parts:
            parts.callback(self.locks.release_all)
            parts.callback(self._writer.datastore.close)
            self._reader.datastore.close()

    @contextmanager
    def _failures(self, action: str) -> Iterator[None]:
        self.continuity.raise_if_broken()
        try:
            yield
        except (IntegrityError, sqlite3.IntegrityError):
            raise ConflictError("another writer got to this stream first") from None
        except ConnectionPoolClosedError:
            raise StorageError(f"cannot {action} the log: the runtime is closed") from None
        except (PersistenceError, sqlite3.Error) as error:
            where = self.location.path or self.location
            why = str(error).partition("\n")[0]  # PostgreSQL goes on to quote the statement
            raise StorageError(f"cannot {action} {where}: {why}") from error

    def _to_record(self, row: Notification) -> Record:
        head, _, payload = row.state.partition(b"\n")
        try:
            envelope = from_json(head)
            version, time = envelope.pop("v"), datetime.fromisoformat(envelope.pop("time"))
            what = str(row.originator_id), row.originator_version, row.topic, version, time
            return Record(*what, payload or None, self.codec, None, row.id, **envelope)
        except (ValueError, KeyError, TypeError, AttributeError):
            raise StorageError(f"the event at position {row.id} is damaged") from None


def as_row(record: Record) -> sqlite.Row:
    envelope: dict[str, Any] = {"v": record.version, "time": record.time}
    for name in _ENVELOPE:
        if value := getattr(record, name):
            envelope[name] = value
    # Compact JSON holds no line break, so one keeps the payload apart and erasable.
    state = b"%s\n%s" % (to_json(envelope), record.payload or b"")
    return record.stream, record.seq, record.type, state
