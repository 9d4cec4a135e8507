"""The journal's entries, as a projection of the log."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from datetime import timedelta
from typing import Any

import sqlalchemy as sa

from ampere import Event, Record
from ampere.projections import Projection
from ampere_amplifier import events
from ampere_amplifier.jobs import job_of

_BACKENDS = {"ollama_chat": "ollama", "zai": "glm"}

entries = sa.Table(
    "amplifier_journal",
    sa.MetaData(),
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("session", sa.Text, index=True),
    sa.Column("job", sa.Text),
    sa.Column("type", sa.Text, index=True),
    sa.Column("entry", sa.JSON),
    sa.Column("snapshot", sa.Text),
)


@dataclass(frozen=True)
class Entry:
    """One line of a journal. `type` is thought, directive, summary, mode_output or system."""

    id: str
    timestamp: str
    type: str
    content: str
    metadata: dict[str, Any]
    session: str


class Journal(Projection):
    metadata = entries.metadata
    handles = (
        events.Noted,
        events.Thought,
        events.Answered,
        events.Reviewed,
        events.ModeOutput,
        events.Tried,
    )
    version = 2

    def apply(self, db: sa.Connection, record: Record) -> None:
        event = record.expect(events.InSession)
        for index, (kind, content, details) in enumerate(_said(event)):
            time = record.time + timedelta(microseconds=index)  # an id is its time
            entry = Entry(
                f"{time:%H%M%S%f}", time.isoformat(), kind, content, details, event.session
            )
            row: dict[str, Any] = {"session": event.session, "job": job_of(record), "type": kind}
            row |= {"entry": asdict(entry), "snapshot": getattr(event, "snapshot", None)}
            db.execute(entries.insert(), row)


def _said(event: Event) -> Iterator[tuple[str, str, dict[str, Any]]]:
    match event:
        case events.Noted():
            yield "system", event.text, {"failed": True} if event.failed else {}
        case events.Thought():
            details: dict[str, Any] = {
                "temperature": event.temperature,
                "thought_number": event.number,
            }
            prompt = {"system_prompt": event.instructions[:200]}
            yield "thought", event.text, _source(event.model, event.target) | details | prompt
        case events.Answered():
            details = {"mode": "ask", "question": event.question, "step": "answer"}
            yield "mode_output", event.text, details | _source(event.model, event.target)
        case events.Reviewed():
            yield from _of_review(event)
        case events.ModeOutput():
            yield "mode_output", event.text, {"mode": event.mode, **event.details}
        case events.Tried():
            step = "promoted" if event.promoted else "kept" if event.wins else "rejected"
            text = (
                f"{event.topic}: at best {event.unaided:.2f} without the lesson, "
                f"and at worst {event.aided:.2f} with it"
            )
            facts = event.model_dump(exclude={"session", "promoted"})
            yield "mode_output", text, {"mode": "distill", "step": step, **facts}


def _source(model: str, target: str) -> dict[str, Any]:
    provider, _, name = model.partition("/")
    return {"backend": _BACKENDS.get(provider, provider), "model": name or model, "route": target}


def _of_review(review: events.Reviewed) -> Iterator[tuple[str, str, dict[str, Any]]]:
    quality, trust, count = review.scores.overall, review.standing.trust, len(review.thoughts)
    yield (
        "summary",
        f"Quality {quality:.2f} over {count} thoughts; trust {trust:.2f}",
        {"avg_quality": quality, "trust_score": trust, "thoughts_reviewed": count}
        | {"scores": asdict(review.scores)},
    )
    if review.changes:
        kind = review.standing.changed[0]
        changes = ", ".join(f"{name} → {_shown(value)}" for name, value in review.changes.items())
        why = ". " if review.by_model else ", since "  # a model's reason is a sentence
        yield (
            "directive",
            f"{'Rolled back: ' * (kind == 'rollback')}{changes}{why}{review.reason}",
            {"kind": kind, "changes": review.changes}
            | {"quality_before": quality, "trust_score": trust}
            | ({"by_model": True} if review.by_model else {}),
        )


def _shown(value: object) -> object:
    return f"{len(value)} lead{'s' * (len(value) != 1)}" if isinstance(value, list) else value
