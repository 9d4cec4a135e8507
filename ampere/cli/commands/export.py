"""Runs leaving the log: as a file to replay, or as spans."""

import asyncio
import logging
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from ampere.cli.output import render
from ampere.cli.output.terminal import WarningHandler, say
from ampere.cli.session import DEFAULT_DB, Db, reading
from ampere.errors import UsageError, needs_extra
from ampere.projections.runs import UNFINISHED
from ampere.runtime.runtime import Runtime, engine_of


async def export(
    run_id: Annotated[
        str | None, typer.Argument(metavar="[RUN]", help="With --otlp, by default all that ended.")
    ] = None,
    file: Annotated[Path | None, typer.Argument(help="By default RUN.jsonl.")] = None,
    otlp: Annotated[bool, typer.Option("--otlp", help="Send spans, over OTLP/HTTP.")] = False,
    endpoint: Annotated[
        str | None, typer.Option(metavar="URL", help="By default OTEL_EXPORTER_OTLP_ENDPOINT.")
    ] = None,
    since: Annotated[
        datetime | None, typer.Option(help="Only runs that began from this time on, in UTC.")
    ] = None,
    db: Db = DEFAULT_DB,
) -> None:
    """Write a run to a JSON Lines file, to replay in a test; or send runs to OpenTelemetry."""
    if otlp and file:
        raise UsageError("--otlp writes no file; name the receiver with --endpoint")
    if not otlp and (endpoint or since or not run_id):
        raise UsageError("name a run to write to a file, or send runs with --otlp")
    if endpoint and not endpoint.startswith(("http://", "https://")):
        raise UsageError("--endpoint starts with http:// or https://")
    async with reading(db) as runtime:
        if otlp:
            await _send(runtime, await _chosen(runtime, run_id, since), endpoint)
            return
        run = await runtime.get(run_id or "")
        file = file or Path(f"{run.id}.jsonl")
        await runtime.export(run.id, file)
    say(f"Wrote {file}. In a test: ampere.testing.replay({str(file)!r}, {run.agent}())")


async def _chosen(runtime: Runtime, run_id: str | None, since: datetime | None) -> list[str]:
    if run_id:
        family = [await runtime.get(run_id)]
        for run in family:
            family += [
                await runtime.get(woken)
                for woken in await engine_of(runtime).runs_caused_by(run.id)
            ]
    else:
        family = [run for run in await runtime.runs(limit=None) if run.status not in UNFINISHED]
    return [run.id for run in family if not since or run.started >= since.replace(tzinfo=UTC)]


async def _send(runtime: Runtime, runs: list[str], endpoint: str | None) -> None:
    try:
        from ampere.projections.otel.past import send_runs
    except ImportError:
        raise UsageError(needs_extra("--otlp needs", "otel")) from None
    logging.getLogger("opentelemetry").handlers = [WarningHandler()]
    url = endpoint and endpoint.rstrip("/").removesuffix("/v1/traces") + "/v1/traces"
    spans = await asyncio.to_thread(send_runs, engine_of(runtime).bus.log, runs, url)
    say(f"Sent {render.count(len(runs), 'run')} as {render.count(spans, 'span')}.")
