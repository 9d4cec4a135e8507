"""Notices when the log under a running process is no longer the one that it has been reading.

All that the process holds in memory may then be wrong, so it stops using the log for good.
"""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress

from ampere.bus.encoding.record import Record, fingerprint_of
from ampere.bus.storage.location import Location
from ampere.bus.storage.rows import Row
from ampere.errors import StorageError


class Continuity:
    def __init__(self, location: Location, to_record: Callable[[Row], Record]) -> None:
        self.known: Record | None = None  # the last that this process has read
        self.on_broken: Callable[[], object] = lambda: None  # called once, in any thread
        self._location = location
        self._to_record = to_record
        self._file: os.stat_result | None = None
        self.fault: str | None = None

    def raise_if_broken(self) -> None:
        if self.fault:
            raise StorageError(self.fault)

    def check_row(self, rows_from: Callable[[int], Sequence[Row]]) -> None:
        known = self.known
        if known and not self.agrees(
            rows_from(known.position), known.position, fingerprint_of(known)
        ):
            self._break()

    def check_file(self) -> None:
        """An open file that was replaced or deleted still takes commits, which nobody will read."""
        if path := self._location.path:
            with suppress(FileNotFoundError):
                self._file = self._file or path.stat()
                if os.path.samestat(self._file, path.stat()):
                    return
            self._break()

    def agrees(self, rows: Sequence[Row], position: int, fingerprint: str) -> bool:
        """`rows` start at `position`. Pruning and damage are no sign of another history."""
        if not rows or rows[0].position != position or not rows[0].is_sound:
            return bool(rows)
        record = self._to_record(rows[0])
        return record.damaged or fingerprint_of(record) == fingerprint

    def _break(self) -> None:
        if self.fault is None:
            self.fault = (
                f"{self._location} is older than, or different from, the log that this process "
                "knew; it has stopped using it, and must be restarted"
            )
            self.on_broken()
        self.raise_if_broken()
