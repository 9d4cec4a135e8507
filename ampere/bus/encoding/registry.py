"""Which class reads which wire name. Nothing on the log is ever imported."""

from collections.abc import Iterable, Iterator

from ampere.bus.events import builtin
from ampere.bus.events.base import Builtin, Event
from ampere.errors import UsageError


class Registry(dict[str, type[Event]]):
    """An unknown name reads as a bare `Event`."""

    def __init__(self, types: Iterable[type[Event]] = ()) -> None:
        self._added: set[type[Event]] = set()
        self.add(Builtin, *types)

    def add(self, *types: type[Event]) -> None:
        """Register each type, with the subclasses it has by now."""
        for root in types:
            if root in self._added:
                continue
            if not (isinstance(root, type) and issubclass(root, Event)):
                raise UsageError(f"{root!r} is not a subclass of Event")
            # `Event` stands for whatever is registered, not for every class in the process.
            if root is not Event:
                for member in (*_descendants(root), root):
                    self._claim(member)
            self._added.add(root)

    def __missing__(self, name: str) -> type[Event]:
        return Event

    def names(self, *parents: type[Event]) -> list[str]:
        """The wire names of `parents` and their subclasses; none, meaning all, for `Event`."""
        self.add(*parents)
        if Event in parents:
            return []
        return [name for name, member in [*self.items()] if issubclass(member, parents)]

    def user_types(self) -> dict[str, type[Event]]:
        return {n: member for n, member in self.items() if not issubclass(member, Builtin)}

    def _claim(self, member: type[Event]) -> None:
        holder = self.get(member.__wire_name__, member)
        # The same path twice is a reloaded module or a re-run notebook cell.
        if holder is not member and (_path(holder) != _path(member) or holder in self._added):
            raise UsageError(
                f"two event classes have the wire name {member.__wire_name__!r}: "
                f"{_path(holder)} and {_path(member)}; give one its own with "
                f'class {member.__name__}(Event, name="...")'
            )
        self[member.__wire_name__] = member


def _descendants(parent: type[Event]) -> Iterator[type[Event]]:
    for child in parent.__subclasses__():
        if parent is not Builtin or child.__module__.startswith(builtin.__name__):
            yield child
            yield from _descendants(child)


def _path(member: type[Event]) -> str:
    return f"{member.__module__}.{member.__qualname__}"
