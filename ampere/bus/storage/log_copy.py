"""Copies a log, row for row and position for position."""

import secrets
from collections.abc import Iterator
from datetime import datetime
from itertools import islice
from typing import NamedTuple, TypeVar

from ampere.bus.events.attachment import AttachmentMap
from ampere.bus.events.builtin import LogSalvaged, pack
from ampere.bus.storage.audit import Audit, Progress, gaps_of, rows_of
from ampere.bus.storage.log import SALVAGE, Log
from ampere.bus.storage.rows import Row, state_of
from ampere.errors import ConflictError, StorageError, UsageError

T = TypeVar("T")

_PAGE = 250
_FIRST = 1  # a new log has one event of its own, which the source's replaces


class Salvaged(NamedTuple):
    """The damaged events, which the copy has without payloads, and how many were missing."""

    damaged: list[Row]
    missing: int


def copy(source: Log, target: Log, progress: Progress) -> int:
    """Returns the last position that the copy has. It goes on from where an earlier one ended.

    The source may be in use, though not being pruned: what it holds at the start is copied.
    """
    head, begun = source.head(), target.head()
    begun *= begun > _FIRST
    if begun > head or _first_difference(source, target, 0, begun, progress):
        raise UsageError(
            f"{target.location} holds other events than {source.location}, or some that were "
            "since forgotten; copy to a new place"
        )
    _copy(source, target, map(_if_sound, rows_of(source, begun, head)), head, progress)
    for found in Audit(target).walk(progress):
        if isinstance(found, str):
            raise StorageError(f"in the copy, {found}; {SALVAGE}")
    if position := _first_difference(source, target, begun, head, progress):
        raise StorageError(f"the copy differs at event {position}; was a key forgotten meanwhile?")
    return head


def salvage(source: Log, target: Log, progress: Progress, now: datetime) -> Salvaged:
    """Copy whatever is sound, and record in the copy what was not."""
    damaged = []

    def without_damage(row: Row) -> Row:
        if row.is_sound:
            return row
        record = source.to_record(row)
        damaged.append(row)
        # Its name may be what is damaged, into one that the other database refuses.
        names = {name: getattr(row, name).replace("\0", "") for name in ("stream", "type")}
        return row._replace(seq=record.seq, **names).erased(state_of(record))

    if target.head() > _FIRST:
        raise UsageError(f"{target.location} already holds a log; salvage to a new place")
    head = source.head()
    _copy(source, target, map(without_damage, rows_of(source, 0, head)), head, progress)
    audit = Audit(target)
    for _ in audit.walk(progress):
        pass
    lost = audit.removed - audit.recorded_removals + sum(gap.size for gap in audit.missing)
    if lost or audit.unrecorded:
        event = LogSalvaged(events=lost, packed=pack(audit.unrecorded))
        stream = f"salvaged:{secrets.token_hex(10)}"
        target.append([target.codec.to_record(event, stream, 1, now, AttachmentMap())])
    for gaps in _pages(iter(audit.missing)):
        with target.table("write to") as table, table.transaction() as execute:
            table.remove(execute, gaps)
    return Salvaged(damaged, lost)


def _if_sound(row: Row) -> Row:
    if not row.is_sound:
        raise StorageError(f"event {row.position} is damaged; {SALVAGE}")
    return row


def _copy(source: Log, target: Log, rows: Iterator[Row], head: int, progress: Progress) -> None:
    try:
        for page in _pages(rows):
            with target.table("write to") as table, table.transaction() as execute:
                table.put(execute, [row for row in page if row.position == _FIRST], replace=True)
                table.put(execute, [row for row in page if row.position != _FIRST])
            progress("copying", page[-1].position, head)
    except ConflictError:
        raise StorageError(f"something else is writing to {target.location}") from None
    for gaps in _pages(gaps_of(source)):
        with target.table("write to") as table, table.transaction() as execute:
            table.remove(execute, gaps)


def _pages(items: Iterator[T]) -> Iterator[list[T]]:
    while page := list(islice(items, _PAGE)):
        yield page


def _first_difference(
    source: Log, target: Log, after: int, through: int, progress: Progress
) -> int | None:
    for page in _pages(rows_of(source, after, through)):
        theirs = set(rows_of(target, page[0].position - 1, page[-1].position))
        for row in page:
            if _if_sound(row) not in theirs:
                return row.position
        progress("comparing", page[-1].position, through)
    return None
