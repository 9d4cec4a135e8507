"""Commands for memory."""

from typing import Annotated

import typer

from ampere.bus.encoding.plain import brief
from ampere.bus.events.builtin import KnowledgeStored, Memory
from ampere.cli.app_loader import App
from ampere.cli.commands.history import AgentFilter
from ampere.cli.output import render
from ampere.cli.output.render import run_json
from ampere.cli.output.terminal import say, say_json, show_table, styled
from ampere.cli.session import (
    DEFAULT_DB,
    MOST,
    ConfigFile,
    Db,
    Json,
    Tenant,
    db_option,
    default_config,
    existing,
    reading,
)
from ampere.runtime.memory import Provenance

KeyFilter = Annotated[str | None, typer.Option(help="Only this key's.")]
MemoryId = Annotated[str, typer.Argument(metavar="ID", help="A memory's id, or the start of it.")]
Limit = Annotated[int, typer.Option(min=1, max=MOST, help="At most so many.")]


async def search(
    words: Annotated[list[str], typer.Argument(metavar="TEXT", help="What to look for.")],
    agent: AgentFilter = None,
    key: KeyFilter = None,
    tenant: Tenant = None,
    tags: Annotated[list[str] | None, typer.Option("--tag", help="Prefer this tag.")] = None,
    limit: Limit = 10,
    db: Db = DEFAULT_DB,
    config: ConfigFile = None,
    as_json: Json = False,
) -> None:
    """Rank memories as Recall does."""
    async with reading(db, config or default_config()) as runtime:
        found = await runtime.memory.search(
            " ".join(words), agent=agent, key=key, tags=tags or (), limit=limit, tenant=tenant
        )
    for memory in found:
        if as_json:
            say_json(memory)
        else:
            _show_memory(memory, f"score {memory.score}")
    if not (found or as_json):
        say("No memory matches.")


def _show_memory(memory: Memory, *facts: str, length: int = 200) -> None:
    owner = f"key {memory.key}" if memory.key else f"{memory.scope} scope"
    learned = f"learned {memory.times} times" * (memory.times > 1)
    tenant = f"tenant {memory.tenant}" if memory.tenant else ""
    say((memory.id, "bold"), render.aside(memory.agent, owner, tenant, learned, *facts))
    say(("  when ", "dim"), brief(memory.situation, length))
    say(("  then ", "dim"), (brief(memory.lesson, length), "red" * memory.failure))


def _show_entry(entry: Provenance) -> None:
    _show_memory(entry.memory, entry.task or "", ", ".join(entry.tags), length=MOST)
    for subject, value in entry.memory.facts.items():
        say(("  fact ", "dim"), f"{subject}: {brief(value)}")
    for earlier in entry.corrects:
        say(("  corrects ", "dim"), earlier)
    if entry.status != "current":
        joint = " by " if entry.status == "corrected" else ": " * bool(entry.note)
        say("  ", (entry.status, "red"), joint, entry.note or "")


async def show(memory_id: MemoryId, db: Db = DEFAULT_DB, as_json: Json = False) -> None:
    """Show one memory whole."""
    async with reading(db) as runtime:
        entry = await runtime.memory.why(memory_id)
    if as_json:
        say_json({k: v for k, v in vars(entry).items() if k not in ("sources", "recalled_by")})
    else:
        _show_entry(entry)


async def why(memory_id: MemoryId, db: Db = DEFAULT_DB, as_json: Json = False) -> None:
    """Show the events a memory came from, and how the runs that recalled it ended."""
    async with reading(db) as runtime:
        entry = await runtime.memory.why(memory_id)
    if as_json:
        sources = [record.as_dict() for record in entry.sources]
        say_json(
            vars(entry) | {"sources": sources, "recalled_by": map(run_json, entry.recalled_by)}
        )
        return
    _show_entry(entry)
    say("\n", ("Learned from", "bold"))
    for record in entry.sources:
        by_hand = record.is_a(KnowledgeStored) and not record.run
        say("  ", render.source_line(record), render.aside("added from outside a run" * by_hand))
    say("\n", ("Recalled by", "bold"), " no run yet" * (not entry.recalled_by))
    for run in entry.recalled_by:
        result = brief(run.reason or run_json(run)["output"] or "", 70)
        say(f"  run {run.id} {run.agent} ", render.status(run.status), render.aside(result))


