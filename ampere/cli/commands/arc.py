"""`ampere arc`: list, run and grade teams."""

from pathlib import Path
from typing import Annotated

import typer

from ampere.arcs.arc import Arc
from ampere.arcs.definition.files import arc_names
from ampere.arcs.probes.probe import Grade, Probe, check_runnable
from ampere.arcs.team.assembly import GRANTABLE
from ampere.bus.bus import checked_id
from ampere.bus.storage.location import Location
from ampere.cli.app_loader import App
from ampere.cli.follow import follow_runs
from ampere.cli.output import render
from ampere.cli.output.terminal import complain, say, say_json, show_table
from ampere.cli.session import DEFAULT_DB, FAILED, ConfigFile, Db, Json, ModelName, default_config
from ampere.errors import UsageError
from ampere.plugins.permissions.gate import gate
from ampere.runtime.results import Run
from ampere.runtime.runtime import Runtime, engine_of


async def listing(as_json: Json = False) -> None:
    """List the built-in arcs, as this project's overlay has them."""
    rows = []
    for arc in map(Arc.load, arc_names(Path())):
        roles = [step.role.role for step in arc.spec.steps]
        if as_json:
            about = {"name": arc.name, "description": arc.description}
            say_json(about | {"orchestration": arc.orchestration, "roles": roles})
        joiner = " → " if arc.orchestration == "sequential" else ", "
        rows.append((arc.name, joiner.join(roles), arc.description))
    if not as_json:
        show_table(("arc", "roles", "what it does"), rows, "")


async def run(
    source: Annotated[
        str, typer.Argument(metavar="NAME|FILE", help="A built-in arc, or a YAML or Python file.")
    ],
    goal: Annotated[str, typer.Option(help="What the team is to do.")],
    allow: Annotated[
        list[str] | None, typer.Option(help="Grant it files, terminal or board, from now on.")
    ] = None,
    event_id: Annotated[
        str | None, typer.Option("--id", help="Repeating an id attaches to the same run.")
    ] = None,
    db: Db = DEFAULT_DB,
    model: ModelName = None,
    config: ConfigFile = None,
    as_json: Json = False,
) -> int:
    """Set a team to work on a goal. Exits with 1 if it fails, or a check does."""
    if not source.endswith(".py"):
        Arc.load(source)  # for its error, rather than that of a missing module
    app = App(source)
    if len(app.arcs) != 1:
        raise UsageError(f"{source} must define one Arc, and has {len(app.arcs)}")
    (arc,) = app.arcs
    event, event_id = arc.goal(goal), checked_id(event_id)
    allowed = " ".join(allow or ()).replace(",", " ").split()
    log = Location(db).path
    if {"files", "terminal"} & {*allowed} and log and log.is_relative_to(arc.spec.workspace):
        raise UsageError(
            f"the team could rewrite its own log in {arc.spec.workspace}; move it with --db"
        )
    async with app.runtime(db, model, config, grants=arc.grants(*allowed)) as runtime:
        if (lacking := _not_granted(arc, runtime)) and not as_json:
            complain(f"the team could use more, with --allow {','.join(lacking)}", "note")
        if not engine_of(runtime).consumer(arc.name).serving:
            complain(
                f"another process has {arc.name}, and will use its own model and folder", "note"
            )

        async def start() -> list[Run]:
            return [await runtime.run(event, arc.name, id=event_id)]

        return await follow_runs(runtime, start(), db, as_json=as_json, as_team=True)


def _not_granted(arc: Arc, runtime: Runtime) -> list[str]:
    held = engine_of(runtime).services.grants
    return [
        plugin
        for plugin in GRANTABLE
        for needs in [arc.grants(plugin).items()]
        if any(gate(plugin, needed, held.of(agent, plugin)) for agent, needed in needs)
    ]


async def evaluate(
    suite: Annotated[Path, typer.Argument(help="A YAML file of probes.")],
    live: Annotated[bool, typer.Option("--live", help="Call the model.")] = False,
    record: Annotated[
        bool, typer.Option("--record", help="Call it, and keep its replies.")
    ] = False,
    model: ModelName = None,
    config: ConfigFile = None,
    as_json: Json = False,
) -> int:
    """Grade a suite of probes, by default on recorded replies. Exits with 1 unless all pass."""
    probes, is_live = Probe.load(suite), live or record
    model, config = (model, config or default_config()) if is_live else (None, None)
    if is_live and not (model or config):
        raise UsageError("a live run needs --model")
    for probe in probes:
        check_runnable(probe, is_live=is_live, record=record)
    passed = 0
    for probe in probes:
        grade = await probe.run(model, config=config, record=record)
        passed += grade.passed
        _show_grade(grade, as_json=as_json)
    if not as_json:
        say(
            f"{passed} of {render.count(len(probes), 'probe')} passed ({passed / len(probes):.0%})."
        )
    return FAILED * (passed < len(probes))


def _show_grade(grade: Grade, *, as_json: bool) -> None:
    if as_json:
        say_json({name: getattr(grade, name) for name in ("probe", "passed", "scores", "reason")})
        return
    scores = (f"{name} {score:.2g}" for name, score in grade.scores.items())
    how = render.status("passed" if grade else "failed")
    say(how, " ", (grade.probe, "bold"), render.aside(*scores, grade.reason or ""))
