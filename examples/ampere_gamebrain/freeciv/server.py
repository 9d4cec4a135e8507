"""A private freeciv-server: unprivileged, on loopback, and never longer-lived than we are."""

import asyncio
import hashlib
import os
import shutil
import socket
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

from ampere import AmpereError, UsageError

_NOBODY = 65534
_ALWAYS = (
    "cmdlevel basic new",
    "cmdlevel basic first",
    "set timeout 0",
    "set turnblock disabled",
    "set autotoggle disabled",
    "set minplayers 0",
    "set endturn 32767",
    'set autosaves ""',
    "set compresstype LIBZ",
)
_NEW_GAME = ("set aifill 3", "set mapsize FULLSIZE", "set size 2", "hard")


@dataclass(frozen=True)
class Save:
    path: Path
    sha256: str

    @classmethod
    def at(cls, path: Path) -> Self:
        if not path.is_file():
            raise UsageError(f"there is no save at {path}")
        return cls(path, hashlib.sha256(path.read_bytes()).hexdigest())

    def read(self) -> bytes:
        content = self.path.read_bytes()
        if hashlib.sha256(content).hexdigest() != self.sha256:
            raise UsageError(f"{self.path} has changed: its sha256 is no longer {self.sha256}")
        return content

    def refusal(self) -> UsageError:
        return UsageError(f"{self.path} is not a save of a Freeciv 3.0 game in progress")


def find_server() -> str:
    if found := shutil.which("freeciv-server") or shutil.which("/usr/games/freeciv-server"):
        return found
    raise UsageError("freeciv-server 3.0 is not installed; on Debian, apt install freeciv-server")


class Server:
    def __init__(self, home: Path, patience: float, *options: str) -> None:
        self._home = home
        self._patience = patience
        with socket.create_server(("127.0.0.1", 0)) as spare:
            self.port: int = spare.getsockname()[1]
        # Only the kernel can act for us after a kill -9. Without setpriv, --quitidle does, later.
        setpriv = shutil.which("setpriv")
        tether = [setpriv, "--pdeathsig", "KILL"] if setpriv else []
        private = ["--bind", "127.0.0.1", "--port", str(self.port), "--Announce", "none"]
        account: dict[str, Any] = {}
        if sys.platform != "win32" and os.geteuid() == 0:  # which the server refuses to be
            account = {"user": _NOBODY, "group": _NOBODY, "extra_groups": []}
            for path in (home, *home.iterdir()):
                os.chown(path, _NOBODY, _NOBODY)
        with (home / "output").open("wb") as output:
            self._process = subprocess.Popen(
                [*tether, find_server(), *private, "--exit-on-end", "--quitidle", "1", *options],
                cwd=home,
                env={"HOME": ".", "LC_ALL": "C.UTF-8"},
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                bufsize=0,
                start_new_session=True,  # Ctrl-C is for us
                **account,
            )

    @property
    def crashed(self) -> bool:
        return self._process.poll() is not None

    def command(self, line: str) -> None:
        assert self._process.stdin
        try:
            self._process.stdin.write(f"{line}\n".encode())
        except BrokenPipeError:
            raise AmpereError("freeciv-server has stopped") from None

    async def save(self, target: Path) -> None:
        self.command("save kept")
        await self.says("Game saved as")
        target.write_bytes((self._home / "kept.sav.gz").read_bytes())

    async def says(self, words: str) -> None:
        try:
            async with asyncio.timeout(self._patience):
                while words not in (said := (self._home / "output").read_text(errors="replace")):
                    if self.crashed:
                        last = said.strip().rpartition("\n")[2]
                        raise AmpereError(f"freeciv-server stopped, after saying: {last}")
                    await asyncio.sleep(0.01)
        except TimeoutError:
            raise AmpereError(
                f"the game stalled: freeciv-server was silent for {self._patience:g} s"
            ) from None

    def kill(self) -> None:
        with self._process:
            self._process.kill()


@asynccontextmanager
async def launch(seed: int, save: Save | None, patience: float) -> AsyncIterator[Server]:
    with TemporaryDirectory(prefix="ampere-freeciv-") as folder:
        home = Path(folder)
        options = ["--read", "./setup.serv"]
        if save:
            (home / "start.sav").write_bytes(save.read())
            options += ["--file", "./start.sav"]
            # A save brings its own random numbers, and cannot be seeded again.
            setup = [f"lua cmd for _ = 1, {seed} do random(0, 9) end"]
        else:
            setup = [*_NEW_GAME, f"set gameseed {seed}", f"set mapseed {seed}"]
        (home / "setup.serv").write_text("\n".join([*_ALWAYS, *setup, ""]))
        server = Server(home, patience, *options)
        try:
            try:
                await server.says("Now accepting new client connections")
            except AmpereError:
                if save and server.crashed:
                    raise save.refusal() from None
                raise
            yield server
        finally:
            server.kill()
