"""The architectures that the Studio offers."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ampere import AmpereError
from ampere_meditator import architecture
from ampere_meditator.archml.elements import Element, gathering_warnings
from ampere_meditator.archml.references import OFF
from ampere_meditator.meditator import EXAMPLES, Meditator
from ampere_meditator.parts.agency import Window
from ampere_meditator.parts.memory import Memory

_PATTERNS = ("*.archml", "[!.]*/*.archml", "architecture/*/*.archml")
_LONGEST_ABOUT = 240


def files_in(folder: Path) -> dict[str, Path]:
    """By the name that the page uses. No other file can be woken from it."""
    found = sorted(file for pattern in _PATTERNS for file in folder.glob(pattern))
    own = {_printable(file.relative_to(folder).as_posix()): file for file in found}
    return own | {f"{file.stem} (example)": file for file in sorted(EXAMPLES.glob("*.archml"))}


def catalogue(folder: Path, options: Mapping[str, Any]) -> list[dict[str, Any]]:
    return [{"id": id, **_about(file, options)} for id, file in files_in(folder).items()]


def homes_of(
    file: Path, options: Mapping[str, Any], name: str | None, *, dry: bool
) -> dict[str, bool]:
    """Each member's home, and whether the member is made to remember earlier wakings."""
    kinds = architecture.kinds_of(options["components"])
    with gathering_warnings():
        members = architecture.members_of(architecture.read(file, kinds, {"name": name}))
    return {architecture.home_of(each, dry=dry): _remembers(each, kinds) for each in members}


def _remembers(member: Element, kinds: architecture.Kinds) -> bool:
    if member.tag == "m-agent":
        return any(issubclass(kinds[part.tag], Window) for part in member.children)
    memories = (part for part in member.walk() if issubclass(kinds[part.tag], Memory))
    return all(memory.attrs.get("persist", "").strip() != OFF for memory in memories)


def _printable(text: str) -> str:
    """A file's name may hold any bytes."""
    return text.encode(errors="backslashreplace").decode()


def _summary(prompt: str) -> str:
    """It ends with a whole word, in a language that has spaces."""
    if len(line := " ".join(prompt.split())) <= _LONGEST_ABOUT:
        return line
    return re.sub(r" \S{0,30}$", "", line[:_LONGEST_ABOUT]) + "…"


def _about(file: Path, options: Mapping[str, Any]) -> dict[str, Any]:
    if (shown := _printable(str(file))) != str(file):
        return {"error": f"the name of {shown} is not UTF-8; rename it"}
    try:
        with gathering_warnings() as warnings:  # a dry one is checked whole, and needs no model
            first, *_ = Meditator(file, dry_run=True, **options).members.values()
        homes = homes_of(file, options, None, dry=False)
    except AmpereError as error:
        return {"error": _printable(str(error))}
    except Exception as error:  # a user's own component may raise anything
        return {"error": _printable(f"{file}: {type(error).__name__}: {error}")}
    element = first.seat.parts[0].element
    root = [*element.lineage()][-1]
    return {
        "kind": root.tag.removeprefix("m-"),
        "name": root.name,
        "about": _summary(element.prompt),
        "origin": next((each.prompt for each in element.walk() if each.tag == "m-origin"), ""),
        "lived_in": [home for home in homes if (options["vault"] / home).exists()],
        "warnings": [*dict.fromkeys(warnings)],
    }
