"""Follows runs until they end or wait, and says how they came out."""

from collections.abc import Awaitable, Sequence

from ampere.arcs.events import Report
from ampere.cli.output import questions
from ampere.cli.output.live import live_output
from ampere.cli.output.render import run_json
from ampere.cli.output.team_progress import show_report
from ampere.cli.output.terminal import complain, say, say_json
from ampere.cli.session import FAILED, db_option
from ampere.runtime.results import Run
from ampere.runtime.runtime import Runtime


async def follow_runs(
    runtime: Runtime,
    start: Awaitable[list[Run]],
    db: str,
    *,
    as_json: bool,
    forks: bool = False,
    after: int | None = None,
    as_team: bool = False,
) -> int:
    """Show the runs and all they cause, and put their questions to whoever is at the keyboard."""
    known = {question.id for question in await runtime.inbox()}
    async with live_output(runtime, enabled=not as_json, forks=forks, after=after, as_team=as_team):
        ids = [run.id for run in await start]
        await runtime.idle()
    while True:
        known -= {question.id for run in ids for question in (await runtime.get(run)).questions}
        asked = [question for question in await runtime.inbox() if question.id not in known]
        if as_json or not (asked and questions.at_keyboard()):
            break
        async with live_output(runtime, forks=forks, as_team=as_team):
            if not await questions.ask_inline(runtime, asked[0]):
                break
            await runtime.wait(asked[0].run)
            await runtime.idle()
    for question in () if as_json else asked:
        questions.show_with_command(question, db_option(db))
    runs = [await runtime.get(run) for run in ids]
    for run in () if as_json else runs:
        if isinstance(run.output, Report):
            show_report(run.output, await runtime.trace(run.id))
    return _report(runs, db, as_json=as_json)


def _report(runs: Sequence[Run], db: str, *, as_json: bool) -> int:
    status = 0
    for run in runs:
        if as_json:
            say_json(run_json(run))
        else:
            next_step = f"diff {run.fork_of} {run.id}" if run.fork_of else f"trace {run.id}"
            say((f"{run.status}; see: ampere {next_step}{db_option(db)}", "dim"))
        if run.status in ("failed", "cancelled") or run.waits_for == "code":
            complain(f"run {run.id}: {run.reason}", run.status)
            status = FAILED
        if isinstance(run.output, Report) and run.output.success is False:
            status = FAILED
    if not (runs or as_json):
        say("No run is unfinished.")
    return status
