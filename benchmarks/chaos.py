"""Four workers and 2,000 runs, under random kills, a freeze and a crash of PostgreSQL.

It exits with 1 unless every promise has held. The argument, if any, is a seed.
"""

import asyncio
import random
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

import psycopg

from ampere import Runtime
from ampere.events import RunEnded, RunStarted
from ampere.runtime.runtime import engine_of
from benchmarks.fleet_app import Ordered
from tests.support.postgres import Cluster
from tests.support.shop import ampere, start

RUNS = 2000
WORKERS = 4
PUBLISHING_SECONDS = 100
FROZEN_SECONDS = 35  # past the default takeover time
CUSTOMERS = 100
# The last two have salts, which each build draws anew.
NOT_COMPARED = {
    "ampere_cursors",
    "ampere_generation",
    "ampere_knowledge_spaces",
    "ampere_knowledge_text",
}


class Crew:
    def __init__(self, url: str, folder: Path) -> None:
        self._url, self._folder = url, folder
        self._errors = (folder / "errors.txt").open("a")
        self.workers = [self.hire() for _ in range(WORKERS)]
        self.kills = 0

    def hire(self) -> subprocess.Popen:
        options = "--agent", "Cashier", "--db", self._url
        streams = {"stdout": subprocess.DEVNULL, "stderr": self._errors}
        return start("worker", "benchmarks.fleet_app", *options, cwd=self._folder, **streams)

    async def kill_at_random(self, chance: random.Random) -> None:
        """The first is spared, to be frozen. One that starts while the server is down exits."""
        while True:
            await asyncio.sleep(chance.uniform(1, 5))
            number = chance.randrange(1, WORKERS)
            self.workers[number].kill()
            self.kills += self.workers[number].wait() == -signal.SIGKILL
            self.workers[number] = self.hire()

    async def freeze(self) -> None:
        await asyncio.sleep(PUBLISHING_SECONDS * 0.15)
        self.workers[0].send_signal(signal.SIGSTOP)
        await asyncio.sleep(FROZEN_SECONDS)
        self.workers[0].send_signal(signal.SIGCONT)

    def dismiss(self) -> None:
        for worker in self.workers:
            worker.kill()
            worker.wait()
        self._errors.close()


async def crash(cluster: Cluster) -> None:
    await asyncio.sleep(PUBLISHING_SECONDS * 0.7)
    await asyncio.to_thread(cluster.stop)
    await asyncio.sleep(2)
    await asyncio.to_thread(cluster.start)


async def publish(front: Runtime) -> None:
    """In bursts, so that a kill finds work in hand. Every other order has a key."""
    for first in range(0, RUNS, 20):
        for number in range(first, first + 20):
            customer = f"c{number % (2 * CUSTOMERS)}" if number % 2 else None
            await front.publish(Ordered(number=number, customer=customer), id=f"order {number}")
        await asyncio.sleep(PUBLISHING_SECONDS * 20 / RUNS)


async def settle(front: Runtime) -> None:
    async with asyncio.timeout(300):
        while True:
            runs = await front.runs(limit=None)
            unknown = {run.key for run in runs if run.waits_for == "person"}
            stuck = [
                r
                for r in runs
                if r.status == "running" or (r.waits_for == "turn" and r.key not in unknown)
            ]
            if len(runs) == RUNS and not stuck:
                return
            await asyncio.sleep(2)


def effects_in(folder: Path) -> list[tuple[str, int, int]]:
    lines = map(str.split, (folder / "effects.txt").read_text().splitlines())
    return [(name, int(number), int(pid)) for name, number, pid in lines]


async def answer_truthfully(front: Runtime, folder: Path) -> int:
    charged = {number for name, number, _ in effects_in(folder) if name == "charge"}
    for question in (questions := await front.inbox()):
        assert question.surface.title.startswith("Outcome unknown: charge")
        number = (await front.trace(question.run)).trigger.data["number"]
        await front.answer(question.id, *(("supply", "ok") if number in charged else ("retry",)))
    return len(questions)


