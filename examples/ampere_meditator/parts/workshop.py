"""The hands that work in a folder: its files, and a sandboxed terminal."""

import shlex
import shutil
import sys
from collections.abc import Sequence
from functools import cached_property
from math import ceil
from pathlib import Path
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from ampere import ToolError
from ampere.plugins import FileRead, Files, FileWrite, NativeAction, Permission, Terminal
from ampere_meditator.archml.values import Duration, Flag, Share, Size
from ampere_meditator.parts.base import Grip, Hand

Language = Literal["python", "bash"]

_WRITTEN_FROM_THE_LOG = ("journal", "knowledge", "notes", "facts")


class Rooted(Hand):
    access: ClassVar[tuple[type[FileRead | FileWrite], ...]] = (FileRead, FileWrite)

    root: str = "workspace"

    @cached_property
    def _granted(self) -> Path:
        """Where the root led when the gate was first asked about it."""
        chosen = (self.seat.home / Path(self.root.strip() or "workspace").expanduser()).resolve()
        is_barred = self.seat.setting.dry and not self._is_own(chosen)
        return self.seat.home / "workspace" if is_barred else chosen

    @property
    def folder(self) -> Path:
        if self._granted.resolve() != self._granted:
            raise ToolError(f"the root {self.root} has become a link, and leads elsewhere")
        return self._granted

    def needs(self) -> Sequence[Permission]:
        return [kind(f"{self._granted}/") for kind in self.access]

    def birthright(self) -> Sequence[Permission]:
        """A folder in the home needs no one's leave."""
        return Rooted.needs(self) if self._is_own(self._granted) else ()

    def _is_own(self, folder: Path) -> bool:
        home = self.seat.home
        inside = folder.relative_to(home).parts if folder.is_relative_to(home) else ()
        return bool(inside) and inside[0] not in _WRITTEN_FROM_THE_LOG and "." not in inside[0]


class ReadFile(Rooted):
    tag = "m-read-file"
    access = (FileRead,)
    read_only = True

    name: str = "read_file"

    def use(self, path: str, maxBytes: Annotated[int, Field(ge=1)] = 64_000) -> str:
        """Read a text file in the workspace, with its lines numbered."""
        data = Files(self.folder).read_file(path).encode()
        shown = data[:maxBytes].decode(errors="ignore").splitlines()
        numbered = [f"{number:>4}\t{line}" for number, line in enumerate(shown, 1)]
        rest = [f"[{len(data) - maxBytes:,} more bytes]"] * (len(data) > maxBytes)
        return "\n".join(numbered + rest) or "(empty)"


class WriteFile(Rooted):
    tag = "m-write-file"
    access = (FileWrite,)

    name: str = "write_file"

    def grips(self) -> list[Grip]:
        return [Grip(self.tool_name, self.use, idempotent=True)]

    def use(self, path: str, content: str) -> str:
        """Create a text file in the workspace, or replace all it holds."""
        return Files(self.folder).write_file(path, content)


class Edit(Rooted):
    tag = "m-edit"

    def use(
        self,
        path: str,
        old: Annotated[str, Field(min_length=1)],
        new: str,
        replace_all: bool = False,
    ) -> str:
        """Replace a passage in a file. It must occur just once, unless `replace_all` is set."""
        return Files(self.folder).edit_file(path, old, new, replace_all)


class Sandboxed(Rooted):
    wall: Duration | None = None
    cpu: Duration | None = None
    grace: Duration = 2
    mem: Size = 2**30
    max_output: Size = 16 * 2**10
    network: Flag = False

    def needs(self) -> Sequence[Permission]:
        return [NativeAction("terminal"), *super().needs()]

    def obstacle(self) -> str | None:
        if not self.seat.setting.sandbox:
            return "the sandbox is turned off"
        return None if shutil.which("bwrap") else "its sandbox needs Linux and bubblewrap"

    @property
    def limits(self) -> tuple[float, float]:
        """Seconds by the clock, and of processor time."""
        in_agent = self.seat.parts[0].tag == "m-agent"
        return self.wall or (60 if in_agent else 20), self.cpu or (30 if in_agent else 10)

    async def execute(self, language: str, script: str, output: bytearray | None = None) -> str:
        wall, cpu = self.limits
        program = "python3" if language == "python" else "bash"
        command = (
            f"ulimit -t {ceil(cpu)}; ulimit -v {self.mem // 1024}; export PYTHONUNBUFFERED=1; "
        )
        command += f"exec {program} -c {shlex.quote(script)}"
        terminal = Terminal(
            self.folder, programs=[sys.base_prefix], timeout=wall, max_bytes=self.max_output
        )
        ended = await terminal.run(command, output)
        status = f"\n[exit status {ended.status}]" * bool(ended.status)
        return (ended.output.rstrip() or "(no output)") + status


class Shell(Sandboxed):
    tag = "m-terminal"

    salience: Share = 0.7
    felt: str = "You can write a small program, run it, and soon read what it prints."

    def grips(self) -> list[Grip]:
        return [Grip(self.tool_name, self.use, seconds=self.limits[0] + 10)]

    async def use(self, language: Language, script: str) -> str:
        """Run a Python or Bash script in the workspace, with no network."""
        printed = await self.execute(language, script)
        return printed if self.seat.parts[0].tag == "m-agent" else f"My program prints: {printed}"
