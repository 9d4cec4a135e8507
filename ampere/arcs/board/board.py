"""The board, for programs and for agents' own code."""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any, TypeVar, get_args

import sqlalchemy as sa

from ampere.arcs.board import changes, rules
from ampere.arcs.board.items import Meeting, Post, Task, Ticket
from ampere.arcs.board.run_store import RunBoardStore
from ampere.arcs.board.store import BoardStore, as_item, read_item, read_tasks
from ampere.arcs.board.tables import items, posts
from ampere.errors import UsageError
from ampere.propel.context import Context, loop_of
from ampere.runtime.runtime import Runtime, engine_of

T = TypeVar("T")


class Board:
    """Tickets, their tasks and threads, and meetings. An illegal change is refused by name.

    `Board(runtime)` acts as a person. `Board(ctx)` acts as that run's agent, through its journal:
    each change is a step, so a refusal is a `ToolError` there.
    """

    def __init__(self, within: Runtime[Any] | Context[Any, Any]) -> None:
        self._within = within
        self._agent = loop_of(within).config.name if isinstance(within, Context) else None

    # Reading

    async def tickets(self, status: changes.TicketStatus | None = None) -> list[Ticket]:
        """Oldest first."""
        if status not in (None, *get_args(changes.TicketStatus)):
            raise UsageError(f"no ticket is {status}: {', '.join(get_args(changes.TicketStatus))}")
        only = [items.c.status == status] if status else []
        return await self._listed(list[Ticket], items.c.kind == "ticket", *only)

    async def meetings(self) -> list[Meeting]:
        """Every meeting on the board."""
        return await self._listed(list[Meeting], items.c.kind == "meeting")

    async def get(self, id: str) -> Ticket | Meeting:
        """The ticket or meeting with this id."""
        return await self._read(Ticket | Meeting, lambda db: read_item(db, id))

    async def tasks(self, id: str) -> list[Task]:
        """A ticket's plan, or a meeting's agenda."""
        return await self._read(list[Task], lambda db: read_tasks(db, read_item(db, id).id))

    async def thread(self, id: str) -> list[Post]:
        """The posts of a ticket or a meeting, oldest first."""

        def query(db: sa.Connection) -> list[Post]:
            lines = posts.select().where(posts.c.item == read_item(db, id).id)
            rows = db.execute(lines.order_by(posts.c.position))
            return [Post.model_validate(row._mapping) for row in rows]

        return await self._read(list[Post], query)

    # Changing

    async def open(
        self,
        title: str,
        description: str = "",
        *,
        type: changes.TicketType = "task",
        priority: changes.Priority = "medium",
        assignee: str | None = None,
        due: datetime | None = None,
    ) -> str:
        """Put a ticket in the backlog, and return its id."""
        fields: dict[str, Any] = {"title": title, "description": description, "type": type}
        fields |= {"priority": priority, "assignee": assignee, "due": due}
        return await self._store.add("ticket", lambda id: [changes.TicketOpened(item=id, **fields)])

    async def assign(self, id: str, assignee: str) -> None:
        """Give a ticket to an agent or a person."""
        await self._store.change(id, lambda item, _: rules.assign(self._own(item), assignee))

    async def move(self, id: str, status: changes.TicketStatus, reason: str = "") -> None:
        """Change a ticket's status. A move that the rules forbid raises, and stores nothing."""
        await self._store.change(
            id, lambda item, tasks: rules.move(self._own(item), tasks, status, reason)
        )

    async def plan(self, id: str, steps: Sequence[str]) -> None:
        """Add tasks to a ticket, numbered from 1, to be done in this order."""
        await self._store.change(id, lambda item, tasks: rules.plan(self._own(item), tasks, steps))

    async def move_task(
        self, id: str, task: str, status: changes.TaskStatus, note: str = ""
    ) -> None:
        """Change the status of one task in a ticket's plan."""
        await self._store.change(
            id, lambda item, tasks: rules.move_task(self._own(item), tasks, task, status, note)
        )

    async def post(self, id: str, text: str) -> None:
        """Write in the thread of a ticket or a meeting."""
        await self._store.change(id, lambda item, _: rules.post(item, text, self._agent))

    # Through a runtime, or through a run's journal

    def _own(self, item: Ticket | Meeting) -> Ticket:
        return rules.owned(item, self._agent)

    async def _listed(self, kind: Any, *conditions: sa.ColumnElement[bool]) -> list[Any]:
        query = items.select().where(*conditions).order_by(items.c.position)
        return await self._read(kind, lambda db: [*map(as_item, db.execute(query))])

    async def _read(self, returns: Any, query: Callable[[sa.Connection], T]) -> T:
        store = self._store
        return await (
            store.read(query) if isinstance(store, BoardStore) else store.read(query, returns)
        )

    @property
    def _store(self) -> BoardStore | RunBoardStore:
        if isinstance(self._within, Context):
            return RunBoardStore(self._within)
        engine = engine_of(self._within)
        return BoardStore(engine.bus, engine.projector)
