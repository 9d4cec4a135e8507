"""Reads cases from JSONL, CSV or YAML. Every fault is named with its line."""

import csv
import io
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from ampere.bus.events.base import Event
from ampere.bus.events.user_message import UserMessage
from ampere.declarations import reading
from ampere.errors import UsageError, describe
from ampere.memory.history_import import from_openai
from ampere.propel.spec import AgentSpec
from ampere.runtime.expected import adapter_of, checked, from_text
from ampere.yaml_files import TextLoader, yaml_errors

Row = tuple[int, Any]

_OWN = ("id", "input", "expected", "contains", "tools", "history")
_MOST_BYTES = 50_000_000
_MOST_TITLE_ROWS = 10


def read_cases(path: str | PathLike[str], spec: AgentSpec) -> list[dict[str, Any]]:
    """The fields of each `Case`."""
    file, cases = Path(path), dict[str, dict[str, Any]]()
    if file.is_file() and file.stat().st_size > _MOST_BYTES:
        raise UsageError(f"{path} takes more than {_MOST_BYTES:,} bytes")
    with reading(path) as text:
        for line, row in _rows(text, file.suffix.lower(), spec):
            try:
                case = _case(row, spec, f"{len(cases) + 1}")
                if cases.setdefault(case["id"], case) is not case:
                    raise ValueError(f"the id {case['id']} is used twice")
            except (ValueError, UsageError) as error:
                why = describe(error).removeprefix("ValueError: ")
                raise ValueError(f"line {line}: {why}") from None
        if not cases:
            raise ValueError("it has no cases")
    return list(cases.values())


def _rows(text: str, suffix: str, spec: AgentSpec) -> Iterator[Row]:
    if suffix in (".csv", ".tsv"):
        return _table(text, spec)
    if suffix in (".yaml", ".yml"):
        return _yaml(text)
    if suffix in (".jsonl", ".ndjson", ".json"):
        return _json(text)
    raise ValueError("a file of cases ends in .jsonl, .csv or .yaml")


def _json(text: str) -> Iterator[Row]:
    """Objects one after another, each on a line or on several, or in a list."""
    decoder, at, line, between = json.JSONDecoder(), 0, 1, re.compile(r"[\s,\[\]]*")
    while gap := between.match(text, at):
        if (start := gap.end()) == len(text):
            return
        line += text.count("\n", at, start)
        try:
            row, at = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise ValueError(f"line {error.lineno}: it is not JSON: {error.msg}") from None
        yield line, row
        line += text.count("\n", start, at)


def _yaml(text: str) -> Iterator[Row]:
    with yaml_errors():
        loader = TextLoader(text)
        node = loader.get_single_node()
        if isinstance(node, yaml.MappingNode) and [k.value for k, _ in node.value] == ["cases"]:
            node = node.value[0][1]
        if not isinstance(node, yaml.SequenceNode):
            raise ValueError("it must be a list of cases, perhaps under `cases:`")
        for item in node.value:
            yield item.start_mark.line + 1, loader.construct_object(item, deep=True)


def _table(text: str, spec: AgentSpec) -> Iterator[Row]:
    """The header is the first row that names an input, so a title may stand above it."""
    inputs = {"input", *(name.lower() for kind in spec.triggers for name in kind.model_fields)}
    headers = [
        (-len(inputs.union(_OWN) & names), line, delimiter)
        for delimiter in ",;\t|"
        for line, cells in _cells(text, delimiter, _MOST_TITLE_ROWS)
        if (names := set(map(_plain, cells))) & inputs
    ]
    if not headers:
        raise ValueError(
            f"line 1: no column holds the input; name one {' or '.join(sorted(inputs))}"
        )
    _, first, delimiter = min(headers, key=lambda it: (it[1], it[0]))
    rows = ((line, cells) for line, cells in _cells(text, delimiter) if line >= first)
    header = [cell.strip() for cell in next(rows)[1]]
    for name in filter(None, header):
        try:
            _known(name, spec)
            if list(map(_plain, header)).count(_plain(name)) > 1:
                raise ValueError(f"the column {name} is there twice")
        except ValueError as error:
            raise ValueError(f"line {first}: {error}") from None
    for line, cells in rows:
        named = list(zip([*header, *[""] * len(cells)], cells, strict=False))
        if any(cell.strip() and not name for name, cell in named):
            raise ValueError(
                f"line {line}: a cell has no column; quote text that has a {delimiter!r}"
            )
        if [cell.strip() for cell in cells] != header:
            yield line, {name: cell.strip() for name, cell in named if cell.strip()}


