"""Checks that a log is as Ampere writes one. It needs none of the agents' code."""

import hashlib
from collections.abc import Iterator
from typing import Any

from ampere.bus.encoding.record import ATTACHMENT, RUN, Record, locate
from ampere.bus.events import builtin
from ampere.bus.events.base import Builtin
from ampere.bus.storage.log import Log
from ampere.bus.storage.log_copy import Progress
from ampere.errors import AmpereError, StorageError, describe

_PAGE = 250


def faults(log: Log, progress: Progress) -> Iterator[str]:
    """Each fault, in the log's order."""
    inspector, head = _Inspector(), log.head()
    yield from log.damage()
    for after in range(0, head, _PAGE):
        for position, found in _each(log, after, min(after + _PAGE, head)):
            wrong = [found] if isinstance(found, str) else inspector.faults_of(found)
            yield from (f"event {position}: {fault}" for fault in wrong)
        progress("checking", min(after + _PAGE, head), head)


def _each(log: Log, after: int, through: int) -> Iterator[tuple[int, Record | str]]:
    """Every position with its record, or with why it has none."""
    try:
        found = {record.position: record for record in log.read(after, through)}
    except StorageError as error:
        if through == after + 1:
            yield through, str(error)
        else:
            for position in range(after, through):
                yield from _each(log, position, position + 1)
        return
    for position in range(after + 1, through + 1):
        yield position, found.get(position, "it is missing")


class _Inspector:
    def __init__(self) -> None:
        self._lengths: dict[str, int] = {}
        self._open_calls: dict[str, set[str | None]] = {}  # of each run that has not ended

    def faults_of(self, record: Record) -> Iterator[str]:
        expected = self._lengths.get(record.stream, 0) + 1
        self._lengths[record.stream] = record.seq
        if record.seq != expected:
            yield f"it is number {record.seq} of {record.stream}, where {expected} is due"
        try:
            yield from self._of_payload(record)
        except (AmpereError, ValueError, KeyError, TypeError, AttributeError) as error:
            yield describe(error)
        if record.stream.startswith(RUN):
            yield from self._of_run(record)

    def _of_payload(self, record: Record) -> Iterator[str]:
        if record.data is None or not record.is_a(Builtin):
            return
        # Only a declared list surely holds attachments; a tool's result may have any `sha256`.
        for digest in (file["sha256"] for file in _declared(record.data)):
            if ATTACHMENT + digest not in self._lengths:
                yield f"its attachment {digest} is missing"
                return
        if isinstance(event := record.event, builtin.AttachmentStored) and (
            ATTACHMENT + hashlib.sha256(event.data).hexdigest() != record.stream
        ):
            yield "the attachment does not match its hash"

    def _of_run(self, record: Record) -> Iterator[str]:
        run = record.stream
        if record.is_a(builtin.RunStarted) != (record.seq == 1):
            yield f"{run} must have one RunStarted, at its start"
        if record.seq == 1:
            self._open_calls[run] = set()
            stream, seq = locate(record.cause or "")
            if self._lengths.get(stream, 0) < seq:
                yield f"the trigger of {run} is missing"
        elif record.is_a(builtin.RunRetried):
            self._open_calls.setdefault(run, set())
        elif (calls := self._open_calls.get(run)) is None:
            yield f"it lies outside the life of {run}"
        elif record.is_a(builtin.CallStarted):
            if record.call in calls:
                yield f"{record.call} of {run} begins again before it has ended"
            calls.add(record.call)
        elif record.is_a(builtin.CallEnded):
            if record.call not in calls and not record.fork:  # which inherits some starts
                yield f"{record.call} of {run} ends without having begun"
            calls.discard(record.call)
        elif record.is_a(builtin.RunEnded) and self._open_calls.pop(run):
            yield f"{run} ends with {min(map(str, calls))} still open"


def _declared(data: dict[str, Any]) -> list[Any]:
    found = data.get("attachments")
    return found if isinstance(found, list) else []
