"""Commands for the board, and for how everything stands."""

from collections import Counter
from collections.abc import Mapping
from typing import Annotated, Any

import sqlalchemy as sa
import typer

from ampere.arcs.board.board import Board
from ampere.arcs.board.changes import TASK_MOVES, Priority, TicketStatus, TicketType
from ampere.arcs.board.items import Meeting, Ticket
from ampere.bus.encoding.plain import brief
from ampere.cli.output import render
from ampere.cli.output.terminal import say, say_json, show_table, styled
from ampere.cli.session import DEFAULT_DB, Db, Json, reading
from ampere.errors import UsageError
from ampere.projections.runs import Runs, runs
from ampere.runtime.runtime import Runtime

ItemId = Annotated[str | None, typer.Argument(metavar="[ID]", help="Such as T1: show this one.")]


async def tickets(
    item: ItemId = None,
    only: Annotated[TicketStatus | None, typer.Option("--status", help="List only these.")] = None,
    title: Annotated[str | None, typer.Option("--open", help="Open one with this title.")] = None,
    kind: Annotated[TicketType, typer.Option("--type", help="For --open.")] = "task",
    priority: Annotated[Priority, typer.Option(help="For --open.")] = "medium",
    assign: Annotated[str | None, typer.Option(metavar="AGENT", help="Hand it over.")] = None,
    move: Annotated[TicketStatus | None, typer.Option(help="Change its status.")] = None,
    text: Annotated[str, typer.Option(help="The description, or the reason for a move.")] = "",
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """List, show, open, assign or move tickets."""
    if title is not None and (item or move):
        raise UsageError("--open makes a new ticket, in the backlog, so it takes no id or --move")
    if title is None and not item and (assign or move):
        raise UsageError("name the ticket to change, such as T1")
    async with reading(db) if title is None else Runtime(db) as runtime:
        board, item = Board(runtime), item and item.upper()
        if title is not None:
            item = await board.open(title, text, type=kind, priority=priority, assignee=assign)
        elif item:
            await _change(board, item, assign, move, text)
        await (_show(board, item, as_json) if item else _list(board, only, as_json))


async def _change(
    board: Board, item: str, assignee: str | None, move: TicketStatus | None, reason: str
) -> None:
    if assignee is not None and move:
        raise UsageError("assign it and move it with a command each")
    if assignee is not None:
        await board.assign(item, assignee)
    if move:
        await board.move(item, move, reason)


async def _list(board: Board, only: TicketStatus | None, as_json: bool) -> None:
    found = await board.tickets(only)
    if as_json:
        for ticket in found:
            say_json(ticket)
        return
    rows = [
        (t.id, styled(render.status(t.status)), t.priority, t.assignee or "", brief(t.title, 70))
        for t in found
    ]
    show_table(("ticket", "status", "priority", "assignee", "title"), rows, "No tickets.")


async def _show(board: Board, item_id: str, as_json: bool) -> None:
    item, tasks = await board.get(item_id), await board.tasks(item_id)
    if as_json:
        say_json(item.model_dump() | {"tasks": tasks})
        return
    _show_heading(item)
    if tasks:
        rows = [
            (
                t.id,
                styled(render.status(t.status)),
                t.assignee or "",
                brief(t.description, 50),
                brief(t.note, 60),
            )
            for t in tasks
        ]
        show_table(("task", "status", "assignee", "what", "note"), rows, "")


def _show_heading(item: Ticket | Meeting) -> None:
    say((f"{item.id} ", "bold"), render.status(item.status), f" {item.title}")
    facts = [f"by {item.creator or 'a person'}", f"run {item.run}" * bool(item.run)]
    if isinstance(item, Ticket):
        facts += [item.type, item.priority, f"assigned to {item.assignee}" * bool(item.assignee)]
        texts = [item.description * (item.description != item.title), item.reason]
    else:
        facts += [f"with {', '.join(item.participants)}"]
        texts = [
            item.summary,
            *item.decisions,
            f"Opened {', '.join(item.actions)}" * bool(item.actions),
        ]
    say((" · ".join(filter(None, facts)), "dim"))
    for text in filter(None, texts):
        say(text)


async def threads(
    item: ItemId = None,
    post: Annotated[str | None, typer.Option(metavar="TEXT", help="Write in it.")] = None,
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """List the threads of tickets and meetings, or read or write in one."""
    if post is not None and not item:
        raise UsageError("name the thread to write in, such as T1")
    async with reading(db) as runtime:
        board = Board(runtime)
        if item and post is not None:
            await board.post(item.upper(), post)
        await (_read_thread(board, item.upper(), as_json) if item else _threads(board, as_json))


async def _threads(board: Board, as_json: bool) -> None:
    found: list[Ticket | Meeting] = [*await board.tickets(), *await board.meetings()]
    found.sort(key=lambda item: item.updated)
    if as_json:
        for i in found:
            say_json({"id": i.id, "status": i.thread, "title": i.title, "updated": i.updated})
        return
    rows = [
        (
            i.id,
            styled(render.status(i.thread)),
            f"{i.updated.astimezone():%m-%d %H:%M}",
            brief(i.title, 70),
        )
        for i in found
    ]
    show_table(("thread", "status", "updated", "title"), rows, "No threads.")


async def _read_thread(board: Board, item: str, as_json: bool) -> None:
    if not as_json:
        _show_heading(await board.get(item))
    for post in await board.thread(item):
        if as_json:
            say_json(post)
            continue
        author = f"{post.author or 'a person'}{' ' if post.change else ': '}"
        when, style = f"{post.time.astimezone():%m-%d %H:%M} ", "dim" * post.change
        say((when, "dim"), (author, style or "bold"), (post.text.replace("\n", "\n    "), style))


async def status(db: Db = DEFAULT_DB, as_json: Json = False) -> None:
    """Say how everything stands: runs, questions, tickets, teams at work and spend."""
    async with reading(db) as runtime:
        standing = await _standing(runtime)
    if as_json:
        say_json(standing)
        return
    for name in ("runs", "tickets", "meetings"):
        say((f"{name:<10}", "bold"), _counts(standing[name]))
    say(("inbox     ", "bold"), render.count(standing["questions"], "question"))
    spent = standing["spend"]
    unpriced = f" and {spent['unpriced']:,} unpriced" * bool(spent["unpriced"])
    calls = render.count(spent["calls"], "model call")
    say(("spend     ", "bold"), f"{calls}, {render.cost(spent['dollars'])}{unpriced}")
    for team in standing["teams"]:
        say(
            (f"{team['ticket']:<10}", "bold"),
            f"{team['arc']} ",
            render.status(team["status"]),
            f", {team['closed']:,} of {render.count(team['tasks'], 'task')} closed: ",
            brief(team["goal"], 60),
            render.aside(f"run {team['run']}"),
        )


async def _standing(runtime: Runtime) -> dict[str, Any]:
    board, spent = Board(runtime), await runtime.spend()
    by_status = sa.select(runs.c.status, sa.func.count().label("runs")).group_by(runs.c.status)
    found = await board.tickets()
    return {
        "runs": {row["status"]: row["runs"] for row in await runtime.query(Runs, by_status)},
        "questions": len(await runtime.inbox()),
        "tickets": Counter(ticket.status for ticket in found),
        "meetings": Counter(meeting.status for meeting in await board.meetings()),
        "teams": [await _team(runtime, ticket) for ticket in found if ticket.live],
        "spend": {
            n: sum(getattr(row, n) for row in spent) for n in ("calls", "dollars", "unpriced")
        },
    }


async def _team(runtime: Runtime, ticket: Ticket) -> dict[str, Any]:
    run, tasks = await runtime.get(ticket.run or ""), await Board(runtime).tasks(ticket.id)
    closed = sum(task.status not in TASK_MOVES for task in tasks)
    about = {"ticket": ticket.id, "arc": run.agent, "goal": ticket.title, "run": run.id}
    return about | {"status": run.status, "tasks": len(tasks), "closed": closed}


def _counts(counted: Mapping[str, int]) -> str:
    return ", ".join(f"{number:,} {name}" for name, number in counted.items()) or "none"
