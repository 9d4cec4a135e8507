"""Alpha Centauri's rules, from its alphax.txt."""

import codecs
import hashlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from ampere import LimitError, UsageError
from ampere_gamebrain.knowledge.facts import Fact, fact_id

RuleTier = Literal["canonical", "house-rule"]
Row = list[str]

_LONGEST_BYTES = 2**20
_MOD_MARKS = ("thinker mod", "smac-in-smacx", "mod /", "modded")
_TRIADS = {"0": "land", "1": "sea", "2": "air"}
_REMOVED = "Disable"
# Each section's prefix for ids, the column of its prerequisite, and how a row reads.
_SECTIONS = {
    "UNITS": ("unit", 7, "unit: {1} chassis, {2} weapon, {3} armour"),
    "WEAPONS": ("weapon", 6, "weapon: attack {2}, cost {4}"),
    "DEFENSES": ("armour", 5, "armour: defence {2}, cost {4}"),
    "CHASSIS": ("chassis", 14, "chassis: {triad}, speed {8}, cargo {11}"),
    "REACTORS": ("reactor", 3, "reactor: power {2}"),
    "ABILITIES": ("ability", 2, "ability: cost {1}"),
    "FACILITIES": ("fac", 3, "{kind}: cost {1}, upkeep {2}, {effect}"),
}


def read_rules(path: Path, engine: str, tier: RuleTier) -> list[Fact]:
    with path.open("rb") as file:
        data = file.read(_LONGEST_BYTES + 1)
    if len(data) > _LONGEST_BYTES:
        raise LimitError(f"{path} is over 1 MiB, which no alphax.txt is")
    lines = [line.decode("latin-1") for line in data.removeprefix(codecs.BOM_UTF8).splitlines()]
    comments = " ".join(line for line in lines if line.lstrip().startswith(";")).lower()
    if tier == "canonical" and (marks := [mark for mark in _MOD_MARKS if mark in comments]):
        raise UsageError(f"{path} says {marks[0]!r}, so it is a mod's: use --tier house-rule")
    source = f"{path.name} sha256:{hashlib.sha256(data).hexdigest()[:12]}"
    facts: dict[str, Fact] = {}
    for prefix, name, text in _Rules(path, lines).all():
        rule = Fact(
            id=fact_id(prefix, name),
            kind="rule",
            engine=engine,
            tier=tier,
            source=source,
            text=f"{name}, {text}"[:1000],
            label=name,
        )
        facts.setdefault(rule.id, rule)
    if not facts:
        raise UsageError(f"{path} has no rules: it should be Latin-1 text, with #TECHNOLOGY in it")
    return list(facts.values())


class _Rules:
    def __init__(self, path: Path, lines: list[str]) -> None:
        self._path = path
        self._sections: dict[str, list[tuple[int, Row]]] = {}
        rows: list[tuple[int, Row]] = []
        for number, line in enumerate(map(str.strip, lines), 1):
            if line.startswith("#"):
                rows = self._sections.setdefault(re.split(r"[\s;]", line[1:])[0], [])
            elif line and not line.startswith(";"):
                rows.append((number, [field.strip() for field in line.rstrip(", \t").split(",")]))
        self._techs = {row[1]: row[0] for row in self._rows("TECHNOLOGY", 8)}

    def _rows(self, section: str, columns: int, skip: int = 0) -> Iterator[Row]:
        for number, row in self._sections.get(section, [])[skip:]:
            if len(row) < columns:
                what = f"a row of {section} needs {columns} fields, and this has {len(row)}"
                raise UsageError(f"{self._path}, line {number}: {what}")
            yield row

    def _needs(self, *fields: str) -> str:
        codes = [field.partition(";")[0].strip() for field in fields]
        names = [self._techs.get(code, code) for code in codes if code not in ("None", "")]
        return f"needs {' and '.join(names) or 'no technology'}."

    def all(self) -> Iterator[tuple[str, str, str]]:
        """The prefix, name and description of each rule that is in the game."""
        for row in self._rows("TECHNOLOGY", 8):
            if _REMOVED not in row[6:8]:
                weights = "power {2}, tech {3}, wealth {4}, growth {5}".format(*row)
                yield "tech", row[0], f"technology: {weights}; {self._needs(*row[6:8])}"
        for section, (prefix, needs, wording) in _SECTIONS.items():
            for row in self._rows(section, needs + 1, skip=section == "UNITS"):
                if not row[needs].startswith(_REMOVED):
                    text = wording.format(*row, **_extras(section, row))
                    yield prefix, row[0], f"{text}; {self._needs(row[needs])}"
        yield from self._social_models()

    def _social_models(self) -> Iterator[tuple[str, str, str]]:
        categories = next(self._rows("SOCIO", 1, skip=2), [])
        models = self._rows("SOCIO", 2, skip=3)
        for category, row in zip([c for c in categories for _ in range(4)], models, strict=False):
            if row[1] != _REMOVED and row[0] != "None":
                effects = ", ".join(map(_effect, filter(None, row[2:]))) or "no effect"
                yield "se", row[0], f"{category} model: {effects}; {self._needs(row[1])}"


def _extras(section: str, row: Row) -> dict[str, str]:
    if section == "CHASSIS":
        return {"triad": _TRIADS.get(row[9], row[9])}
    rest = row[5:]
    is_project = len(rest) > 5 and all(re.fullmatch(r"-?\d+", field) for field in rest[-5:])
    return {
        "kind": "secret project" if is_project else "facility",
        "effect": ", ".join(rest[:-5] if is_project else rest),
    }


def _effect(text: str) -> str:
    name = text.lstrip("+-")
    signs = text.removesuffix(name)
    return f"{name} {signs.count('+') - signs.count('-'):+}"
