"""Prints the memory, in bytes, of a process that has this many runs waiting for a person.

Each run has a key of its own, which is the costliest case. Linux only.
"""

import asyncio
import gc
import os
import sys
import tempfile
from pathlib import Path

from ampere import Agent, Event, Runtime, tool
from ampere.testing import ScriptedModel, ToolCall

AT_ONCE = 100


class Asked(Event):
    customer: int


class Cautious(Agent[Asked, str]):
    def key(self, trigger: Asked) -> str:
        return f"customer-{trigger.customer}"

    @tool(approval=True)
    def refund(self) -> str:
        return "paid"


def resident() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


async def resident_bytes(count: int, db: Path) -> int:
    model = ScriptedModel([ToolCall("refund")])
    async with Runtime(db, agents=[Cautious()], model=model) as runtime:
        for first in range(0, count, AT_ONCE):
            customers = range(first, min(first + AT_ONCE, count))
            runs = await asyncio.gather(*(runtime.run(Asked(customer=n)) for n in customers))
            if any(run.status != "waiting" for run in runs):
                raise SystemExit("A run is not waiting.")
            model.requests.clear()  # the test model's own record, which no real model keeps
        gc.collect()
        return resident()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="ampere-benchmark-") as folder:
        print(asyncio.run(resident_bytes(int(sys.argv[1]), Path(folder, "ampere.db"))))
