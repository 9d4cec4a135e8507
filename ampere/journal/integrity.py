"""Checks that a log is as Ampere writes one. It needs none of the agents' code."""

import hashlib
from collections.abc import Iterator
from typing import Any

from ampere.bus.encoding.record import ATTACHMENT, RUN, Record
from ampere.bus.events import builtin
from ampere.bus.events.base import Builtin
from ampere.bus.storage.audit import Audit, Progress
from ampere.bus.storage.log import Log
from ampere.errors import AmpereError, StorageError, describe


def faults(log: Log, audit: Audit, progress: Progress) -> Iterator[str]:
    """Each fault, in the log's order."""
    inspector = _Inspector(log, audit)
    try:
        with log.table("check") as table:
            yield from table.damage()
    except StorageError as error:
        yield str(error)
    for found in audit.walk(progress):
        if isinstance(found, str):
            yield found
        else:
            yield from (f"event {found.position}: {fault}" for fault in inspector.faults_of(found))


class _Inspector:
    """It passes over the rest of a run that pruning or salvage has taken events from."""

    def __init__(self, log: Log, audit: Audit) -> None:
        self._log = log
        self._audit = audit
        self._latest: dict[str, tuple[int, int]] = {}  # a run's seq and position
        self._open_calls: dict[str, set[str | None]] = {}  # of each run that has not ended

    def faults_of(self, record: Record) -> Iterator[str]:
        try:
            yield from self._of_payload(record)
            if record.stream.startswith(RUN) and self._is_followed(record):
                self._latest[record.stream] = record.seq, record.position
                yield from self._of_run(record)
        except (AmpereError, ValueError, KeyError, TypeError, AttributeError) as error:
            yield describe(error)

    def _is_followed(self, record: Record) -> bool:
        seq, position = self._latest.get(record.stream, (0, record.position))
        return record.seq == seq + 1 or position < self._audit.last_loss

    def _of_payload(self, record: Record) -> Iterator[str]:
        if record.data is None or not record.is_a(Builtin):
            return
        # Only a declared list surely holds attachments; a tool's result may have any `sha256`.
        for digest in (file["sha256"] for file in _declared(record.data)):
            if not (self._audit.has_losses or self._log.last(ATTACHMENT + digest)):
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
            if not (self._audit.has_losses or self._log.get(record.cause or "")):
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
