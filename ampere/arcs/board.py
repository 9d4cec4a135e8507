"""The board, for programs and for agents' own code."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any, TypeVar, get_args

import sqlalchemy as sa
from pydantic import TypeAdapter

from ampere.arcs import changes, rules
from ampere.arcs.items import Meeting, Post, Task, Ticket
from ampere.arcs.pinning import Decide, Found, Pinboard, as_item, read_item, read_tasks
from ampere.arcs.tables import items, posts
from ampere.errors import UsageError
from ampere.propel.context import Context
from ampere.propel.people import current_tool
from ampere.runtime.runtime import Runtime

T = TypeVar("T")


class Board:
    """Tickets, their tasks and threads, and meetings. An illegal change is refused by name.

    `Board(runtime)` acts as a person. `Board(ctx)` acts as that run's agent, through its journal:
    each change is a step, so a refusal is a `ToolError` there.
    """

    def __init__(self, within: Runtime[Any] | Context[Any, Any]) -> None:
        self._within = within
        self._agent = within._blueprint.name if isinstance(within, Context) else None

    # Reading

    async def tickets(self, status: changes.TicketStatus | None = None) -> list[Ticket]:
        """Oldest first."""
        if status not in (None, *get_args(changes.TicketStatus)):
            raise UsageError(f"no ticket is {status}: {', '.join(get_args(changes.TicketStatus))}")
        only = [items.c.status == status] if status else []
        return await self._listed(list[Ticket], items.c.kind == "ticket", *only)

    async def meetings(self) -> list[Meeting]:
        return await self._listed(list[Meeting], items.c.kind == "meeting")

    async def get(self, id: str) -> Ticket | Meeting:
        return await self._read(Ticket | Meeting, lambda db: read_item(db, id))

    async def tasks(self, id: str) -> list[Task]:
        """A ticket's plan, or a meeting's agenda."""
        return await self._read(list[Task], lambda db: read_tasks(db, read_item(db, id).id))

    async def thread(self, id: str) -> list[Post]:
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
        return await self._add("ticket", lambda id: [changes.TicketOpened(item=id, **fields)])

    async def assign(self, id: str, assignee: str) -> None:
        await self._change(id, lambda item, _: rules.assign(self._own(item), assignee))

    async def move(self, id: str, status: changes.TicketStatus, reason: str = "") -> None:
        await self._change(
            id, lambda item, tasks: rules.move(self._own(item), tasks, status, reason)
        )

    async def plan(self, id: str, steps: Sequence[str]) -> None:
        """Add tasks to a ticket, numbered from 1, to be done in this order."""
        await self._change(id, lambda item, tasks: rules.plan(self._own(item), tasks, steps))

    async def move_task(
        self, id: str, task: str, status: changes.TaskStatus, note: str = ""
    ) -> None:
        await self._change(
            id, lambda item, tasks: rules.move_task(self._own(item), tasks, task, status, note)
        )

    async def post(self, id: str, text: str) -> None:
        await self._change(id, lambda item, _: rules.post(item, text, self._agent))

    # Through a runtime, or through a run's journal

    def _own(self, item: Ticket | Meeting) -> Ticket:
        return rules.owned(item, self._agent)

    async def _listed(self, kind: Any, *conditions: sa.ColumnElement[bool]) -> list[Any]:
        query = items.select().where(*conditions).order_by(items.c.position)
        return await self._read(kind, lambda db: [*map(as_item, db.execute(query))])

    async def _read(self, kind: Any, query: Callable[[sa.Connection], T]) -> T:
        within = self._within
        if not isinstance(within, Context):
            return await self._pinboard().read(query)

        async def board() -> Any:
            await within._journal.commit()
            return await self._pinboard().read(query)

        return TypeAdapter[T](kind).validate_python(await within.read(board))

    async def _add(self, kind: str, found: Found) -> str:
        return await self._write(lambda pinboard: pinboard.add(kind, found))

    async def _change(self, id: str, decide: Decide) -> None:
        await self._write(lambda pinboard: pinboard.change(id, decide))

    async def _write(self, write: Callable[[Pinboard], Awaitable[T]]) -> T:
        within = self._within
        if not isinstance(within, Context):
            return await write(self._pinboard())

        is_fork = within._journal.recording.started.fork

        async def change_board() -> Any:
            step, recording = current_tool.get(), within._journal.recording
            assert step is not None
            if is_fork:
                raise UsageError("a fork cannot change the board")
            first, cause = recording.started, recording.entries[step[0]].start.id
            envelope = {"agent": first.agent, "key": first.key, "depth": first.depth}
            return await write(replace(self._pinboard(), envelope=envelope | {"cause": cause}))

        return await within.step(change_board, idempotent=True, read_only=is_fork)  # type: ignore[no-any-return]

    def _pinboard(self) -> Pinboard:
        within = self._within
        if isinstance(within, Context):
            return Pinboard(within._journal.pen.bus, within._work.world.projector)
        return Pinboard(within._engine.bus, within._engine.projector)
