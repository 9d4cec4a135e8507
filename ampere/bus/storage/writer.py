"""The one thread that commits for every run together, and notices other processes' commits."""

import asyncio
import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from eventsourcing.persistence import DataError

from ampere.bus.encoding.record import Record
from ampere.bus.storage.log import PAGE, Log
from ampere.errors import ConflictError, StorageError, describe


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
        self._queue: queue.SimpleQueue[list[Append] | None] = queue.SimpleQueue()
        self._pending: list[Append] = []
        self._in_flight = False
        self._had_one_session = False  # in the last commit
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
        if self._pending:
            self._queue.put(self._pending)
            self._pending, self._in_flight = [], True

    def _run(self) -> None:
        while batch := self._queue.get():
            new = self._new_records(self._commit(batch), batch)
            with suppress(RuntimeError):  # the loop was closed under us
                self._loop.call_soon_threadsafe(self._finish, batch, new)

    def _commit(self, batch: list[Append]) -> list[Record]:
        live = [append for append in batch if append.session.error is None]
        records = [record for append in live for record in append.records]
        try:
            for append in live:
                self._store_attachments(append.attachments)
            if records:
                self._log.append(records)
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
