"""Notices when the log under a running process is no longer the one that it has been reading.

All that the process holds in memory may then be wrong, so it stops using the log for good.
"""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress

from eventsourcing.persistence import Notification

from ampere.bus.encoding.record import Record
from ampere.bus.storage.location import Location
from ampere.errors import StorageError


class Continuity:
    def __init__(self, location: Location, to_record: Callable[[Notification], Record]) -> None:
        self.known: Record | None = None  # the last that this process has read
        self.on_broken: Callable[[], object] = lambda: None  # called once, in any thread
        self._location = location
        self._to_record = to_record
        self._file: os.stat_result | None = None
        self.fault: str | None = None

    def raise_if_broken(self) -> None:
        if self.fault:
            raise StorageError(self.fault)

    def check_row(self, select_at: Callable[[int], Sequence[Notification]]) -> None:
        if (known := self.known) and not self._is_first(known, select_at(known.position)):
            self._break()

    def check_file(self) -> None:
        """An open file that was replaced or deleted still takes commits, which nobody will read."""
        if path := self._location.path:
            with suppress(FileNotFoundError):
                self._file = self._file or path.stat()
                if os.path.samestat(self._file, path.stat()):
                    return
            self._break()

    def _is_first(self, known: Record, rows: Sequence[Notification]) -> bool:
        if not rows or rows[0].id != known.position:
            return False
        try:
            return self._to_record(rows[0]).fingerprint == known.fingerprint
        except StorageError:  # damage is no sign of another history
            return True

    def _break(self) -> None:
        if self.fault is None:
            self.fault = (
                f"{self._location} is older than, or different from, the log that this process "
                "knew; it has stopped using it, and must be restarted"
            )
            self.on_broken()
        self.raise_if_broken()
