"""What is on the board, as callers see it."""

from datetime import datetime

from pydantic import BaseModel, ConfigDict

from ampere.arcs.board.changes import (
    MeetingStatus,
    Priority,
    TaskStatus,
    ThreadStatus,
    TicketStatus,
    TicketType,
)


class _Shown(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class _Item(_Shown):
    id: str
    title: str
    creator: str | None
    thread: ThreadStatus
    run: str | None
    live: bool
    created: datetime
    updated: datetime


class Ticket(_Item):
    """With no `creator`, a person opened it. An arc's goal is `live` until its `run` ends."""

    status: TicketStatus
    reason: str = ""
    description: str
    type: TicketType
    priority: Priority
    assignee: str | None = None
    due: datetime | None = None


class Meeting(_Item):
    """Its agenda is its tasks, and what was said is its thread. `actions` are tickets' ids."""

    status: MeetingStatus
    participants: list[str]
    ticket: str | None = None
    summary: str = ""
    decisions: list[str] = []
    actions: list[str] = []


class Task(_Shown):
    id: str
    description: str
    assignee: str | None
    after: list[str]
    part_of: str | None
    status: TaskStatus
    note: str


class Post(_Shown):
    """A line of a thread: a message, or a `change` put into words. A person's has no `author`."""

    author: str | None
    text: str
    change: bool
    time: datetime
