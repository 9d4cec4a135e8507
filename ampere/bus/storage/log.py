"""The append-only log. Every method blocks; `Bus` calls them off the event loop."""

import logging
import secrets
import sqlite3
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from datetime import datetime
from os import PathLike
from typing import Any

from eventsourcing.persistence import ConnectionPoolClosedError, IntegrityError, PersistenceError
from pydantic_core import from_json

from ampere.bus.encoding.codec import Codec
from ampere.bus.encoding.record import ATTACHMENT, ATTACHMENT_MARK, RUN, Record, locate
from ampere.bus.events.attachment import AttachmentMap
from ampere.bus.events.builtin import LogCreated
from ampere.bus.storage import sqlite
from ampere.bus.storage.continuity import Continuity
from ampere.bus.storage.location import Location, postgres
from ampere.bus.storage.rows import LINK, NO_LINK, Chain, Row, record_of, stand_in_for, state_of
from ampere.bus.storage.table import LOCK_SECONDS, Execute, Selection, Table
from ampere.bus.storage.tree import Subtree, joined
from ampere.bus.storage.upgrade import add_checksums
from ampere.errors import ConflictError, StorageError

logger = logging.getLogger("ampere")

FORMAT = 2
PAGE = 1000
SALVAGE = "`ampere copy --salvage` saves the rest of the log"

_FORMAT_STREAM = "log:format"