async def correct(
    memory_id: MemoryId,
    lesson: Annotated[str, typer.Argument(help="What it should say.")],
    db: Db = DEFAULT_DB,
) -> None:
    """Replace a memory's lesson."""
    async with reading(db) as runtime:
        say(f"Corrected. The new memory is {await runtime.memory.correct(memory_id, lesson)}.")


async def retract(
    memory_id: MemoryId,
    reason: Annotated[str, typer.Option(help="Recorded with the retraction.")] = "",
    db: Db = DEFAULT_DB,
    twins: Annotated[
        bool, typer.Option("--twins", help="Also those with the same lesson.")
    ] = False,
) -> None:
    """Keep a memory from being recalled again."""
    async with reading(db) as runtime:
        alike = await runtime.memory.retract(memory_id, reason, twins=twins)
    others = render.count(len(alike), "twin")
    say(f"Retracted, with {others}." if twins and alike else "Retracted.")
    if alike and not twins:
        say(f"Its lesson is still in {others}, learned in other situations. To retract those too:")
        say((f"  ampere knowledge retract {alike[0]} --twins{db_option(db)}", "dim"))


async def outcomes(
    text: Annotated[str, typer.Argument(help="Only those that contain this.")] = "",
    agent: AgentFilter = None,
    key: KeyFilter = None,
    tenant: Tenant = None,
    failed: Annotated[bool, typer.Option("--failed", help="Only failures.")] = False,
    limit: Limit = 100,
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """List how the latest runs went."""
    async with reading(db) as runtime:
        found = await runtime.memory.outcomes(
            text,
            agent=agent,
            key=key,
            succeeded=False if failed else None,
            limit=limit,
            tenant=tenant,
        )
    if as_json:
        for outcome in found:
            say_json(outcome)
        return
    rows = [
        (
            outcome.run,
            outcome.agent,
            styled(("success", "green") if outcome.succeeded else ("failure", "red")),
            f"{brief(outcome.situation, 50)} → {brief(outcome.summary, 70)}",
        )
        for outcome in found
    ]
    show_table(("run", "agent", "outcome", "what happened"), rows, "No outcomes.")


async def forget(
    key: Annotated[str | None, typer.Argument(help="Whose runs and memories to erase.")] = None,
    tenant: Annotated[
        str | None, typer.Option(help="The key's tenant. With no key, all of it is erased.")
    ] = None,
    app: Annotated[
        str | None, typer.Option(help="Its agents say whose the unhandled events and timers are.")
    ] = None,
    db: Db = DEFAULT_DB,
    as_json: Json = False,
    compact: Annotated[
        bool, typer.Option("--compact", help="Also rewrite the files, while other writers wait.")
    ] = False,
) -> None:
    """Erase a key's or a tenant's events, attachments and memories, for good."""
    runtime = App(app).runtime(existing(db), None, None, execute=False) if app else reading(db)
    async with runtime:
        erased = await runtime.forget(key, tenant=tenant, compact=compact)
    if as_json:
        say_json(erased)
    elif erased.events:
        runs, events = render.count(erased.runs, "run"), render.count(erased.events, "event")
        say(f"Erased {runs}, {events} and {render.count(erased.attachments, 'attachment')}.")
        if erased.other_keys:
            say(f"They also woke runs of {', '.join(erased.other_keys)}, which keep what they saw.")
    else:
        say(f"The log holds nothing under the {f'key {key}' if key else f'tenant {tenant}'}.")
