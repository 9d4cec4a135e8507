"""`ampere gamebrain play` and `ampere gamebrain ab`."""

import asyncio
import json
from contextlib import AsyncExitStack
from dataclasses import asdict, fields
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from typer import Exit, Option

from ampere import Lesson, Runtime, UsageError
from ampere.cli import DEFAULT_DB, Db, complain, existing, say
from ampere_gamebrain.brain import GameBrain
from ampere_gamebrain.contract import side_of
from ampere_gamebrain.freeciv import (
    ENGINE,
    FACTION,
    Result,
    Save,
    Setup,
    Tally,
    estimate,
    find_server,
    play_game,
)
from ampere_gamebrain.knowledge.facts import ARCHIVIST
from ampere_gamebrain.knowledge.library import Library
from ampere_gamebrain.reporting import ConfigFile, default_config

Seed = Annotated[int, Option(min=1, max=10**6, help="Fixes the map and all chance.")]
Turns = Annotated[int, Option(min=1, max=5000, help="How many to play.")]
SaveFile = Annotated[Path | None, Option(help="Start from this saved game.")]
DeadlineMs = Annotated[int, Option(min=0, help="For each decision; 0 is none.")]
Timeout = Annotated[float, Option(min=0.1, help="Stop a game that stalls for so many seconds.")]

_INTERRUPTED = 130
_SIDE = side_of(ENGINE, FACTION)
_ARMS: dict[str, dict[str, Any]] = {
    "native": {"kind": "scripted", "surface_default": False, "surfaces": {}},
    "scripted": {"kind": "scripted"},
    "learned": {"kind": "scripted", "follow_tactics": True},
}


async def play(
    seed: Seed = 1,
    turns: Turns = 100,
    model: Annotated[str | None, Option(help="Decide with this model.")] = None,
    config: ConfigFile = None,
    url: Annotated[str | None, Option(help="Use the brain that is running there.")] = None,
    port: Annotated[int, Option(min=0, max=65535, help="For the brain and its dashboard.")] = 0,
    save: SaveFile = None,
    save_to: Annotated[Path | None, Option(help="Save the game as its last turn begins.")] = None,
    deadline_ms: DeadlineMs = 0,
    timeout: Timeout = 300,
    db: Db = DEFAULT_DB,
) -> int:
    """Play Freeciv, with the brain deciding research, government and production."""
    find_server()
    if url and (model or config or port):
        raise UsageError("a brain at --url has its own --model, --config (NA_CONFIG) and --port")
    if save_to and (save_to.is_dir() or not save_to.parent.is_dir()):
        raise UsageError(f"cannot save to {save_to}: name a file in a folder that exists")
    setup = Setup(seed, turns, Save.at(save) if save else None, save_to, deadline_ms, timeout)
    async with AsyncExitStack() as stack:
        brain = None
        if not url:
            brain = GameBrain(db, config=default_config(config), model=model)
            await stack.enter_async_context(brain)
            url = await stack.enter_async_context(brain.serve(port=port))
            say("Dashboard: ", (f"{url}dashboard", "bold"))
        result = await _play_with_progress(url, setup)
        say(f"Scores after turn {result.last_turn}:")
        for name, score in result.scores.items():
            say(f"{score:6}  ", (f"{name} (our seat)", "bold") if name == result.player else name)
        say(_counts(asdict(result.tally)))
        if brain:
            await brain.learn()
    return 0