class Log:
    def __init__(
        self, db: str | PathLike[str], codec: Codec, now: datetime, compressed: Collection[str] = ()
    ) -> None:
        self.codec = codec
        self.location = location = Location(db)
        self.locks = location.locks()
        self.instance = secrets.token_hex(8)
        self.continuity = Continuity(location, self.to_record)
        self._chain = Chain(self._link_to, compressed)
        self._reported: set[int] = set()
        self._table: Any
        with self._failures("open"):
            if location.url:
                codec.keys.learn({"password": location.password})
                module = postgres("bus.storage.postgres.table")
                self._table = module.PostgresTable(location, self.continuity.check_row)
            else:
                state = sqlite.peek(location.path, _FORMAT_STREAM) if location.path else None
                self._check_format(state)
                self._table = sqlite.SqliteTable(location.path)
        codec.read_stream, codec.read_record = self.stream, self.get
        try:
            with self._failures("open"):
                if location.url:
                    self._check_format(state := self._table.last_state(_FORMAT_STREAM))
                self._prepare(state is None, now)
            self.continuity.check_file()
        except BaseException:
            self.close()
            raise

    def _check_format(self, state: bytes | None) -> None:
        found = FORMAT
        with suppress(ValueError, KeyError, TypeError):  # `verify` reports the damage
            found = int(from_json((state or b"").partition(b"\n")[2])["format"])
        if found > FORMAT:
            raise StorageError(
                f"{self.location} is in log format {found}, and this Ampere reads up to format "
                f"{FORMAT}; upgrade Ampere"
            )

    def _prepare(self, is_new: bool, now: datetime) -> None:
        def mark(seq: int) -> Record:
            event = LogCreated(format=FORMAT)
            return self.codec.to_record(event, _FORMAT_STREAM, seq, now, AttachmentMap())

        if is_new:
            # Either database refuses, rather than waits, when two processes set it up at once.
            self.locks.acquire("create", LOCK_SECONDS)
        if not self.location.url:
            self._table.set_up()
        if is_new:
            with self._table.transaction() as execute:
                self._table.create(execute)
        if not self._table.has_checksums():
            add_checksums(self._table, mark(1 if is_new else 2), self.codec)
            with suppress(PersistenceError, sqlite3.Error):  # the disk may be too full for that
                self._table.shrink()
        elif is_new:
            with suppress(ConflictError):
                self.append([mark(1)])
        self.locks.release_all()

    @contextmanager
    def table(self, action: str) -> Iterator[Table]:
        """The rows themselves, to check or copy them."""
        with self._failures(action):
            yield self._table

    # Writing

    def append(self, records: Sequence[Record], *, at_once: bool = False) -> None:
        """Commit all of `records` or none, and give them their positions.

        On SQLite, `at_once` has it fail rather than wait for another writer.
        """
        with self._failures("write to"):
            rows = self._chain.rows_of(records)
            positions = self._table.append_at_once(rows) if at_once else self._table.append(rows)
        self._chain.note_stored(rows)
        for record, position in zip(records, positions, strict=True):
            record.position = position

    def _link_to(self, stream: str, seq: int) -> bytes:
        rows: list[Row] = self._table.stream(stream, seq, seq)
        if not rows and stream.startswith(RUN):
            raise ConflictError("the run has been pruned")
        return rows[0].digest[:LINK] if rows else NO_LINK

    def begin_streams(self, records: Sequence[Record]) -> set[str]:
        """In PostgreSQL: begin those of these streams that nobody else has, and say which."""
        with self._failures("write to"):
            begun: set[str] = self._table.append_new(rows := self._chain.rows_of(records))
        self._chain.note_stored([row for row in rows if row[0] in begun])
        return begun

    def notify(self, channel: str, payloads: Sequence[str]) -> None:
        """In PostgreSQL: tell whoever listens, and store nothing."""
        with self._failures("write to"):
            self._table.notify(channel, payloads)

    def erase(self, bare: Sequence[Record], mark: Record, since: int) -> None:
        """Store these records in place of those at their positions, in one commit with `mark`.

        An attachment stays if an event after the position `since` mentions it.
        """
        states = {record.position: state_of(record) for record in bare}
        with self.table("erase from") as table:
            rows = [row.erased(states[row.position]) for row in table.at(list(states))]
            new = self._chain.rows_of([mark])
            with table.transaction() as execute:
                table.append(new, execute)
                used = _mentioned(table, execute, rows, since)
                table.put(execute, [row for row in rows if row not in used], replace=True)

    def remove(self, records: Sequence[Record], marks: Sequence[Record], since: int) -> None:
        """Delete the records, in one commit with `marks`.

        Raises `ConflictError` if an event after the position `since` needs one of them.
        """
        with self.table("prune") as table:
            rows = table.at([record.position for record in records])
            gaps = joined(Subtree(row.position, 1, row.digest) for row in rows)
            new, runs = self._chain.rows_of(marks), {r.stream for r in records if r.run}
            with table.transaction() as execute:
                table.append(new, execute)  # first, since the head's position must stay taken
                table.check_unchanged(execute, list(runs), since)
                if _mentioned(table, execute, rows, since):
                    raise ConflictError("an attachment has been mentioned again")
                table.remove(execute, gaps)

    def scrub(self, *, compact: bool) -> None:
        with self.table("erase from") as table:
            if not table.scrub(compact=compact):
                raise StorageError(
                    f"a reader keeps erased text in {self.location}-wal; forget again"
                )

    def shrink(self) -> None:
        with self.table("shrink") as table:
            table.shrink()

    # Reading

    def head(self) -> int:
        with self._failures("read"):
            return int(self._table.head())

    def read(
        self,
        after: int,
        through: int | None = None,
        types: Sequence[str] = (),
        limit: int = PAGE,
    ) -> list[Record]:
        return self.select(after, through, Selection(types), limit)

    def select(
        self, after: int, through: int | None, which: Selection, limit: int = PAGE
    ) -> list[Record]:
        with self._failures("read"):
            return list(map(self.to_record, self._table.after(after, through, which, limit)))

    def read_on(self, after: int) -> list[Record]:
        """A page, if the log still has the record at `after` that this process knows."""
        with self._failures("read"):
            rows = self._table.after(after - 1, None, Selection(), PAGE + 1)
            self.continuity.check_row(lambda _: rows)
            return [self.to_record(row) for row in rows if row.position > after]

    def at(self, positions: Sequence[int]) -> list[Record]:
        """In the order of the log."""
        with self._failures("read"):
            return list(map(self.to_record, self._table.at(positions)))

    def stream(self, name: str, first: int = 1, last: int = 2**31 - 1) -> list[Record]:
        with self._failures("read"):
            rows = self._table.stream(name, first, last)
            for row in rows if name.startswith("log:") else ():
                if not row.is_sound:  # it may have been a revocation
                    raise StorageError(f"event {row.position}, in {name}, is damaged; {SALVAGE}")
            return list(map(self.to_record, rows))

    def streams(self, names: Sequence[str]) -> list[Record]:
        with self._failures("read"):
            return list(map(self.to_record, self._table.streams(names)))

    def first(self, name: str) -> Record | None:
        """`None` too for a run that has been pruned, though some of its events may be left."""
        return next(iter(self.stream(name, last=1)), None)

    def last(self, name: str, before: int = 2**62) -> Record | None:
        with self._failures("read"):
            return next(map(self.to_record, self._table.last(name, before)), None)

    def last_readable(self, name: str) -> Record | None:
        """For a stream in which each event replaces the one before."""
        record = self.last(name)
        while record and record.payload is None:
            record = self.last(name, record.seq)
        return record

    def get(self, event_id: str) -> Record | None:
        stream, seq = locate(event_id)
        return next(iter(self.stream(stream, seq, seq)), None)

    def stream_names(self, prefix: str, limit: int) -> list[str]:
        with self._failures("read"):
            return list(self._table.stream_names(prefix, limit))

    def has(self, position: int, fingerprint: str) -> bool:
        """Whether this is the history in which that position had that event."""
        with self._failures("read"):
            rows = self._table.after(position - 1, None, Selection(), 1)
            return self.continuity.agrees(rows, position, fingerprint)

    def is_unsound(self, position: int) -> bool:
        """Whether a damaged record's bytes are still there, and have not been salvaged."""
        return position in self._reported

    def to_record(self, row: Row) -> Record:
        if row.is_sound:
            return record_of(row, self.codec)
        if row.position not in self._reported:
            self._reported.add(row.position)
            logger.warning(
                "event %d of %s is damaged; see `ampere verify`", row.position, self.location
            )
        others = self._table.stream(row.stream, 1, 3) if row.stream.startswith(RUN) else ()
        sibling = next((record_of(other, self.codec) for other in others if other.is_sound), None)
        return stand_in_for(row, sibling, self.codec)

    def close(self) -> None:
        with closing(self._table):
            self.locks.release_all()

    @contextmanager
    def _failures(self, action: str) -> Iterator[None]:
        self.continuity.raise_if_broken()
        try:
            yield
        except (IntegrityError, sqlite3.IntegrityError):
            raise ConflictError("another writer got to this stream first") from None
        except (PersistenceError, ConnectionPoolClosedError, sqlite3.Error) as error:
            if isinstance(error, ConnectionPoolClosedError) or "closed database" in str(error):
                raise StorageError(f"cannot {action} the log: the runtime is closed") from None
            if action != "open":
                self.continuity.check_file()  # which may be the cause
            where = self.location.path or self.location
            why = str(error).partition("\n")[0]  # PostgreSQL goes on to quote the statement
            raise StorageError(f"cannot {action} {where}: {why}") from error


def _mentioned(table: Table, execute: Execute, rows: Sequence[Row], since: int) -> list[Row]:
    """Those of the rows that are attachments of events after a position."""
    files = [row for row in rows if row.stream.startswith(ATTACHMENT)]
    later = table.containing(execute, ATTACHMENT_MARK, since) if files else b""
    return [row for row in files if row.stream.removeprefix(ATTACHMENT).encode() in later]
