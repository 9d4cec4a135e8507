"""The one thread that commits for every run together, and notices other processes' commits.

A run that writes alone to a fast disk commits on the event loop, since going to the thread and
back would take longer than the commit.
"""

import asyncio
import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from eventsourcing.persistence import DataError

from ampere.bus.encoding.record import Record
from ampere.bus.storage.log import PAGE, Log
from ampere.errors import ConflictError, StorageError, describe

_QUICK_SECONDS = 0.001  # for a commit, on average
_FEW = 32


@dataclass(slots=True)
class WriteSession:
    """Shared by appends that depend on one another: once one fails, so do the rest."""

    error: StorageError | None = None


@dataclass(slots=True)
class Append:
    records: list[Record]
    attachments: list[Record]
    session: WriteSession
    done: asyncio.Future[None] | None
    error: StorageError | None = None


class LogWriter:
    """Calls `deliver` on the event loop with every new record, in log order, once stored."""

    def __init__(self, log: Log, position: int, deliver: Callable[[list[Record]], None]) -> None:
        self._log = log
        self._position = position
        log.continuity.known = next(iter(log.at([position])), None)
        self._deliver = deliver
        self._loop = asyncio.get_running_loop()
        self._queue: queue.SimpleQueue[tuple[list[Append], list[Record]] | None] = (
            queue.SimpleQueue()
        )
        self._pending: list[Append] = []
        self._in_flight = False
        self._had_one_session = False  # in the last commit
        self._commit_seconds = 2 * _QUICK_SECONDS
        self._closed = False
        self._thread = threading.Thread(target=self._run, name="ampere-log", daemon=True)
        self._thread.start()

    def enqueue(self, append: Append) -> None:
        if self._closed:
            raise StorageError("the runtime is closed")
        self._pending.append(append)
        if self._in_flight or len(self._pending) > 1:
            return
        if self._had_one_session and append.done:
            self._send_batch()
        else:  # every run that is ready in this turn of the loop can share the commit
            self._loop.call_soon(self._send_batch)

    async def close(self) -> None:
        self._closed = True
        self._send_batch()
        self._queue.put(None)
        await asyncio.to_thread(self._thread.join)

    def _send_batch(self) -> None:
        if not self._pending or (self._in_flight and not self._closed):
            return
        is_alone = self._had_one_session and not self._in_flight
        batch, self._pending, self._in_flight = self._pending, [], True
        written = self._commit_here(batch) if is_alone else []
        if written and written[-1].position == self._position + len(written):
            self._loop.call_soon(self._finish, batch, self._new_records(written, batch))
        else:
            self._queue.put((batch, written))

    def _commit_here(self, batch: list[Append]) -> list[Record]:
        """Returns the records, or none if the thread is to commit them."""
        (append, *others), is_quick = batch, self._commit_seconds < _QUICK_SECONDS
        is_plain = 0 < len(append.records) <= _FEW and not (
            append.attachments or append.session.error
        )
        if is_quick and is_plain and not (others or self._log.location.url or self._closed):
            with suppress(Exception):  # the thread will meet it again, and can wait it out
                self._append(append.records, at_once=True)
                return append.records
        return []

    def _append(self, records: list[Record], **how: bool) -> None:
        began = time.perf_counter()
        self._log.append(records, **how)
        self._commit_seconds += (time.perf_counter() - began - self._commit_seconds) / 8

    def _run(self) -> None:
        while work := self._queue.get():
            batch, written = work
            new = self._new_records(written or self._commit(batch), batch)
            with suppress(RuntimeError):  # the loop was closed under us
                self._loop.call_soon_threadsafe(self._finish, batch, new)

    def _commit(self, batch: list[Append]) -> list[Record]:
        live = [append for append in batch if append.session.error is None]
        records = [record for append in live for record in append.records]
        try:
            for append in live:
                self._store_attachments(append.attachments)
            if records:
                self._append(records)
        except Exception as error:
            if len(batch) > 1 and not _is_the_databases(error):
                # One conflict fails a whole commit, so halve it until the failing append is alone.
                half = len(batch) // 2
                return self._commit(batch[:half]) + self._commit(batch[half:])
            for append in live:
                append.session.error = _as_storage_error(error)
            records = []
        for append in batch:
            append.error = append.session.error
            if append.attachments and not append.error:
                with suppress(StorageError):  # one may have been pruned since it was looked for
                    self._store_attachments(append.attachments)
        return records

    def _store_attachments(self, attachments: list[Record]) -> None:
        for attachment in attachments:
            last = self._log.last(attachment.stream)
            if last is None or last.payload is None:  # it may have been erased with a key
                attachment.seq = last.seq + 1 if last else 1
                with suppress(ConflictError):
                    self._log.append([attachment])

    def _new_records(self, written: list[Record], batch: list[Append]) -> list[Record]:
        """Everything after the last delivery: just `written`, unless others wrote too."""
        new = written
        if not written or written[-1].position != self._position + len(written):
            new = []
            ours = {record.position: record for record in written}
            try:
                while True:
                    page = (
                        self._log.read(new[-1].position)
                        if new
                        else self._log.read_on(self._position)
                    )
                    new += [ours.get(record.position, record) for record in page]
                    if len(page) < PAGE:
                        break
            except Exception as error:
                for append in batch:
                    append.error = append.error or _as_storage_error(error)
        if new:
            self._position, self._log.continuity.known = new[-1].position, new[-1]
        return new

    def _finish(self, batch: list[Append], new: list[Record]) -> None:
        self._deliver(new)
        for append in batch:
            if append.done and not append.done.done():
                if append.error:
                    append.done.set_exception(append.error)
                else:
                    append.done.set_result(None)
        self._in_flight = False
        self._had_one_session = sum(bool(append.records) for append in batch) <= 1
        if self._pending:
            self._loop.call_soon(self._send_batch)


def _is_the_databases(error: Exception) -> bool:
    """Such as a lock or a lost connection, which each half would only wait out again."""
    return type(error) is StorageError and not isinstance(error.__cause__, DataError)


def _as_storage_error(error: Exception) -> StorageError:
    return error if isinstance(error, StorageError) else StorageError(describe(error))
