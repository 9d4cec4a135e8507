"""What a log costs over time: erasure, retention, a backlog and a check. Arguments choose some."""

import asyncio
import os
import random
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from ampere import Agent, Event, Plan, Runtime
from ampere.config import Config, Retention
from ampere.runtime.runtime import engine_of
from ampere.testing import ScriptedModel, ToolCall
from benchmarks.contenders.ampere_default import Asked, Looker
from benchmarks.workload import Workload
from tests.support.postgres import Cluster
from tests.support.shop import ampere

TURNS = 5  # of each key
FORGOTTEN = 7
KEPT_SECONDS, LOAD_SECONDS, RUNS_A_SECOND = 20, 120, 40


class Wrote(Event):
    user: str
    text: str


class Chat(Agent[Wrote, str]):
    def key(self, trigger):
        return trigger.user


def letter(user: str) -> Wrote:
    return Wrote(user=user, text=" ".join(f"word{random.randrange(5000)}" for _ in range(20)))


async def timed(work) -> float:
    began = time.perf_counter()
    await work
    return 1000 * (time.perf_counter() - began)


async def forgetting(runtime: Runtime, key: str) -> tuple[float, float, float]:
    """Milliseconds for it, for the slowest publication meanwhile, and for the next run."""
    task, waits = asyncio.create_task(timed(runtime.forget(key))), []
    while not task.done():
        waits.append(await timed(runtime.publish(Asked(text="meanwhile"))))
        await asyncio.sleep(0.002)
    return await task, max(waits), await timed(runtime.run(letter("next")))


async def erasure_in(store: str, db: str | Path) -> None:
    async with Runtime(db, agents=[Chat()], model=ScriptedModel(["ok"])) as runtime:
        keys = 0
        for runs in (500, 5000, 20_000) if store == "SQLite" else (500, 5000):
            while keys * TURNS < runs:
                users = [f"user{keys + number}" for number in range(50)] * TURNS
                await asyncio.gather(*(runtime.run(letter(user)) for user in users))
                keys += 50
            await engine_of(runtime).projector.catch_up_all()
            usual = median([await timed(runtime.run(letter(f"{runs} {n}"))) for n in range(9)])
            found = [await forgetting(runtime, f"user{keys - 1 - n}") for n in range(FORGOTTEN)]
            cells = " | ".join(f"{median(column):.0f}" for column in zip(*found, strict=True))
            print(f"| {store}, {runs:,} runs | {cells} | {usual:.0f} |", flush=True)
    began = time.perf_counter()
    said = ampere("verify", "--db", db, cwd=".").stdout.splitlines()[0]
    print(f"verify: {said} {time.perf_counter() - began:.1f} s", file=sys.stderr)


async def erasure(folder: Path) -> None:
    print("| Milliseconds | forget | Slowest write meanwhile | Next run | Usual run |")
    await erasure_in("SQLite", folder / "log.db")
    with Cluster(durable=True) as cluster:
        await erasure_in("PostgreSQL", cluster.new_database())


def megabytes(folder: Path) -> float:
    return sum(file.stat().st_size for file in folder.iterdir() if file.is_file()) / 1e6


async def retention(folder: Path) -> None:
    for memory_mode in "off", "shared":
        print(f"With memory {memory_mode}:")
        (folder / memory_mode).mkdir()
        await steady_load(folder / memory_mode, memory_mode)


async def steady_load(folder: Path, memory_mode: str) -> None:
    """Runs of three tool steps at a steady rate, with a policy."""
    workload = Workload(LOAD_SECONDS * RUNS_A_SECOND, 3)
    agent = type("Looker", (Looker,), {"memory_mode": memory_mode})(workload)
    model = ScriptedModel([*(ToolCall("look_up", {"step": step}) for step in range(3)), "Done."])
    options = {"config": Config(retention=Retention(f"{KEPT_SECONDS}s")), "model": model}
    grants, sizes = {"Looker": ["native_action:look_up"]}, []
    async with Runtime(folder / "log.db", agents=[agent], grants=grants, **options) as runtime:
        began = time.perf_counter()
        for second in range(1, LOAD_SECONDS + 1):
            await asyncio.gather(*(runtime.run(Asked(text="hi")) for _ in range(RUNS_A_SECOND)))
            await asyncio.sleep(began + second - time.perf_counter())
            sizes.append(megabytes(folder))
            if second % KEPT_SECONDS == 0:
                print(f"{second} s, {second * RUNS_A_SECOND:,} runs: at most {max(sizes):.1f} MB")
                sizes.clear()
    workload.check_calls()


def resident_megabytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


class Stuck(Agent[Asked, str]):
    max_concurrent = 1

    async def plan(self, ctx, observation):
        return Plan(await asyncio.Future())


async def backlog(folder: Path) -> None:
    async with Runtime(folder / "log.db", agents=[Stuck()]) as runtime:
        await runtime.rebuild()
        before = resident_megabytes()
        for _ in range(100):
            texts = (random.randbytes(2500).hex() for _ in range(100))
            await asyncio.gather(*(runtime.publish(Asked(text=text)) for text in texts))
        print(f"10,000 queued events of 5 kB: {resident_megabytes() - before:.0f} MB more")


if __name__ == "__main__":
    for part in backlog, erasure, retention:
        if part.__name__ in sys.argv or not sys.argv[1:]:
            with tempfile.TemporaryDirectory(prefix="ampere-benchmark-") as name:
                asyncio.run(part(Path(name)))
