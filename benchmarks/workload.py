"""The work that every contender does, and the harness that times and checks it.

A tool step is one scripted model reply that asks for one tool, plus that tool's result. A run
starts from `PROMPT`, takes `steps` tool steps, numbered from 0, and ends with one more reply,
`FINAL_ANSWER`. All the runs of a workload are in flight at once.

Only the standard library is imported here, so the peers can live in an environment of their own.
"""

import argparse
import asyncio
import base64
import gc
import json
import os
import random
import sqlite3
import tempfile
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager
from pathlib import Path

PROMPT = "Look up every step, then say that you are done."
FINAL_ANSWER = "Done."
RESULT_BYTES = 500

_SYNCHRONOUS_FULL = 2


class Workload:
    """`runs` runs of `steps` tool steps each, with a record of the tool calls made."""

    def __init__(self, runs: int, steps: int) -> None:
        self.runs = runs
        self.steps = steps
        # Made ahead of the clock, and random so that no store gains by compressing or sharing them.
        source = random.Random(0)
        self._results = [
            base64.b64encode(source.randbytes(RESULT_BYTES)).decode()[:RESULT_BYTES]
            for _ in range(runs * steps)
        ]
        self._steps_called: list[int] = []

    def tool_result(self, step: int) -> str:
        """Count one tool call and return text that no other call gets. Safe from any thread."""
        self._steps_called.append(step)
        return self._results.pop() if self._results else ""  # `check` reports a surplus call.

    def check_calls(self) -> None:
        """Exit with an error unless each step was called once a run."""
        if Counter(self._steps_called) != dict.fromkeys(range(self.steps), self.runs):
            raise SystemExit(
                f"Expected {self.runs} tool calls for each of {self.steps} steps, but saw "
                f"{len(self._steps_called)} calls over {len(set(self._steps_called))} steps."
            )

    def check(self, answers: Sequence[object]) -> None:
        """Likewise, and unless every run finished."""
        self.check_calls()
        if list(answers) != [FINAL_ANSWER] * self.runs:
            raise SystemExit(
                f"Expected {self.runs} runs to answer {FINAL_ANSWER!r}, but "
                f"{answers.count(FINAL_ANSWER)} of {len(answers)} did."
            )


RunAll = Callable[[], Awaitable[Sequence[object]]]
"""Does all the runs and returns the final answer of each. This is the only part that is timed."""

Contender = Callable[[Path, Workload], AbstractAsyncContextManager[RunAll]]
"""Opens a store in the folder on entry and closes it on exit. Entered twice in one process."""


def next_database() -> str | None:
    """If the trial is on PostgreSQL, the URL of an empty database."""
    url, _, os.environ["DATABASES"] = os.environ.get("DATABASES", "").partition(" ")
    return url or None


def require_full_sync(connection: sqlite3.Connection) -> None:
    """Exit with an error unless commits on this connection survive a power cut."""
    level = connection.execute("PRAGMA synchronous").fetchone()[0]
    if level < _SYNCHRONOUS_FULL:
        raise SystemExit(f"PRAGMA synchronous is {level}, below FULL ({_SYNCHRONOUS_FULL}).")


async def in_threads(run_one: Callable[[int], object], runs: int) -> list[object]:
    """Call a blocking `run_one(run)` for every run at once, each on a thread of its own."""
    loop = asyncio.get_running_loop()
    with ThreadPoolExecutor(max_workers=runs) as threads:
        return await asyncio.gather(
            *(loop.run_in_executor(threads, run_one, run) for run in range(runs))
        )


def measure(contender: Contender) -> None:
    """Run the workload given on the command line and print `{"seconds": ..., "bytes": ...}`."""
    parser = argparse.ArgumentParser(description="Time one contender on one workload.")
    parser.add_argument("runs", type=int, help="how many runs are in flight at once")
    parser.add_argument("steps", type=int, help="how many tool steps each run takes")
    arguments = parser.parse_args()
    if min(arguments.runs, arguments.steps) < 1:
        parser.error("runs and steps must be at least 1")

    async def warm_up_then_time() -> dict[str, float]:
        # Pays for lazy imports and caches, on the same one-run or many-run path as the real thing.
        await _trial(contender, Workload(min(arguments.runs, 3), steps=3))
        return await _trial(contender, Workload(arguments.runs, arguments.steps))

    print(json.dumps(asyncio.run(warm_up_then_time())))


async def _trial(contender: Contender, workload: Workload) -> dict[str, float]:
    with tempfile.TemporaryDirectory(prefix="ampere-benchmark-") as name:
        folder = Path(name)
        async with contender(folder, workload) as run_all:
            gc.collect()  # Start-up's garbage is not the runs' to pay for.
            started, busy = time.perf_counter(), time.thread_time()
            answers = await run_all()
            seconds, busy = time.perf_counter() - started, time.thread_time() - busy
        workload.check(answers)
        # SQLite folds its log into the database when the last connection closes.
        if any(log.stat().st_size for log in folder.rglob("*-wal")):
            raise SystemExit("A SQLite connection is still open, so the size would be overstated.")
        stored = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    return {"seconds": seconds, "bytes": stored, "loop_seconds": busy}
