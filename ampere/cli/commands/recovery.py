"""Retrying failed runs, and checking that a deploy would strand none."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from typing import Annotated

import sqlalchemy as sa
import typer

from ampere.bus.encoding.plain import brief
from ampere.cli.app_loader import App
from ampere.cli.follow import follow_runs
from ampere.cli.output.render import count, run_json, status
from ampere.cli.output.terminal import complain, say, say_json
from ampere.cli.session import (
    DEFAULT_DB,
    FAILED,
    AppName,
    ConfigFile,
    Db,
    Json,
    ModelName,
    Tenant,
    db_option,
    existing,
    moment,
    reading,
)
from ampere.errors import UsageError
from ampere.projections.run_summaries import summaries
from ampere.projections.runs import UNFINISHED, runs
from ampere.runtime.history.deploy_check import why_stranded
from ampere.runtime.history.retry import check_retry, failed_runs, start_retry
from ampere.runtime.options import declare_agents
from ampere.runtime.results import Run
from ampere.runtime.runtime import Runtime, engine_of


async def retry(
    app: AppName,
    ids: Annotated[list[str] | None, typer.Argument(metavar="RUN", help="Runs' ids.")] = None,
    failed: Annotated[bool, typer.Option("--failed", help="Every failed run of APP.")] = False,
    agents: Annotated[list[str] | None, typer.Option("--agent", help="Only this agent's.")] = None,
    since: Annotated[
        str | None, typer.Option(help="Only those that failed since: 90m, 2d, or a time in UTC.")
    ] = None,
    codes: Annotated[list[str] | None, typer.Option("--code", help="Only with this code.")] = None,
    tenant: Tenant = None,
    at: Annotated[str | None, typer.Option(help="Go on from this earlier call.")] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List them, and change nothing.")
    ] = False,
    db: Db = DEFAULT_DB,
    model: ModelName = None,
    config: ConfigFile = None,
    as_json: Json = False,
) -> int:
    """Carry on failed runs from the call that failed, with today's code."""
    if bool(ids) == failed:
        raise UsageError("name the runs to retry, or else give --failed")
    if ids and (agents or since or codes or tenant):
        raise UsageError("--agent, --since, --code and --tenant go with --failed")
    loaded = App(app)
    conditions: list[sa.ColumnElement[bool]] = [runs.c.agent.in_(_chosen(loaded, agents))]
    conditions += [runs.c.code.in_(codes)] if codes else []
    conditions += [runs.c.tenant == tenant] if tenant else []
    conditions += [summaries.c.ended >= moment(since).isoformat()] if since else []
    # A dry run opens no agent, since that would record any which is new to the log.
    runtime = reading(db) if dry_run else loaded.runtime(existing(db), model, config)
    async with runtime:
        engine = engine_of(runtime)
        chosen = [*{run.id: run for run in [await runtime.get(id) for id in ids or ()]}.values()]
        _chosen(loaded, [run.agent for run in chosen])
        listed = [run.id for run in chosen] or await failed_runs(engine, *conditions)
        if len(chosen) == 1 and not dry_run:

            async def start() -> list[Run]:
                return [await runtime.retry(listed[0], at)]

            return await follow_runs(runtime, start(), db, as_json=as_json)
        taken, refused = await _start_all(runtime, listed, at, dry_run=dry_run)
        if dry_run:
            await _show_dry_run(runtime, taken, as_json=as_json)
            return 0
        ends = await _follow_all(runtime, taken, db, as_json=as_json)
    has_failed = any(
        run.status in ("failed", "cancelled") or run.waits_for == "code" for run in ends
    )
    return FAILED * bool(has_failed or (refused and (ids or not taken)))


def _chosen(app: App, agents: Sequence[str] | None) -> Sequence[str]:
    names = [spec.name for spec in app.specs]
    if unknown := [agent for agent in agents or () if agent not in names]:
        raise UsageError(f"{app.name} has no agent {unknown[0]}; it has {', '.join(names)}")
    return agents or names


async def _start_all(
    runtime: Runtime, ids: Sequence[str], at: str | None, *, dry_run: bool
) -> tuple[list[str], int]:
    """Returns those that are on their way, and how many cannot be retried."""
    engine, taken, refused = engine_of(runtime), [], 0
    for run in ids:
        try:
            if dry_run:
                await check_retry(engine, await engine.recording(run), at)
            else:
                await start_retry(engine, run, at)
            taken.append(run)
        except UsageError as error:
            # So that a command which was interrupted can be given again.
            refused += (await runtime.get(run)).status != "completed"
            complain(str(error), "skipped")
    return taken, refused


async def _show_dry_run(runtime: Runtime, ids: Sequence[str], *, as_json: bool) -> None:
    for run in [await runtime.get(id) for id in ids]:
        if as_json:
            say_json(run_json(run) | {"agent": run.agent, "reason": run.reason})
        else:
            say(f"{run.id} {run.agent} ", (f"{run.code or ''} ", "red"), brief(run.reason or ""))
    if not as_json:
        say(f"Would retry {count(len(ids), 'run')}.")


async def _follow_all(runtime: Runtime, ids: Sequence[str], db: str, *, as_json: bool) -> list[Run]:
    """A line for each run as it ends or waits, and then the totals."""
    for done, stopping in enumerate(asyncio.as_completed(map(runtime.wait, ids)), 1):
        run = await stopping
        if not as_json:
            why = f": {brief(run.reason)}" if run.reason else ""
            say((f"{done}/{len(ids)} ", "dim"), f"{run.id} {run.agent} ", status(run.status), why)
    await runtime.idle()  # for the runs that they wake, and any left by an interrupted retry
    ends = [await runtime.get(id) for id in ids]
    for run in ends if as_json else ():
        say_json(run_json(run))
    if not as_json:
        totals = ", ".join(f"{n:,} {how}" for how, n in Counter(r.status for r in ends).items())
        say(f"Retried {count(len(ends), 'run')}: {totals}." if ends else "No run was retried.")
        if any(run.questions for run in ends):
            say((f"Some wait for a person; see: ampere inbox{db_option(db)}", "dim"))
    return ends


async def check_deploy(app: App, agents: Sequence[str] | None, db: str, *, as_json: bool) -> int:
    """For `ampere resume --check`."""
    async with Runtime(existing(db), limits=app.limits) as runtime:
        codec, stranded = engine_of(runtime).bus.codec, 0
        declare_agents(codec, app.specs)
        found = [run for s in UNFINISHED for run in await runtime.runs(status=s, limit=None)]
        found = [run for run in found if not agents or run.agent in agents]
        for run in sorted(found, key=lambda run: run.started):
            recording = await engine_of(runtime).recording(run.id)
            if why := await why_stranded(recording, app.specs, codec, app.deps):
                stranded += 1
                if as_json:
                    say_json({"id": run.id, "agent": run.agent, "reason": why})
                else:
                    say(f"{run.id} {run.agent} ", ("stranded", "red"), f": {why}")
    if not as_json:
        say(
            f"This code would strand {stranded or 'none'} of {count(len(found), 'unfinished run')}."
        )
    return FAILED * bool(stranded)
