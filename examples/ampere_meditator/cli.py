"""`ampere meditator`."""

import asyncio
import shlex
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from ampere import Runtime, UsageError
from ampere.cli import DEFAULT_DB, ConfigFile, Db, ModelName, command, complain, existing, say, stop
from ampere_meditator import lineage
from ampere_meditator.architecture import DRY
from ampere_meditator.chronicle import Chronicle
from ampere_meditator.console import Screen, take_typing
from ampere_meditator.meditator import EXAMPLES, Meditator
from ampere_meditator.parts.structure import Console, Socket
from ampere_meditator.studio import Studio

FAILED = 1


def _option(name: str, *flags: str, also: tuple[str, ...] = (), **more: Any) -> Any:
    """`--name`, which the variable MEDITATOR_NAME also sets."""
    variables = [f"MEDITATOR_{name.upper().replace('-', '_')}", *also]
    return Option(f"--{name}", *flags, envvar=variables, **more)


Text = str | None
Vault = Annotated[Path, _option("vault", help="The folder of all homes.")]
DryRun = Annotated[bool, _option("dry-run", help="A deterministic model, and no network.")]
Pace = Annotated[float | None, Option(min=0, help="Seconds a burst, in place of the file's.")]
Components = Annotated[
    list[Path] | None, _option("mind-components-path", "-p", help="Your own components.")
]
Grants = Annotated[
    list[str] | None, Option("--grant", metavar="KIND:VALUE", help="Grant this to every member.")
]
ModelsConfig = Annotated[Path | None, _option("models-config", "-mc", help="A models.yaml.")]
ModelProfile = Annotated[Text, _option("model-profile", "-mp", help="One of its profiles.")]
Origins = Annotated[
    list[str] | None, Option("--allow-origin", help="Let a page from here use the WebSocket.")
]
MindName = Annotated[str, Argument(metavar="MIND", help="Its home's name, such as duet/prover.")]

_VAULT = Path("memory")
_AS_IN_ARCHML = "As in archml, where local/NAME is on a local server, and not embedded."
_ECHO_SECONDS = 0.25  # `timeout` and its like signal a process, and then its group

app = typer.Typer(help="Minds that think for days, declared in archml.", rich_markup_mode=None)


