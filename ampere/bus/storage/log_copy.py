"""Copies a log, event for event and position for position."""

from collections.abc import Callable, Iterator

from ampere.bus.encoding.record import Record
from ampere.bus.storage.log import Log, as_row
from ampere.errors import StorageError, UsageError

_PAGE = 250
_FIRST = 1  # each log makes its own first event, which says only what format it is in

Progress = Callable[[str, int, int], None]


def copy(source: Log, target: Log, progress: Progress) -> int:
    """Returns how many events the copy has. It goes on from where an earlier one ended.

    The source may be in use: what it holds at the start is copied, and that ends with a commit.
    """
    head, begun = source.head(), target.head()
    if begun > head or _first_difference(source, target, _FIRST, begun, progress):
        raise UsageError(
            f"{target.location} holds other events than {source.location}, or some that were "
            "since forgotten; copy to a new place"
        )
    for page in pages(source, begun, head):
        positions = [record.position for record in page]
        target.append(page)
        if [record.position for record in page] != positions:
            raise StorageError(f"something else is writing to {target.location}")
        progress("copying", positions[-1], head)
    if position := _first_difference(source, target, begun, head, progress):
        raise StorageError(f"the copy differs at event {position}; was a key forgotten meanwhile?")
    return head


def pages(log: Log, after: int, through: int) -> Iterator[list[Record]]:
    while after < through and (page := log.read(after, through, limit=_PAGE)):
        after = page[-1].position
        yield page


def _first_difference(
    source: Log, target: Log, after: int, through: int, progress: Progress
) -> int | None:
    for page in pages(source, after, through):
        theirs = {r.position: r for r in target.read(page[0].position - 1, page[-1].position)}
        for record in page:
            if record.position not in theirs or as_row(theirs[record.position]) != as_row(record):
                return record.position
        progress("comparing", page[-1].position, through)
    return None
