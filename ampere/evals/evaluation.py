"""Runs an evaluation: all its cases, several at once, and then its report."""

import asyncio
import hashlib
import logging
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import Any

from ampere.errors import UsageError, needs_extra
from ampere.evals.cases import Case, recorded_in
from ampere.evals.folder import Folder
from ampere.evals.grading import Grader, judge_name, title_of
from ampere.evals.judge import Judge, JudgeAgent
from ampere.evals.report import Evaluation, Result, faults_in, summed
from ampere.evals.scratch import Scratch
from ampere.journal.call_ids import derive_id
from ampere.propel.agent import Agent
from ampere.propel.spec import AgentSpec
from ampere.relay.budgets.budget import Budget
from ampere.relay.config import Config
from ampere.relay.model import Models, checked_chain, name_of
from ampere.runtime.configuration import ConfigSource
from ampere.runtime.expected import checked
from ampere.runtime.runtime import Runtime

logger = logging.getLogger("ampere")


async def evaluate(
    agents: Agent[Any, Any] | Sequence[Agent[Any, Any]],
    cases: Sequence[Case],
    scores: Mapping[str, Any] | None = None,
    *,
    model: Models | None = None,
    against: Evaluation | None = None,
    minimum: float | None = None,
    budget: Budget | None = None,
    at_once: int = 8,
    folder: str | PathLike[str] | None = None,
    on_result: Callable[[Result], object] | None = None,
    config: ConfigSource | None = None,
    **options: Any,
) -> Evaluation:
    """Run the agents on the cases in a scratch log, and set the scores beside the recorded runs'.

    model: takes every call of the agents, in place of their own and the `config`'s.
    against: an earlier evaluation of the same cases, as the baseline.
    minimum: the least mean that each score must have.
    folder: where to keep the report. With one, an evaluation that was interrupted goes on.
    options: `deps`, `grants`, `limits` and `projections`, as for `Runtime`.
    """
    if not find_spec("scipy"):
        raise UsageError(needs_extra("evaluations need", "evals"))
    if at_once < 1:
        raise UsageError("at least one case must run at a time")
    listed = list(agents) if isinstance(agents, Sequence) else [agents]
    cases = _checked(cases, [AgentSpec(agent) for agent in listed])
    scores = {"completed": True} | _implied_by(cases) | dict(scores or {})
    scores = {name: given for name, given in scores.items() if given is not False}
    config = config if isinstance(config, Config) else Config.load(config) if config else Config()
    usual = config.model or next((it.model for it in listed if it.model), None)
    judges = []
    for score, given in scores.items():
        if isinstance(given, Judge):
            scores[score] = given = replace(given, model=given.model or usual or None)
            judges.append(JudgeAgent(judge_name(score), given))
            if not (given.model or model or config.routes):
                raise UsageError(f"the judge of {score} needs a model")
    kept = Folder(folder) if folder else None
    digest = derive_id(*_what_is_tried(listed, cases, model, config))
    name = kept.name_for(digest) if kept else digest[:8]
    if kept and (log := kept.log_of(name)).exists():
        logger.warning("going on with evaluation %s; to start afresh, delete %s", name, log)
    runtime: Runtime[Any] = Runtime(
        kept.log_of(name) if kept else ":memory:",
        agents=[*listed, *judges],
        config=replace(
            config,
            model=config.model or model or (),
            webhooks=(),
            embeddings=None,
            budgets=[*config.budgets, *filter(None, [budget])],
        ),
        **options,
    )
    scratch = Scratch(runtime, cases, checked_chain(model))
    earlier = {} if against is None else _paired(cases, against)
    if against is not None and not earlier:
        raise UsageError(f"the evaluation {against.name} has none of these cases")
    grader = Grader(scratch, scores, earlier)
    with runtime.lock("evaluation") as is_alone:
        if not is_alone:
            raise UsageError(f"another process is running this evaluation, {name}")
        async with runtime:
            await scratch.grant(cases)
            graded = await _grade_all(grader, cases, at_once, on_result)
            spent = await runtime.spend()
    results = [result for result, _ in graded]
    sums = {it: summed(it, results, counts=it in grader.counted) for it in grader.scorers}
    found = {name: score for name, score in sums.items() if score}
    faults = faults_in(found, results, minimum)
    names = list(dict.fromkeys(case.agent or "" for case in cases))
    models = ", ".join(map(name_of, checked_chain(model))) or None
    now = datetime.now(UTC).isoformat()
    dollars, unpriced = sum(it.dollars for it in spent), sum(it.unpriced for it in spent)
    evaluation = Evaluation(
        name, now, names, models, found, results, dollars, faults, not faults, unpriced
    )
    if kept:
        await asyncio.to_thread(kept.save, evaluation, [compared for _, compared in graded])
    return evaluation


