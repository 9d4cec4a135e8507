"""On PostgreSQL: beside the peers, scaling, latency and the log's ceiling.

The argument is the peers' Python.
"""

import asyncio
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial

from ampere import Runtime
from ampere.events import RunEnded
from benchmarks.fleet_app import AT_ONCE, Pinged, Pondered, Pong
from tests.support.postgres import Cluster
from tests.support.shop import ROOT, start

ROUNDS = 3
PINGS = 300
SECONDS = 5

say = partial(print, flush=True)


def spread(found: list[float]) -> str:
    return f"{statistics.median(found):,.1f} ({min(found):,.1f} to {max(found):,.1f})"


def steps_a_second(cluster: Cluster | None, python: str, contender: str) -> float:
    urls = f"{cluster.new_database()} {cluster.new_database()}" if cluster else ""
    command = [python, "-m", f"benchmarks.contenders.{contender}", "100", "10"]
    printed = subprocess.check_output(command, env=os.environ | {"DATABASES": urls})
    return 1000 / json.loads(printed)["seconds"]


@contextmanager
def workers(url: str, count: int) -> Iterator[None]:
    hired = [start("worker", "benchmarks.fleet_app", "--db", url, cwd=ROOT) for _ in range(count)]
    try:
        assert all(worker.stdout.readline() for worker in hired)
        yield
    finally:
        for worker in hired:
            worker.terminate()
            worker.communicate()


async def runs_a_second(url: str, count: int) -> float:
    """Each worker gets the same amount of work, whatever their number."""
    runs = 10 * AT_ONCE * count
    with workers(url, count):
        async with Runtime(url) as front:
            with front.subscribe(RunEnded) as ended:
                began = time.perf_counter()
                await asyncio.gather(*(front.publish(Pondered()) for _ in range(runs)))
                for _ in range(runs):
                    assert (await anext(ended)).type == "ampere.RunCompleted"
                return runs / (time.perf_counter() - began)


async def publish_to_start(url: str) -> list[float]:
    with workers(url, 4):
        async with Runtime(url, agents=[Pong()], execute=False) as front:
            found = []
            for _ in range(PINGS):
                found.append(float((await front.run(Pinged(sent=time.time()))).output))
                await asyncio.sleep(0.02)
            return found


def appended(url: str, at_once: int) -> int:
    async def publisher(runtime: Runtime, end: float) -> int:
        count = 0
        while time.perf_counter() < end:
            count += bool(await runtime.publish(Pinged(sent=0)))
        return count

    async def main() -> int:
        async with Runtime(url) as runtime:
            end = time.perf_counter() + SECONDS
            return sum(await asyncio.gather(*(publisher(runtime, end) for _ in range(at_once))))

    return asyncio.run(main())


def events_a_second(url: str, processes: int, at_once: int) -> float:
    with ProcessPoolExecutor(processes) as pool:
        return sum(pool.map(appended, [url] * processes, [at_once] * processes)) / SECONDS


def main() -> None:
    with Cluster(durable=True) as cluster:
        contenders = {
            "Ampere": (cluster, sys.executable, "ampere_default"),
            "DBOS": (cluster, sys.argv[1], "dbos_steps"),
            "LangGraph": (cluster, sys.argv[1], "langgraph_default"),
            "LangGraph with DeltaChannel": (cluster, sys.argv[1], "langgraph_delta"),
            "Ampere on SQLite, with no queue": (None, sys.executable, "ampere_default"),
        }
        rounds = [{n: steps_a_second(*how) for n, how in contenders.items()} for _ in range(ROUNDS)]
        for name in contenders:
            say(f"Tool steps a second, {name}:", spread([each[name] for each in rounds]))
        for count in (1, 4):
            urls = [cluster.new_database() for _ in range(ROUNDS)]
            rates = [60 * asyncio.run(runs_a_second(url, count)) for url in urls]
            say(f"Runs a minute, {count} workers:", spread(rates))
        delays = statistics.quantiles(asyncio.run(publish_to_start(cluster.new_database())), n=20)
        say(f"Publish to start, ms: median {delays[9]:.1f}, p95 {delays[18]:.1f}")
        for processes, at_once in (1, 1), (4, 1), (1, 500), (4, 500):
            rate = events_a_second(cluster.new_database(), processes, at_once)
            say(f"Events a second, {processes} processes of {at_once} publishers: {rate:,.0f}")


if __name__ == "__main__":
    main()
