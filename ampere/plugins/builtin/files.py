"""Text files under one folder."""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Annotated, TypeVar

from pydantic import Field

from ampere.errors import AmpereError, ToolError
from ampere.plugins.permissions.kinds import FileAccess, FileRead, FileWrite
from ampere.plugins.plugin import Manifest, Plugin
from ampere.plugins.tools.decorator import tool
from ampere.plugins.tools.tool import ToolContext

A = TypeVar("A", bound=FileAccess)

_MOST_LISTED = 1000

_READ = FileRead.of(lambda self, path: self._locate(FileRead, path))
_WRITE = FileWrite.of(lambda self, path: self._locate(FileWrite, path))


class Files(Plugin):
    """No grant reaches outside `root`, by `..` or by a link."""

    manifest = Manifest("files", "Files", "1", "Read and write text files under one folder.")

    def __init__(
        self, root: str | PathLike[str] = "workspace", *, max_bytes: int = 1_000_000
    ) -> None:
        self.root = Path(root).expanduser().resolve()
        self.max_bytes = max_bytes

    @tool(requires=[_READ], read_only=True)
    def read_file(self, path: str) -> str:
        """Read a text file."""
        return self._read(path, "utf-8-sig", newline=None)

    @tool(requires=[_WRITE], idempotent=True)
    def write_file(self, path: str, text: str) -> str:
        """Create a text file, or replace all it holds."""
        data, file = text.encode(), self._file(path)
        self._check_size(path, len(data))
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data)
        return f"wrote {len(data):,} bytes"

    @tool(requires=[_READ, _WRITE])
    def edit_file(
        self, path: str, old: Annotated[str, Field(min_length=1)], new: str, every: bool = False
    ) -> str:
        """Replace a passage that occurs exactly once in a text file, or `every` occurrence."""
        text = self._read(path, "utf-8", newline="")
        if "\r\n" in text:  # the model was shown plain line ends, and the file keeps its own
            old, new = (part.replace("\r\n", "\n").replace("\n", "\r\n") for part in (old, new))
        if text.count(old) != 1 and not (every and old in text):
            raise ToolError(f"that passage occurs {text.count(old)} times in {path}")
        return self.write_file(path, text.replace(old, new))

    # Any grant to read will do, since each file is checked by itself.
    @tool(requires=[FileRead.of(lambda folder: [])], read_only=True)
    def list_files(self, ctx: ToolContext, folder: str = ".") -> list[str]:
        """List the files that may be read, in a folder and all below it."""

        def readable() -> Iterator[str]:
            for parent, folders, names in os.walk(self._locate(FileRead, folder).value):
                folders.sort()
                for path in (Path(parent, name) for name in sorted(names)):
                    with suppress(AmpereError):  # a link that leads outside, or nowhere
                        if ctx.allows(self._locate(FileRead, str(path))):
                            yield path.relative_to(self.root).as_posix()

        found = list(islice(readable(), _MOST_LISTED + 1))
        return found[:_MOST_LISTED] + ["… and more; name a smaller folder"] * (
            len(found) > _MOST_LISTED
        )

    def _locate(self, kind: type[A], path: str) -> A:
        access = kind(path, self.root)
        if not Path(access.value).is_relative_to(self.root):
            raise ToolError(f"{path} leads outside the folder of the files plugin")
        return access

    def _file(self, path: str) -> Path:
        file = Path(self._locate(FileRead, path).value)
        if file.exists() and not file.is_file():  # opening a pipe would never return
            raise ToolError(f"{path} is not a plain file")
        return file

    def _read(self, path: str, encoding: str, newline: str | None) -> str:
        file = self._file(path)
        try:
            self._check_size(path, file.stat().st_size)
            with file.open(encoding=encoding, newline=newline) as opened:
                return opened.read()
        except FileNotFoundError:
            raise ToolError(f"there is no file {path}") from None
        except UnicodeError:
            raise ToolError(f"{path} is not UTF-8 text") from None

    def _check_size(self, path: str, size: int) -> None:
        if size > self.max_bytes:
            raise ToolError(f"{path} takes {size:,} bytes; Files.max_bytes is {self.max_bytes:,}")
