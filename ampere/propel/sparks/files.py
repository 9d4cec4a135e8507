"""Reads `.spark.md` files: a JSON header between `---json` and `---`, then Markdown."""

import json
import os
import re
from collections import Counter
from collections.abc import Callable
from os import PathLike
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError
from pydantic.alias_generators import to_camel

from ampere.declarations import faults, reading
from ampere.journal.call_ids import PHASES, Phase

T = TypeVar("T")

SENSITIVE_FILES = (
    *(".env", ".env.*", "credentials.json", "secrets.json"),
    *("*.pem", "*.key", "id_rsa*", "**/.git/config"),
)

_FILE = re.compile(r"\s*---[ \t]*json[ \t]*\n(.*?)^---[ \t]*$(.*)", re.DOTALL | re.MULTILINE | re.I)
_FENCE_OR_HEADING = re.compile(r"^(```|~~~).*?^\1|^#{1,2}[ \t]+([^\n]*)", re.DOTALL | re.MULTILINE)
_VARIABLE = re.compile(r"\$\{env:(\w+)(?::-([^}]*))?\}")
_SECTIONS: dict[str, Phase] = {f"when {phase.removesuffix('e')}ing": phase for phase in PHASES}
_SECTIONS["when planning"] = "plan"


class _Keys(BaseModel):
    model_config = ConfigDict(extra="forbid", alias_generator=to_camel)


class _FileScope(_Keys):
    read: list[str] | None = None
    write: list[str] | None = None
    forbidden: list[str] = []
    forbidden_refs: list[Literal["sensitive-files"]] = []


class _Header(_Keys):
    type: Literal["role", "language", "project", "task", "phase"]
    id: str
    name: str


class _Narrowing(_Header):
    requested_tool_ids: list[str] = []
    allowed_tools: list[str] | None = None
    file_access_scope: _FileScope = _FileScope()


class _Role(_Narrowing):
    agent_role: str


class _Project(_Header):
    project_id: str | None = None
    repository_root: str | None = None


class _Phase(_Header):
    when_to_use: str
    phases: list[Annotated[Phase, BeforeValidator(lambda name: str(name).lower())]] = ["plan"]
    tags: list[str] = []
    agent_role: str | None = None
    requested_tool_ids: list[str] = []
    model_preference: str | None = None


_HEADERS: dict[str, type[_Header]] = {"role": _Role, "project": _Project, "phase": _Phase}


def read_spark(path: str | PathLike[str], make: Callable[..., T]) -> T:
    with reading(path) as text:
        parts = _FILE.fullmatch(text)
        if parts is None:
            raise ValueError(
                "line 1: a spark starts with a JSON header between `---json` and `---`"
            )
        # The blank lines keep the line numbers of a fault true.
        data, body = (
            json.loads(
                "\n" * text.count("\n", 0, parts.start(1)) + parts[1], object_pairs_hook=_each_once
            ),
            parts[2],
        )
        kind = str(data.get("type")) if isinstance(data, dict) else ""
        titles = [title for title, _ in _sections(body)]
        wrong = [
            f"the body has no section `## {title}`"
            for title in ("Project Description", "Project Conventions")
            if kind == "project" and title.lower() not in titles
        ]
        try:
            header = _HEADERS.get(kind, _Narrowing).model_validate(data)
        except ValidationError as error:
            wrong[:0] = faults(error)
        if wrong:
            raise ValueError("; ".join(wrong))
        return _build(header, body, make)


def _each_once(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if twice := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
        raise ValueError(f"{twice[0]}: given twice")
    return dict(pairs)


def _build(header: _Header, body: str, make: Callable[..., T]) -> T:
    common, phases = "", dict.fromkeys(PHASES, "")
    for title, section in _sections(body):
        if title in _SECTIONS and header.type in ("phase", "language", "task"):
            phases[_SECTIONS[title]] += section
        else:
            common += section
    more: dict[str, Any] = {"role": getattr(header, "agent_role", None)}
    if isinstance(header, _Phase):
        for phase in PHASES:
            if phase in header.phases or phases[phase]:
                phases[phase] = common + phases[phase]
        common = ""
        more["tags"] = [*header.tags, *filter(None, [header.model_preference])]
    elif isinstance(header, _Project) and header.repository_root:
        root = _VARIABLE.sub(lambda v: os.environ.get(v[1]) or v[2] or "", header.repository_root)
        common = common.strip() + f"\n\nThe repository is at {root}." * bool(root)
    elif isinstance(header, _Narrowing):
        scope = header.file_access_scope
        forbidden = [*scope.forbidden, *(SENSITIVE_FILES if scope.forbidden_refs else ())]
        more |= {"tools": header.allowed_tools, "read": scope.read, "write": scope.write}
        more["forbidden"] = forbidden
    texts = {phase: text.strip() for phase, text in phases.items() if text.strip()}
    return make(header.name, common.strip(), phases=texts, **more)


def _sections(body: str) -> list[tuple[str, str]]:
    """Each heading's title in lower case, with its text. What comes first has no title."""
    headings = [found for found in _FENCE_OR_HEADING.finditer(body) if found[2] is not None]
    titles = ["", *(" ".join(found[2].rstrip("#: \t").lower().split()) for found in headings)]
    starts = [0, *(found.start() for found in headings)]
    ends = [*starts[1:], len(body)]
    return [(title, body[a:b]) for title, a, b in zip(titles, starts, ends, strict=True)]