async def _grade_all(
    grader: Grader,
    cases: Sequence[Case],
    at_once: int,
    on_result: Callable[[Result], object] | None,
) -> list[tuple[Result, Any]]:
    slots = asyncio.Semaphore(at_once)

    async def grade(case: Case) -> tuple[Result, Any]:
        async with slots:
            graded = await grader.grade(case)
        if on_result:
            on_result(graded[0])
        return graded

    tasks = [asyncio.create_task(grade(case)) for case in cases]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


def _checked(cases: Sequence[Case], specs: Sequence[AgentSpec]) -> list[Case]:
    """Each with an id, and with the name of its agent."""
    named: dict[str, Case] = {}
    for number, case in enumerate(cases, 1):
        if not isinstance(case, Case):
            raise UsageError(f"{type(case).__name__} is not a Case")
        name, recorded = case.id or str(number), recorded_in(case)
        takers = [it for it in specs if case.agent in (None, it.name)]
        takers = [it for it in takers if recorded or isinstance(case.input, it.triggers)]
        if len(takers) != 1 or name in named:
            why = "is there twice" if name in named else "must be for one of the agents; name it"
            raise UsageError(f"the case {name} {why}")
        try:
            if case.expected is not None and not recorded:
                checked(case.expected, takers[0].outputs)
        except ValueError as error:
            raise UsageError(f"the case {name}: {error}") from None
        lists = {
            it: [given]
            for it in ("contains", "tools")
            if isinstance(given := getattr(case, it), str)
        }
        named[name] = replace(case, id=name, agent=takers[0].name, **lists)  # type: ignore[arg-type]
    if not named:
        raise UsageError("there are no cases")
    return list(named.values())


def _paired(cases: Sequence[Case], against: Evaluation) -> dict[str, Result]:
    """Each case's earlier result. A number is no sure id, since rows may have been added."""
    tried = defaultdict[str, dict[str, Result]](dict)
    for result in (it for it in against.cases if it.was_tried):
        tried[result.input][result.id] = result
    paired = {}
    for case in cases:
        alike = tried[title_of(case)]
        if case.id in alike or (len(alike) == 1 and case.id.isdigit()):
            paired[case.id] = alike.get(case.id) or next(iter(alike.values()))
    return paired


def _implied_by(cases: Sequence[Case]) -> dict[str, Any]:
    return {
        "equals": any(case.expected is not None for case in cases),
        "contains": any(case.contains for case in cases),
        "tools": any(case.tools for case in cases),
    }


def _what_is_tried(
    agents: Sequence[Agent[Any, Any]], cases: Sequence[Case], model: Models | None, config: Config
) -> Iterator[str]:
    """An interrupted evaluation goes on only if all of this is the same."""
    for agent in agents:
        yield from (agent.name, agent.__doc__ or "", repr(agent.settings))
    for file in sorted(_sources_of(agents)):
        with suppress(OSError):
            yield hashlib.sha256(file.read_bytes()).hexdigest()
    chains = model, config.model, *(it.model for it in agents), *(it.model for it in config.routes)
    yield from (name_of(each) for chain in chains for each in checked_chain(chain))
    yield from (f"{case.id} {case.input!r} {case.history!r}" for case in cases)


def _sources_of(agents: Sequence[Agent[Any, Any]]) -> set[Path]:
    """Their classes' modules, and every imported one that is in or under their own folders."""
    files = {
        name: Path(file)
        for name, module in list(sys.modules.items())
        if isinstance(file := getattr(module, "__dict__", {}).get("__file__"), str)
    }
    folders = {file.parent for it in agents if (file := files.get(type(it).__module__))}
    classes = {kind.__module__ for it in agents for kind in type(it).__mro__}
    return {
        file
        for name, file in files.items()
        if name in classes
        or (folders.intersection(file.parents) and "site-packages" not in file.parts)
    }
