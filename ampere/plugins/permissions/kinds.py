"""The closed set of permissions."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import ClassVar

from ampere.errors import UsageError, describe


@dataclass(frozen=True)
class Permission:
    """Written `KIND:VALUE` on the command line and on the log."""

    kind: ClassVar[str]
    value: str

    def __post_init__(self) -> None:
        if type(self) not in KINDS.values():
            raise UsageError(f"the kinds of permission are fixed: {', '.join(KINDS)}")
        value = self.value
        if not (
            isinstance(value, str) and value and value == value.strip() and value.isprintable()
        ):
            raise UsageError(f"{self.kind} needs a value with no space around it, not {value!r}")

    def __str__(self) -> str:
        return f"{self.kind}:{self.value}"

    @classmethod
    def of(cls, function: Callable[..., object]) -> "Derived":
        """A permission that depends on a call. `function` takes any of its arguments, or `self`."""
        return Derived(cls, function)

    @staticmethod
    def parse(text: "str | Permission") -> "Permission":
        """Read one that is written as `KIND:VALUE`, such as `native_action:refund`."""
        kind, _, value = str(text).partition(":")
        if kind not in KINDS:
            raise UsageError(
                f"{str(text)!r} is not a permission: write KIND:VALUE, "
                f"where KIND is one of {', '.join(KINDS)}"
            )
        if isinstance(text, Permission):
            return text
        is_path = issubclass(KINDS[kind], FileAccess) and value.startswith("~")
        try:
            return KINDS[kind](str(Path(value).expanduser()) if is_path else value)
        except (OSError, RuntimeError, ValueError) as error:
            raise UsageError(f"{kind} cannot take that path: {describe(error)[:200]}") from None


@dataclass(frozen=True)
class Derived:
    """Its function gives one call's permission, that permission's value, or a list of either."""

    kind: type[Permission]
    function: Callable[..., object]

    def __str__(self) -> str:
        return f"{self.kind.kind}:…"


class NativeAction(Permission):
    """An action that your own code performs, such as `refund`."""

    kind = "native_action"


class NetworkDomain(Permission):
    """One host, on any port, without its subdomains."""

    kind = "network_domain"

    def __post_init__(self) -> None:
        super().__post_init__()
        if "/" in self.value or "*" in self.value or self.value.count(":") == 1:
            raise UsageError(f"{self.kind} takes one host, such as example.com, not {self.value}")
        object.__setattr__(self, "value", self.value.lower().removesuffix("."))


class McpServer(Permission):
    """An MCP server's URI."""

    kind = "mcp_server"


class KnowledgeQuery(Permission):
    """A scope of memory: `agent`, `key` or `team:NAME`. The first two need no grant."""

    kind = "knowledge_query"


class LinkAccess(Permission):
    """A linked account or resource."""

    kind = "link_access"


class ModelAccess(Permission):
    """A model's name. Configuring a model grants it, so this is only ever revoked and restored."""

    kind = "model"

    def __post_init__(self) -> None:
        super().__post_init__()
        if "*" in self.value:
            raise UsageError(f"{self.kind} takes one name; a budget of 0 calls can take a pattern")


@dataclass(frozen=True, init=False)
class FileAccess(Permission):
    """A file, or a folder with all it holds. Its value is the real path, with links followed.

    A relative path, and the patterns of sparks, start at `root`.
    """

    root: Path = field(compare=False, repr=False)
    written: Path = field(compare=False, repr=False)
    is_folder: bool = field(compare=False, repr=False)

    def __init__(self, value: str | PathLike[str], root: str | PathLike[str] = ".") -> None:
        base = Path(os.path.realpath(Path(root).expanduser()))
        super().__init__(os.path.realpath(base / value) if value else "")
        real = Path(self.value)
        # At a link that leads to itself, realpath stops following and leaves the later ones in.
        if any(map(os.path.islink, (real, *real.parents))):
            raise UsageError(f"{value} runs into a loop of links")
        object.__setattr__(self, "root", base)
        object.__setattr__(self, "written", Path(os.path.normpath(base / value)))
        object.__setattr__(self, "is_folder", str(value).endswith("/") or real.is_dir())


class FileRead(FileAccess):
    """Permission to read a file, or all that is inside a folder."""

    kind = "file_read"


class FileWrite(FileAccess):
    """Permission to write a file, or all that is inside a folder."""

    kind = "file_write"


KINDS: dict[str, type[Permission]] = {
    kind.kind: kind
    for kind in (*Permission.__subclasses__(), FileRead, FileWrite)
    if hasattr(kind, "kind")
}
