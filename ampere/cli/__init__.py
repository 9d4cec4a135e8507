"""The `ampere` command, and what an app needs to add one of its own."""

import sys
from importlib.metadata import entry_points, version
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from ampere.bus.storage.location import hide_passwords
from ampere.cli.commands import (
    arc,
    board,
    demo,
    evals,
    export,
    history,
    inbox,
    memory,
    new,
    permissions,
    recovery,
    run,
    serve,
    spend,
    tokens,
    upkeep,
)
from ampere.cli.exit_deadline import EXIT_DEADLINE
from ampere.cli.output.terminal import complain, say, say_json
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
    new.new,
    run.run,
    run.resume,
    recovery.retry,
    history.runs,
    history.trace,
    history.events,
    history.history,
    inbox.inbox,
    inbox.answer,
    inbox.cancel,
    evals.feedback,
    permissions.grant,
    permissions.revoke,
    permissions.grants,
    permissions.plugins,
    run.replay,
    export.export,
    run.fork,
    history.diff,
    memory.outcomes,
    memory.forget,
    spend.spend,
    board.tickets,
    board.threads,
    board.status,
    serve.worker,
    upkeep.copy,
    upkeep.verify,
    upkeep.restored,
    upkeep.rebuild,
    upkeep.prune,
    serve.serve,
    serve.ui,
    serve.mcp,
):
    app.command()(command(function))
app.command("eval")(command(evals.evaluation))

knowledge_commands = typer.Typer(help="Search, trace and amend memory.", no_args_is_help=True)
app.add_typer(knowledge_commands, name="knowledge")
for subcommand in (
    memory.search,
    memory.show,
    memory.why,
    memory.correct,
    memory.retract,
):
    knowledge_commands.command()(command(subcommand))

arc_commands = typer.Typer(help="List, run and grade teams.", no_args_is_help=True)
app.add_typer(arc_commands, name="arc")
arc_commands.command("list")(command(arc.listing))
arc_commands.command("run")(command(arc.run))
arc_commands.command("eval")(command(arc.evaluate))

token_commands = typer.Typer(help="Say who may use the servers.", no_args_is_help=True)
app.add_typer(token_commands, name="token")
token_commands.command()(command(tokens.create))
token_commands.command("list")(command(tokens.listing))
token_commands.command()(command(tokens.revoke))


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
    EXIT_DEADLINE.owns_process = True
    try:
        _add_apps([*sys.argv, "--help"][1])
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    app(prog_name="ampere")
