"""The commands that read what a brain has recorded."""

import json
import shutil
import subprocess
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ampere import Runtime, UsageError
from ampere.cli import DEFAULT_DB, Db, complain, existing, say
from ampere_gamebrain.contract import side_of
from ampere_gamebrain.knowledge.library import Library, for_engine
from ampere_gamebrain.records import lines
from ampere_gamebrain.records.coverage import lines_of, summarise
from ampere_gamebrain.records.decisions import GameDecisions, as_line, decisions, of_game, scan
from ampere_gamebrain.records.exporting import as_run
from ampere_gamebrain.replay import from_files, from_log
from ampere_gamebrain.replay import replay as replay_views
from ampere_gamebrain.settings import load

FAILED = 1

ConfigFile = Annotated[Path | None, Option(envvar="NA_CONFIG", help="By default any na.toml.")]
Log = Annotated[
    Path | None,
    Argument(exists=True, dir_okay=False, help="A JSONL log to read, in place of --db."),
]
Game = Annotated[str | None, Option(help="Only this game id.")]
Store = Annotated[Path | None, Option(file_okay=False, help="The folder of world views.")]


def default_config(given: Path | None) -> Path | None:
    return given or next(Path().glob("na.toml"), None)


def _open(db: str) -> Runtime:
    return Runtime(existing(db), projections=[GameDecisions()])


async def lines_in(log: Path | None, db: str, game: str | None) -> list[lines.Line]:
    if log:
        return [line for line in lines.read(log) if game in (None, line.game_id)]
    async with _open(db) as runtime:
        return await lines_of(runtime, game)


async def facts(
    engine: str = "thinker",
    faction: Annotated[str, Option(help="Add what this faction has learned.")] = "",
    db: Db = DEFAULT_DB,
) -> None:
    """List what is known of an engine's game, with where each fact came from."""
    async with _open(db) as runtime:
        library = Library(runtime)
        known = await library.read() | await library.read(side_of(engine, faction))
    for fact in (found := for_engine(list(known.values()), engine)):
        turns = f"{fact.held.from_turn or ''}..{fact.held.until_turn or ''}"
        held = f", turns {turns}" * (turns != "..")
        say(str(fact), (f" learned {fact.learned:%Y-%m-%d}{held}", "dim"))
    if not found:
        say(f"Nothing is known of {engine}.")


async def coverage(
    log: Log = None,
    max_degrade_rate: Annotated[float, Option(min=0, max=1, help="Fail above it.")] = 1,
    game: Game = None,
    db: Db = DEFAULT_DB,
) -> int:
    """Say who decided, and fail if a brain chose what was not offered."""
    report = summarise(await lines_in(log, db, game))
    say(json.dumps(report, indent=2))
    faults = {
        "there are no decisions": not report["decisions"],
        "a brain chose actions that were not offered": report["adherence_violations"],
        f"the degrade rate is above {max_degrade_rate:g}": report["degrade_rate"]
        > max_degrade_rate,
    }
    for fault in filter(faults.get, faults):
        complain(fault)
    return FAILED if any(faults.values()) else 0


async def records(store: Store = None, game: Game = None, db: Db = DEFAULT_DB) -> None:
    """Print the JSONL records from the log, and write their views to --store."""
    row = None
    async with _open(db) as runtime:
        async for row in scan(runtime, decisions.select().where(of_game(game))):
            lines.write([row], None, store)
            print(json.dumps(as_line(row)))
    if row is None:
        raise UsageError("there are no decisions" + f" in {game}" * bool(game))


async def replay(
    log: Log = None,
    store: Store = None,
    exact: Annotated[bool, Option("--exact", help="Fail if any choice differs.")] = False,
    game: Game = None,
    config: ConfigFile = None,
    db: Db = DEFAULT_DB,
) -> int:
    """Decide the recorded views again, with the scripted brain."""
    settings = load(default_config(config), kind="scripted")
    if log:
        if (store := store or settings.world_view_store) is None or not store.is_dir():
            raise UsageError("a JSONL log needs --store, an existing folder of its world views")
        recorded = from_files(await lines_in(log, db, game), store)
        report = await replay_views(recorded, settings)
    elif store:
        raise UsageError("--store goes with a JSONL log; --db holds its own views")
    else:
        async with _open(db) as runtime:
            report = await replay_views(from_log(runtime, game), settings)
    say(json.dumps(report, indent=2))
    return 0 if report["consistent"] and not (exact and report["diverged"]) else FAILED


async def export_run(
    agent: Annotated[str, Option(help="Who signs it.")],
    log: Log = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Write the file, and sign nothing.")] = False,
    game: Game = None,
    db: Db = DEFAULT_DB,
) -> int:
    """Write one game as a shuttle run, and have shuttle sign it."""
    rows = list(as_run(await lines_in(log, db, game), agent, datetime.now(UTC)))
    path = (
        (log or Path("ampere" if "://" in db else db).expanduser())
        .with_suffix(".shuttle.jsonl")
        .absolute()
    )
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    say(f"Wrote {len(rows)} rows to {path}")
    if dry_run:
        return 0
    if not (shuttle := shutil.which("shuttle")):
        raise UsageError("the run is not signed, since shuttle is not on PATH")
    return FAILED if subprocess.call([shuttle, "import-run", path, "--agent", agent]) else 0
