"""A person's verdict on a run, and what that does to memory."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any

import sqlalchemy as sa
from pydantic_core import to_jsonable_python

from ampere.bus.encoding.record import FEEDBACK, RUN, Record, locate, owner_of
from ampere.bus.events import builtin
from ampere.bus.events.attachment import AttachmentMap
from ampere.bus.events.base import Event
from ampere.errors import ConflictError, UsageError
from ampere.journal.recording import Recording
from ampere.memory.knowledge import Knowledge, entries, sources
from ampere.propel.phases import as_text, clip
from ampere.runtime.engine import Engine
from ampere.runtime.expected import checked

_LONGEST = 20_000
_REASON = "its run was given feedback"


async def give_feedback(
    engine: Engine, run_id: str, score: float, comment: str, expected: object, by: str | None
) -> None:
    """The latest feedback holds, and undoes what an earlier one did to memory."""
    if not (isinstance(score, int | float) and -1 <= score <= 1):
        raise UsageError("a score is a number up to 1, which is good; 0 and -1 are bad")
    run = await engine.recording(run_id)
    run = await engine.recording(run.joined) if run.joined else run
    if not run.ended:
        raise UsageError(f"run {run.id} has not ended, so it has no answer to judge")
    if run.started.payload is None:
        raise UsageError(f"run {run.id} has been erased")
    wanted = _checked(engine, run, expected)
    if not isinstance(comment, str) or len(comment) + len(as_text(wanted)) > _LONGEST:
        raise UsageError(f"a comment and an expected answer are up to {_LONGEST:,} characters")
    given = builtin.FeedbackGiven(
        run=run.id, score=score, comment=comment or None, expected=wanted, by=by
    )
    bus, stream = engine.bus, FEEDBACK + run.id
    while True:
        earlier = await bus.stream(stream)
        stored = await _entries_of(engine, run.id)
        taught = {
            row.id
            for name, row in stored.items()
            if name.startswith(FEEDBACK) and row.status == "current"
        }
        taught -= await _upheld(engine, taught, stream) if taught else set()
        events = _events(run, given, earlier, stored, taught)
        records = [
            bus.codec.to_record(
                event, stream, seq, bus.now(), AttachmentMap(), **owner_of(run.started)
            )
            for seq, event in enumerate(events, len(earlier) + 1)
        ]
        with suppress(ConflictError):
            await bus.commit(records)
            engine.embeds |= bool(engine.consumers)
            return


def latest_feedback(records: Sequence[Record]) -> builtin.FeedbackGiven | None:
    """Among the records of a run's stream of feedback."""
    found = (record.event for record in reversed(records))
    return next((event for event in found if isinstance(event, builtin.FeedbackGiven)), None)


def _checked(engine: Engine, run: Recording, expected: object) -> Any:
    consumer = engine.consumers.get(run.started.agent or "")
    if isinstance(expected, str) and not expected.strip():
        raise UsageError("an expected answer cannot be blank")
    if consumer and isinstance(expected, Event) and not isinstance(expected, consumer.spec.outputs):
        raise UsageError(f"{consumer.name} never gives a {type(expected).__name__}")
    try:
        wanted = to_jsonable_python(expected)
    except ValueError:
        raise UsageError("an expected answer is text, an event or JSON values") from None
    try:
        if consumer and wanted is not None:
            checked(wanted, consumer.spec.outputs)
    except ValueError as error:
        raise UsageError(f"{consumer and consumer.name} cannot give that answer: {error}") from None
    return wanted


async def _entries_of(engine: Engine, run: str) -> dict[str, Any]:
    """What the run and its feedback have stored, by the id of the event that did."""
    streams = (sources.c.event.between(f"{it}{run}@", f"{it}{run}@~") for it in (RUN, FEEDBACK))
    query = sa.select(sources.c.event.label("source"), entries).where(sa.or_(*streams))
    query = query.join_from(sources, entries, entries.c.id == sources.c.entry)
    rows = await engine.projector.read(lambda db: db.execute(query).all(), Knowledge)
    return {row.source: row for row in rows}


