"""The architectures that the Studio offers."""

import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ampere import AmpereError
from ampere_meditator import architecture
from ampere_meditator.archml.elements import gathering_warnings
from ampere_meditator.meditator import EXAMPLES, Meditator

_PATTERNS = ("*.archml", "[!.]*/*.archml", "architecture/*/*.archml")


def files_in(folder: Path) -> dict[str, Path]:
    """By the name that the page uses. No other file can be woken from it."""
    found = sorted(file for pattern in _PATTERNS for file in folder.glob(pattern))
    own = {file.relative_to(folder).as_posix(): file for file in found}
    return own | {f"{file.stem} (example)": file for file in sorted(EXAMPLES.glob("*.archml"))}


def catalogue(folder: Path, options: Mapping[str, Any]) -> list[dict[str, Any]]:
    return [{"id": id, **_about(file, options)} for id, file in files_in(folder).items()]


def homes_of(file: Path, options: Mapping[str, Any], name: str | None, *, dry: bool) -> list[str]:
    with gathering_warnings():
        root = architecture.read(file, architecture.kinds_of(options["components"]), {"name": name})
    return [architecture.home_of(member, dry=dry) for member in architecture.members_of(root)]


def _about(file: Path, options: Mapping[str, Any]) -> dict[str, Any]:
    try:
        with gathering_warnings() as warnings:  # a dry one is checked whole, and needs no model
            first, *_ = Meditator(file, dry_run=True, **options).members.values()
        homes = homes_of(file, options, None, dry=False)
    except AmpereError as error:
        return {"error": str(error)}
    except Exception as error:  # a user's own component may raise anything
        return {"error": f"{file}: {type(error).__name__}: {error}"}
    element = first.seat.parts[0].element
    root = [*element.lineage()][-1]
    return {
        "kind": root.tag.removeprefix("m-"),
        "name": root.name,
        "about": textwrap.shorten(element.prompt, 240, placeholder="…"),
        "origin": next((each.prompt for each in element.walk() if each.tag == "m-origin"), ""),
        "lived_in": [home for home in homes if (options["vault"] / home).exists()],
        "warnings": [*dict.fromkeys(warnings)],
    }
