"""Four workers under random kills, with pruning, erasure and a fail-over to a lagging replica.

It exits with 1 unless every promise has held. The argument, if any, is a seed.
"""

import asyncio
import itertools
import json
import random
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from ampere import Runtime
from ampere.projections.runs import UNFINISHED
from ampere.runtime.runtime import engine_of
from ampere.testing import replay
from benchmarks.chaos import Crew, answer_truthfully, effects_in, tables
from benchmarks.fleet_app import Cashier, Ordered
from tests.support.postgres import Cluster
from tests.support.shop import ampere

BURSTS, BURST = 25, 20
A_CUSTOMER = 40  # numbers in a row, of which every other is theirs


class Shop:
    def __init__(self, url: str, folder: Path, seed: int) -> None:
        self.url, self.folder, self.chance = url, folder, random.Random(seed)
        self.numbers: Iterator[int] = itertools.count()
        self.forgotten: list[str] = []
        self.pruned = 0

    async def burst(self, front: Runtime, size: int = BURST) -> None:
        numbers = itertools.islice(self.numbers, size)
        orders = (Ordered(number=n, customer=customer_of(n) if n % 2 else None) for n in numbers)
        await asyncio.gather(*(front.publish(it, id=f"order {it.number}") for it in orders))

    async def trade(self, front: Runtime, crew: Crew) -> None:
        """Every few bursts it prunes, and forgets a new customer whose order it had taken."""
        killing = asyncio.create_task(crew.kill_at_random(self.chance))
        for turn in range(BURSTS):
            await self.burst(front)
            if turn % 5 == 4:
                await front.publish(
                    Ordered(
                        number=-next(self.numbers),
                        customer=(name := f"passer-by {len(self.forgotten)}"),
                    )
                )
                while name not in {run.key for run in await front.runs()}:
                    await asyncio.sleep(0.05)
                await front.forget(name)
                self.forgotten.append(name)
                self.pruned += (
                    await front.prune(older_than="3s", archive=self.folder / "old")
                ).runs
            await asyncio.sleep(1)
        assert killing.cancel(), killing.exception()

    async def settle(self, front: Runtime) -> int:
        """Returns how many outcomes a person was asked about."""
        asked = 0
        async with asyncio.timeout(300):
            while True:
                await asyncio.sleep(3)
                if not any(run.status in UNFINISHED for run in await front.runs(limit=None)):
                    return asked
                asked += await answer_truthfully(front, self.folder)

    def verify(self, *options: str) -> dict:
        return json.loads(
            ampere("verify", "--json", "--db", self.url, *options, cwd=self.folder).stdout
        )


def customer_of(number: int) -> str:
    return f"c{number // A_CUSTOMER}"


async def main(cluster: Cluster, folder: Path, seed: int) -> bool:
    shop = Shop(url := cluster.new_database(), folder, seed)
    async with Runtime(url) as front:
        crew = Crew(url, folder)
        try:
            while [r async for r in front.events("ampere.AgentAdvanced")] == []:
                await asyncio.sleep(0.2)
            await shop.trade(front, crew)
            early = await asyncio.to_thread(shop.verify)
            await shop.settle(front)
            await shop.burst(front, 10 * BURST)
            await asyncio.to_thread(cluster.take_replica)
            await shop.burst(front)
            await shop.settle(front)
            late = await asyncio.to_thread(shop.verify)
        except BaseException:
            crew.dismiss()
            raise
    try:
        await asyncio.to_thread(cluster.fail_over)
        statuses = [await asyncio.to_thread(worker.wait, 60) for worker in crew.workers]
        crew.workers = [crew.hire() for _ in crew.workers]
        async with Runtime(url) as front:
            held = await shop.settle(front)
            await shop.trade(front, crew)
            await shop.settle(front)
            crew.dismiss()
            verdicts = await judge(front, shop)
    finally:
        crew.dismiss()
    print(f"Seed {seed}, {crew.kills} kills.")
    print(f"{shop.pruned} runs were pruned, and {len(shop.forgotten)} keys forgotten.")
    print(f"After the fail-over, {held} outcomes were put to a person.")
    verdicts |= {
        "every worker noticed the fail-over": all(statuses),
        "the replica lagged, and its runs were held": held > 0,
        "the log verifies against a digest from before": not shop.verify(
            "--digest", early["digest"]
        )["faults"],
        "a digest from the lost history is refused": bool(
            shop.verify("--digest", late["digest"])["faults"]
        ),
        "no worker printed a traceback": "Traceback" not in (folder / "errors.txt").read_text(),
    }
    for promise, has_held in verdicts.items():
        print("held  " if has_held else "BROKEN", promise)
    return all(verdicts.values())


async def judge(front: Runtime, shop: Shop) -> dict[str, bool]:
    files = list((shop.folder / "old").glob("*.jsonl"))
    archived = {json.loads(file.read_text().splitlines()[1])["data"]["number"] for file in files}
    orders = archived | {r.data["number"] async for r in front.events("Ordered") if r.data}
    charges = Counter(number for name, number, _ in effects_in(shop.folder) if name == "charge")
    log = str([record.as_dict() async for record in front.events()])
    await engine_of(front).projector.catch_up_all()
    live = tables(shop.url)
    await front.rebuild()
    for name, rows in (rebuilt := tables(shop.url)).items():
        for row in sorted({*rows} ^ {*live[name]})[:4]:
            print(f"{name} differs in {row}")
    return {
        "no order was charged twice": max(charges.values()) == 1,
        "every order in the log or the archive was charged": orders <= charges.keys(),
        "archived runs replay": bool(files)
        and all(replay(it, Cashier()).whole for it in files[::10]),
        "nothing names a forgotten key": "passer-by" not in log + str(live),
        "rebuilt projections equal the live ones": rebuilt == live,
    }


if __name__ == "__main__":
    with Cluster(durable=True) as server, tempfile.TemporaryDirectory() as scratch:
        sys.exit(not asyncio.run(main(server, Path(scratch), int([*sys.argv, 1][1]))))
