"""Tickets and meetings."""

from ampere.arcs.board.board import Board
from ampere.arcs.board.changes import TICKET_MOVES, Priority, TicketStatus
from ampere.arcs.board.items import Ticket
from ampere.ui.api.site import Site


async def listing(site: Site) -> object:
    board = Board(site.runtime)
    return {"tickets": await board.tickets(), "meetings": await board.meetings()}


async def one(site: Site, item: str) -> object:
    board = Board(site.runtime)
    found, tasks, thread = await board.get(item), await board.tasks(item), await board.thread(item)
    moves = TICKET_MOVES.get(found.status, ()) if isinstance(found, Ticket) else ()
    return {"item": found, "tasks": tasks, "thread": thread, "moves": moves}


async def open_ticket(
    site: Site, title: str, description: str = "", priority: Priority = "medium"
) -> object:
    return {"id": await Board(site.runtime).open(title, description, priority=priority)}


async def move(site: Site, item: str, status: TicketStatus, reason: str = "") -> object:
    await Board(site.runtime).move(item, status, reason)
    return {}


async def post(site: Site, item: str, text: str) -> object:
    await Board(site.runtime).post(item, text)
    return {}
