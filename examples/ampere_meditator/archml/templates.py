"""Archetypes and imports, expanded into one plain tree."""

import glob
import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from ampere import LimitError, UsageError
from ampere_meditator.archml.elements import Element, suggestion
from ampere_meditator.archml.parsing import DEEPEST, MOST_ELEMENTS, parse

ROOTS = ("m-mind", "m-agent", "m-society")
TEMPLATE_TAGS = ("m-archetype", "m-import")

_DIRECTIVES = ("extends", "archetype", "fresh", "drop")


def expand(file: Path, tags: Collection[str]) -> Element:
    """The one mind, agent or society that the file declares."""
    templates = _Templates({*tags, *TEMPLATE_TAGS})
    roots = [element for element in templates.read(file, ()) if element.tag not in TEMPLATE_TAGS]
    if not roots:
        raise UsageError(f"{file} has no <m-mind>, <m-agent> or <m-society>")
    for element in roots:
        if element.tag not in ROOTS or element is not roots[0]:
            raise element.fault("it must be inside the file's one m-mind, m-agent or m-society")
    root = templates.expanded(roots[0], "")
    for element in root.walk():
        element.attrs = {k: v for k, v in element.attrs.items() if k not in _DIRECTIVES}
    return root


class _Templates:
    def __init__(self, tags: Collection[str]) -> None:
        self._tags = tags
        self._archetypes: dict[str, Element] = {}
        self._read: set[Path] = set()
        self._copies = 0

    def read(self, file: Path, importers: Sequence[Path]) -> list[Element]:
        self._read.add(_real(file))
        found = parse(file, self._tags)
        for element in (inner for outer in found for inner in outer.walk()):
            if element.tag == "m-import":
                self._import(element, [*importers, _real(file)])
            elif element.tag == "m-archetype":
                if not element.name or element.name in self._archetypes:
                    raise element.fault("an archetype needs a name of its own")
                self._archetypes[element.name] = element
        return found

    def _import(self, element: Element, importers: Sequence[Path]) -> None:
        file = element.file.parent / element.attrs.get("src", "").strip()
        # Unlike pathlib, these two raise nothing for a name that is too long.
        if not os.path.isfile(file):  # noqa: PTH113
            beside = glob.glob("*.archml", root_dir=file.parent)  # noqa: PTH207
            raise element.fault(f"src names no file; {suggestion(file.name, beside)}")
        if _real(file) in importers or len(importers) > DEEPEST:
            raise element.fault(f"{file.name} is imported in a cycle")
        if _real(file) not in self._read:
            self.read(file, importers)

    def expanded(self, element: Element, default: str, path: Sequence[str] = ()) -> Element:
        """`default` is the society's archetype, and `path` those that are being expanded."""
        own = self._copy(element)
        inherited = element.attrs.get("archetype", "") if element.tag == "m-society" else ""
        for child in element.children:
            if child.tag not in TEMPLATE_TAGS:
                own.adopt(self.expanded(child, inherited * (child.tag == "m-mind"), path))
        base = None
        for name in element.attrs.get("extends", default).replace(",", " ").split():
            if name != "none":
                template = self._archetype(name, element, path)
                base = self._merged(base, template) if base else template
        return self._merged(base, own) if base else own

    def _archetype(self, name: str, user: Element, path: Sequence[str]) -> Element:
        if name not in self._archetypes:
            raise user.fault(f"there is no archetype {name}; {suggestion(name, self._archetypes)}")
        if name in path or len(path) > DEEPEST:
            raise user.fault(f"archetypes extend one another in a cycle: {' '.join(path)} {name}")
        template = self.expanded(self._archetypes[name], "", [*path, name])
        del template.attrs["name"]
        return template

    def _merged(self, base: Element, over: Element) -> Element:
        if over.attrs.get("fresh", "false").lower() != "false":
            return over
        merged = self._copy(over)
        inherited = {k: v for k, v in base.attrs.items() if k not in _DIRECTIVES}
        if over.text:
            inherited.pop("prompt", None)
        merged.attrs, merged.text = inherited | over.attrs, over.text or base.text
        slots, overrides = _slots(base), _slots(over)
        dropped = over.attrs.get("drop", "").replace(",", " ").split()
        for name in dropped:
            if name not in slots:
                raise over.fault(f"there is no slot {name} to drop; {suggestion(name, slots)}")
        for child in base.children:
            if child.name not in dropped:
                override = overrides.get(child.name)
                merged.adopt(self._merged(child, override) if override else child)
        for child in over.children:
            if child.name not in slots or child.name in dropped:
                merged.adopt(child)
        return merged

    def _copy(self, element: Element) -> Element:
        self._copies += 1
        if self._copies > 5 * MOST_ELEMENTS:
            raise LimitError(element.about("the archetypes expand to too many elements"))
        return replace(element, attrs=dict(element.attrs), children=[], parent=None)


def _slots(element: Element) -> dict[str, Element]:
    slots: dict[str, Element] = {}
    for child in element.children:
        if child.name in slots:
            raise child.fault(f"line {slots[child.name].line} has that name too; rename one")
        if child.name:
            slots[child.name] = child
    return slots


def _real(file: Path) -> Path:
    return Path(os.path.realpath(file))  # `resolve` raises at a loop of links
