"""What all commands share: their options, the way they open a log, and the way they fail."""

import asyncio
import functools
import logging
import os
import re
import shlex
import signal
import sys
from collections.abc import Awaitable, Callable
from contextlib import redirect_stdout, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

from ampere.bus.storage.location import Location
from ampere.cli.exit_deadline import EXIT_DEADLINE
from ampere.cli.output import terminal
from ampere.errors import AmpereError, NotFoundError, UsageError, describe
from ampere.runtime.runtime import Runtime
from ampere.threads import run_past_exits

DEFAULT_DB = "ampere.db"
"""The log that a command uses unless `--db` or `AMPERE_DB` names another."""

_CONFIG = Path("ampere.toml")
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}
MOST = 10**9
FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130

Db = Annotated[
    str, typer.Option(envvar="AMPERE_DB", help="The log's file, or a postgresql:// URL.")
]
"""The type of a command's `--db` option."""

ModelName = Annotated[
    str | None,
    typer.Option(envvar="AMPERE_MODEL", help="Any litellm name, or local/<hub id or folder>."),
]
"""The type of a command's `--model` option."""

ConfigFile = Annotated[
    Path | None,
    typer.Option(envvar="AMPERE_CONFIG", help="Routes and budgets; by default any ampere.toml."),
]
"""The type of a command's `--config` option."""

Json = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else.")]
"""The type of a command's `--json` flag. Name the parameter `as_json`."""

Tenant = Annotated[str | None, typer.Option(help="Only this tenant's.")]
AppName = Annotated[str, typer.Argument(metavar="APP", help="A Python file or module, or an arc.")]
RunId = Annotated[str, typer.Argument(metavar="RUN", help="A run's id, or the start of it.")]


def existing(db: str, advice: str = "; choose one with --db, or try `ampere demo`") -> str:
    """A mistyped path must not look like an empty log."""
    if not (location := Location(db)).holds_a_log():
        raise NotFoundError(f"there is no log at {location}{advice}")
    return db


def reading(db: str, config: Path | None = None) -> Runtime:
    return Runtime(existing(db), config=config)


def default_config() -> Path | None:
    return _CONFIG if _CONFIG.exists() else None


def db_option(db: str) -> str:
    """What to add to a suggested command, so that it finds the same log."""
    is_implied = db == os.environ.get("AMPERE_DB", DEFAULT_DB)
    return "" if is_implied else f" --db {shlex.quote(str(Location(db)))}"


def moment(since: str, option: str = "--since") -> datetime:
    try:
        if ago := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhd])", since.strip()):
            return datetime.now(UTC) - timedelta(**{_UNITS[ago[2]]: float(ago[1])})
        given = datetime.fromisoformat(since.strip())
        return given.replace(tzinfo=given.tzinfo or UTC).astimezone(UTC)
    except (ValueError, OverflowError):
        raise UsageError(
            f"{option} is a span such as 90m, 12h or 2d, or a time such as 2026-12-29T08:00"
        ) from None


def stop(advice: str) -> NoReturn:
    """Exit at once as interrupted, without waiting for a tool's thread, which cannot be stopped."""
    terminal.complain(advice, "stopped")
    sys.stdout.flush()
    os._exit(INTERRUPTED)


def _subcommand_of(ctx: typer.Context | None) -> str | None:
    return getattr(ctx, "invoked_subcommand", None)


def _gives_way(ctx: typer.Context | None) -> bool:
    """Whether this is an app's main command, and one of its subcommands is to run instead."""
    if not (ctx and _subcommand_of(ctx)):
        return False
    sources = map(ctx.get_parameter_source, ctx.params)
    if ctx.args or any(source and source.name == "COMMANDLINE" for source in sources):
        raise UsageError(f"put the options after `{ctx.invoked_subcommand}`")
    return True


def _forget_sigterm() -> None:
    """A signal to a tool's forked child would otherwise reach this process's loop."""
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


def command(function: Callable[..., Awaitable[int | None]]) -> Callable[..., None]:
    """Run an async command, which returns its exit status."""

    async def until_terminated(arguments: dict[str, Any]) -> int | None:
        task = asyncio.current_task()
        assert task is not None
        if sys.platform != "win32":
            with suppress(RuntimeError):  # off the main thread
                asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
                # The loop still hears of it. This runs even while a tool is blocking the loop.
                signal.signal(signal.SIGTERM, lambda *_: EXIT_DEADLINE.start(INTERRUPTED))
                os.register_at_fork(after_in_child=_forget_sigterm)
        return 0 if _gives_way(arguments.get("ctx")) else await function(**arguments)

    @functools.wraps(function)
    def run(**arguments: Any) -> None:
        terminal.attach()
        logging.getLogger("ampere").handlers = [terminal.WarningHandler()]
        status: int | None = FAILED
        # What an app prints must not end up in the JSON.
        elsewhere = redirect_stdout(sys.stderr if arguments.get("as_json") else sys.stdout)
        # On Windows psycopg cannot use the default loop, and only that loop can start programs.
        loop = asyncio.SelectorEventLoop if "://" in str(arguments.get("db")) else None
        with elsewhere, asyncio.Runner(loop_factory=loop) as runner:
            try:
                status = run_past_exits(runner, until_terminated(arguments))
            except BrokenPipeError:
                raise
            except (AmpereError, OSError) as error:
                terminal.complain(describe(error))
                status = BAD_INPUT
            except (KeyboardInterrupt, asyncio.CancelledError):
                stop("`ampere resume APP` carries on any unfinished run")
            finally:
                if status or not _subcommand_of(arguments.get("ctx")):  # which is still to run
                    EXIT_DEADLINE.start(status or 0)
        if status:
            raise typer.Exit(status)

    return run
