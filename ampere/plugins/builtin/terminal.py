"""Shell commands in a bubblewrap sandbox."""

import asyncio
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from ampere.errors import ToolError
from ampere.plugins.permissions.kinds import FileRead, FileWrite, NativeAction
from ampere.plugins.plugin import Manifest, Plugin
from ampere.plugins.tools.decorator import tool

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc/alternatives", "/etc/ld.so.cache")
_STARTED = b"started\n"


@dataclass(frozen=True)
class CommandResult:
    status: int
    output: str


class Terminal(Plugin):
    """A command sees `root`, and read-only the system's programs and the folders in `programs`.

    It has no network and none of this process's environment, and nothing it starts outlives it.
    """

    manifest = Manifest(
        "terminal", "Terminal", "1", "Run commands in a sandbox.", [NativeAction("terminal")]
    )

    def __init__(
        self,
        root: str | PathLike[str] = "workspace",
        *,
        programs: Sequence[str | PathLike[str]] = (),
        timeout: float = 60,
        max_bytes: int = 100_000,
    ) -> None:
        self.root = Path(root).expanduser().resolve()
        self.programs = [Path(folder).expanduser().absolute() for folder in programs]
        self.timeout = timeout
        self.max_bytes = max_bytes

    @tool(
        requires=[
            FileRead.of(lambda self: self._whole(FileRead)),
            FileWrite.of(lambda self: self._whole(FileWrite)),
        ]
    )
    async def run_command(self, command: str) -> CommandResult:
        """Run a shell command in the working folder, with no network."""
        return await self.run(command)

    async def run(self, command: str, output: bytearray | None = None) -> CommandResult:
        """For a tool of your own, which must ask the gate itself. `output` fills as it runs."""
        self.root.mkdir(parents=True, exist_ok=True)
        # The first line tells a sandbox that would not start from a command that failed.
        process = await asyncio.create_subprocess_exec(
            *self._sandbox(),
            *("/bin/sh", "-c", 'echo started; exec /bin/sh -c "$0"', command),
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
            env={},
        )
        assert process.stdout is not None
        output, left_out = bytearray() if output is None else output, 0
        try:
            async with asyncio.timeout(self.timeout):
                if (first := await process.stdout.readline()) != _STARTED:
                    why = first.decode(errors="replace").strip()
                    raise ToolError(f"the sandbox cannot start here, so nothing was run: {why}")
                while piece := await process.stdout.read(65536):
                    output += piece
                    if (surplus := len(output) - self.max_bytes) > 0:
                        del output[self.max_bytes // 2 : self.max_bytes // 2 + surplus]
                        left_out += surplus
                status = await process.wait()
        except TimeoutError:
            raise ToolError(
                f"the command was stopped after {self.timeout:g} s (Terminal.timeout). "
                f"Its output ended: {output[-1000:].decode(errors='replace')}"
            ) from None
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            await process.communicate()
        if left_out:
            middle = self.max_bytes // 2
            output[middle:middle] = f"\n[{left_out:,} bytes left out]\n".encode()
        return CommandResult(status, output.decode(errors="replace"))

    def _whole(self, kind: type[FileRead | FileWrite]) -> FileRead | FileWrite:
        return kind(f"{self.root}/", self.root)  # a folder, whether or not it exists yet

    def _sandbox(self) -> list[str]:
        if not (bwrap := shutil.which("bwrap")):
            raise ToolError(
                "there is no sandbox, so nothing was run: the terminal needs Linux and bubblewrap "
                "(on Debian, apt install bubblewrap)"
            )
        path = [*(f"{folder}/bin" for folder in self.programs), "/usr/local/bin:/usr/bin:/bin"]
        arguments = [bwrap, "--unshare-all", "--die-with-parent", "--new-session"]
        arguments += ["--cap-drop", "ALL", "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
        for shown in map(str, (*_SYSTEM, *self.programs)):
            arguments += ["--ro-bind-try", shown, shown]
        for name, value in {"PATH": ":".join(path), "HOME": "/tmp", "LANG": "C.UTF-8"}.items():
            arguments += ["--setenv", name, value]
        root = str(self.root)
        return [*arguments, "--remount-ro", "/proc", "--bind", root, root, "--chdir", root, "--"]
