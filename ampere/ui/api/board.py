"""Tickets and meetings."""

from ampere.arcs.board.board import Board
from ampere.ui.api.site import Site


async def listing(site: Site) -> object:
    board = Board(site.runtime)
    return {"tickets": await board.tickets(), "meetings": await board.meetings()}


async def one(site: Site, item: str) -> object:
    board = Board(site.runtime)
    found, tasks, thread = await board.get(item), await board.tasks(item), await board.thread(item)
    return {"item": found, "tasks": tasks, "thread": thread}