async def ab(
    arm: Annotated[
        list[str] | None,
        Option(help="native, scripted, learned or a model; by default the first two."),
    ] = None,
    learned_in: Annotated[
        str | None, Option(help="The log of the games that the arm `learned` has studied.")
    ] = None,
    seeds: Annotated[int, Option(min=1, max=1000, help="Games for each arm.")] = 10,
    seed: Annotated[int, Option(min=1, max=10**6, help="The first seed.")] = 1,
    turns: Turns = 100,
    save: SaveFile = None,
    deadline_ms: DeadlineMs = 0,
    timeout: Timeout = 300,
    as_json: Annotated[bool, Option("--json", help="Print JSON, and nothing else.")] = False,
) -> int:
    """Compare brains on the same Freeciv games, each against the first."""
    find_server()
    start = Save.at(save) if save else None
    if start and not as_json:
        say(f"Every game starts from {save}, sha256 {start.sha256}")
    if ("learned" in (arm or ())) != bool(learned_in):
        raise UsageError("--arm learned and --learned-in LOG go together")
    lessons = await _lessons_in(learned_in) if learned_in else []
    arms: list[tuple[str, list[Result]]] = [(name, []) for name in arm or [*_ARMS][:2]]
    for each in range(seed, seed + seeds):
        for name, results in arms:
            setup = Setup(each, turns, start, deadline_ms=deadline_ms, patience=timeout)
            results.append(await _play_arm(name, setup, lessons * (name == "learned")))
            if not as_json:
                say((f"seed {each}, {name}: {results[-1].score}", "dim"))
    summaries = [_summarize(name, results, arms[0][1]) for name, results in arms]
    if as_json:
        say(json.dumps({"turns": turns, "sha256": start and start.sha256, "arms": summaries}))
        return 0
    for summary in summaries:
        say("\n", (summary["arm"], "bold"), f"\n  score {_with_interval(**summary['score'])}")
        if difference := summary["difference"]:
            say(f"  against {arms[0][0]} {_with_interval(**difference, sign='+')}")
        say(f"  {_counts(summary['tally'])}")
    if seeds == 1:
        say("\nOne game gives no interval; play more with --seeds.")
    return 0


async def _lessons_in(db: str) -> list[Lesson]:
    async with Runtime(existing(db)) as runtime:
        facts = (await Library(runtime).read(_SIDE)).values()
    if not facts:
        raise UsageError("that log has learned nothing of Freeciv; first `play` on it")
    return [fact.as_lesson(datetime.now(UTC), None) for fact in facts]


async def _play_arm(name: str, setup: Setup, lessons: list[Lesson]) -> Result:
    """With a log of its own, so that no game learns from another."""
    with TemporaryDirectory(prefix="ampere-ab-") as folder:
        brain = GameBrain(Path(folder, "ampere.db"), **_ARMS.get(name, {"model": name}))
        async with brain, brain.serve(port=0) as url:
            for lesson in lessons:
                await brain.runtime.memory.add(ARCHIVIST, lesson, key=_SIDE)
            return await _play_with_progress(url, setup)


async def _play_with_progress(url: str, setup: Setup) -> Result:
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as progress:
        bar = progress.add_task(f"Seed {setup.seed}", total=setup.turns)
        try:
            return await play_game(url, setup, lambda: progress.advance(bar))
        except asyncio.CancelledError:  # unlike a run, a game cannot be resumed
            complain("the game is abandoned", "stopped")
            raise Exit(_INTERRUPTED) from None


def _summarize(name: str, results: list[Result], baseline: list[Result]) -> dict[str, Any]:
    gains = [ours.score - theirs.score for ours, theirs in zip(results, baseline, strict=True)]
    counts = [field.name for field in fields(Tally)]
    return {
        "arm": name,
        "score": asdict(estimate([result.score for result in results])),
        "difference": None if results is baseline else asdict(estimate(gains)),
        "tally": {count: sum(getattr(it.tally, count) for it in results) for count in counts},
        "games": [asdict(result) | {"score": result.score} for result in results],
    }


def _with_interval(mean: float, interval: tuple[float, float] | None, sign: str = "") -> str:
    if not interval:
        return f"{mean:{sign}.1f}"
    return f"{mean:{sign}.1f} (95% interval {interval[0]:{sign}.1f} to {interval[1]:{sign}.1f})"


def _counts(tally: dict[str, int]) -> str:
    return ", ".join(f"{name} {count}" for name, count in tally.items())
