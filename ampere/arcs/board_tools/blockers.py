"""A blocked ticket goes to a meeting of agents, or to a person's inbox."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal

from ampere.arcs.board import changes, rules
from ampere.arcs.board.board import Board
from ampere.arcs.board.items import Meeting, Ticket
from ampere.arcs.board.run_store import RunBoardStore
from ampere.arcs.board_tools.meetings import MeetingChair
from ampere.errors import ModelError, ToolError
from ampere.propel.context import Context, loop_of
from ampere.propel.people.fields import TextField
from ampere.propel.people.surfaces import Confirmation, Form
from ampere.propel.phases import clip

Blocker = Literal[
    "code_review",
    "design",
    "architecture",
    "technical",
    "dependency",
    "authorization",
    "cost_approval",
    "reprioritization",
    "customer",
    "requirements",
    "product",
    "resources",
    "timeline",
    "conflict",
    "scope",
    "vendor",
]
_FOR_A_MEETING = ("code_review", "design", "architecture", "technical", "dependency")
_FOR_APPROVAL = ("authorization", "cost_approval", "reprioritization", "customer")


class Escalation:
    def __init__(self, ctx: Context[Any, Any], ticket: str, reason: str) -> None:
        self._ctx = ctx
        self._board = Board(ctx)
        self._store = RunBoardStore(ctx)
        self._id = ticket
        self._reason = reason

    async def resolve(self, kind: Blocker, colleagues: Sequence[str]) -> str:
        """Block the ticket, and unblock it if help comes. Returns what came of it."""
        await self._move("blocked", self._reason)
        if kind == "vendor":
            return f"{self._id} stays blocked, until someone moves it."
        helped, words = False, ""
        if kind in _FOR_A_MEETING and colleagues:
            with suppress(ToolError, ModelError):  # a meeting that breaks down settles nothing
                helped, words = await self._meet(colleagues)
        if not helped:
            helped, words = await self._ask_person(kind, words)
        if helped:
            await self._move("in_progress", clip(words))
        return f"{self._id} {'is in progress again' if helped else 'stays blocked'}. {words}"

    async def _meet(self, colleagues: Sequence[str]) -> tuple[bool, str]:
        chair = MeetingChair(self._ctx, f"Unblock {self._id}", colleagues)
        ticket = await self._board.get(self._id)
        topic = f"{self._id} ({ticket.title}) is blocked: {self._reason}"
        minutes = await chair.hold([topic], self._id)
        opened = f" It opened {', '.join(chair.actions)}." * bool(chair.actions)
        said = " ".join([minutes.summary, *minutes.decisions])
        return minutes.settled, f"Meeting {chair.id}: {said}{opened}"

    async def _ask_person(self, kind: Blocker, so_far: str) -> tuple[bool, str]:
        board = self._board
        await self._store.change(
            self._id, lambda item, _: rules.move_thread(item, "waiting_for_human")
        )
        ticket, urgency = await board.get(self._id), await self._urgency()
        title = f"{self._id} is blocked{f' ({urgency})' * bool(urgency)}: {ticket.title}"
        details = f"{self._reason}\n\n{so_far}".strip()
        if kind in _FOR_APPROVAL:
            answer = await self._ctx.ask_person(Confirmation(title, details, "warning"))
            words = "Approved." if answer else "Not approved."
        else:
            form = Form(title, [TextField("answer", "How should it go on?")], details)
            answer = await self._ctx.ask_person(form)
            words = answer.value["answer"].strip() or "Go on." if answer else "No answer."
        words = f"{words} {answer.text}".strip()
        await self._store.change(
            self._id,
            lambda item, _: [] if item.thread == "resolved" else rules.post(item, words, None),
        )
        return bool(answer), f"A person says: {words}"

    async def _urgency(self) -> str:
        tickets, now = await self._board.tickets(), await self._ctx.now()
        priority = next(ticket.priority for ticket in tickets if ticket.id == self._id)
        blocked = sum(ticket.status == "blocked" for ticket in tickets)
        overdue = sum(t.status != "done" and t.due is not None and t.due < now for t in tickets)
        if priority == "critical" or max(blocked, overdue) >= 5:
            return "critical"
        return "urgent" if priority == "high" or blocked >= 3 or overdue >= 2 else ""

    async def _move(self, status: changes.TicketStatus, reason: str) -> None:
        recording = loop_of(self._ctx).journal.recording

        def decide(item: Ticket | Meeting, tasks: Any) -> list[changes.BoardChanged]:
            if status == "in_progress" and item.status != "blocked":
                return []  # a person has moved it meanwhile
            # An arc's ticket is its whole team's to block.
            is_teams = item.run in recording.askers.values()
            ticket = rules.owned(item, None if is_teams else recording.started.agent)
            return rules.move(ticket, tasks, status, reason)

        await self._store.change(self._id, decide)
