"""Commands for feedback on runs, and for evaluating a change."""

import getpass
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from pydantic_core import from_json, to_jsonable_python

from ampere.bus.storage.location import Location
from ampere.cli.app_loader import App
from ampere.cli.output.evaluation import progress, show_evaluation
from ampere.cli.output.terminal import say, say_json
from ampere.cli.session import (
    BAD_INPUT,
    DEFAULT_DB,
    FAILED,
    MOST,
    AppName,
    ConfigFile,
    Db,
    Json,
    RunId,
    Tenant,
    moment,
    reading,
)
from ampere.errors import UsageError
from ampere.evals import Case, Judge, evaluate
from ampere.evals.folder import Folder, beside
from ampere.projections.runs import FeedbackFilter
from ampere.relay.budgets.budget import Budget
from ampere.relay.model import checked_chain
from ampere.runtime.runtime import engine_of, options_of

_SCORES = {"good": 1, "bad": 0}


async def feedback(
    run_id: RunId,
    score: Annotated[str, typer.Argument(help="good, bad, or a number from 0 to 1.")],
    comment: Annotated[str, typer.Option(help="Why.")] = "",
    expected: Annotated[str | None, typer.Option(help="The right answer: text, or JSON.")] = None,
    db: Db = DEFAULT_DB,
) -> None:
    """Say how good a run's answer was. Its agent learns from that."""
    try:
        number = float(_SCORES.get(score.lower(), score))
    except ValueError:
        raise UsageError("a score is good, bad, or a number from 0 to 1") from None
    wanted, by = expected, None
    if expected and expected.lstrip().startswith("{"):
        try:
            wanted = from_json(expected)
        except ValueError as error:
            raise UsageError(f"--expected is not valid JSON: {error}") from None
    with suppress(OSError, KeyError):
        by = getpass.getuser()
    async with reading(db) as runtime:
        run = await runtime.get(run_id)
        await runtime.feedback(run.id, number, comment, wanted, by=by)
    say(f"Run {run.id} now scores {number:g}.")


async def evaluation(
    app: AppName,
    cases: Annotated[
        Path | None, typer.Option(help="A JSONL, CSV or YAML file, not the log.")
    ] = None,
    agent: Annotated[str | None, typer.Option(help="Only this agent's cases.")] = None,
    since: Annotated[
        str | None, typer.Option(help="Runs since: 90m, 2d, or a time in UTC.")
    ] = None,
    until: Annotated[str | None, typer.Option(help="Runs before then.")] = None,
    status: Annotated[
        Literal["completed", "failed"] | None, typer.Option(help="Only these runs.")
    ] = None,
    feedback: Annotated[FeedbackFilter | None, typer.Option(help="Only runs with this.")] = None,
    tenant: Tenant = None,
    limit: Annotated[
        int | None, typer.Option(min=1, max=MOST, help="So many cases; of a log, 100.")
    ] = None,
    model: Annotated[str | None, typer.Option(help="Try this model, for every call.")] = None,
    contains: Annotated[
        list[str] | None, typer.Option(help="A phrase that answers should have.")
    ] = None,
    tools: Annotated[
        list[str] | None, typer.Option("--tool", help="One that runs should use.")
    ] = None,
    rubric: Annotated[str | None, typer.Option(help="Have a model judge answers by this.")] = None,
    judge: Annotated[str | None, typer.Option(help="The model that judges.")] = None,
    against: Annotated[
        str | None, typer.Option(help="An earlier evaluation, as the baseline.")
    ] = None,
    minimum: Annotated[float | None, typer.Option(help="Fail if a score's mean is lower.")] = None,
    budget: Annotated[float | None, typer.Option(min=0, help="Dollars to spend at most.")] = None,
    at_once: Annotated[int, typer.Option(min=1, max=1000, help="Cases at a time.")] = 8,
    db: Db = DEFAULT_DB,
    config: ConfigFile = None,
    as_json: Json = False,
) -> int:
    """Try today's code, or a model, on recorded runs or on cases. Exits with 1 if it is worse."""
    loaded, kept = App(app), beside(Location(db))
    agents = [it for it in loaded.agents if agent in (None, it.name)]
    if not agents or (cases and agents[1:]):
        raise UsageError(f"choose with --agent: {', '.join(it.name for it in loaded.agents)}")
    if cases and (since or until or status or feedback or tenant):
        raise UsageError(
            "--since, --until, --status, --feedback and --tenant choose runs of the log"
        )
    if judge and not rubric:
        raise UsageError("--judge goes with --rubric")
    options = options_of(
        loaded.runtime(":memory:", os.environ.get("AMPERE_MODEL"), config, execute=False)
    )
    grants: dict[str, list[str]] = {}
    for granted in options.grants:
        grants.setdefault(granted.subject, []).append(granted.permission)
    if cases:
        found = Case.load(cases, agents[0])[:limit]
        await _add_grants(db, grants)
    else:
        async with reading(db) as runtime:
            found = await Case.from_log(
                runtime,
                agent=[it.name for it in agents],
                since=moment(since) if since else None,
                until=moment(until, "--until") if until else None,
                status=status,
                feedback=feedback,
                tenant=tenant,
                limit=limit or 100,
            )
        if not found:
            raise UsageError("no finished run of the log matches; or give --cases FILE")
    given: dict[str, Any] = {
        "contains": contains,
        "tools": tools,
        "judge": rubric and Judge(rubric, judge),
    }
    current = options.configuration.current
    with progress(len(found)) as on_result:
        report = await evaluate(
            loaded.agents,
            found,
            loaded.scores | {name: it for name, it in given.items() if it},
            model=model,
            against=Folder(kept).load(against) if against else None,
            minimum=minimum,
            budget=None if budget is None else Budget(dollars=budget, per="ever"),
            at_once=at_once,
            folder=kept,
            on_result=on_result,
            config=replace(current, model=options.model or checked_chain(current.model)),
            deps=options.deps,
            grants=grants,
            limits=options.limits,
            projections=options.projections,
        )
    say_json(to_jsonable_python(report)) if as_json else show_evaluation(report)
    return BAD_INPUT if not all(case.was_tried for case in report.cases) else FAILED * (not report)


async def _add_grants(db: str, grants: dict[str, list[str]]) -> None:
    """Cases from a file run with the permissions that the log has given, if there is one."""
    if Location(db).holds_a_log():
        async with reading(db) as runtime:
            for subject, permission, held in engine_of(runtime).services.grants:
                others = [it for it in grants.get(subject, ()) if it != permission]
                grants[subject] = others + [permission] * held
