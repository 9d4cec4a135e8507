"""The command that starts a project."""

import shlex
import shutil
from pathlib import Path
from typing import Annotated

import typer

from ampere.cli.output.terminal import say
from ampere.errors import UsageError

_TEMPLATE = Path(__file__).parent.parent / "project-template"


async def new(name: Annotated[Path, typer.Argument(help="The folder to write it in.")]) -> None:
    """Write a small project: a chat agent with a tool that needs approval, and its test."""
    files = sorted(file for file in _TEMPLATE.iterdir() if file.is_file())
    if name.exists() and not name.is_dir():
        raise UsageError(f"{name} is a file; name a folder")
    if taken := [file.name for file in files if (name / file.name).exists()]:
        raise UsageError(f"{name} already has {', '.join(taken)}; nothing was written")
    name.mkdir(parents=True, exist_ok=True)
    for file in files:
        shutil.copyfile(file, name / file.name)
    say(f"Wrote {', '.join(file.name for file in files)} in {name}. Next:")
    for command, purpose in (
        (f"cd {shlex.quote(str(name))}", ""),
        ("python -m pytest", "its test, once pytest is installed"),
        ("ampere ui app.py", "chat with it in a browser"),
        ("ampere serve app.py", "or serve it to your own front end"),
    ):
        say(f"  {command}", (f"  # {purpose}" * bool(purpose), "dim"))
