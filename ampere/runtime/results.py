"""How runs and questions stand, as callers see them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Generic

import sqlalchemy as sa
from typing_extensions import TypeVar

from ampere.bus.encoding.record import RUN, Record
from ampere.bus.events.base import UnknownEvent
from ampere.bus.events.builtin import Passage, RunStarted, TextOutput, WaitsFor
from ampere.bus.storage.log import Log
from ampere.errors import NotFoundError, StorageError, UsageError
from ampere.journal.call_ids import OUTPUT
from ampere.journal.recording import Recording
from ampere.projections.questions import is_open, questions
from ampere.projections.runs import UNFINISHED, Status, runs, verdict_of
from ampere.projections.trace_builder import status_of
from ampere.propel.people.surfaces import SURFACES, Surface

T = TypeVar("T")
Output_co = TypeVar("Output_co", covariant=True, default=Any)


@dataclass(frozen=True)
class Question:
    """Something a run has asked a person. Give its `id` to `Runtime.answer`.

    An approval has its `tool`, with the `description` and `arguments`, and any `approvers`.
    """

    id: str
    run: str
    agent: str
    surface: Surface
    deadline: datetime | None
    key: str | None
    tenant: str | None = None
    tool: str | None = None
    description: str = ""
    arguments: dict[str, Any] | None = field(default=None, hash=False)
    approvers: Sequence[str] = ()


@dataclass(frozen=True)
class Run(Generic[Output_co]):
    """A run at one moment."""

    id: str
    agent: str
    status: Status
    output: Output_co | None
    trigger: str
    """The name of the type of the event that started it."""

    key: str | None
    started: datetime
    fork_of: str | None
    reason: str | None = None
    """Why it failed, was cancelled or waits, in words."""

    waits_for: WaitsFor | None = None
    questions: Sequence[Question] = ()
    """Its open questions, and those of the runs that it waits for."""

    code: str | None = None
    """Why it failed, for programs."""

    incomplete: bool = False
    """Whether its answer was cut off at the `max_tokens` that its agent set."""

    citations: Sequence[Passage] = ()
    """The passages of documents that its answer rests on."""

    tenant: str | None = None
    joined: str | None = None
    """The id of the run that took its message, if one did."""

    feedback: float | None = None
    """Its latest score."""

    queued: bool = False
    """Whether it has yet to get a slot, a worker or its key's turn."""


_woken_by = runs.select().where(runs.c.caused_by == sa.bindparam("id")).order_by(runs.c.position)


def read_run(db: sa.Connection, log: Log, row: Any) -> Run:
    return Run(
        row.id,
        row.agent,
        row.status,
        _output(log.get(row.output) if row.output else None),
        row.trigger,
        row.key,
        datetime.fromisoformat(row.started),
        row.fork_of,
        row.reason,
        row.waits_for,
        _questions_behind(db, row) if row.status in UNFINISHED else (),
        row.code,
        bool(row.incomplete),
        _passages(row.citations),
        row.tenant,
        row.joined,
        row.feedback,
        row.waits_for == "turn"
        if row.status == "waiting"
        else row.status == "running" and not row.begun,
    )


def ended_run(recording: Recording) -> Run:
    first, output = recording.started, recording.entries.get(OUTPUT)
    started, (status, reason) = first.expect(RunStarted), status_of(recording)
    verdict = verdict_of(recording.ended)
    verdict["citations"] = _passages(verdict["citations"])
    return Run(
        recording.id,
        first.agent or "",
        status,
        _output(output.start if output else None),
        started.trigger,
        first.key,
        first.time,
        started.origin.run if started.origin else None,
        reason,
        tenant=first.tenant,
        joined=recording.joined,
        **verdict,
    )


def _passages(stored: Any) -> tuple[Passage, ...]:
    return tuple(Passage(**passage) for passage in stored or ())


def _output(record: Record | None) -> Any:
    if record is None:
        return None
    try:
        output = record.event
    except StorageError:  # its class has changed since, which must not hide every other run
        return UnknownEvent(type=record.type, data=record.data)
    return output.text if isinstance(output, TextOutput) else output


def read_questions(db: sa.Connection, run: str | None = None) -> list[Question]:
    # Given both conditions, SQLite may walk every open question instead of one run's few.
    which = questions.c.run == run if run else is_open
    rows = db.execute(questions.select().where(which).order_by(questions.c.position))
    return [_question(row) for row in rows if row.open]


def _questions_behind(db: sa.Connection, row: Any) -> list[Question]:
    found = read_questions(db, row.id)
    if row.waits_for in ("person", "agent"):
        for woken in db.execute(_woken_by, {"id": row.id}).all():
            if woken.asker and woken.status in UNFINISHED:
                found += _questions_behind(db, woken)
    return found


def _question(row: Any) -> Question:
    deadline = datetime.fromtimestamp(row.deadline, UTC).isoformat() if row.deadline else None
    return question_of(row.id, row, {**row._mapping, "deadline": deadline})


def question_of(question_id: str, whose: Any, asked: dict[str, Any]) -> Question:
    """`whose` is a record or a row, and `asked` has the stored fields of `QuestionAsked`."""
    approval, deadline = asked.get("approval") or {}, asked.get("deadline")
    return Question(
        question_id,
        whose.run,
        whose.agent,
        SURFACES.validate_python(asked["surface"]),
        datetime.fromisoformat(deadline) if deadline else None,
        whose.key,
        whose.tenant,
        approval.get("tool"),
        approval.get("description", ""),
        approval.get("arguments"),
        tuple(approval.get("approvers", ())),
    )


def resolve_run(log: Log, prefix: str) -> str:
    """A run's id, from all of it or enough of its start."""
    found = [name.removeprefix(RUN) for name in log.stream_names(RUN + prefix, 2)] if prefix else []
    return _only(found, "run", prefix)


def resolve_row(db: sa.Connection, table: sa.Table, noun: str, prefix: str) -> Any:
    """The one row whose id starts with `prefix`."""
    # The range is for the index. Ids have no letter past z, in whatever order a database sorts.
    within = table.c.id.between(prefix, prefix + "z" * 16 if prefix else "")
    starts = within & table.c.id.startswith(prefix, autoescape=True)
    return _only(db.execute(table.select().where(starts).limit(2)).all(), noun, prefix)


def _only(found: Sequence[T], noun: str, prefix: str) -> T:
    if not found:
        raise NotFoundError(f"there is no {noun} {prefix!r}")
    if len(found) > 1:
        raise UsageError(f"more than one {noun} starts with {prefix!r}; give more of its id")
    return found[0]
