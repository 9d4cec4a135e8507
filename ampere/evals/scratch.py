"""Runs cases in a log of their own, where each sees only what it was given."""

import asyncio
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ampere.bus.encoding.record import PUBLISHED
from ampere.bus.events import builtin
from ampere.bus.events.attachment import AttachmentMap
from ampere.bus.events.base import Event, UnknownEvent
from ampere.errors import ConflictError, UsageError
from ampere.evals.cases import Case, recorded_in
from ampere.evals.stand_in import RecordedWorld
from ampere.journal.call_ids import derive_id, run_id_for
from ampere.journal.recording import Recording
from ampere.memory.history_import import from_openai
from ampere.propel.people.surfaces import SURFACES
from ampere.propel.services import RunServices
from ampere.relay.budgets.budget import UNPRICED
from ampere.relay.router import Chain
from ampere.runtime.results import Question, Run
from ampere.runtime.runtime import Runtime, engine_of, options_of
from ampere.runtime.scheduling.owners import key_of, tenant_of

_PASSING_CAUSES = ("over_budget", "rate_limited", "setup", "timeout", "unavailable")
_RUNS_OWN_BUDGET = re.compile(r"it has [^;]* a run\b")
_MOST_QUESTIONS = 50


def is_untried(run: Run) -> bool:
    """Then it says nothing of the change, and is tried again when the evaluation goes on."""
    reason = run.reason or ""
    is_passing = run.code in _PASSING_CAUSES and not _RUNS_OWN_BUDGET.search(reason)
    return is_passing or UNPRICED in reason


class Scratch:
    """Make it before the runtime opens, which resumes the runs that were interrupted."""

    def __init__(self, runtime: Runtime[Any], cases: Sequence[Case], model: Chain) -> None:
        self.runtime = runtime
        self._model = model
        self._cases = {run_id_for(case.agent or "", _event_id(case)): case for case in cases}
        options_of(runtime).services_for = self._services_for

    def _services_for(self, services: RunServices, run: Recording) -> RunServices:
        case = self._cases.get(next(iter(run.askers.values()), run.id))
        recorded, history = case and recorded_in(case), from_openai(case.history if case else ())
        theirs = (
            [it for it in recorded.team if it.started.agent == run.started.agent]
            if recorded
            else []
        )

        def likeness(it: Recording) -> tuple[bool, bool]:
            return it.trigger.payload == run.trigger.payload, it.trigger.call == run.trigger.call

        source = max(theirs, key=likeness, default=None)
        world = RecordedWorld(run, source, () if run.askers else history)
        return replace(services, stand_in=world, fork_model=self._model if case else ())

    async def grant(self, cases: Sequence[Case]) -> None:
        """As in the log that they come from. The app's own grants are there already."""
        found = {grant for case in cases if (it := recorded_in(case)) for grant in it.grants}
        for subject, permission, held in found - {*engine_of(self.runtime).services.grants}:
            await (self.runtime.grant if held else self.runtime.revoke)(subject, permission)

    async def run(self, case: Case) -> Run:
        recorded, event = recorded_in(case), case.input
        envelope: dict[str, Any] = {}
        if recorded:
            first, trigger = recorded.team[0].started, recorded.team[0].trigger
            envelope = {"key": first.key, "tenant": first.tenant, "tools": trigger.tools}
        if recorded and isinstance(event, UnknownEvent):  # its log was opened without the agents
            codec, files = engine_of(self.runtime).bus.codec, recorded.files
            event = codec.decode(trigger.type, trigger.version, trigger.payload, files)
        run = await self.ask(case.agent or "", event, _event_id(case), envelope)
        for _ in range(_MOST_QUESTIONS):
            if run.status != "waiting":
                break
            for question in run.questions:
                await self._answer(question, recorded.team if recorded else ())
            if not run.questions:  # for a provider, or for other code
                return run
            run = await self.runtime.wait(run.id)
        return run

    async def ask(self, agent: str, event: Event, name: str, envelope: Mapping[str, Any]) -> Run:
        """In an isolated run, so that it neither waits for another case nor sees one."""
        engine, files = engine_of(self.runtime), AttachmentMap()
        bus, spec = engine.bus, engine.consumer(agent).spec
        record = bus.codec.to_record(event, PUBLISHED + name, 1, bus.now(), files, **envelope)
        if not envelope:
            record.key, record.tenant = key_of(spec, record), tenant_of(spec, record)
        record.to, record.isolated = agent, True
        try:
            await bus.commit([record], files)
        except ConflictError:  # the evaluation was interrupted
            before = await engine.waiter.find(run_id_for(agent, name))
            if before and is_untried(before):
                return await self.runtime.retry(before.id)
        return await engine.waiter.wait(run_id_for(agent, name))

    async def _answer(self, question: Question, team: Sequence[Recording]) -> None:
        """As a person did, if they were asked the very same."""
        shown = SURFACES.dump_python(question.surface, mode="json")
        for entry in (entry for run in team for entry in run.entries.values()):
            asked, closed = entry.start.event, entry.end and entry.end.event
            is_same = isinstance(asked, builtin.QuestionAsked) and asked.surface == shown
            if (
                is_same
                and isinstance(closed, builtin.QuestionClosed)
                and closed.status == "answered"
            ):
                with suppress(UsageError):
                    await self.runtime.answer(
                        question.id, closed.value, closed.text or "", by=closed.by
                    )
                    return
        with suppress(UsageError):  # it has timed out
            await self.runtime.dismiss(question.id, "Nobody is there, since this is an evaluation.")

    async def team_of(self, run: Run) -> list[Recording]:
        engine = engine_of(self.runtime)
        recording = await engine.recording(run.id)
        return await asyncio.to_thread(lambda: list(recording.team(engine.bus.log.stream)))


def _event_id(case: Case) -> str:
    return f"case-{derive_id(case.id)}"
