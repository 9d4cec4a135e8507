"""A mind's home: files that follow the log, in a git repository."""

import asyncio
import json
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import version
from itertools import groupby
from pathlib import Path
from typing import Any

from ampere import UsageError
from ampere_meditator import git, vault_format
from ampere_meditator.chronicle import State, lines, memories
from ampere_meditator.events import Inherited, OfMind
from ampere_meditator.files import read_text, write_text
from ampere_meditator.frame import tail_length
from ampere_meditator.parts.base import Seat
from ampere_meditator.parts.memory import Memory, Scribe
from ampere_meditator.recollection import Recollection, Row
from ampere_meditator.wire import now

GRAVEYARD = ".graveyard"

_PAGE = 1000
_KEEPINGS = ("note", "knowledge", "fact")


def kept_in(home: Path) -> list[Path]:
    """What is committed. The workspace is not, since what runs there could plant git's settings."""
    files = ("memory.md", "manifest.json", "architecture.archml")
    return [home / name for name in (*files, "journal", "knowledge", "notes", "facts")]


def read_manifest(home: Path) -> dict[str, Any]:
    file = home / "manifest.json"
    try:
        found = json.loads(read_text(file) if file.exists() else "{}")
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{file} is not JSON: {error}") from None
    if not isinstance(found, dict):
        raise UsageError(f"{file} must be a JSON object")
    return found


def write_manifest(home: Path, manifest: dict[str, Any]) -> None:
    write_text(home / "manifest.json", json.dumps(manifest, indent=2) + "\n")


def check_wakeable(seat: Seat) -> None:
    status = read_manifest(seat.home).get("status")
    graves = (seat.setting.vault / GRAVEYARD).glob(f"{seat.mind}-????-??-??*")
    if status == "retired" or (not seat.home.exists() and any(graves)):
        raise retired(seat.mind)
    check_apart(seat.setting.vault, seat.mind)
    if seat.setting.dry and (status == "resident" or seat.home != seat.home.resolve()):
        raise UsageError(f"{seat.home} is a resident's home or a link, which no dry run may touch")


def check_apart(vault: Path, mind: str) -> None:
    home = vault / mind
    inner = (file.parent for file in home.glob("*/.written") if file.parent.name != "workspace")
    for other in (*inner, *[home.parent] * (home.parent / ".written").exists()):
        raise UsageError(f"{home} and {other} are homes, and one would be inside the other")


def retired(mind: str) -> UsageError:
    return UsageError(f"{mind} is retired. Wake another with --mind-name, or fork it")


