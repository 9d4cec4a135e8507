"""The files of a home, written from memories and read back into them."""

import base64
import json
import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic import AwareDatetime, BaseModel, Field, ValidationError

from ampere import UsageError
from ampere_meditator.chronicle import State
from ampere_meditator.events import Inherited, Remembered
from ampere_meditator.files import read_text
from ampere_meditator.recollection import Row

VERSION = 1
NOTEBOOK = "notes/notebook.md"

_LARGEST_BYTES = 4_000_000
_MEMORY = re.compile(
    r"^## Story[ \t]*$(.*?)^## Recent[ \t]*$(.*?)^## Tail[ \t]*$(.*)", re.DOTALL | re.MULTILINE
)
_JOURNAL = {
    "bridge": "↪ *{spoken}* ",
    "opener": "↪ *{text}*",
    "speech": "\n\n🗣 {spoken}\n\n",
    "backstage": "\n\n> ⌁ {quoted}\n\n",
    "picture": "\n\n> ⌁ pictured: {quoted}\n\n",
    "job": "\n\n> ⌁ began a job: {quoted}\n\n",
    "cleared": "\n\n> ⌁ the tail was cleared, to break a loop\n\n",
    "session": "\n\n---\n*{text} at {time}*\n\n",
    "told": "\n\n> ⟂ {quoted}\n\n",
    "answer": "\n\n🗣 {text}\n\n",
    "inherited": "",
}


class _Meta(BaseModel):
    saved_at: AwareDatetime | None = Field(None, alias="savedAt")
    format_version: int = Field(VERSION, alias="formatVersion")
    ended_cleanly: bool = Field(True, alias="endedCleanly")
    life: str | None = None
    identity: str | None = None
    bursts: int = 0


def memory_file(name: str, state: State, tail: str) -> str:
    meta = _Meta(
        savedAt=state.seen,
        formatVersion=VERSION,
        endedCleanly=not state.awake,
        life=state.life,
        identity=state.identity,
        bursts=state.bursts,
    )
    # A heading in a summary must not pass for the start of the next section.
    story, recent = (re.sub(r"(?m)^## ", "### ", text) for text in (state.story, state.recent))
    return (
        f"# The memory of {name}\n<!-- meta: {meta.model_dump_json(by_alias=True)} -->\n"
        f"<!-- folds: {state.folds} -->\n\n"
        f"## Story\n{story}\n\n## Recent\n{recent}\n\n## Tail\n{tail}\n\n<!-- end -->\n"
    )


def read_memory(file: Path, mind: str) -> tuple[str | None, Inherited]:
    """The life that wrote the file, if it was one of ours, and what the file holds."""
    text = read_text(file, _LARGEST_BYTES)
    written, folds = re.search(r"<!-- meta: (.*?) -->", text), re.search(r"folds: (\d+) -->", text)
    try:
        meta = _Meta.model_validate_json(written[1] if written else "{}")
    except ValidationError as error:
        fault = error.errors()[0]
        what = " ".join([*map(str, fault["loc"]), fault["msg"]])
        line = text.count("\n", 0, written.start() if written else 0) + 1
        raise UsageError(f"{file}, line {line}: its meta comment is broken: {what}") from None
    if meta.format_version > VERSION:
        raise UsageError(
            f"{file} is in format {meta.format_version}; {VERSION} is the newest known"
        )
    if not (sections := _MEMORY.search(text)):
        raise UsageError(f"{file} must have the headings ## Story, ## Recent and ## Tail")
    story, recent, rest = sections.groups()
    tail, end, _ = rest.rpartition("<!-- end -->")
    return meta.life, Inherited(
        mind=mind,
        story=story.strip(),
        recent=recent.strip(),
        words=(tail if end else rest).strip(),
        folds=int(folds[1][:9]) if folds else 0,
        bursts=meta.bursts,
        identity=meta.identity,
        saved_at=meta.saved_at or datetime.fromtimestamp(file.stat().st_mtime, UTC),
        ended_cleanly=meta.ended_cleanly,
    )


def journal_entry(line: Row) -> str:
    text = line["text"]
    return _JOURNAL.get(line["kind"], "{text}").format(
        text=text,
        quoted=text.replace("\n", "\n> "),
        spoken=text.strip().removeprefix("(aloud) "),
        time=line["time"][:19] + "Z",
    )


def notebook(notes: Sequence[Row]) -> str:
    headed = (f"## {note['name']}\n" * bool(note["name"]) + note["text"] for note in notes)
    return "\n\n".join(headed) + "\n"


def fact_name(key: str) -> str:
    return base64.urlsafe_b64encode(key.encode()).decode().rstrip("=")[:240] + ".md"


def fact_file(fact: Row) -> str:
    meta = {"key": fact["name"], "pinned": fact["pinned"], "at": fact["time"]}
    return f"<!-- fact: {json.dumps(meta)} -->\n{fact['text']}"


def read_keepings(home: Path, knowledge: Path | None, mind: str) -> Iterator[Remembered]:
    """The notes, knowledge and facts in a home."""

    def kept(kind: Any, name: str, text: str, pinned: bool = False) -> Remembered:
        return Remembered(mind=mind, kind=kind, name=name, text=text, pinned=pinned, copied=True)

    if (home / NOTEBOOK).is_file():
        text = read_text(home / NOTEBOOK, 25 * _LARGEST_BYTES)
        preface, *parts = re.split(r"(?m)^## (\d{4}-\d\d-\d\d.*)$", text)
        seen: set[str] = set()
        for heading, note in zip(["", *parts[::2]], [preface, *parts[1::2]], strict=True):
            name = heading.strip() if heading.strip() not in seen else f"{heading} ({len(seen)})"
            seen.add(name)
            if name or note.strip():
                yield kept("note", name, note.strip())
    for file in _markdown_in(knowledge):
        name = file.relative_to(knowledge or home).as_posix()
        yield kept("knowledge", name, read_text(file, _LARGEST_BYTES))
    for file in _markdown_in(home / "facts"):
        first, _, value = read_text(file, _LARGEST_BYTES).partition("\n")
        try:
            meta = json.loads(first.strip().removeprefix("<!-- fact:").removesuffix("-->"))
            fact = kept("fact", meta["key"], value, bool(meta.get("pinned")))
        except (ValueError, LookupError, TypeError, RecursionError):
            raise UsageError(f'{file}, line 1: it must be <!-- fact: {{"key": …}} -->') from None
        yield fact


def _markdown_in(folder: Path | None) -> list[Path]:
    found = sorted(folder.rglob("[!.]*.md")) if folder else []
    return [file for file in found if file.is_file() and not file.is_symlink()]
