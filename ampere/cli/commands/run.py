"""Commands that run an app's code."""

import asyncio
import os
import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from ampere.bus.bus import checked_id, system_clock
from ampere.bus.storage.log import Log
from ampere.cli.app_loader import App
from ampere.cli.commands.recovery import check_deploy
from ampere.cli.follow import follow_runs
from ampere.cli.output.render import count
from ampere.cli.output.terminal import say, say_json
from ampere.cli.session import (
    DEFAULT_DB,
    FAILED,
    AppName,
    ConfigFile,
    Db,
    Json,
    ModelName,
    RunId,
    existing,
)
from ampere.errors import DivergenceError, UsageError
from ampere.journal.recording import Recording
from ampere.projections.otel.live import continuing
from ampere.runtime.history.fork import KEEP, TypedText
from ampere.runtime.history.replay import Replay, replay_file
from ampere.runtime.history.replay import replay as replay_recording
from ampere.runtime.options import codec_for
from ampere.runtime.results import Run, resolve_run
from ampere.runtime.runtime import Runtime, engine_of


async def run(
    app: AppName,
    type_name: Annotated[str, typer.Argument(metavar="TYPE", help="The event's type.")],
    fields: Annotated[
        str, typer.Argument(metavar="JSON", help="Its fields; - reads stdin.")
    ] = "{}",
    event_id: Annotated[
        str | None, typer.Option("--id", help="Repeating an id attaches to the same run.")
    ] = None,
    db: Db = DEFAULT_DB,
    model: ModelName = None,
    config: ConfigFile = None,
    as_json: Json = False,
) -> int:
    """Publish one event, and show its run."""
    loaded = App(app)
    if fields == "-":
        fields = sys.stdin.buffer.read().decode("utf-8-sig", "surrogateescape")
    event, event_id = loaded.event(type_name, fields), checked_id(event_id)
    woken = [b.name for b in loaded.specs if isinstance(event, b.triggers)]
    if not woken:
        raise UsageError(f"{type_name} wakes no agent of {app}")
    async with loaded.runtime(db, model, config) as runtime:

        async def start() -> list[Run]:
            return [await runtime.run(event, agent, id=event_id) for agent in woken]

        with continuing(os.environ.get("TRACEPARENT")):
            return await follow_runs(
                runtime, start(), db, as_json=as_json, as_team=loaded.is_one_team
            )


async def resume(
    app: AppName,
    db: Db = DEFAULT_DB,
    model: ModelName = None,
    config: ConfigFile = None,
    as_json: Json = False,
    check: Annotated[
        bool, typer.Option("--check", help="Only list the runs that this code would strand.")
    ] = False,
    agents: Annotated[
        list[str] | None, typer.Option("--agent", help="With --check: only this agent's runs.")
    ] = None,
) -> int:
    """Carry on every unfinished run that can go on."""
    loaded = App(app)
    if check:
        return await check_deploy(loaded, agents, db, as_json=as_json)
    if agents:
        raise UsageError("--agent goes with --check")
    names = {spec.name for spec in loaded.specs}
    async with Runtime(existing(db)) as reader:
        unfinished = await reader.runs(status="running", limit=None)
        before = engine_of(reader).bus.position
    async with loaded.runtime(db, model, config) as runtime:

        async def carry_on() -> list[Run]:
            await runtime.idle()
            ids = [run.id for run in unfinished if run.agent in names]
            starts = runtime.events("ampere.RunStarted", "ampere.RunResumed", after=before)
            ids += [record.run or "" async for record in starts if record.agent in names]
            runs = [await runtime.wait(run) for run in dict.fromkeys(ids)]
            if as_json:
                return runs
            waiting = await runtime.runs(status="waiting", limit=None)
            runs += [run for run in waiting if run.agent in names and run.id not in ids]
            members = {agent.name for arc in loaded.arcs for agent in arc.agents[1:]}
            return [run for run in runs if run.agent not in members]  # their lead reports

        return await follow_runs(
            runtime,
            carry_on(),
            db,
            as_json=as_json,
            forks=True,
            after=before,
            as_team=loaded.is_one_team,
        )


async def fork(
    app: AppName,
    run_id: RunId,
    at: Annotated[
        str | None, typer.Option(help="A call from `ampere trace`; by default the first.")
    ] = None,
    result: Annotated[
        str | None, typer.Option(help="JSON or text to stand in for that call's result.")
    ] = None,
    db: Db = DEFAULT_DB,
    model: ModelName = None,
    config: ConfigFile = None,
    as_json: Json = False,
) -> int:
    """Branch a run with another model, changed code or a replaced result."""
    replacement = KEEP if result is None else TypedText(result)
    async with App(app).runtime(existing(db), None, config, execute=False) as runtime:

        async def start() -> list[Run]:
            return [await runtime.fork(run_id, at, model=model, result=replacement)]

        return await follow_runs(runtime, start(), db, as_json=as_json, forks=True)


async def replay(
    app: AppName,
    run_id: Annotated[str, typer.Argument(metavar="RUN", help="A run's id, or an exported file.")],
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> int:
    """Run today's code against a run's record, with no model, tool or write."""
    loaded = App(app)
    try:
        matched = await _replay(loaded, run_id, db)
    except DivergenceError as error:
        if as_json:
            say_json(
                {"matches": False, "call": error.call, "reason": str(error), "diff": error.diff}
            )
            return FAILED
        say(("Diverges ", "bold red"), str(error))
        for line in error.diff.split("\n") if error.diff else ():
            say((line, {"+": "green", "-": "red", "@": "dim"}.get(line[:1], "")))
        return FAILED
    if as_json:
        say_json(
            {"matches": True, "id": matched.run, "calls": matched.calls, "whole": matched.whole}
        )
    else:
        extent = "to the end" if matched.whole else "as far as the record goes"
        say(
            ("Matches ", "bold green"),
            f"run {matched.run} {extent}: {count(matched.calls, 'call')}",
            f" in {matched.runs:,} runs." if matched.runs > 1 else ".",
        )
    return 0


async def _replay(app: App, source: str, db: str) -> Replay:
    if Path(source).suffix or Path(source).is_file():
        return await replay_file(source, app.agents, app.deps, app.limits)
    codec = codec_for(app.specs, app.limits)
    # The log alone, since a runtime would write its projections.
    with closing(await asyncio.to_thread(Log, existing(db), codec, system_clock())) as log:
        recording = Recording.load(log, resolve_run(log, source))
        return await replay_recording(recording, app.specs, codec, app.deps)
