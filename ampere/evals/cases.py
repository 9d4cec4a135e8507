"""What an agent is tried on."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import UTC, datetime
from os import PathLike
from typing import Any

import sqlalchemy as sa

from ampere.bus.encoding.record import ATTACHMENT, FEEDBACK
from ampere.bus.events import builtin
from ampere.bus.events.attachment import Attachment, AttachmentMap
from ampere.bus.events.base import Event, UnknownEvent
from ampere.bus.storage.log import Log
from ampere.errors import UsageError
from ampere.evals.case_files import read_cases
from ampere.journal.call_ids import OUTPUT
from ampere.journal.recording import Recording
from ampere.projections.runs import FeedbackFilter, Runs, runs, with_feedback
from ampere.projections.trace_builder import output_data
from ampere.propel.agent import Agent
from ampere.propel.spec import AgentSpec
from ampere.runtime.feedback import latest_feedback
from ampere.runtime.runtime import Runtime, engine_of


@dataclass(frozen=True)
class Recorded:
    """A run and those that it asked, with the grants of its log."""

    team: Sequence[Recording]
    grants: Sequence[tuple[str, str, bool]]
    files: AttachmentMap  # of its trigger


@dataclass(frozen=True)
class Case:
    """An event for an agent, and what is known of a good answer.

    `expected` is text, an event, or some of its fields. `history` has OpenAI-style messages.
    """

    input: Event
    expected: Any = None
    _: KW_ONLY
    id: str = ""
    agent: str | None = None
    contains: Sequence[str] = ()
    tools: Sequence[str] = ()
    history: Sequence[Mapping[str, Any]] = ()
    _recorded: Recorded | None = field(default=None, repr=False, compare=False)

    @staticmethod
    def load(path: str | PathLike[str], agent: Agent[Any, Any]) -> "list[Case]":
        """Read the cases for this agent from a JSONL, CSV or YAML file."""
        return [Case(**fields) for fields in read_cases(path, AgentSpec(agent))]

    @staticmethod
    async def from_log(
        runtime: Runtime[Any],
        *,
        agent: str | Sequence[str] | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        status: str | None = None,
        feedback: FeedbackFilter | None = None,
        tenant: str | None = None,
        limit: int | None = 100,
    ) -> "list[Case]":
        """The latest runs that completed or failed, oldest first, each with its history and memory.

        `expected` is what feedback said, or the output of a run that was called good.
        """
        if status not in (None, "completed", "failed"):
            raise UsageError("a case comes from a run that is completed or failed")
        engine, names = engine_of(runtime), [agent] if isinstance(agent, str) else agent
        query = sa.select(runs.c.id).filter_by(fork_of=None, joined=None)
        query = query.where(runs.c.status.in_([status] if status else ["completed", "failed"]))
        query = query.where(with_feedback(feedback), runs.c.trigger != "")  # or it is erased
        query = query.where(runs.c.agent.in_(names)) if names else query
        query = query.filter_by(tenant=tenant) if tenant else query
        query = query.where(runs.c.started >= since.astimezone(UTC).isoformat()) if since else query
        query = query.where(runs.c.started < until.astimezone(UTC).isoformat()) if until else query
        query = query.order_by(runs.c.position.desc()).limit(limit)
        found = await engine.projector.read(lambda db: db.scalars(query).all(), Runs)
        log, grants = engine.bus.log, sorted(engine.services.grants)
        cases = await asyncio.to_thread(lambda: [_of_run(log, run, grants) for run in found[::-1]])
        return [case for case in cases if case]


def recorded_in(case: Case) -> Recorded | None:
    return case._recorded  # noqa: SLF001


def _of_run(log: Log, run_id: str, grants: Sequence[tuple[str, str, bool]]) -> Case | None:
    """A run that took in later messages has no one input, and an erased one has none."""
    run = Recording.load(log, run_id)
    team = list(run.team(log.stream))
    records = [record for each in team for record in (each.trigger, *each.records)]
    if any(r.payload is None or r.is_a(builtin.MessagesJoined) for r in records):
        return None
    for each in team:  # all of it now, since a case may outlive its runtime
        for record in (each.trigger, *each.records, *each.earlier_turns()):
            _ = record.event
    given, output = latest_feedback(log.stream(FEEDBACK + run_id)), run.entries.get(OUTPUT)
    expected = given and given.expected
    if given and expected is None and given.score > 0.5 and output:
        expected = output_data(output.start)
    agent, files = run.started.agent, AttachmentMap()
    for digest in run.trigger.attachments if isinstance(run.trigger.event, UnknownEvent) else ():
        if (stored := log.last(ATTACHMENT + digest)) and stored.payload:  # only its bytes are read
            files[digest] = Attachment(stored.expect(builtin.AttachmentStored).data, "image/*")
    return Case(
        run.trigger.event, expected, id=run_id, agent=agent, _recorded=Recorded(team, grants, files)
    )