def _cells(text: str, delimiter: str, most: int | None = None) -> Iterator[tuple[int, list[str]]]:
    rows = csv.reader(
        io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=not most
    )
    line = 1
    try:
        for cells in rows:
            if any(cell.strip() for cell in cells):
                yield line, cells
            if (line := rows.line_num + 1) > (most or line):
                return
    except csv.Error as error:
        if not most:
            raise ValueError(f"line {line}: {error}; check its quotes") from None


def _plain(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def _known(name: str, spec: AgentSpec) -> tuple[str, str]:
    """Which part of a case it is, and which field of that."""
    fields = {field.lower(): field for kind in spec.triggers for field in kind.model_fields}
    answers = {f.lower(): f for kind in spec.outputs for f in getattr(kind, "model_fields", ())}
    part, _, field = (plain := _plain(name)).partition(".")
    if plain in fields and plain != "input":
        return "input", fields[plain]
    within = {"input": fields, "expected": answers}.get(part, {})
    if part in _OWN and (not field or field in within):
        return part, within.get(field, "")
    known = dict.fromkeys([*fields.values(), *_OWN, *(f"expected.{it}" for it in answers.values())])
    raise ValueError(f"{name} is no field of a case for {spec.name}; they are {', '.join(known)}")


def _case(row: Any, spec: AgentSpec, number: str) -> dict[str, Any]:
    if not isinstance(row, Mapping):
        raise ValueError("a case is made of names and values")
    given: dict[str, Any] = {}
    nested: dict[str, dict[str, Any]] = {}
    for name, value in row.items():
        part, field = _known(name, spec)
        (nested.setdefault(part, {}) if field else given)[field or part] = value
    case = {"id": str(given.get("id", number)), "agent": spec.name}
    expected = given.get("expected")
    if "expected" in nested and expected is not None:
        raise ValueError("give `expected` or its fields, not both")
    expected = nested.get("expected", expected)
    history = given.get("history") or []
    from_openai(history := json.loads(history) if isinstance(history, str) else history)
    return case | {
        "input": _event(given.get("input"), nested.get("input", {}), spec, case["id"]),
        "expected": None if expected is None else checked(expected, spec.outputs),
        "history": history,
        **{name: _texts(name, given.get(name)) for name in ("contains", "tools")},
    }


def _texts(name: str, given: Any) -> list[str]:
    """A phrase may have a comma, so several are a list, or are on lines of their own."""
    if isinstance(given, str):
        apart = r"[\s,;]+" if name == "tools" else r"\n"
        given = json.loads(given) if given.startswith('["') else re.split(apart, given)
    if not isinstance(given := given or [], list):
        raise ValueError(f"{name} is a text, or a list of them")
    return [str(text).strip() for text in given if str(text).strip()]


def _event(given: Any, fields: dict[str, Any], spec: AgentSpec, name: str) -> Event:
    faults = []
    for kind in spec.triggers:
        try:
            return _as(kind, given, {"thread": name} | fields if kind is UserMessage else fields)
        except ValueError as fault:
            faults.append(fault)
    raise faults[0]


def _as(kind: type[Event], given: Any, fields: dict[str, Any]) -> Event:
    known = kind.model_fields
    lacking = [name for name, field in known.items() if field.is_required() and name not in fields]
    if isinstance(given, Mapping):
        fields = fields | dict(given)
    elif given is not None and len(lacking) == 1:
        fields = fields | {lacking[0]: given}
    elif given is not None:
        if not (str(given).startswith("{") and isinstance(whole := json.loads(given), dict)):
            raise ValueError(
                f"the input must give the fields of {kind.__name__}: {', '.join(known)}"
            )
        fields = fields | whole
    read = dict(fields)
    for name in known.keys() & fields.keys():
        with suppress(ValidationError):  # the event says what is wrong with it
            read[name] = from_text(adapter_of(known[name]), fields[name])
    return kind.model_validate(read)