class _Group(typer.core.TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """The original's two flags for debugging may come with a value, which is of no use here."""
        kept: list[str] = []
        for before, word in zip(["", *args], args, strict=False):
            if not (before == "--debug-prompts" and not word.startswith("-")):
                kept.append(word.partition("=")[0] if word.startswith("--debug") else word)
        return super().parse_args(ctx, kept)


@app.callback(invoke_without_command=True, cls=_Group)
@command
async def meditate(
    ctx: typer.Context,
    file: Annotated[Text, _option("architecture-file", "-a", help="Or an example's name.")] = None,
    model: ModelName = None,
    dry_run: DryRun = False,
    max_bursts: Annotated[int | None, Option(min=1, help="Sleep after so many.")] = None,
    pace: Pace = None,
    name: Annotated[
        Text,
        _option(
            "mind-name",
            also=("MEDITATOR_AGENT_NAME", "MEDITATOR_SOCIETY_NAME"),
            help="Wake under this name, and so in this home.",
        ),
    ] = None,
    origin: Annotated[Text, _option("origin", "-o", help="A new mind's first stimulus.")] = None,
    objective: Annotated[Text, _option("objective", help="An agent's first task.")] = None,
    interlocutor: Annotated[Text, _option("interlocutor", help="What it calls you.")] = None,
    components: Components = None,
    grants: Grants = None,
    models_config: ModelsConfig = None,
    model_profile: ModelProfile = None,
    voice_model: Annotated[Text, _option("voice-model", help=_AS_IN_ARCHML)] = None,
    utility_model: Annotated[Text, _option("utility-model", help=_AS_IN_ARCHML)] = None,
    image_model: Annotated[Text, Option(envvar="OPENAI_IMAGE_MODEL")] = None,
    image_size: Annotated[Text, Option(envvar="OPENAI_IMAGE_SIZE")] = None,
    image_format: Annotated[
        Literal["png", "jpeg", "webp"], Option(envvar="OPENAI_IMAGE_FORMAT")
    ] = "png",
    ws_port: Annotated[
        int | None, _option("ws-port", min=0, max=65535, help="The first member's; 0 for any.")
    ] = None,
    ws_control: Annotated[bool, _option("ws-control", help="Let clients ask for sleep.")] = False,
    allow_origins: Origins = None,
    sandbox_backend: Annotated[
        Literal["bwrap", "unshare", "none"], _option("sandbox-backend", help="none: no terminal.")
    ] = "bwrap",
    max_concurrency: Annotated[int, _option("max-concurrency", min=1)] = 4,
    stream_stall_ms: Annotated[int, Option(envvar="LLM_STREAM_STALL_MS", min=1)] = 30_000,
    stdin: Annotated[bool, _option("stdin", help="Take lines from a pipe too.")] = False,
    debug: Annotated[bool, Option("--debug", help="Show every event.")] = False,
    debug_prompts: Annotated[bool, Option("--debug-prompts", hidden=True)] = False,
    force_transient: Annotated[bool, Option("--force-transient", hidden=True)] = False,
    vault: Vault = _VAULT,
    config: ConfigFile = None,
    db: Db = DEFAULT_DB,
) -> int:
    if not file:
        examples = ", ".join(sorted(example.stem for example in EXAMPLES.glob("*.archml")))
        raise UsageError(f"name an architecture with -a: a file, or one of {examples}")
    if debug_prompts:
        complain("every prompt is on the log already; see `ampere ui`", "note")
    meditator = Meditator(
        file,
        db=db,
        vault=vault,
        model=model,
        dry_run=dry_run,
        max_bursts=max_bursts,
        pace=pace,
        name=name,
        origin=origin,
        objective=objective,
        interlocutor=interlocutor,
        components=components or (),
        grants=grants or (),
        config=_config(config),
        models_config=models_config,
        model_profile=model_profile,
        voice_model=voice_model,
        utility_model=utility_model,
        image_model=image_model,
        image_size=image_size,
        image_format=image_format,
        ws_port=ws_port,
        ws_control=ws_control,
        allow_origins=allow_origins or (),
        sandbox=sandbox_backend != "none",
        max_concurrency=max_concurrency,
        stream_stall=stream_stall_ms / 1000,
    )
    has_socket = any(member.seat.first(Socket) for member in meditator.members.values())
    if (ws_port or ws_control or allow_origins) and not has_socket:
        complain(f"{file} has no <m-ws>, so there is no WebSocket", "note")
    return await _attend(meditator, stdin, debug)


async def _attend(meditator: Meditator, stdin: bool, debug: bool) -> int:
    members = meditator.members.values()
    has_console = any(member.seat.first(Console) for member in members)
    is_typing = sys.stdin and (stdin or (has_console and sys.stdin.isatty()))
    screen = Screen(len(members) > 1, debug)
    _on_interrupt(meditator.put_to_sleep)
    async with meditator:
        for member in members:
            address = meditator.addresses.get(member.name)
            where = f"{member.name} is awake in {_short(member.seat.home)}"
            say((where + f", and listens at {address}" * bool(address) + ".", "dim"))
        say(("Type to speak. /sleep or " * bool(is_typing) + "Ctrl-C puts it to sleep.\n", "dim"))
        typing = asyncio.create_task(take_typing(meditator) if is_typing else asyncio.sleep(0))
        async for frame in meditator.frames():
            screen.show(frame)
        typing.cancel()
    say((f"{', '.join(meditator.members)}: asleep.", "dim"))
    return FAILED if any(member.failure for member in members) else 0


def _on_interrupt(sleep: Callable[[], None]) -> None:
    """The first Ctrl-C announces sleep, and a second stops at once."""
    asked: float | None = None

    def interrupted() -> None:
        nonlocal asked
        if asked is None:
            asked = time.monotonic()
            sleep()
            with suppress(OSError):  # the terminal may be gone
                complain("a second Ctrl-C stops at once", "\ngoing to sleep")
        elif time.monotonic() - asked > _ECHO_SECONDS:
            stop("the next waking takes up every committed word")

    loop = asyncio.get_running_loop()
    numbers = [getattr(signal, name, signal.SIGINT) for name in ("SIGINT", "SIGTERM", "SIGHUP")]
    for number in (
        n for n in numbers if n == signal.SIGINT or signal.getsignal(n) != signal.SIG_IGN
    ):
        try:
            loop.add_signal_handler(number, interrupted)
        except NotImplementedError:  # on Windows
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(interrupted))


