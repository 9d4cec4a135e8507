"""Whether a dry mind slows with age, how fast a message cuts in, and a society. Linux only."""

import asyncio
import gc
import json
import random
import re
import statistics
import tempfile
import time
from contextlib import AbstractContextManager
from pathlib import Path
from pydoc_data.topics import topics
from unittest.mock import patch

from websockets.asyncio.client import connect

from ampere_meditator import Meditator
from benchmarks.waiting import resident

BLOCK = 1000
BLOCKS = 10
ROUNDS = 9
MESSAGES = 100
PARTS = """<m-loop-detector/><m-clear-mind/><m-resurface/><m-associate/><m-speech name="voice"/>
    <m-act><m-note/><m-recall/></m-act><m-kb/><m-economy/><m-ws/>"""
MEMBERS = "".join(
    f'<m-mind name="m{number}">You are number {number}.</m-mind>' for number in range(6)
)
SOCIETY = f"""<m-society name="six" archetype="all"><m-commons name="room"/>{MEMBERS}
    <m-archetype name="all">{PARTS}<m-ear from="..m-society/room/gossip" ignoreSelf/></m-archetype>
    </m-society>"""


def dry(folder: Path, markup: str, **options) -> Meditator:
    (file := folder / "mind.archml").write_text(markup)
    where = {"db": folder / "log.db", "vault": folder / "vault"}
    return Meditator(file, dry_run=True, ws_port=0, **where, **options)


def alone(folder: Path, **options) -> Meditator:
    return dry(folder, f"<m-mind>You think.{PARTS}</m-mind>", **options)


async def waking(folder: Path) -> tuple[float, float]:
    """Milliseconds from reading the file to the first thought, and for each of 25 bursts."""
    began, woke = time.perf_counter(), 0.0
    async with alone(folder, pace=0) as mind:
        bursts = 0
        async for frame in mind.frames():
            woke = woke or (frame["type"] == "thought_fragment") * time.perf_counter()
            if (bursts := bursts + ("burstIndex" in frame["data"])) == 25:
                break
        return 1000 * (woke - began), 1000 * (time.perf_counter() - woke) / bursts


async def age(young: Path, old: Path) -> None:
    print("| Bursts | ms a burst | Mean prompt | Longest | Resident MB | Stored MB |")
    async with alone(old, pace=0, max_bursts=BLOCK * BLOCKS) as mind:
        began, prompts = time.perf_counter(), []
        async for frame in mind.frames():
            if (data := frame["data"]).get("kind") == "frame":
                prompts.append(len(data["system"] + data["instruction"] + data["frame"]))
            elif data.get("burstIndex", 1) % BLOCK == 0:
                each = (time.perf_counter() - began) / len(prompts) * 1000
                stored = sum(path.stat().st_size for path in old.glob("log.db*"))
                gc.collect()
                sizes = f"{statistics.mean(prompts):.0f} | {max(prompts)} | {resident() / 1e6:.0f}"
                print(f"| {data['burstIndex']:,} | {each:.1f} | {sizes} | {stored / 1e6:.0f} |")
                began, prompts = time.perf_counter(), []
    async with alone(young, pace=0, max_bursts=BLOCK) as mind:
        await mind.wait()
    rounds = [(await waking(young), await waking(old)) for _ in range(ROUNDS)]
    for bursts, times in zip((BLOCK, BLOCK * BLOCKS), zip(*rounds, strict=True), strict=True):
        woke, each = map(statistics.median, zip(*times, strict=True))
        print(f"In turns, after {bursts:,}: {woke:.0f} ms to wake, {each:.0f} ms a burst")
    vault = sum(path.stat().st_size for path in (old / "vault").rglob("*"))
    print(f"The vault, with its history: {vault / 1e6:.0f} MB")


async def interrupt(mind: Meditator, whose: str) -> None:
    """From a client's sending to its hearing that the stream has stopped."""
    chance, times = random.Random(0), []
    async with connect(next(iter(mind.addresses.values())), proxy=None, max_queue=None) as client:

        async def until(**wanted: object) -> None:
            while not wanted.items() <= json.loads(await client.recv())["data"].items():
                pass

        for _ in range(MESSAGES):
            await until(state="streaming")
            for _ in range(chance.randrange(2, 20)):  # of about 45 fragments
                await until(complete=False)
            began = time.perf_counter()
            await client.send("Stop.\n")
            await until(state="idle")
            times.append(1000 * (time.perf_counter() - began))
            await until(kind="boundary", process="stream")
    p50, p95 = (statistics.quantiles(times, n=20, method="inclusive")[at] for at in (9, 18))
    print(f"Cutting in, {whose}: {p50:.0f} ms at p50, {p95:.0f} at p95, {max(times):.0f} at most")


async def main(scratch: Path) -> None:
    young, old, quick, six = folders = [scratch / name for name in "abcd"]
    for folder in folders:
        folder.mkdir()
    await age(young, old)
    async with alone(quick, pace=0.01) as mind:
        await interrupt(mind, "alone")
    async with dry(six, SOCIETY, pace=0.01) as society:
        await interrupt(society, "in a society of six")
        print(f"Resident with six: {resident() / 1e6:.0f} MB")


def with_real_sentences() -> AbstractContextManager[object]:
    """The dry model has few words, so its text compresses better than a real one's would."""
    text = " ".join(" ".join(topics.values()).split())
    sentences = sorted({*re.findall(r"(?<=\. )[A-Z][A-Za-z ,;()-]{30,160}\.(?= )", text)})
    return patch("ampere_meditator.dry._sentence", lambda chance: chance.choice(sentences))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="ampere-benchmark-") as scratch, with_real_sentences():
        asyncio.run(main(Path(scratch)))
