"""Commands that serve until they are stopped."""

import asyncio
import gc
import sys
from contextlib import AsyncExitStack, redirect_stdout, suppress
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
from ampere.errors import StorageError, UsageError
from ampere.plugins.mcp.servers import NEEDS_EXTRA
from ampere.relay.model import NoModelError
from ampere.runtime.runtime import Runtime, engine_of

_COLLECTIONS_TO_A_FULL_ONE = 1000
_OPEN_FILES = 10_240

Port = Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")]
Host = Annotated[str, typer.Option(help="Any but loopback needs a token.")]
Token = Annotated[
    str | None,
    typer.Option(envvar="AMPERE_UI_TOKEN", help="An admin's. Every caller then needs a token."),
]
HostNames = Annotated[
    list[str] | None, typer.Option("--allow-host", help="A host name to answer to.")
]
Execute = Annotated[bool, typer.Option(help="Execute APP's runs here while no other process does.")]


async def serve(
    app: AppName,
    port: Port = 8800,
    host: Host = "127.0.0.1",
    token: Token = None,
    names: HostNames = None,
    origins: Annotated[
        list[str] | None, typer.Option("--allow-origin", help="A site whose pages may call it.")
    ] = None,
    execute: Execute = True,
    db: Db = DEFAULT_DB,
    model: ModelName = None,
    config: ConfigFile = None,
) -> None:
    """Serve an app's agents over OpenAI chat, AG-UI, the AI SDK's stream and A2A."""
    from ampere.serving import create_app  # here, so that no other command waits for the web stack
    from ampere.serving.server import check_exposure, serving

    loaded, hosts = App(app), [host, *(names or ())]
    runtime = loaded.runtime(db, model, config, execute=execute)
    served = create_app(
        runtime, token=token, hosts=hosts, origins=origins or (), **loaded.serving()
    )
    # The runtime closes first, which ends each open stream with its protocol's own error.
    async with AsyncExitStack() as servers, runtime:
        check_exposure(host, served.state.access)
        if execute:
            await runtime.load_models()
        _tune_for_many_streams()
        address = await servers.enter_async_context(serving(served, host, port))
        agents = ", ".join(served.state.agents)
        say(f"Serving {agents} at ", (f"http://{address}/", "bold"), ("  Ctrl-C stops", "dim"))
        say(("  OpenAI at /v1, and /agents/NAME/ag-ui, /ai-sdk and /a2a", "dim"))
        await _until_stopped(runtime)


def _tune_collector() -> None:
    """A full collection stalls every run, so it is rare and skips all that is imported."""
    gc.freeze()
    gc.set_threshold(*gc.get_threshold()[:2], _COLLECTIONS_TO_A_FULL_ONE)


def _tune_for_many_streams() -> None:
    _tune_collector()
    if sys.platform == "win32":
        return
    with suppress(ValueError, OSError):  # each stream takes two sockets
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(_OPEN_FILES, hard)
        if 0 <= soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


async def _until_stopped(runtime: Runtime) -> None:
    with suppress(asyncio.CancelledError):
        await engine_of(runtime).went_back.wait()
        raise StorageError("stopped, since the log went back")
    say("Draining.")
    await engine_of(runtime).drain()


async def ui(
    app: Annotated[
        str | None, typer.Argument(help="Also run, start and fork this app's agents.")
    ] = None,
    port: Port = 8700,
    host: Host = "127.0.0.1",
    token: Token = None,
    names: HostNames = None,
    execute: Execute = True,
    db: Db = DEFAULT_DB,
    model: ModelName = None,
    config: ConfigFile = None,
) -> None:
    """Watch, question and answer agents in a browser."""
    from ampere.ui import serve

    if app is None:
        runtime, options = reading(db, config or default_config()), {}
    else:
        loaded = App(app)
        options = loaded.serving() if loaded.has_chats else {}
        try:
            runtime = loaded.runtime(db, model, config, execute=execute)
        except NoModelError:
            complain("with no --model, only forks are executed here", "note")
            runtime = loaded.runtime(db, model, config, execute=False)
    server = serve(runtime, port=port, host=host, token=token, hosts=names or (), **options)
    with suppress(asyncio.CancelledError):  # being stopped is how a server ends
        async with runtime, server as url:
            say(
                f"Serving {Location(db)} at ",
                (url, "bold"),
                "?token=…" * bool(token or engine_of(runtime).tokens.are_required),
                ("  Ctrl-C stops", "dim"),
            )
            await asyncio.Future()


async def worker(
    app: AppName,
    only: Annotated[
        list[str] | None, typer.Option("--agent", help="Execute only this agent's runs.")
    ] = None,
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="Serve /health and /metrics here.")
    ] = None,
    host: Host = "127.0.0.1",
    token: Token = None,
    names: HostNames = None,
    db: Db = DEFAULT_DB,
    model: ModelName = None,
    config: ConfigFile = None,
) -> None:
    """Execute an app's runs until stopped. On PostgreSQL, any number of workers share them."""
    async with (
        App(app).runtime(db, model, config, execute=only or True) as runtime,
        AsyncExitStack() as servers,
    ):
        await runtime.load_models()
        _tune_collector()
        consumers = engine_of(runtime).executed
        if own := ", ".join(consumer.name for consumer in consumers if consumer.serving):
            say(f"Working on {Location(db)} as {own}.")
        if taken := ", ".join(consumer.name for consumer in consumers if not consumer.serving):
            say(f"Standing by for {taken}: on SQLite, one process at a time executes an agent.")
        if port is not None:
            from ampere.serving.access import Access
            from ampere.serving.app import guarded
            from ampere.serving.server import check_exposure, serving

            check_exposure(host, access := Access(runtime, token))
            watched = guarded(runtime, access, [host, *(names or ())])
            address = await servers.enter_async_context(serving(watched, host, port))
            say(f"Metrics are at http://{address}/metrics")
        await _until_stopped(runtime)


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