class Vault:
    def __init__(self, seat: Seat, kept: Recollection) -> None:
        self._seat = seat
        self._kept = kept
        self._home = seat.home
        self._line = self._position = 0  # how far the files have come
        self._is_first = True
        self._writing = asyncio.Lock()

    # These three follow the grants.

    @property
    def _memory(self) -> Path | None:
        memory = self._seat.first(Memory)
        return memory.folder(memory.persist, "") if memory else None

    @property
    def _journal(self) -> Path | None:
        memory = self._seat.first(Memory)
        return memory.folder(memory.journal, "journal") if memory else self._home / "journal"

    @property
    def _knowledge(self) -> Path | None:
        scribe = self._seat.first(Scribe)
        return scribe.folder(scribe.dir, "knowledge") if scribe else self._home / "knowledge"

    async def heritage(self, state: State) -> list[OfMind]:
        """What the home holds that the log does not. The last event begins a life."""
        mind = self._seat.mind
        if self._memory and (file := self._memory / "memory.md").exists():
            life, inherited = await asyncio.to_thread(vault_format.read_memory, file, mind)
            if life is None or life != state.life or inherited.bursts > state.bursts:
                return [*await self._keepings(), inherited]
        if state.life is None:
            return [*await self._keepings(), Inherited(mind=mind)]
        return [Inherited(mind=mind)] if self._seat.first(Memory) and not self._memory else []

    async def _keepings(self) -> list[OfMind]:
        found = vault_format.read_keepings(self._home, self._knowledge, self._seat.mind)
        return await asyncio.to_thread(lambda: [*found])

    async def open(self, state: State, architecture: str) -> None:
        await self._find_place()
        manifest = {"name": self._seat.name, "born": now(), "lineage": {"parent": state.parent}}
        manifest["status"] = "dry" if self._seat.setting.dry else "resident"
        ours = {"formatVersion": vault_format.VERSION, "lastWokenAt": now()}
        ours["runtimeSHA"] = f"ampere {version('ampere')}"
        write_manifest(self._home, manifest | read_manifest(self._home) | ours)
        write_text(self._home / "architecture.archml", architecture + "\n")
        kinds = [kind for kind in _KEEPINGS if kind != "note" or self._is_missing({"kind": kind})]
        keepings = await self._kept.rows(self._kept.memories(*kinds))
        await self._write_keepings([row for row in keepings if self._is_missing(row)])
        await self.write()

    async def _find_place(self) -> None:
        with suppress(OSError, ValueError):
            number, time = (self._home / ".written").read_text().split()
            mine = self._kept.lines()
            # Under another log the numbers mean nothing, and only the time can tell.
            earlier = mine.where(lines.c.time <= time).order_by(lines.c.number.desc()).limit(1)
            same = await self._kept.rows(mine.filter_by(number=int(number), time=time))
            for line in same or await self._kept.rows(earlier):
                self._line, self._position = line["number"], line["position"]

    async def write(self) -> None:
        """Bring the files up to the log."""
        async with self._writing:
            kept = self._kept
            state = await kept.state()
            new = memories.c.position.between(self._position + 1, state.position)
            rows = await kept.rows(memories.select().filter_by(mind=kept.mind).where(new))
            rows = [row for row in rows if row["kind"] in _KEEPINGS and row["current"]]
            await self._write_keepings([row for row in rows if not row["copied"]])
            self._position = state.position
            if folder := self._memory:
                tail = await kept.latest(state, tail_length(self._seat))
                text = vault_format.memory_file(self._seat.name, state, tail.text)
                await asyncio.to_thread(write_text, folder / "memory.md", text)
            # Written so that SQLite walks the newest lines, and not all of this mind's.
            mine = lines.select().where(lines.c.mind + "" == kept.mind).order_by(lines.c.number)
            mine = mine.where(lines.c.position <= state.position).limit(_PAGE)
            while page := await kept.rows(mine.where(lines.c.number > self._line)):
                await asyncio.to_thread(self._append, page, self._journal)
                self._line = page[-1]["number"]
                if len(page) < _PAGE:
                    break

    def _append(self, page: Sequence[Row], journal: Path | None) -> None:
        for day, group in groupby(page if journal else (), lambda line: line["time"][:10]):
            assert journal
            journal.mkdir(parents=True, exist_ok=True)
            entries = [vault_format.journal_entry(line).encode() for line in group]
            with (journal / f"{day}.md").open("ab+") as file:
                whole = b"".join(entries)
                file.seek(max(0, file.tell() - len(whole)))
                end = file.read()
                # A crash may have come between writing entries and noting that they were.
                ends = (sum(map(len, entries[:count])) for count in range(len(entries), 0, -1))
                done = next((n for n in ends if end.endswith(whole[:n])), 0) * self._is_first
                file.write(whole[done:])
        self._is_first = False
        write_text(self._home / ".written", f"{page[-1]['number']} {page[-1]['time']}")

    def _file_of(self, row: Row) -> Path | None:
        if row["kind"] == "knowledge":
            return self._knowledge and self._knowledge / row["name"]
        is_fact = row["kind"] == "fact"
        name = f"facts/{vault_format.fact_name(row['name'])}" if is_fact else vault_format.NOTEBOOK
        return self._home / name

    def _is_missing(self, row: Row) -> bool:
        return (file := self._file_of(row)) is not None and not file.exists()

    async def _write_keepings(self, rows: Sequence[Row]) -> None:
        for file, row in {self._file_of(row): row for row in rows}.items():
            text = vault_format.fact_file(row) if row["kind"] == "fact" else row["text"]
            if row["kind"] == "note":
                notes = self._kept.memories("note").order_by(memories.c.number)
                text = vault_format.notebook(await self._kept.rows(notes))
            if file:
                await asyncio.to_thread(write_text, file, text)

    async def commit(self, occasion: str) -> None:
        memory = self._memory and self._memory / "memory.md"
        paths = [*kept_in(self._home), memory, self._journal, self._knowledge]
        message = f"{self._seat.mind}: {occasion}"
        await asyncio.to_thread(
            git.commit, self._seat.setting.vault, [*filter(None, paths)], message
        )
