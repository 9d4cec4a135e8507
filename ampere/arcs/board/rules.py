"""Decides what a wish does to a ticket: the events that follow from it, or why it is refused."""

from collections.abc import Sequence

from ampere.arcs.board import changes
from ampere.arcs.board.changes import TASK_MOVES, BoardChanged, PlannedTask, check_move
from ampere.arcs.board.items import Meeting, Task, Ticket
from ampere.errors import LimitError, UsageError

MOST_TASKS = 100


def owned(item: Ticket | Meeting, agent: str | None) -> Ticket:
    """A person may change any ticket, and an agent only its own."""
    if not isinstance(item, Ticket):
        raise UsageError(f"{item.id} is a meeting, and only its chair changes it")
    if agent is not None and agent not in (item.creator, item.assignee):
        raise UsageError(f"only its creator or assignee may change {item.id}, not {agent}")
    return item


def assign(ticket: Ticket, assignee: str) -> list[BoardChanged]:
    if ticket.status == "done":
        raise UsageError(f"{ticket.id} is done, and cannot be assigned")
    return [changes.TicketAssigned(item=ticket.id, assignee=assignee)]


def move(
    ticket: Ticket, tasks: Sequence[Task], status: changes.TicketStatus, reason: str
) -> list[BoardChanged]:
    check_move(ticket.id, changes.TICKET_MOVES, ticket.status, status)
    events: list[BoardChanged] = [changes.TicketMoved(item=ticket.id, status=status, reason=reason)]
    if status == "blocked" and not reason.strip():
        raise UsageError(f"say why {ticket.id} is blocked")
    if status == "done":
        if unfinished := [task.id for task in tasks if task.status in TASK_MOVES]:
            raise UsageError(f"{ticket.id} cannot be done while its task {unfinished[0]} is open")
        events += move_thread(ticket, "resolved")
    elif ticket.status == "blocked" and ticket.thread == "waiting_for_human":
        events += move_thread(ticket, "open")
    return events


def move_thread(item: Ticket | Meeting, status: changes.ThreadStatus) -> list[BoardChanged]:
    check_move(f"the thread of {item.id}", changes.THREAD_MOVES, item.thread, status)
    return [changes.ThreadMoved(item=item.id, status=status)]


def post(item: Ticket | Meeting, text: str, author: str | None) -> list[BoardChanged]:
    """A person's reply reopens a thread that waits for one."""
    if item.thread == "resolved" or (author and item.thread != "open"):
        raise UsageError(f"the thread of {item.id} is {item.thread}, and takes no message")
    message = changes.MessagePosted(item=item.id, text=text, author=author)
    return [message, *(move_thread(item, "open") if item.thread != "open" else ())]


def plan(ticket: Ticket, tasks: Sequence[Task], steps: Sequence[str]) -> list[BoardChanged]:
    _check_not_an_arcs(ticket)
    if ticket.status == "done":
        raise UsageError(f"{ticket.id} is done, and needs no plan")
    if isinstance(steps, str) or not steps:
        raise UsageError("a plan is a list of one or more steps")
    if len(tasks) + len(steps) > MOST_TASKS:
        raise LimitError(f"a ticket's plan has at most {MOST_TASKS} tasks")
    return [in_sequence(ticket.id, steps, [task.id for task in tasks], ticket.assignee)]


def in_sequence(
    item: str, steps: Sequence[str], earlier: Sequence[str] = (), assignee: str | None = None
) -> BoardChanged:
    ids, planned = list(earlier), []
    for step in steps:
        planned.append(PlannedTask(str(len(ids) + 1), step, assignee, tuple(ids[-1:])))
        ids.append(planned[-1].id)
    return changes.TasksPlanned.model_validate({"item": item, "tasks": [*map(vars, planned)]})


def move_task(
    item: Ticket | Meeting,
    tasks: Sequence[Task],
    task_id: str,
    status: changes.TaskStatus,
    note: str,
) -> list[BoardChanged]:
    """When a task fails, those that depend on it are deferred."""
    by_id = {task.id: task for task in tasks}
    if (task := by_id.get(task_id)) is None:
        raise UsageError(f"{item.id} has no task {task_id[:100]!r}")
    if isinstance(item, Ticket):
        _check_not_an_arcs(item)
    check_move(f"task {task_id} of {item.id}", TASK_MOVES, task.status, status)
    ahead = [other.id for other in tasks if other.id in task.after and other.status in TASK_MOVES]
    if status == "in_progress" and ahead:
        raise UsageError(f"task {task_id} of {item.id} must wait for task {ahead[0]}")
    if status == "blocked" and not note.strip():
        raise UsageError(f"say why task {task_id} of {item.id} is blocked")
    events = [changes.TaskMoved(item=item.id, task=task_id, status=status, note=note)]
    doomed, why = {task_id}, f"task {task_id} failed"
    for later in tasks if status == "failed" else ():
        if doomed.intersection(later.after) and later.status in TASK_MOVES:
            doomed.add(later.id)
            events += [changes.TaskMoved(item=item.id, task=later.id, status="deferred", note=why)]
    return [*events]


def _check_not_an_arcs(ticket: Ticket) -> None:
    if ticket.live:
        raise UsageError(f"the tasks of {ticket.id} are its arc's, which is still at work")
