"""Commands that read the log, and need no app."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from ampere.bus.encoding.plain import brief
from ampere.bus.events.base import wire_names
from ampere.bus.events.builtin import Setup
from ampere.bus.events.messages import Message
from ampere.cli.output import render
from ampere.cli.output.comparison import as_table
from ampere.cli.output.render import run_json
from ampere.cli.output.terminal import out, say, say_json, show_table, styled
from ampere.cli.session import DEFAULT_DB, MOST, Db, Json, RunId, Tenant, reading
from ampere.errors import UsageError, describe
from ampere.projections.comparison import compare
from ampere.projections.runs import FeedbackFilter, StatusFilter
from ampere.projections.trace import Trace
from ampere.relay.prompts import as_data
from ampere.relay.providers.formats.chat import write_messages
from ampere.runtime.runtime import Runtime, engine_of

_MOST_DESCENDANTS = 20

AgentFilter = Annotated[str | None, typer.Option(help="Only this agent's.")]


async def runs(
    agent: AgentFilter = None,
    status: Annotated[StatusFilter | None, typer.Option(help="Only those that stand so.")] = None,
    limit: Annotated[
        int | None, typer.Option(min=1, max=MOST, help="Only the latest so many.")
    ] = None,
    tenant: Tenant = None,
    feedback: Annotated[FeedbackFilter | None, typer.Option(help="Only those with this.")] = None,
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """List runs, oldest first."""
    async with reading(db) as runtime:
        found = await runtime.runs(
            agent=agent, status=status, limit=limit, tenant=tenant, feedback=feedback
        )
        alone = await engine_of(runtime).unattended(found)
    if as_json:
        for run in found:
            say_json(run_json(run) | ({"unattended": True} if run.id in alone else {}))
        return
    has_tenants = any(run.tenant for run in found)
    rows: list[tuple[Any, ...]] = [
        (
            run.id,
            f"{run.started.astimezone():%m-%d %H:%M}",
            run.agent + " (fork)" * bool(run.fork_of),
            *[run.tenant or ""] * has_tenants,
            styled(
                render.status("queued" if run.queued else run.status),
                ", no process" * (run.id in alone),
            ),
            brief(run.reason or run_json(run)["output"] or "", 70),
        )
        for run in found
    ]
    columns = "run", "started", "agent", *["tenant"] * has_tenants, "status", "output or reason"
    show_table(columns, rows, "No runs.")


async def trace(
    run_id: RunId,
    prompt: Annotated[
        str | None, typer.Option(metavar="CALL", help="Show this model call's exact prompt.")
    ] = None,
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """Show a run as a tree, with the runs it caused."""
    async with reading(db) as runtime:
        found = await runtime.trace(run_id)
        if prompt and as_json:
            say_json(as_data(*found.prompt(prompt)))
        elif prompt:
            _show_prompt(*found.prompt(prompt))
        elif as_json:
            say_json(found)
        else:
            await show_trace(runtime, found)


async def show_trace(runtime: Runtime, root: Trace) -> None:
    caused: dict[str, Trace] = {}
    queue = list(root.caused)
    while queue and len(caused) < _MOST_DESCENDANTS:
        child = await runtime.trace(queue.pop(0))
        caused[child.id] = child
        queue += child.caused
    out.print(render.trace_tree(root, caused))


def _show_prompt(setup: Setup, messages: list[Message]) -> None:
    for tool in setup.tools:
        say(("tool offered ", "cyan"), json.dumps(asdict(tool), ensure_ascii=False))
    for name, value in (("output ", setup.output), ("settings ", setup.settings)):
        if value:
            say((name, "cyan"), json.dumps(value, ensure_ascii=False))
    _show_messages([Message("system", setup.instructions), *messages])


def _show_messages(messages: list[Message]) -> None:
    for message in messages:
        calls = [f"{call.name} {call.arguments}" for call in message.calls]
        files = [f"[{file.name or file.media_type}]" for file in message.attachments]
        say((f"{message.role}: ", "bold"), "\n".join(filter(None, [message.text, *calls, *files])))


async def events(
    run_id: Annotated[str | None, typer.Option("--run", help="Only this run's.")] = None,
    types: Annotated[list[str] | None, typer.Option("--type", help="Only this type.")] = None,
    agent: AgentFilter = None,
    after: Annotated[int, typer.Option(min=0, max=2**62, help="Start after this position.")] = 0,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep printing.")] = False,
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """Print the log."""
    names = wire_names(types or ())
    async with reading(db) as runtime:
        async for record in runtime.events(
            *names, run=run_id, agent=agent, after=after, follow=follow
        ):
            if as_json:
                say_json(record.as_dict())
                continue
            where = " ".join(filter(None, [record.agent, (record.run or "")[:6], record.call]))
            data = "(erased)" if record.payload is None else brief(record.data or "")
            say(
                (f"{record.position:>6} {record.time.astimezone():%H:%M:%S} ", "dim"),
                (record.type.removeprefix("ampere."), "bold"),
                (f" {where} " if where else " ", "cyan"),
                data,
            )


async def history(
    agent: Annotated[str, typer.Argument(help="The agent's name, or a shared conversation's.")],
    key: Annotated[str, typer.Argument(help="Whose conversation.")],
    source: Annotated[
        Path | None,
        typer.Option("--import", help="First add a JSON list of OpenAI-style messages."),
    ] = None,
    tenant: Annotated[str | None, typer.Option(help="The key's tenant.")] = None,
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """List, or import, the conversation between an agent and a key."""
    try:
        imported = json.loads(source.read_bytes()) if source else None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{source} is not JSON: {describe(error)}") from None
    async with Runtime(db) if source else reading(db) as runtime:
        if source:
            await runtime.import_history(agent, key, imported, tenant=tenant)  # type: ignore[arg-type]
        messages = await runtime.history(agent, key, tenant=tenant)
    if as_json:
        say_json(write_messages(messages))
    elif messages:
        _show_messages(messages)
    else:
        say(f"{agent} has no conversation with {key}.")


async def diff(first: RunId, second: RunId, db: Db = DEFAULT_DB, as_json: Json = False) -> None:
    """Set two runs side by side: decisions, tokens and cost."""
    async with reading(db) as runtime:
        comparison = compare(await runtime.trace(first), await runtime.trace(second))
    if as_json:
        say_json(comparison)
    else:
        out.print(as_table(comparison))
