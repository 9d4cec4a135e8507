"""What each contender's team does, and how it is timed."""

import asyncio
import json
import statistics
import tempfile
import time
from collections.abc import Awaitable, Callable
from contextlib import chdir
from itertools import pairwise
from pathlib import Path

ROLES = 6
GOALS = 200
PARTS = (100, 200, 500, 1000)
WORK = "x" * 500
WORK_SECONDS = 0.01  # of each role in a chain; a part of a fan-out takes no time

# Each is given a new folder. The first gives the moments at which each role began and ended work.
Chain = Callable[[Path], Awaitable[list[tuple[float, float]]]]
FanOut = Callable[[Path, int], Awaitable[float]]


def now() -> float:
    return 1000 * time.perf_counter()


def measure(fan_out: FanOut, chains: dict[str, Chain]) -> None:
    def in_a_new_folder(work: Callable[..., Awaitable], *arguments: int):
        # An arc gives each member the working folder's AGENTS.md, which the peer has no match for.
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            return asyncio.run(work(Path(folder), *arguments))

    in_a_new_folder(fan_out, 20)  # to warm up
    figures = {}
    for name, chain in chains.items():
        turns = enumerate(pairwise(in_a_new_folder(chain)), 1)
        gaps = [began - ended for number, ((_, ended), (began, _)) in turns if number % ROLES]
        assert len(gaps) == GOALS * (ROLES - 1)
        figures[f"{name}, median"] = statistics.median(gaps)
        figures[f"{name}, p95"] = statistics.quantiles(gaps, n=20)[-1]
    figures |= {f"fan-out of {parts}": in_a_new_folder(fan_out, parts) for parts in PARTS}
    print(json.dumps(figures))