def _config(given: Path | None) -> Path | None:
    return given or next(Path().glob("ampere.toml"), None)


def _short(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def _log(db: str) -> Runtime[Any]:
    return Runtime(existing(db), projections=[Chronicle()])


@app.command()
@command
async def studio(
    port: Annotated[int, Option(envvar="STUDIO_PORT", min=0, max=65535)] = 7600,
    token: Annotated[Text, Option(envvar="STUDIO_TOKEN", help="Ask visitors for this.")] = None,
    architectures: Annotated[Path, Option(help="The folder to offer archml files from.")] = Path(),
    model: ModelName = None,
    dry_run: DryRun = False,
    pace: Pace = None,
    components: Components = None,
    grants: Grants = None,
    models_config: ModelsConfig = None,
    model_profile: ModelProfile = None,
    allow_origins: Origins = None,
    vault: Vault = _VAULT,
    config: ConfigFile = None,
    db: Db = DEFAULT_DB,
) -> None:
    """Wake, watch and talk to minds in a browser."""
    closing = asyncio.Event()
    _on_interrupt(closing.set)
    keeper = Studio(
        architectures,
        db,
        dry_run=dry_run,
        vault=vault,
        model=model,
        pace=pace,
        components=components or (),
        grants=grants or (),
        config=_config(config),
        models_config=models_config,
        model_profile=model_profile,
        allow_origins=allow_origins or (),
    )
    async with keeper.serving(port, token) as url:
        say(f"The Studio is at {url}" + "?token=…" * bool(token), (" Ctrl-C closes it.", "dim"))
        await closing.wait()


@app.command()
@command
async def why(
    mind: MindName,
    words: Annotated[str, Argument(help="Some words of a memory, or its name.")],
    db: Db = DEFAULT_DB,
) -> None:
    """Show the thoughts that a memory came from."""
    async with _log(db) as runtime:
        found = await lineage.why(runtime, mind, words)
    made = f", made in run {found.run}" if found.run else ""
    made += f" from bursts {found.bursts[0]} to {found.bursts[-1]}" if found.bursts else ""
    say((f"{found.kind} {found.name}".strip() + made, "bold"), f"\n{found.text}\n")
    for source in found.sources:
        where = f"burst {source.burst}, run {source.run}" if source.run else "from its vault"
        say((f"{source.mind}, {where}", "dim"), f"\n{source.text}\n")
    if not found.sources:
        say(("It came from a vault or from the architecture, and not from a thought.", "dim"))


@app.command()
@command
async def fork(
    mind: MindName,
    name: Annotated[str, Argument(help="The new mind's name.")],
    at: Annotated[
        int | None, Option(min=1, max=10**9, help="A burst; by default the last.")
    ] = None,
    vault: Vault = _VAULT,
    db: Db = DEFAULT_DB,
) -> None:
    """Make a new mind from another, as that was after any burst."""
    async with _log(db) as runtime:
        home = await lineage.fork(runtime, vault, mind, at, name)
    flags = ["--mind-name", home.removeprefix(DRY), *["--dry-run"] * home.startswith(DRY)]
    say(f"{home} is ready. Wake it: ampere meditator -a FILE {shlex.join(flags)}")


@app.command()
@command
async def retire(
    mind: MindName,
    reason: Annotated[str, Option(help="For the record.")] = "",
    vault: Vault = _VAULT,
    db: Db = DEFAULT_DB,
) -> None:
    """Move a mind to the graveyard. Nothing is deleted."""
    async with _log(db) as runtime:
        grave = await lineage.retire(runtime, vault.expanduser().resolve(), mind, reason)
    say(f"{mind} is retired to {_short(grave)}.")
