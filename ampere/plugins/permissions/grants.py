"""Who holds which permission now. The latest event about a permission stands."""

from collections.abc import Iterator, Mapping

from ampere.bus.encoding.record import Record
from ampere.bus.events.builtin import PermissionGranted, PermissionRevoked
from ampere.errors import UsageError

GRANTS = "log:grants"


def checked_subject(subject: object) -> str:
    if not (isinstance(subject, str) and subject.strip()):
        raise UsageError(f"{subject!r} is not the name of an agent or a plugin")
    return subject


class Grants:
    def __init__(self) -> None:
        self.seq = 0
        self._by_subject: dict[str, dict[str, bool]] = {}

    def of(self, subject: str, plugin: str | None = None) -> Mapping[str, bool]:
        """With a plugin, a grant to either counts, and a revocation from either wins."""
        own = self._by_subject.get(subject, {})
        if plugin not in self._by_subject:
            return own
        theirs = self._by_subject[plugin or ""]
        return own | {name: held and own.get(name, True) for name, held in theirs.items()}

    def __iter__(self) -> Iterator[tuple[str, str, bool]]:
        return (
            (subject, *item) for subject, held in self._by_subject.items() for item in held.items()
        )

    def apply(self, record: Record) -> None:
        event = record.event
        is_new, self.seq = record.seq > self.seq, max(self.seq, record.seq)
        if is_new and isinstance(event, PermissionGranted | PermissionRevoked):
            held = self._by_subject.setdefault(event.subject, {})
            held[event.permission] = isinstance(event, PermissionGranted)