async def _upheld(engine: Engine, among: Collection[str], own: str) -> set[str]:
    """Those of the entries that the latest feedback on some other run has stored too."""
    query = sa.select(sources).where(
        sources.c.entry.in_(among), sources.c.event.startswith(FEEDBACK)
    )
    found = set()
    for row in await engine.projector.read(lambda db: db.execute(query).all(), Knowledge):
        stream, seq = locate(row.event)
        is_open = stream != own and row.entry not in found
        if is_open and not latest_feedback(await engine.bus.stream(stream, seq)):
            found.add(row.entry)
    return found


def _events(
    run: Recording,
    given: builtin.FeedbackGiven,
    earlier: Sequence[Record],
    stored: dict[str, Any],
    taught: set[str],
) -> list[Event]:
    """`taught` has the entries that stand on this run's earlier feedback alone."""
    lessons = [
        (entry.start.expect(builtin.KnowledgeStored), stored[entry.start.id])
        for entry in run.entries.values()
        if entry.start.is_a(builtin.KnowledgeStored) and entry.start.id in stored
    ]
    correction = _correction(run, given.expected, lessons)
    is_wrong = given.score < 0.5 or correction is not None
    # A lesson that says what was expected is right, whatever else was wrong with the run.
    right = [it for it in lessons if not is_wrong or (correction and _is_same(it[0], correction))]
    # Even one that is retracted already, since whoever did that may be forgotten.
    wrong = taught | {row.id for _, row in lessons if is_wrong}
    changes: list[Event] = []
    confirmed = [row.id for _, row in right if row.status == "current"]
    for name in sorted(wrong - {*confirmed, correction and correction.corrects}):
        changes.append(builtin.KnowledgeRetracted(entry=name, reason=_REASON))
    # What its own earlier feedback took back is stored anew.
    taken = {(r.data or {}).get(field) for r in earlier for field in ("entry", "corrects")}
    changes += [
        it for it, row in right if row.status != "current" and (row.id in taken or correction)
    ]
    changes += [correction] if correction and not right else []
    last, is_good = latest_feedback(earlier), given.score > 0.5
    used = [*confirmed, *(_recalled(run) if is_good else ())] if is_good or correction else []
    weights = {"strengthens": tuple(dict.fromkeys(used)), "weakens": last and last.strengthens}
    return [given.model_copy(update={k: v or None for k, v in weights.items()}), *changes]


def _is_same(lesson: builtin.KnowledgeStored, other: builtin.KnowledgeStored) -> bool:
    return (lesson.situation, lesson.lesson) == (other.situation, other.lesson)


def _recalled(run: Recording) -> Iterator[str]:
    for entry in () if run.started.fork else run.entries.values():
        if isinstance(recalled := entry.start.event, builtin.KnowledgeRecalled):
            yield from (memory.id for memory in recalled.memories)


def _correction(
    run: Recording,
    expected: Any,
    lessons: Sequence[tuple[builtin.KnowledgeStored, Any]],
) -> builtin.KnowledgeStored | None:
    """There is none for a run that remembers nothing: a fork, or one that was blocked."""
    events = [entry.start.event for entry in run.entries.values()]
    outcome = next((it for it in events if isinstance(it, builtin.OutcomeRecorded)), None)
    turns = (it for it in events if isinstance(it, builtin.HistoryExtended) and it.is_outcome)
    situation = next((clip(it.messages[0].text) for it in turns), outcome and outcome.situation)
    if expected is None or run.started.fork or not (outcome and situation):
        return None
    own, row = next((it for it in lessons if it[0].situation == situation), (None, None))
    return builtin.KnowledgeStored(
        situation=situation,
        lesson=as_text(expected),
        scope=own.scope if own else "key" if run.started.key else "agent",
        task=outcome.task,
        tags=outcome.tags,
        corrects=row.id if row and row.status == "current" else None,
    )
