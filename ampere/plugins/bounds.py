"""What one spark leaves of an agent's access. This is how sparks reach the gate: as data."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from wcmatch import glob

from ampere.plugins.permissions import FileAccess, FileRead

_EXACT = glob.GLOBSTAR | glob.DOTGLOB | glob.BRACE | glob.CASE
# Forbidding errs on the wide side: a bare name holds at any depth, and in any case.
_WIDE = glob.GLOBSTAR | glob.DOTGLOB | glob.BRACE | glob.IGNORECASE | glob.MATCHBASE


@dataclass(frozen=True, slots=True)
class Bounds:
    """`None` leaves something as it is, and an empty list allows nothing."""

    name: str
    tools: Collection[str] | None
    read: Sequence[str] | None
    write: Sequence[str] | None
    forbidden: Sequence[str]

    def allow_tool(self, name: str) -> bool:
        return self.tools is None or name in self.tools

    def allow_path(self, access: FileAccess) -> bool:
        allowed = self.read if isinstance(access, FileRead) else self.write
        real = Path(access.value)
        if access.is_folder:
            # That is everything in it, now or later, so only a pattern for all of it will do.
            whole = [p[:-3] for p in map(_plain, allowed or ()) if p.endswith("/**")]
            everything = allowed is None or "**" in map(_plain, allowed)
            inside = real.is_relative_to(access.root) or allowed is None
            return not self.forbidden and (
                (everything and inside) or _within(real, access.root, whole, _EXACT)
            )
        if any(_within(p, access.root, self.forbidden, _WIDE) for p in (real, access.written)):
            return False
        return allowed is None or _matches(real, access.root, allowed, _EXACT)


def _within(path: Path, root: Path, patterns: Sequence[str], flags: int) -> bool:
    places = (path, *path.parents)
    return any(_matches(place, root, patterns, flags) for place in places if place != root)


def _matches(path: Path, root: Path, patterns: Sequence[str], flags: int) -> bool:
    inside = path.is_relative_to(root)
    for pattern in map(_plain, patterns):
        if Path(pattern).is_absolute():
            spelling = path.as_posix()
        elif inside:
            spelling = path.relative_to(root).as_posix()
        elif flags == _WIDE and not root.is_relative_to(path):
            spelling = path.relative_to(path.anchor).as_posix()
        else:
            continue
        if glob.globmatch(spelling, pattern, flags=flags):
            return True
    return False


def _plain(pattern: str) -> str:
    """One spelling for the ways people write a pattern."""
    pattern = pattern.replace("\\", "/").removeprefix("./")
    pattern = pattern + "**" if pattern.endswith("/") else pattern
    return pattern.removesuffix("/*") if pattern.endswith("**/*") else pattern
