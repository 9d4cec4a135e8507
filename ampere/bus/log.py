"""The append-only log. Every method blocks; `Bus` calls them off the event loop."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime
from os import PathLike
from pathlib import Path
from typing import Any

from eventsourcing.persistence import (
    ConnectionPoolClosedError,
    IntegrityError,
    Notification,
    PersistenceError,
)
from pydantic_core import from_json, to_json

from ampere.bus import sqlite
from ampere.bus.attachment import Mentioned
from ampere.bus.builtin import LogCreated
from ampere.bus.codec import Codec
from ampere.bus.locks import Locks
from ampere.bus.record import Record, locate
from ampere.errors import ConflictError, StorageError, UsageError

FORMAT = 1
MEMORY = ":memory:"
PAGE = 1000

_FORMAT_STREAM = "log:format"
_READERS = 4
_ENVELOPE = ("agent", "key", "call", "cause", "depth", "fork", "traceparent", "to", "askers")


class Log:
    def __init__(self, db: str | PathLike[str], codec: Codec, now: datetime) -> None:
        if "://" in str(db):
            scheme = str(db).partition("://")[0]  # the rest may hold a password
            raise UsageError(f"a log is a file path or {MEMORY}; {scheme}:// is not supported")
        self.codec = codec
        self.path = None if db == MEMORY else Path(db).expanduser().resolve()
        self.locks = Locks(self.path)
        is_new = self.path is None or self._check_file(self.path)
        self._writer = sqlite.Recorder(self.path, 1)
        self._reader = sqlite.Recorder(self.path, _READERS) if self.path else self._writer
        codec.read_stream = self.stream
        try:
            self._prepare(is_new, now)
        except BaseException:
            self.close()
            raise

    def _check_file(self, path: Path) -> bool:
        sqlite.check_place(path)
        state = sqlite.peek(path, _FORMAT_STREAM)
        found = from_json(state.partition(b"\n")[2])["format"] if state else FORMAT
        if found > FORMAT:
            raise StorageError(
                f"{path} is in log format {found}, and this Ampere reads up to format {FORMAT}; "
                "upgrade Ampere"
            )
        return state is None

    def _prepare(self, is_new: bool, now: datetime) -> None:
        if is_new:
            # SQLite refuses, rather than waits, when two processes turn WAL on at once.
            self.locks.acquire("create", sqlite.LOCK_SECONDS)
        with self._failures("open"):
            self._writer.commit_synchronously()
            if is_new:
                self._writer.create_table()
                first = LogCreated(format=FORMAT)
                with suppress(ConflictError):
                    self.append([self.codec.record(first, _FORMAT_STREAM, 1, now, Mentioned())])
        self.locks.release("create")
        if self._reader is not self._writer:
            self._writer.keep_connection()

    def append(self, records: Sequence[Record]) -> None:
        """Commit all of `records` or none, and give them their positions."""
        with self._failures("write to"):
            positions = self._writer.insert_rows([_to_row(record) for record in records])
        for record, position in zip(records, positions, strict=True):
            record.position = position

    def head(self) -> int:
        with self._failures("read"):
            return self._reader.max_notification_id()

    def read(
        self, after: int, through: int | None = None, types: Sequence[str] = (), limit: int = PAGE
    ) -> list[Record]:
        with self._failures("read"):
            rows = self._reader.select_notifications(after + 1, limit, through, types)
            return [self._to_record(row) for row in rows]

    def stream(self, name: str, first: int = 1, last: int = 2**31 - 1) -> list[Record]:
        with self._failures("read"):
            return [self._to_record(row) for row in self._reader.select_stream(name, first, last)]

    def last(self, name: str) -> Record | None:
        with self._failures("read"):
            rows = self._reader.select_events(name, desc=True, limit=1)
        return self.stream(name, rows[0].originator_version)[-1] if rows else None

    def get(self, event_id: str) -> Record | None:
        stream, seq = locate(event_id)
        return next(iter(self.stream(stream, seq, seq)), None)

    def stream_names(self, prefix: str, limit: int) -> list[str]:
        with self._failures("read"):
            return self._reader.select_stream_names(prefix, limit)

    def holding(self, name: str, value: str | None = None) -> list[Record]:
        """Every record with this JSON field, in its envelope or its payload. It scans the log."""
        needle = b"%s:%s" % (to_json(name), b"" if value is None else to_json(value))
        with self._failures("read"):
            return [self._to_record(row) for row in self._reader.select_holding(needle)]

    def erase(self, records: Sequence[Record], key: str, mark: Record) -> None:
        """Drop these payloads, and `key` from their envelopes, in one commit with `mark`."""
        bare = (replace(r, payload=None, key=None if r.key == key else r.key) for r in records)
        with self._failures("erase from"):
            self._reader.rewrite([(_to_row(r)[3], r.position) for r in bare], _to_row(mark))

    def scrub(self) -> None:
        with self._failures("erase from"):
            if not self._reader.scrub():
                raise StorageError(f"a reader keeps erased text in {self.path}-wal; forget again")

    def close(self) -> None:
        self._reader.datastore.close()
        self._writer.datastore.close()
        self.locks.release_all()

    @contextmanager
    def _failures(self, action: str) -> Iterator[None]:
        try:
            yield
        except (IntegrityError, sqlite3.IntegrityError):
            raise ConflictError("another writer got to this stream first") from None
        except ConnectionPoolClosedError:
            raise StorageError(f"cannot {action} the log: the runtime is closed") from None
        except (PersistenceError, sqlite3.Error) as error:
            raise StorageError(f"cannot {action} {self.path or 'the log'}: {error}") from error

    def _to_record(self, row: Notification) -> Record:
        head, _, payload = row.state.partition(b"\n")
        try:
            envelope = from_json(head)
            version, time = envelope.pop("v"), datetime.fromisoformat(envelope.pop("time"))
        except (ValueError, KeyError):
            raise StorageError(f"the event at position {row.id} is damaged") from None
        place = str(row.originator_id), row.originator_version
        return Record(
            *place, row.topic, version, time, payload or None, self.codec, None, row.id, **envelope
        )


def _to_row(record: Record) -> tuple[str, int, str, bytes]:
    envelope: dict[str, Any] = {"v": record.version, "time": record.time}
    for name in _ENVELOPE:
        if value := getattr(record, name):
            envelope[name] = value
    # Compact JSON holds no line break, so one keeps the payload apart and erasable.
    state = b"%s\n%s" % (to_json(envelope), record.payload or b"")
    return record.stream, record.seq, record.type, state
