"""One game as a run in the format of `shuttle`, a separate program that signs runs."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from ampere import UsageError
from ampere_gamebrain.records.decisions import Row
from ampere_gamebrain.records.lines import Line

_DEFINITION = "na-game"
_ENDS = {"decide": "playing", "finish": "finished"}


def as_run(lines: Sequence[Line], agent: str, now: datetime) -> Iterator[Row]:
    games = sorted({line.game_id for line in lines})
    if len(games) != 1:
        several = f"there are {len(games)} games here; choose one with --game: {', '.join(games)}"
        raise UsageError(several if games else "there are no decisions to export")
    run = {"run": f"na-{games[0]}", "definition": _DEFINITION, "agent": agent}
    yield {
        "type": "define",
        "name": _DEFINITION,
        "initial": "playing",
        "terminal": ["finished"],
        "transitions": [{"step": s, "from": "playing", "to": to} for s, to in _ENDS.items()],
        "at": _stamp(now),
    }
    yield {"type": "start", **run, "state": "playing", "at": _stamp(now)}
    steps = ["decide"] * len({line.turn for line in lines}) + ["finish"]
    for seconds, step in enumerate(steps, 1):
        at = now + timedelta(seconds=seconds)
        move = {"step": step, "from": "playing", "to": _ENDS[step]}
        yield {"type": "transition", **run, "window": f"{at:%Y-%m}", **move, "at": _stamp(at)}


def _stamp(moment: datetime) -> str:
    return f"{moment:%Y-%m-%dT%H:%M:%SZ}"
