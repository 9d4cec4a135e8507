"""The architectures that the Studio offers."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ampere import AmpereError
from ampere_meditator import architecture
from ampere_meditator.meditator import EXAMPLES
from ampere_meditator.words import clipped

_PATTERNS = ("*.archml", "[!.]*/*.archml", "architecture/*/*.archml")


def files_in(folder: Path) -> dict[str, Path]:
    """By the name that the page uses. No other file can be woken from it."""
    found = sorted(file for pattern in _PATTERNS for file in folder.glob(pattern))
    own = {file.relative_to(folder).as_posix(): file for file in found}
    return own | {f"{file.stem} (example)": file for file in sorted(EXAMPLES.glob("*.archml"))}


def catalogue(folder: Path, options: Mapping[str, Any]) -> list[dict[str, Any]]:
    kinds = architecture.kinds_of(options["components"])
    return [
        {"id": id, **_about(file, kinds, options["vault"])} for id, file in files_in(folder).items()
    ]


def _about(file: Path, kinds: architecture.Kinds, vault: Path) -> dict[str, Any]:
    try:
        root = architecture.read(file, kinds, {})
        members = architecture.members_of(root)
        homes = [architecture.home_of(member, dry=False) for member in members]
    except AmpereError as error:
        return {"error": str(error)}
    origins = (each.prompt for each in members[0].walk() if each.tag == "m-origin")
    return {
        "kind": root.tag.removeprefix("m-"),
        "name": root.name,
        "about": clipped(" ".join(members[0].prompt.split()), 240),
        "origin": next(origins, ""),
        "lived_in": [home for home in homes if (vault / home).exists()],
    }
