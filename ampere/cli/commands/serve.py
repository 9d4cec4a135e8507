"""Commands that serve until they are stopped."""

import asyncio
import sys
from contextlib import redirect_stdout, suppress
from typing import Annotated

import typer

from ampere.bus.storage.location import Location
from ampere.cli.app_loader import App
from ampere.cli.output.terminal import complain, say
from ampere.cli.session import (
    DEFAULT_DB,
    AppName,
    ConfigFile,
    Db,
    ModelName,
    default_config,
    reading,
)
from ampere.errors import UsageError
from ampere.plugins.mcp.servers import NEEDS_EXTRA
from ampere.relay.model import NoModelError
from ampere.runtime.runtime import engine_of


async def ui(
    app: Annotated[
        str | None, typer.Argument(help="Also run, start and fork this app's agents.")
    ] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8700,
    host: Annotated[str, typer.Option(help="Any but loopback needs --token.")] = "127.0.0.1",
    token: Annotated[
        str | None, typer.Option(envvar="AMPERE_UI_TOKEN", help="Ask every visitor for this.")
    ] = None,
    names: Annotated[
        list[str] | None, typer.Option("--allow-host", help="A host name to answer to.")
    ] = None,
    execute: Annotated[
        bool, typer.Option(help="Execute APP's runs here while no other process does.")
    ] = True,
    db: Db = DEFAULT_DB,
    model: ModelName = None,
    config: ConfigFile = None,
) -> None:
    """Watch, question and answer agents in a browser."""
    from ampere.ui import serve  # here, so that no other command waits for the web stack

    if app is None:
        runtime = reading(db, config or default_config())
    else:
        loaded = App(app)
        try:
            runtime = loaded.runtime(db, model, config, execute=execute)
        except NoModelError:
            complain("with no --model, only forks are executed here", "note")
            runtime = loaded.runtime(db, model, config, execute=False)
    server = serve(runtime, port=port, host=host, token=token, hosts=names or ())
    with suppress(asyncio.CancelledError):  # being stopped is how a server ends
        async with runtime, server as url:
            say(
                f"Serving {Location(db)} at ",
                (url, "bold"),
                "?token=…" * bool(token),
                ("  Ctrl-C stops", "dim"),
            )
            await asyncio.Future()


async def worker(
    app: AppName,
    only: Annotated[
        list[str] | None, typer.Option("--agent", help="Execute only this agent's runs.")
    ] = None,
    db: Db = DEFAULT_DB,
    model: ModelName = None,
    config: ConfigFile = None,
) -> None:
    """Execute an app's runs until stopped. On PostgreSQL, any number of workers share them."""
    async with App(app).runtime(db, model, config, execute=only or True) as runtime:
        await runtime.load_models()
        consumers = engine_of(runtime).executed
        if serving := ", ".join(consumer.name for consumer in consumers if consumer.serving):
            say(f"Working on {Location(db)} as {serving}.")
        if taken := ", ".join(consumer.name for consumer in consumers if not consumer.serving):
            say(f"Standing by for {taken}: on SQLite, one process at a time executes an agent.")
        with suppress(asyncio.CancelledError):
            await asyncio.Future()
        say("Draining.")
        await engine_of(runtime).drain()


async def mcp(
    app: AppName,
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="Serve HTTP on loopback, not stdio.")
    ] = None,
    db: Db = DEFAULT_DB,
    model: ModelName = None,
    config: ConfigFile = None,
) -> None:
    """Serve an app's agents as MCP tools."""
    try:
        from ampere.cli.mcp_server import AgentTools
    except ImportError:
        raise UsageError(NEEDS_EXTRA) from None
    with redirect_stdout(sys.stderr):  # standard output is the wire
        loaded = App(app)
    async with loaded.runtime(db, model, config) as runtime:
        tools = AgentTools(runtime, loaded.specs)
        await (tools.serve_stdio() if port is None else tools.serve_http(port))
