"""Tries one case, and scores it and its baseline alike."""

import inspect
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pydantic_core import to_json, to_jsonable_python

from ampere.bus.encoding.plain import brief, plain
from ampere.bus.events import builtin
from ampere.bus.events.attachment import AttachmentMap
from ampere.bus.events.base import UnknownEvent
from ampere.bus.events.user_message import UserMessage
from ampere.errors import AmpereError, ModelError, describe
from ampere.evals.cases import Case, recorded_in
from ampere.evals.judge import Judge, Verdict
from ampere.evals.report import Result, change_in
from ampere.evals.scores import LOWER_IS_BETTER, Answer, Scorer, scorer
from ampere.evals.scratch import Scratch, is_untried
from ampere.evals.stand_in import NOT_RUN, RecordedWorld
from ampere.journal.call_ids import OUTPUT, derive_id
from ampere.journal.recording import Recording
from ampere.memory.history_import import from_openai
from ampere.projections.comparison import compare
from ampere.projections.trace_builder import build_trace, shares
from ampere.propel.phases import as_text
from ampere.relay.model import checked_chain, name_of
from ampere.runtime.expected import checked
from ampere.runtime.runtime import engine_of

_JUDGED_MESSAGES = 20
_JUDGED_CHARACTERS = 4000


def judge_name(score: str) -> str:
    return f"judge of {score}"


class Grader:
    def __init__(
        self, scratch: Scratch, scores: Mapping[str, Any], against: Mapping[str, Result]
    ) -> None:
        self.counted = list(scores)
        self._scratch = scratch
        self._against = against
        every = dict(scores) | {name: True for name in LOWER_IS_BETTER if name not in scores}
        self.scorers: dict[str, Scorer] = {
            name: self._judging(name, given) if isinstance(given, Judge) else scorer(name, given)
            for name, given in every.items()
        }
        self._own = {
            name for name, given in scores.items() if callable(given) or isinstance(given, Judge)
        }

    async def grade(self, case: Case) -> tuple[Result, Any]:
        """Also the comparison of its two runs, if it has two."""
        result = Result(
            case.id,
            title_of(case),
            "not started",
            False,
            is_recorded=bool(recorded_in(case)),
        )
        try:
            run = await self._scratch.run(case)
        except Exception as error:  # its event no longer fits, or the agent's `key` has raised
            return replace(result, reason=describe(error)), None
        result = replace(result, status=run.status, reason=run.reason, run=run.id)
        if is_untried(run) or run.waits_for == "provider":
            return result, None
        team, recorded = await self._scratch.team_of(run), recorded_in(case)
        ours = self._answer(case, team)
        theirs = self._answer(case, recorded.team) if recorded else None
        result = replace(result, was_tried=True, output=ours.trace.output, not_run=_not_run(team))
        try:
            scores, errors = await self._scores(ours)
            before, unscored = (
                await self._scores(theirs) if theirs and not self._against else ({}, {})
            )
        except _JudgeUnavailable as error:
            return replace(result, was_tried=False, reason=str(error)), None
        # A baseline that cannot be scored makes no pair, since its 0 would flatter the variant.
        before = {name: value for name, value in before.items() if name not in unscored}
        before = self._against[case.id].scores if case.id in self._against else before
        change = change_in(scores, before, self.counted)
        first = next((f"{name}: {why}" for name, why in errors.items()), None)
        result = replace(result, scores=scores, baseline=before, change=change, error=first)
        return result, theirs and to_jsonable_python(compare(theirs.trace, ours.trace))

    def _answer(self, case: Case, team: Sequence[Recording]) -> Answer:
        engine, trace = engine_of(self._scratch.runtime), build_trace(team[0], [])
        trace.team = shares(team) if team[1:] else []
        output: Any = trace.output
        if (given := team[0].entries.get(OUTPUT)) and not isinstance(output, str):
            output, record = given.start.event, given.start
            with suppress(AmpereError):  # its log may have been opened without the agents
                if isinstance(output, UnknownEvent):
                    output = engine.bus.codec.decode(record.type, record.version, record.payload)
        hoped: dict[str, Any] = {"contains": case.contains, "tools": case.tools}
        try:
            outputs = engine.consumer(case.agent or "").spec.outputs
            hoped["expected"] = None if case.expected is None else checked(case.expected, outputs)
        except ValueError as error:
            hoped["expected"] = ValueError(f"its feedback does not fit the agent: {error}")
        return Answer(
            output, "" if trace.output is None else as_text(trace.output), trace, case, hoped
        )

    async def _scores(self, answer: Answer) -> tuple[dict[str, float], dict[str, str]]:
        """A run that did not complete, or a scorer that raises, scores 0."""
        scores, errors = dict[str, float](), {}
        for name, score in self.scorers.items():
            try:
                is_void = name in self._own and answer.trace.status != "completed"
                value = 0 if is_void else score(answer)
                value = await value if inspect.isawaitable(value) else value
                if value is not None and not math.isfinite(value):
                    raise ValueError(f"it gave {value}")
            except _JudgeUnavailable:
                raise
            except Exception as error:
                errors[name] = describe(error)
                value = 0
            scores |= {} if value is None else {name: float(value)}
        return scores, errors

    def _judging(self, score: str, judge: Judge) -> Scorer:
        who = score, judge.rubric, *map(name_of, checked_chain(judge.model))

        async def ask(answer: Answer) -> bool:
            # The same answer gets the same verdict, so an unchanged case adds no noise.
            text = to_json(_exchange(answer)).decode()
            asked, name = UserMessage(thread="judge", text=text), f"judge-{derive_id(*who, text)}"
            run = await self._scratch.ask(judge_name(score), asked, name, {})
            if run.status != "completed":
                raise (_JudgeUnavailable if is_untried(run) else AmpereError)(run.reason)
            return Verdict.model_validate_json(run.output or "").meets_rubric

        return ask


class _JudgeUnavailable(ModelError):
    pass


def title_of(case: Case) -> str:
    return brief(_input_of(case), 200)


def _input_of(case: Case) -> str:
    event = case.input
    fields = event.data or {} if isinstance(event, UnknownEvent) else plain(event, AttachmentMap())
    is_text = fields.keys() - {"thread", "attachments"} == {"text"}
    return as_text(fields["text"] if is_text else fields)


def _exchange(answer: Answer) -> dict[str, Any]:
    case, recorded = answer.case, recorded_in(answer.case)
    history: Sequence[Any] = from_openai(case.history)
    history = (
        RecordedWorld(recorded.team[0], recorded.team[0], ()).history() if recorded else history
    )
    return {
        "earlier": [
            {it.role: it.text[:_JUDGED_CHARACTERS]} for it in history[-_JUDGED_MESSAGES:] if it.text
        ],
        "input": _input_of(case),
        "tools": [
            {
                "name": it.name,
                "arguments": it.arguments,
                "result": brief(it.result, _JUDGED_CHARACTERS),
            }
            for it in answer.trace.tool_calls
        ],
        "answer": answer.text,
    } | ({} if case.expected is None else {"expected": case.expected})


def _not_run(team: Sequence[Recording]) -> list[str]:
    found = []
    for entry in (entry for run in team for entry in run.entries.values()):
        match entry.start.event, entry.end and entry.end.event:
            case builtin.ToolCalled() as call, builtin.ToolFinished(result=why) if why == NOT_RUN:
                found.append(f"{call.name} {brief(call.arguments, 200)}")
            case builtin.QuestionAsked(surface=surface), builtin.QuestionClosed(status="dismissed"):
                found.append(f"question: {surface['title']}")
    return found
