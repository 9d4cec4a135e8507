"""The board as a plugin."""

from collections.abc import Sequence
from typing import Any, Literal

from ampere.arcs.board import changes
from ampere.arcs.board.board import Board
from ampere.arcs.board_tools.blockers import Blocker, Escalation
from ampere.arcs.board_tools.meetings import MeetingChair, agent_named
from ampere.errors import LimitError, ToolError
from ampere.plugins.permissions.kinds import NativeAction
from ampere.plugins.plugin import Manifest, Plugin
from ampere.plugins.tools.decorator import tool
from ampere.propel.context import Context, loop_of

_MOST_SHOWN = 50
_MEETING_SECONDS = 3600  # each turn has its own limits


class BoardTools(Plugin):
    """`colleagues` are the agents that may be called to a meeting, of at most `max_turns` turns."""

    manifest = Manifest(
        "board", "Board", "1", "Work on tickets, and hold meetings.", [NativeAction("board")]
    )

    def __init__(self, colleagues: Sequence[str] = (), *, max_turns: int = 12) -> None:
        self.colleagues = colleagues
        self.max_turns = max_turns

    @tool(read_only=True)
    async def read_board(self, ctx: Context, id: str = "") -> dict[str, Any]:
        """List the open tickets and your colleagues, or show one ticket or meeting."""
        board = Board(ctx)
        if id:
            item, tasks, thread = await board.get(id), await board.tasks(id), await board.thread(id)
            return {"item": item, "tasks": tasks[:_MOST_SHOWN], "thread": thread[-_MOST_SHOWN:]}
        unfinished = [ticket for ticket in await board.tickets() if ticket.status != "done"]
        brief = {"id", "title", "status", "priority", "assignee"}
        tickets = [ticket.model_dump(include=brief) for ticket in unfinished[-_MOST_SHOWN:]]
        return {"tickets": tickets, "colleagues": self._available(ctx)}

    @tool(idempotent=True)
    async def open_ticket(
        self,
        ctx: Context,
        title: str,
        description: str = "",
        type: changes.TicketType = "task",
        priority: changes.Priority = "medium",
    ) -> str:
        """Put a ticket in the backlog, and get its id."""
        return await Board(ctx).open(title, description, type=type, priority=priority)

    @tool(idempotent=True)
    async def assign_ticket(self, ctx: Context, id: str, assignee: str) -> str:
        """Give a ticket of yours to someone."""
        known = agent_named(assignee, [*self.colleagues, loop_of(ctx).config.name])
        await Board(ctx).assign(id, known or assignee)
        return "assigned"

    @tool(idempotent=True)
    async def move_ticket(
        self, ctx: Context, id: str, status: Literal["ready", "in_progress", "in_review", "done"]
    ) -> str:
        """Move a ticket of yours on: backlog, ready, in_progress, perhaps in_review, done."""
        await Board(ctx).move(id, status)
        return "moved"

    @tool(idempotent=True, timeout=_MEETING_SECONDS)
    async def block_ticket(self, ctx: Context, id: str, reason: str, kind: Blocker) -> str:
        """Say what stops a ticket that is in progress, and get help from colleagues or a person."""
        colleagues = self._available(ctx)[: self.max_turns]
        return await Escalation(ctx, id, reason).resolve(kind, colleagues)

    @tool(idempotent=True)
    async def plan_ticket(self, ctx: Context, id: str, steps: list[str]) -> list[str]:
        """Add tasks to a ticket of yours, to be done in this order, and get their ids."""
        await Board(ctx).plan(id, steps)
        return [task.id for task in (await Board(ctx).tasks(id))[-len(steps) :]]

    @tool(idempotent=True)
    async def move_task(
        self, ctx: Context, id: str, task: str, status: changes.TaskStatus, note: str = ""
    ) -> str:
        """Begin or close a task of a ticket of yours."""
        await Board(ctx).move_task(id, task, status, note)
        return "moved"

    @tool(idempotent=True)
    async def post_message(self, ctx: Context, id: str, text: str) -> str:
        """Write in a ticket's thread."""
        await Board(ctx).post(id, text)
        return "posted"

    @tool(idempotent=True, timeout=_MEETING_SECONDS)
    async def hold_meeting(
        self, ctx: Context, title: str, agenda: list[str], participants: list[str] | None = None
    ) -> dict[str, Any]:
        """Hear colleagues, by default all, on each topic. Action items become tickets."""
        free = self._available(ctx)
        if strangers := [name for name in participants or () if not agent_named(name, free)]:
            raise ToolError(f"{strangers[0]} cannot attend; these can: {', '.join(free) or 'none'}")
        present = [*dict.fromkeys(agent_named(name, free) or name for name in participants or free)]
        if not (turns := len(agenda) * len(present)):
            raise ToolError("a meeting needs a topic and a participant")
        if turns > self.max_turns:
            raise LimitError(f"that takes {turns} turns; BoardTools.max_turns is {self.max_turns}")
        chair = MeetingChair(ctx, title, present)
        minutes = await chair.hold(agenda)
        return {"meeting": chair.id, **minutes.model_dump(), "actions": chair.actions}

    def _available(self, ctx: Context) -> list[str]:
        """Those who are not waiting for this very run."""
        busy = {loop_of(ctx).config.name, *loop_of(ctx).journal.recording.askers}
        return [name for name in self.colleagues if name not in busy]
