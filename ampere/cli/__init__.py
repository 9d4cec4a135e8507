"""The `ampere` command, and what an app needs to add one of its own."""

import sys
from importlib.metadata import entry_points, version
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from ampere.bus.location import hide_passwords
from ampere.cli import (
    board,
    demo,
    exporting,
    keeping,
    permitting,
    reading,
    remembering,
    running,
    serving,
    spending,
    steering,
    teams,
)
from ampere.cli.session import (
    DEFAULT_DB,
    INTERRUPTED,
    ConfigFile,
    Db,
    Json,
    ModelName,
    command,
    existing,
    stop,
)
from ampere.cli.terminal import complain, say, say_json
from ampere.errors import describe

__all__ = [
    "DEFAULT_DB",
    "ConfigFile",
    "Db",
    "Json",
    "ModelName",
    "command",
    "complain",
    "existing",
    "say",
    "say_json",
    "stop",
]


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except typer.TyperException as error:  # which quotes a stray argument, perhaps a URL
            error.message = hide_passwords(error.message)
            raise


app = typer.Typer(
    cls=_Commands,
    help="Agents that can be watched, stopped, resumed and trusted.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they would print local variables, and so keys
    rich_markup_mode=None,
)

for function in (
    demo.demo,
    running.run,
    running.resume,
    reading.runs,
    reading.trace,
    reading.events,
    reading.history,
    steering.inbox,
    steering.answer,
    steering.cancel,
    permitting.grant,
    permitting.revoke,
    permitting.grants,
    permitting.plugins,
    running.replay,
    exporting.export,
    running.fork,
    reading.diff,
    remembering.outcomes,
    remembering.forget,
    spending.spend,
    board.tickets,
    board.threads,
    board.status,
    serving.worker,
    keeping.copy,
    keeping.verify,
    keeping.rebuild,
    serving.ui,
    serving.mcp,
):
    app.command()(command(function))

knowledge = typer.Typer(help="Search, trace and amend memory.", no_args_is_help=True)
app.add_typer(knowledge, name="knowledge")
for subcommand in (
    remembering.search,
    remembering.show,
    remembering.why,
    remembering.correct,
    remembering.retract,
):
    knowledge.command()(command(subcommand))

arc = typer.Typer(help="List, run and grade teams.", no_args_is_help=True)
app.add_typer(arc, name="arc")
arc.command("list")(command(teams.listing))
arc.command("run")(command(teams.run))
arc.command("eval")(command(teams.evaluate))


def _show_version(asked: bool) -> None:
    if asked:
        print(f"ampere {version('ampere')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    pass


def _add_apps(asked: str) -> None:
    """Each is a `typer.Typer`, imported only when it is run or listed."""
    for entry in entry_points(group="ampere.commands"):
        if asked in (entry.name, "--help"):
            try:
                app.add_typer(entry.load(), name=entry.name)
            except Exception as error:
                complain(f"cannot load the command {entry.name}: {describe(error)}", "warning")


def main() -> None:
    try:
        _add_apps([*sys.argv, "--help"][1])
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    app(prog_name="ampere")
