"""`ampere gamebrain`, and the commands that start, check and teach a brain."""

import asyncio
import gc
import os
import re
import sys
from collections import Counter
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlencode

import typer
from typer import Argument, Option

from ampere import NotFoundError, Runtime, UsageError
from ampere.cli import DEFAULT_DB, Db, Json, command, complain, say, say_json
from ampere_gamebrain import claude_code, playing, reporting
from ampere_gamebrain.brain import GameBrain
from ampere_gamebrain.client import call, connect
from ampere_gamebrain.knowledge.alphax import RuleTier, read_rules
from ampere_gamebrain.knowledge.facts import ENGINE
from ampere_gamebrain.knowledge.library import Library
from ampere_gamebrain.reporting import FAILED, ConfigFile, default_config
from ampere_gamebrain.settings import brain_named, load
from ampere_gamebrain.surfaces import SURFACES

BrainName = Literal["scripted", "model", "agent", "claude", "claude-code"]
Url = Annotated[str, Option(envvar="NA_URL", help="Where the brain serves.")]

_SWITCH_SECONDS = 0.0005  # how long the projections' thread may keep a decision waiting
_HERE = "http://127.0.0.1:8000"

app = typer.Typer(
    help="Legal, explained and timely decisions for a strategy game.",
    no_args_is_help=True,
    rich_markup_mode=None,
)


async def serve(
    port: Annotated[int, Option(min=0, max=65535)] = 8000,
    brain: Annotated[BrainName | None, Option(help="Scripted, unless a model is given.")] = None,
    model: Annotated[str | None, Option(help="By default AMPERE_MODEL.")] = None,
    copilot: Annotated[bool, Option("--copilot", help="A person has the last word.")] = False,
    config: ConfigFile = None,
    db: Db = DEFAULT_DB,
) -> None:
    """Answer an engine's world views."""
    config = default_config(config)
    if (brain or brain_named(config)) != claude_code.NAME:  # which has models of its own
        model = model or os.environ.get("AMPERE_MODEL") or None
    given = {"kind": brain, "model": model, "copilot": copilot or None}
    if (settings := load(config, **given)).otel:
        _export_spans()
    with suppress(asyncio.CancelledError):  # being stopped is how serving ends
        async with GameBrain(db, config=config, **given) as it, it.serve(port) as url:
            gc.freeze()  # or a full collection of all that was imported holds up a decision
            sys.setswitchinterval(_SWITCH_SECONDS)
            who = settings.model_name or settings.kind
            say(f"The {who} brain is deciding {it.game_id} at ", (url, "bold"))
            say(f"Dashboard: {url}dashboard" + f"\nInbox: {url}#/inbox" * settings.copilot)
            if not any(map(settings.is_on, SURFACES)):
                complain(f"every surface is off: turn some on in {config}", "warning")
            await asyncio.Future()


def _export_spans() -> None:
    try:
        from opentelemetry import trace
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    except ImportError:
        raise _needs("otel") from None
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)


def _needs(extra: str) -> UsageError:
    return UsageError(
        f'this needs the extra "{extra}": in a clone of Ampere, pip install ".[{extra}]"'
    )


async def mcp(url: Url = _HERE) -> None:
    """Let an MCP client decide for a brain served with --brain agent."""
    try:
        from ampere_gamebrain.mcp_tools import server
    except ImportError:
        raise _needs("mcp") from None
    async with connect(url) as client:
        await server(client).run_stdio_async()


async def check(
    brain: Annotated[BrainName, Option(help="The brain that this launch is meant to have.")],
    model: Annotated[str | None, Option(help="And its model.")] = None,
    engine: Annotated[str, Option(help="Whose rules it must know; by default its own.")] = "",
    ungrounded: Annotated[bool, Option("--ungrounded", help="Accept one with no rules.")] = False,
    url: Url = _HERE,
) -> int:
    """Refuse a launch whose brain is the wrong one, or knows no rules."""
    async with connect(url) as client:
        health = await call(client, "GET", f"health?{urlencode({'engine': engine})}")
    if "grounding" not in health:
        raise UsageError(f"what answers at {url} is not this game brain")
    engine, rules = health["grounding"]["engine"], health["grounding"]["facts"].get("rule", 0)
    faults = []
    if health["brain"] != ("model" if brain == "claude" else brain):
        faults.append(f"the brain is {health['brain']}, not {brain}")
    elif (model and health["model"] not in (model, f"{claude_code.NAME}/{model}")) or (
        brain == "claude" and "claude" not in str(health["model"])
    ):
        faults.append(f"the model is {health['model']}, not {model or brain}")
    if not (rules or ungrounded):
        faults.append(f"it knows no rules for {engine}: run `ampere gamebrain ingest alphax.txt`")
    if not health["telemetry"]["healthy"]:
        faults.append(health["telemetry"]["failures"][-1])
    for fault in faults:
        complain(fault, "refused")
    if not faults:
        say(f"Ready: the {health['model'] or brain} brain, with {rules} rules for {engine}.")
    return FAILED if faults else 0


async def ingest(
    file: Annotated[Path, Argument(exists=True, dir_okay=False, help="The game's alphax.txt.")],
    tier: Annotated[RuleTier, Option(help="A mod's file holds house rules.")] = "canonical",
    engine: Annotated[str, Option(help="By default smac, or thinker for house rules.")] = "",
    db: Db = DEFAULT_DB,
) -> None:
    """Learn the rules, in place of any that this engine had."""
    engine = engine or ("smac" if tier == "canonical" else "thinker")
    if not re.fullmatch(ENGINE, engine):
        raise UsageError("--engine is one word, such as thinker")
    rules = read_rules(file, engine, tier)
    async with Runtime(db) as runtime:
        await Library(runtime).replace(lambda it: (it.kind, it.engine) == ("rule", engine), rules)
    say(f"{len(rules)} {tier} facts for {engine}, from {rules[0].source}")


async def surfaces(
    config: ConfigFile = None,
    as_json: Json = False,
    db: Db = DEFAULT_DB,
) -> None:
    """List the 77 surfaces: which are on, and how often each was decided."""
    settings = load(default_config(config), kind="scripted")
    fired: Counter[str | None] = Counter()
    with suppress(NotFoundError):  # there is no log yet
        fired.update(line.surface_id for line in await reporting.lines_in(None, db, None))
    for name, surface in SURFACES.items():
        row = {"id": name, **asdict(surface), "on": settings.is_on(name), "decisions": fired[name]}
        if as_json:
            say_json(row)
        else:
            about = ", ".join(surface.statuses).replace("_", " ")
            times = f"{fired[name]:,} decided" * bool(fired[name])
            line = f"{name:22}{surface.scope:6}{'on' if row['on'] else 'off':5}{about:22}{times}"
            say((line.rstrip(), "" if row["on"] else "dim"))


for function in (
    *(serve, mcp, check, ingest, surfaces),
    *(reporting.facts, reporting.coverage, reporting.records, reporting.replay),
    *(reporting.export_run, playing.play, playing.ab),
):
    app.command()(command(function))