def tables(url: str) -> dict[str, list[str]]:
    with psycopg.connect(url) as db:
        listing = "SELECT tablename FROM pg_tables WHERE schemaname = 'ampere_projections'"
        names = {name for (name,) in db.execute(listing)} - NOT_COMPARED
        rows = "SELECT t::text FROM ampere_projections.{} t"
        return {name: sorted(row for (row,) in db.execute(rows.format(name))) for name in names}


async def judge(front: Runtime, url: str, folder: Path) -> dict[str, bool]:
    runs, effects = await front.runs(limit=None), effects_in(folder)
    starts, ends = [
        Counter([r.run async for r in front.events(kind)]) for kind in (RunStarted, RunEnded)
    ]
    charges = [number for name, number, _ in effects if name == "charge"]
    by_customer = defaultdict(list)
    for number in (number for number in charges if number % 2):
        by_customer[number % (2 * CUSTOMERS)].append(number)
    await engine_of(front).projector.catch_up_all()
    live = tables(url)
    await front.rebuild()
    return {
        "every order has one run, which ended once": starts == ends == Counter(r.id for r in runs)
        and len(runs) == RUNS,
        "every run completed": {run.status for run in runs} == {"completed"},
        "every order was charged exactly once": sorted(charges) == list(range(RUNS)),
        "each customer was charged in order": all(c == sorted(c) for c in by_customer.values()),
        "no projection skipped an event": len(live["ampere_outcomes"]) == RUNS,
        "rebuilt projections equal the live ones": tables(url) == live,
        "the log verifies": ampere("verify", "--db", url, cwd=folder).returncode == 0,
    }


async def longest_takeover(front: Runtime) -> tuple[int, float]:
    """How many runs were cut off in mid-call, and the longest that one then lay still."""
    last, gaps = {}, []
    async for record in front.events():
        if record.stream.startswith("run:"):
            before, last[record.run] = last.get(record.run), record
            if record.type == "ampere.RunResumed" and before.call:
                gaps.append((record.time - before.time).total_seconds())
    return len(gaps), max(gaps)


async def main(cluster: Cluster, folder: Path, seed: int) -> bool:
    url, began = cluster.new_database(), time.perf_counter()
    async with Runtime(url) as front:
        crew = Crew(url, folder)
        try:
            while [r async for r in front.events("ampere.AgentAdvanced")] == []:
                await asyncio.sleep(0.2)
            killing = asyncio.create_task(crew.kill_at_random(random.Random(seed)))
            await asyncio.gather(publish(front), crew.freeze(), crash(cluster))
            assert killing.cancel(), killing.exception()
            await settle(front)
            unknown = await answer_truthfully(front, folder)
            await settle(front)
            survived = crew.workers[0].poll() is None
        finally:
            crew.dismiss()
        taken, longest = await longest_takeover(front)
        verdicts = await judge(front, url, folder)
    repeats = sum(name == "reserve" for name, _, _ in effects_in(folder)) - RUNS
    print(f"Seed {seed}, {time.perf_counter() - began:.0f} s, {crew.kills} kills.")
    print(f"{taken} runs were taken over, the slowest in {longest:.1f} s.")
    print(f"{unknown} outcomes were unknown, and {repeats} idempotent calls were repeated.")
    verdicts["the frozen worker outlived the server's crash"] = survived
    verdicts["every run was picked up within 30 s"] = longest < 30
    verdicts["no worker printed a traceback"] = "Traceback" not in (
        errors := (folder / "errors.txt").read_text()
    )
    for promise, held in verdicts.items():
        print("held  " if held else "BROKEN", promise)
    said = Counter(re.sub(r"run \w+", "run", line) for line in errors.splitlines())
    for line, times in said.most_common(40):
        print(f"Workers said, {times} times: {line}")
    return all(verdicts.values())


if __name__ == "__main__":
    with Cluster(durable=True) as server, tempfile.TemporaryDirectory() as scratch:
        sys.exit(not asyncio.run(main(server, Path(scratch), int([*sys.argv, 1][1]))))
