"""Whether a thought costs more as the log grows, on a scripted model. Linux only."""

import asyncio
import gc
import itertools
import random
import tempfile
import time
from pathlib import Path

from ampere.testing import ScriptedModel
from ampere_amplifier import Amplifier
from benchmarks.gaming import streams
from benchmarks.supervision import THOUGHTS_A_REVIEW
from benchmarks.waiting import resident

THOUGHTS = 10_000
BLOCK = 1000


async def main(folder: Path) -> None:
    prose = itertools.cycle(streams(random.Random(0))["Real prose"])
    model = ScriptedModel(lambda _: next(prose))
    print("| Thoughts | ms a thought | Resident MB | Stored MB |\n|---|---|---|---|")
    async with Amplifier(folder / "log.db", model=model, journal_dir=folder) as mind:
        began = time.perf_counter()
        async for entry in mind.think("tides", interval=0, max_thoughts=THOUGHTS):
            if not (number := entry.metadata.get("thought_number")):
                continue
            model.requests.clear()  # the test model's own record, which no real model keeps
            if number % THOUGHTS_A_REVIEW == 0:
                await mind.review(seed=0)
            if number % BLOCK == 0:
                each = (time.perf_counter() - began) / BLOCK * 1000
                stored = sum(path.stat().st_size for path in folder.iterdir())
                gc.collect()
                print(f"| {number:,} | {each:.1f} | {resident() / 1e6:.0f} | {stored / 1e6:.0f} |")
                began = time.perf_counter()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="ampere-benchmark-") as scratch:
        asyncio.run(main(Path(scratch)))
