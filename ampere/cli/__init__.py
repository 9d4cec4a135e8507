"""The `ampere` command."""

import typer

from ampere.cli import demo, reading, running, steering
from ampere.cli.session import command

app = typer.Typer(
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
    steering.grant,
    steering.revoke,
    running.replay,
    reading.export,
    running.fork,
    reading.diff,
):
    app.command()(command(function))


def main() -> None:
    app(prog_name="ampere")
