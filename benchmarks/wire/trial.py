"""One contender's process. Only the standard library is imported, as in `workload.py`."""

import asyncio
import gc
import json
import resource
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.workload import Workload

RUNS, STEPS = 20, 10
WORDS = [f"word{number} " for number in range(100)]
MODELS = {"openai": "gpt-4.1", "anthropic": "claude-sonnet-5-5"}
KEY = "unused"


@dataclass(frozen=True)
class Trial:
    provider: str
    url: str
    streamed: bool
    folder: Path
    workload: Workload

    @property
    def model(self) -> str:
        return MODELS[self.provider]


RunOne = Callable[[], Awaitable[tuple[object, str]]]
"""Does one run. Returns its answer, and all the text that was streamed."""


def measure(contender: Callable[[Trial], AbstractAsyncContextManager[RunOne]]) -> None:
    """Prints the CPU time of all the process's threads, with opening and closing the store."""
    provider, url, mode = sys.argv[1:4]
    sys.addaudithook(_only_loopback)

    async def cpu_seconds(runs: int) -> float:
        with tempfile.TemporaryDirectory(prefix="ampere-benchmark-") as folder:
            trial = Trial(provider, url, mode == "streamed", Path(folder), Workload(runs, STEPS))
            gc.collect()
            started = time.process_time()
            async with contender(trial) as run_one:
                results = [await run_one() for _ in range(runs)]
            seconds = time.process_time() - started
        text = "".join(WORDS)
        if results != [(text, text * (STEPS + 1) * trial.streamed)] * runs:
            raise SystemExit(f"A run gave something else: {results[0]!r:.300}")
        trial.workload.check_calls()
        return seconds

    async def main() -> float:
        await cpu_seconds(2)  # pays for lazy imports and caches
        return await cpu_seconds(RUNS)

    milliseconds = asyncio.run(main()) * 1000 / (RUNS * STEPS)
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(json.dumps({"milliseconds": milliseconds, "megabytes": megabytes}))


def _only_loopback(event: str, arguments: tuple[object, ...]) -> None:
    if event == "socket.getaddrinfo" and arguments[0] not in ("127.0.0.1", b"127.0.0.1"):
        raise OSError(f"the benchmark talks only to loopback, not to {arguments[0]}")
