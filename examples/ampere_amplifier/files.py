"""Writes the journal's entries out, as JSON Lines and as Markdown.

A file's bytes follow from the log, and each is written at its own offset. So a file that a crash
cut short is mended by writing it again, and two processes that write one file agree.
"""

import asyncio
import json
import re
from dataclasses import asdict
from pathlib import Path

import sqlalchemy as sa

from ampere import Runtime
from ampere_amplifier.journal import Entry, Journal, entries
from ampere_amplifier.watcher import digest

_PAGE = 500
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class JournalFiles:
    def __init__(self, runtime: Runtime, folder: Path) -> None:
        self._runtime = runtime
        self._folder = folder
        self._through: dict[str, int] = {}  # the last entry written of each session
        self._sizes: dict[Path, int] = {}
        self._writing = asyncio.Lock()

    def path(self, session: str, suffix: str = "jsonl") -> Path:
        return self._folder / f"{session}.{suffix}"

    async def sessions(self, after: int = 0) -> list[str]:
        """Those with an entry after this one."""
        later = (
            sa.select(entries.c.session).where(entries.c.number > after).order_by(entries.c.number)
        )
        return [*{row["session"]: None for row in await self._runtime.query(Journal, later)}]

    async def write(self, session: str) -> None:
        """Bring a session's files up to date."""
        ordered = entries.select().filter_by(session=session).order_by(entries.c.number)
        async with self._writing:
            paths = self.path(session), self.path(session, "md")
            if any(_size(path) < self._sizes.get(path, 0) for path in paths):  # moved, or cut
                self._through.pop(session, None)
                self._sizes.update(dict.fromkeys(paths, 0))
            while rows := await self._runtime.query(
                Journal,
                ordered.where(entries.c.number > self._through.get(session, 0)).limit(_PAGE),
            ):
                new = [Entry(**row["entry"]) for row in rows]
                title = "" if session in self._through else f"# {session}\n"
                self._add(self.path(session), "".join(json.dumps(asdict(e)) + "\n" for e in new))
                self._add(self.path(session, "md"), title + "".join(map(_as_markdown, new)))
                for entry, row in zip(new, rows, strict=True):
                    if row["snapshot"]:
                        self._keep_snapshot(entry, row["snapshot"])
                self._through[session] = rows[-1]["number"]

    def _add(self, path: Path, text: str) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        with path.open("r+b") as file:
            file.seek(start := self._sizes.get(path, 0))
            self._sizes[path] = start + file.write(text.encode())
            if start == 0:
                file.truncate()

    def _keep_snapshot(self, entry: Entry, text: str) -> None:
        name = f"{digest(entry.metadata['url'])}_check_{entry.metadata['index']}.txt"
        (folder := self._folder / "watcher_snapshots").mkdir(exist_ok=True)
        (folder / name).write_text(text, "utf-8")


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _as_markdown(entry: Entry) -> str:
    """Fenced, so that a model's or a page's text cannot become markup."""
    about = [entry.metadata.get(name) for name in ("thought_number", "kind", "mode", "step")]
    heading = " · ".join(map(str, [entry.timestamp[11:19], entry.type, *filter(None, about)]))
    text = _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], entry.content)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"\n## {heading}\n\n{fence}text\n{text}\n{fence}\n"
