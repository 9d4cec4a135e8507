"""Finds any row that was changed, blanked or removed, other than by erasure and pruning."""

from collections.abc import Callable, Iterator

from ampere.bus.encoding.record import PUBLISHED, Record
from ampere.bus.events import builtin
from ampere.bus.storage.log import Log
from ampere.bus.storage.rows import LINK, NO_LINK, Row, is_readable, record_of
from ampere.bus.storage.table import Selection
from ampere.bus.storage.tree import HeadDigest, Subtree, push, unknown
from ampere.errors import StorageError

_PAGE = 250

Progress = Callable[[str, int, int], None]


def rows_of(log: Log, after: int, through: int) -> Iterator[Row]:
    """Those that can be read, since the database may refuse a damaged page."""
    while after < through:
        try:
            with log.table("read") as table:
                rows = table.after(after, through, Selection(), _PAGE)
        except StorageError as error:
            if "malformed" not in str(error) and "invalid page" not in str(error):
                raise
            if through > after + 1:
                middle = (after + through) // 2
                yield from rows_of(log, after, middle)
                yield from rows_of(log, middle, through)
            return
        yield from rows
        after = rows[-1].position if len(rows) == _PAGE else through


def gaps_of(log: Log) -> Iterator[Subtree]:
    after = 0
    while True:
        with log.table("read") as table:
            gaps = table.gaps(after, _PAGE)
        if not gaps:
            return
        yield from gaps
        after = gaps[-1].first


class Audit:
    """One pass over a log, which nobody may prune meanwhile. `kept` is an earlier head digest."""

    def __init__(self, log: Log, kept: HeadDigest | None = None) -> None:
        self.head = log.head()
        self.events = self.erased = self.removed = 0
        self.missing: list[Subtree] = []
        self.unrecorded: set[int] = set()  # erased, with no event that says so
        self.recorded_removals = 0
        self.last_gap = 0  # the latest position so far that has no sound row
        self.last_loss = 0  # of those, the latest that is damaged or missing
        self.has_losses = bool(log.stream_names("salvaged:", 1))
        self._log = log
        self._kept = kept
        self._roots: list[Subtree] = []
        self._latest: dict[str, tuple[int, bytes | None, int]] = {}  # seq, link and position

    @property
    def digest(self) -> HeadDigest:
        return HeadDigest.of(self._roots)

    def walk(self, progress: Progress) -> Iterator[Record | str]:
        """Each record that can be read and each fault, in the log's order."""
        gaps = gaps_of(self._log)
        gap = next(gaps, None)
        for row in rows_of(self._log, 0, self.head):
            while gap and gap.first <= row.position:
                self.removed += gap.size
                yield from self._add(gap)
                self.last_gap, gap = gap.last, next(gaps, None)
            yield from self._add(Subtree(row.position, 1, row.digest))
            yield from self._check(row)
            self.events += 1
            if self.events % _PAGE == 0:
                progress("checking", row.position, self.head)
        yield from self._fill(self.head)
        yield from self._compare()
        for row in rows_of(self._log, self.head, self._log.head()) if self.unrecorded else ():
            if row.is_sound and row.type == builtin.KeyForgotten.__wire_name__:  # it came meanwhile
                self._account_for(self._log.to_record(row))
        for position in sorted(self.unrecorded):
            yield f"event {position}: it is blank, and no erasure is recorded for it"
        if self.removed != self.recorded_removals:
            recorded = self.recorded_removals
            yield f"{self.removed:,} events are gone, and pruning accounts for {recorded:,}"

    def _check(self, row: Row) -> Iterator[Record | str]:
        before, link, position = self._latest.get(row.stream, (0, NO_LINK, 0))
        if not row.is_sound:
            self.last_gap = self.last_loss = row.position
            yield f"event {row.position}: it is damaged, and does not match its checksum"
            if is_readable(row, self._log.codec):  # what it now says may show what was changed
                yield record_of(row, self._log.codec)
            return
        record = self._log.to_record(row)
        if not row.is_intact:
            self.erased += 1
            self.unrecorded.add(row.position)
            if record.payload and not record.is_a(builtin.EventsRemoved):
                yield f"event {row.position}: it passes for erased, and has a payload"
        if record.damaged:  # and since salvaged
            self.last_gap = row.position
            return
        # A stream may have lost its middle to pruning, or have been removed and begun again.
        this = f"event {row.position}: it"
        if position >= self.last_gap and row.seq != before + 1:
            yield f"{this} is number {row.seq} of {row.stream}, where {before + 1} is due"
        elif row.seq == before + 1 and row.link != link:
            yield f"{this} does not follow from the event before it in {row.stream}"
        if not row.stream.startswith((PUBLISHED, "vector:")):
            self._latest[row.stream] = row.seq, row.digest[:LINK], row.position
        self._account_for(record)
        yield record

    def _account_for(self, record: Record) -> None:
        if record.is_a(builtin.EventsRemoved) and record.payload:
            event = record.expect(builtin.EventsRemoved)
            self.unrecorded.difference_update(event.positions)
            if not isinstance(event, builtin.KeyForgotten):
                self.recorded_removals += event.events

    def _add(self, subtree: Subtree) -> Iterator[str]:
        if subtree.first <= self._covered:
            yield f"event {subtree.first}: it is both stored and pruned"
            return
        yield from self._fill(subtree.first - 1)
        yield from self._push(subtree)

    def _fill(self, through: int) -> Iterator[str]:
        if (first := self._covered + 1) <= through:
            self.last_gap = self.last_loss = through
            which = (
                f"event {first}: it is" if first == through else f"events {first} to {through} are"
            )
            yield f"{which} missing"
            for subtree in unknown(first, through):
                self.missing.append(subtree)
                yield from self._push(subtree)

    def _push(self, subtree: Subtree) -> Iterator[str]:
        if self._kept and subtree.last > self._kept.position:
            yield from self._compare(is_pruned=True)
        push(self._roots, subtree)

    def _compare(self, *, is_pruned: bool = False) -> Iterator[str]:
        """If the kept digest ends among pruned events, all that comes before them is compared."""
        kept, self._kept = self._kept, None
        if kept and not is_pruned and self._covered < kept.position:
            yield f"the log ends at event {self._covered}, and the given digest at {kept.position}"
        elif kept:
            for root, ours, theirs in zip(self._roots, self.digest.roots, kept.roots, strict=False):
                if ours != theirs:
                    yield f"events {root.first} to {root.last} are not those of the given digest"

    @property
    def _covered(self) -> int:
        return self._roots[-1].last if self._roots else 0
