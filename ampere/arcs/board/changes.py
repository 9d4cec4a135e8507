"""What can happen on the board, and which changes are legal. These events are stored format."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import AwareDatetime, StringConstraints

from ampere.bus.events.base import Builtin
from ampere.errors import UsageError

Title = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]
Words = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]

TicketType = Literal["feature", "bug", "task", "spike"]
Priority = Literal["low", "medium", "high", "critical"]
TicketStatus = Literal["backlog", "ready", "in_progress", "blocked", "in_review", "done"]
TaskStatus = Literal["pending", "in_progress", "blocked", "completed", "failed", "deferred"]
ThreadStatus = Literal["open", "waiting_for_human", "resolved"]
MeetingStatus = Literal["in_progress", "completed", "cancelled"]

Moves = Mapping[str, tuple[str, ...]]

TICKET_MOVES: Moves = {
    "backlog": ("ready", "done"),
    "ready": ("in_progress",),
    "in_progress": ("blocked", "in_review", "done"),
    "blocked": ("in_progress",),
    "in_review": ("in_progress", "done"),
}
TASK_MOVES: Moves = {
    "pending": ("in_progress", "deferred"),
    "in_progress": ("completed", "failed", "blocked", "deferred"),
    "blocked": ("in_progress", "deferred"),
}
THREAD_MOVES: Moves = {
    "open": ("waiting_for_human", "resolved"),
    "waiting_for_human": ("open", "resolved"),
}
MEETING_MOVES: Moves = {"in_progress": ("completed", "cancelled")}


def check_move(what: str, moves: Moves, now: str, wanted: str) -> None:
    """A state that `moves` leaves out is final."""
    if wanted not in (legal := moves.get(now, ())):
        instead = f"it can go to {' or '.join(legal)}" if legal else f"{now} is final"
        raise UsageError(f"{what} cannot go from {now} to {wanted}; {instead}")


class BoardChanged(Builtin):
    """`item` is a ticket's or a meeting's id. With no agent in the envelope, a person did it."""

    item: str


class TicketOpened(BoardChanged):
    """`run` is the arc's run, if the ticket stands for its goal."""

    title: Title
    description: str = ""
    type: TicketType = "task"
    priority: Priority = "medium"
    assignee: Title | None = None
    due: AwareDatetime | None = None
    run: str | None = None


class TicketAssigned(BoardChanged):
    """A ticket was given to an agent or a person."""

    assignee: Title


class TicketMoved(BoardChanged):
    """A ticket's status changed."""

    status: TicketStatus
    reason: str = ""


@dataclass(frozen=True)
class PlannedTask:
    """It begins once those `after` are closed. `part_of` is the task that fanned out into it."""

    id: str
    description: Words
    assignee: str | None = None
    after: tuple[str, ...] = ()
    part_of: str | None = None


class TasksPlanned(BoardChanged):
    """A plan, or an agenda. A task replaces a pending one that has its id."""

    tasks: tuple[PlannedTask, ...]


class TaskMoved(BoardChanged):
    task: str
    status: TaskStatus
    note: str = ""


class MessagePosted(BoardChanged):
    """`author` is an agent, or else a person wrote it."""

    text: Words
    author: str | None = None


class ThreadMoved(BoardChanged):
    status: ThreadStatus


class MeetingBegan(BoardChanged):
    """`run` chairs it."""

    title: Title
    participants: tuple[str, ...]
    ticket: str | None = None
    run: str


class MeetingEnded(BoardChanged):
    """`actions` are the tickets that its action items became."""

    status: MeetingStatus
    summary: str = ""
    decisions: tuple[str, ...] = ()
    actions: tuple[str, ...] = ()
