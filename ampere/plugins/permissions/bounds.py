"""What one spark leaves of an agent's access. This is how sparks reach the gate: as data."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from wcmatch import glob

from ampere.plugins.permissions.kinds import FileAccess, FileRead

_EXACT = glob.GLOBSTAR | glob.DOTGLOB | glob.BRACE | glob.CASE
_ANY_CASE = glob.GLOBSTAR | glob.DOTGLOB | glob.BRACE | glob.IGNORECASE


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
        real, root = Path(access.value), access.root
        if self.forbidden and (
            access.is_folder  # which is all it holds, now or later
            or any(
                _forbids(p, path, root) for p in self.forbidden for path in (real, access.written)
            )
        ):
            return False
        return allowed is None or any(_allows(p, real, root, access.is_folder) for p in allowed)


def _allows(pattern: str, path: Path, root: Path, is_folder: bool) -> bool:
    pattern = _plain(pattern)
    if not glob.is_magic(pattern, flags=_EXACT):  # a plain name, with all that is under it
        return bool(pattern) and path.is_relative_to(root / pattern)
    if is_folder:
        if pattern.rpartition("/")[2] != "**":
            return False
        path /= "anything"
    if not pattern.startswith("/"):
        if not path.is_relative_to(root):
            return False
        path = path.relative_to(root)
    return glob.globmatch(path.as_posix(), pattern, flags=_EXACT)


def _forbids(pattern: str, path: Path, root: Path) -> bool:
    """It errs on the wide side: at any depth, in any case, and from wherever it may have begun."""
    pattern = _plain(pattern).lstrip("/")
    for place in (path, *path.parents):
        if root.is_relative_to(place):
            break
        below = place.relative_to(root if place.is_relative_to(root) else place.anchor).as_posix()
        if glob.globmatch(below, f"**/{pattern}", flags=_ANY_CASE) or any(
            glob.globmatch(spelling, pattern, flags=_ANY_CASE)
            for spelling in (f"{root.name}/{below}", place.as_posix().lstrip("/"))
        ):
            return True
    return False


def _plain(pattern: str) -> str:
    """One spelling for the ways people write a pattern."""
    pattern = pattern.strip().replace("\\", "/").removeprefix("./")
    pattern = pattern + "**" if pattern.endswith("/") else pattern
    return pattern.removesuffix("/*") if pattern.endswith("**/*") else pattern
