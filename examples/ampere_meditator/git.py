"""Commits to the vault's repository."""

import os
import subprocess
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from filelock import FileLock, Timeout

from ampere import StorageError, UsageError
from ampere_meditator.files import write_text

_IGNORED = ".locks/\n.draft\n.written\nworkspace/\n"
_SETTINGS = (
    "user.name=Meditator",
    "user.email=meditator@vault.invalid",
    "commit.gpgsign=false",
    "core.autocrlf=false",
    "core.safecrlf=false",
    "gc.auto=256",  # each commit holds a whole journal until it is packed
    "gc.autoDetach=false",
)


def claim(vault: Path, mind: str) -> AbstractContextManager[object]:
    """Be the only one to have this mind awake in this vault."""
    lock = FileLock(vault / ".locks" / f"{mind}.home", thread_local=False)
    try:
        return lock.acquire(timeout=0)
    except Timeout:
        raise UsageError(f"{mind} is awake already, and a home has one writer") from None
    except OSError as error:
        raise StorageError(f"cannot write in {vault}: {error.strerror}") from None


def commit(vault: Path, paths: Sequence[Path], message: str) -> None:
    """Commit these paths and nothing else, but for any that the vault ignores."""
    inside = [p.relative_to(vault).as_posix() for p in paths if p.is_relative_to(vault)]
    with FileLock(vault / ".locks" / "git", thread_local=False):
        if not (vault / ".git").exists():
            _git(vault, "init", "--quiet")
            if not (vault / ".gitignore").exists():
                write_text(vault / ".gitignore", _IGNORED)
        listing = ("ls-files", "-z", "--others", "--modified", "--exclude-standard", "--")
        staged = ("diff", "-z", "--cached", "--name-only", "--no-renames", "--")
        if changed := _git(vault, *listing, ".gitignore", *inside):
            _git(vault, "update-index", "--add", "--remove", "-z", "--stdin", given=changed)
        if changed := _git(vault, *staged, ".gitignore", *inside):
            only = ("--pathspec-from-file=-", "--pathspec-file-nul")
            _git(vault, "commit", "--quiet", "--message", message, *only, given=changed)


def _git(vault: Path, *arguments: str, given: bytes = b"") -> bytes:
    settings = [word for setting in _SETTINGS for word in ("-c", setting)]
    # Inside a hook, GIT_DIR and its like would lead to another repository.
    environment = {name: v for name, v in os.environ.items() if not name.startswith("GIT_")}
    try:
        done = subprocess.run(
            ["git", "--literal-pathspecs", *settings, *arguments],
            cwd=vault,
            env=environment,
            input=given,
            capture_output=True,
            start_new_session=True,  # out of reach of Ctrl-C
            timeout=120,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise StorageError(f"cannot run git: {error}") from None
    if done.returncode:
        why = done.stderr.decode(errors="replace").strip().partition("\n")[0]
        raise StorageError(f"git {arguments[0]} failed: {why}")
    return done.stdout
