"""The log's tables, as SQLite and PostgreSQL both read and rewrite them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import chain
from typing import Any, NamedTuple, TypeVar

from ampere.bus.storage.rows import NewRow, Row
from ampere.bus.storage.tree import Subtree, joined
from ampere.errors import ConflictError

T = TypeVar("T")

TABLE = "ampere_events"
GAPS = "ampere_pruned"
LOCK_SECONDS = 30
SMALL_BYTES = 2**22
COLUMNS = "originator_id, originator_version, topic, state, checksum, notification_id"

_A_STATEMENT = 2000
_NEIGHBOURS = 64  # a subtree has no more ancestors than that

Execute = Callable[..., list[Any]]  # takes a statement and its values


class Selection(NamedTuple):
    """Rows of these `types`, or with `but` of all others. Each other field adds rows."""

    types: Sequence[str] = ()
    but: bool = False
    seq: int | None = None
    containing: bytes | None = None


class Table(ABC):
    _select: str  # for the fields of a `Row`, whatever damage they have
    _contains: str

    @abstractmethod
    def _fetch(self, statement: str, *values: object) -> list[Any]:
        """One statement sees one state of the log, so it needs no transaction around it."""

    @abstractmethod
    def transaction(self) -> AbstractContextManager[Execute]: ...

    @abstractmethod
    def append(self, rows: Sequence[NewRow], within: Execute | None = None) -> range:
        """Commit the rows together, and return their positions."""

    @abstractmethod
    def create(self, execute: Execute) -> None: ...

    @abstractmethod
    def has_checksums(self, execute: Execute | None = None) -> bool: ...

    @abstractmethod
    def upgrading(self, execute: Execute) -> AbstractContextManager[str]:
        """Makes the tables those of format 2, and yields a SELECT for the old rows."""

    @abstractmethod
    def scrub(self, *, compact: bool) -> bool:
        """Clear the bytes of what was erased. False if a reader still holds some.

        A database may leave some in its pages' unused space, until it is rewritten. That stops
        other writers, so it is done only if it is small, or with `compact`.
        """

    @abstractmethod
    def shrink(self) -> None:
        """Give back the space of what was pruned."""

    @abstractmethod
    def close(self) -> None: ...

    def damage(self) -> list[str]:
        """What the database finds wrong with its own files."""
        return []

    # Reading

    def head(self) -> int:
        return int(self._fetch(f"SELECT max(notification_id) FROM {TABLE}")[0][0] or 0)

    def after(self, after: int, through: int | None, which: Selection, limit: int) -> list[Row]:
        where = "notification_id > ? AND notification_id <= ?"
        values: list[object] = [after, 2**62 if through is None else through]
        if which.types:
            ways = {f"topic {'NOT ' * which.but}IN ({_marks(which.types)})": which.types}
            more = {"originator_version = ?": which.seq, self._contains: which.containing}
            extra = {way: [value] for way, value in more.items() if value is not None}
            where += f" AND ({' OR '.join([*ways, *extra])})"
            values += chain(*ways.values(), *extra.values())
        return self._rows(f"{where} ORDER BY notification_id LIMIT ?", *values, limit)

    def at(self, positions: Sequence[int]) -> list[Row]:
        where = "notification_id IN ({}) ORDER BY notification_id"
        pages = pages_of(sorted(positions))
        return [row for page in pages for row in self._rows(where.format(_marks(page)), *page)]

    def stream(self, name: str, first: int, last: int) -> list[Row]:
        where = "originator_id = ? AND originator_version BETWEEN ? AND ?"
        return self._rows(f"{where} ORDER BY originator_version", name, first, last)

    def streams(self, names: Sequence[str]) -> list[Row]:
        where = "originator_id IN ({}) ORDER BY originator_id, originator_version"
        return [row for it in pages_of(names) for row in self._rows(where.format(_marks(it)), *it)]

    def last(self, name: str, before: int = 2**62) -> list[Row]:
        where = "originator_id = ? AND originator_version < ?"
        return self._rows(f"{where} ORDER BY originator_version DESC LIMIT 1", name, before)

    def stream_names(self, prefix: str, limit: int) -> list[str]:
        query = f"SELECT originator_id FROM {TABLE} WHERE originator_id >= ? AND originator_id < ? "
        query += "AND originator_version = 1 ORDER BY originator_id LIMIT ?"
        return [name for (name,) in self._fetch(query, prefix, prefix + "\U0010ffff", limit)]

    def gaps(self, after: int, limit: int) -> list[Subtree]:
        return _gaps(self._fetch, "first > ? ORDER BY first LIMIT ?", after, limit)

    def _rows(self, where: str, *values: object) -> list[Row]:
        return list(map(Row._make, self._fetch(f"{self._select} WHERE {where}", *values)))

    # Rewriting

    def put(self, execute: Execute, rows: Sequence[Row], *, replace: bool = False) -> None:
        """Store rows at their own positions."""
        update = " ON CONFLICT (notification_id) DO UPDATE SET "
        update += "state = excluded.state, checksum = excluded.checksum"
        _insert(execute, f"{TABLE} ({COLUMNS})", rows, update * replace)

    def remove(self, execute: Execute, gaps: Sequence[Subtree]) -> None:
        """Delete whatever these subtrees cover, and keep them in its place."""
        first, last = gaps[0].first, gaps[-1].last
        near = [
            *_gaps(execute, "first < ? ORDER BY first DESC LIMIT ?", first, _NEIGHBOURS),
            *_gaps(execute, "first BETWEEN ? AND ?", first, last),
            *_gaps(execute, "first > ? ORDER BY first LIMIT ?", last, _NEIGHBOURS),
        ]
        outermost: list[Subtree] = []
        for gap in sorted({*near, *gaps}, key=lambda gap: (gap.first, -gap.size)):
            outermost += [gap] * (not outermost or gap.first > outermost[-1].last)
        wanted = set(joined(outermost))
        for page in pages_of([gap.first for gap in near if gap not in wanted]):
            execute(f"DELETE FROM {GAPS} WHERE first IN ({_marks(page)})", *page)
        _insert(execute, GAPS, sorted(wanted.difference(near)))
        for ranges in pages_of([(gap.first, gap.last) for gap in gaps]):
            covered = (
                f"SELECT notification_id FROM (VALUES {','.join(['(?,?)'] * len(ranges))}) AS gap "
                f"CROSS JOIN {TABLE} WHERE notification_id BETWEEN column1 AND column2"
            )
            execute(f"DELETE FROM {TABLE} WHERE notification_id IN ({covered})", *chain(*ranges))

    def containing(self, execute: Execute, text: bytes, since: int) -> bytes:
        """The states after a position that have this text."""
        where = f"notification_id > ? AND {self._contains}"
        return b"".join(
            Row._make(row).state for row in execute(f"{self._select} WHERE {where}", since, text)
        )

    def check_unchanged(self, execute: Execute, streams: Sequence[str], since: int) -> None:
        for page in pages_of(streams):
            where = f"notification_id > ? AND originator_id IN ({_marks(page)})"
            if execute(f"SELECT 1 FROM {TABLE} WHERE {where} LIMIT 1", since, *page):
                raise ConflictError("a stream has grown since it was read")


def pages_of(items: Sequence[T], size: int = _A_STATEMENT) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def _marks(values: Sequence[object]) -> str:
    return ",".join("?" * len(values))


def _insert(execute: Execute, into: str, rows: Sequence[Sequence[object]], tail: str = "") -> None:
    """A statement a row would give up the GIL each time, and wait for a busy event loop."""
    for page in pages_of(rows):
        marks = ",".join([f"({_marks(page[0])})"] * len(page))
        execute(f"INSERT INTO {into} VALUES {marks}{tail}", *chain(*page))


def _gaps(execute: Execute, where: str, *values: object) -> list[Subtree]:
    found = execute(f"SELECT first, size, digest FROM {GAPS} WHERE {where}", *values)
    return list(map(Subtree._make, found))
