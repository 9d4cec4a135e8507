"""What a model call costs with many tenants, beside what it costs with one."""

import asyncio
import random
import statistics
import tempfile
import time
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

from ampere import Agent, Context, Event, Runtime
from ampere.config import Budget
from ampere.testing import ScriptedModel
from tests.support.postgres import Cluster

TENANTS = 10_000
ROUNDS, CALLS = 9, 150


class Wrote(Event):
    shop: str
    user: str


class Desk(Agent[Wrote, str]):
    """Answer helpfully."""

    budgets = (Budget(calls=10**6, per="day", each="tenant"),)

    def tenant(self, trigger: Wrote) -> str:
        return trigger.shop

    def key(self, trigger: Wrote) -> str:
        return trigger.user

    def model_settings(self, ctx: Context[Wrote]) -> dict[str, str]:
        return {"api_key": f"sk-0123456789abcdef-{ctx.tenant}"}


def message(user: int, tenants: int) -> Wrote:
    return Wrote(shop=f"shop{user % tenants}", user=f"user{user}")


async def fill(runtime: Runtime[Any], tenants: int) -> None:
    for first in range(0, TENANTS, 100):
        await asyncio.gather(*(runtime.run(message(first + n, tenants)) for n in range(100)))


async def milliseconds(runtime: Runtime[Any], users: list[int], tenants: int) -> float:
    began = time.perf_counter()
    for user in users:
        assert (await runtime.run(message(user, tenants))).status == "completed"
    return 1000 * (time.perf_counter() - began) / len(users)


async def compare(store: str, logs: list[str]) -> None:
    """Both logs hold a run of each of the same users, so only the number of tenants differs."""
    chance, sides = random.Random(0), {}
    async with AsyncExitStack() as stack:
        for tenants, log in zip((1, TENANTS), logs, strict=True):
            model = ScriptedModel(["Hello."], tokens=(100, 10))
            sides[tenants] = await stack.enter_async_context(
                Runtime(log, agents=[Desk()], model=model)
            )
            await fill(sides[tenants], tenants)
        rounds = []
        for _ in range(ROUNDS):
            users = chance.sample(range(TENANTS), CALLS)
            rounds.append([await milliseconds(it, users, n) for n, it in sides.items()])
    one, many = map(statistics.median, zip(*rounds, strict=True))
    ratios = sorted(many / one for one, many in rounds)
    print(f"{store}: {one:.1f} ms with one tenant, {many:.1f} ms with {TENANTS:,}", end="; ")
    print(f"{statistics.median(ratios):.2f} times ({ratios[0]:.2f} to {ratios[-1]:.2f})")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, Cluster() as cluster:
        asyncio.run(compare("SQLite", [str(Path(folder, f"{n}.db")) for n in range(2)]))
        asyncio.run(compare("PostgreSQL", [cluster.new_database() for _ in range(2)]))
