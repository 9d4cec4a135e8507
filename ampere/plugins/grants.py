"""Who holds which permission now. The latest event about a permission stands."""

from collections.abc import Mapping

from ampere.bus.builtin import PermissionGranted, PermissionRevoked
from ampere.bus.record import Record

GRANTS = "log:grants"


class Grants:
    def __init__(self) -> None:
        self.seq = 0
        self._by_subject: dict[str, dict[str, bool]] = {}

    def of(self, subject: str) -> Mapping[str, bool]:
        return self._by_subject.get(subject, {})

    def apply(self, record: Record) -> None:
        event = record.event
        if isinstance(event, PermissionGranted | PermissionRevoked) and record.seq > self.seq:
            self.seq = record.seq
            held = self._by_subject.setdefault(event.subject, {})
            held[event.permission] = isinstance(event, PermissionGranted)
