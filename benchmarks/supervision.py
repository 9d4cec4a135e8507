"""Whether supervision helps the embedded model. Each trial's thoughts are kept in FOLDER.

`run FOLDER SEED...` thinks with and without the supervisor, and `report FOLDER` compares them.
"""

import asyncio
import itertools
import json
import math
import statistics
import sys
import tempfile
from pathlib import Path

from ampere.relay.providers.embedded.encoder import open_model
from ampere_amplifier import Amplifier
from ampere_amplifier.backends import EMBEDDED
from ampere_amplifier.scoring import score_each

THOUGHTS = 60
MAX_TOKENS = 60
THOUGHTS_A_REVIEW = 6  # as with the default intervals, of 5 and 30 seconds
ENCODER = "local/Xenova/all-MiniLM-L6-v2"
# Seeds below 10 are for tuning, and are never reported.
SUBJECTS = (
    *("", "the ocean", "cities", "memory", "bread", "rivers", "music", "", "gardens", "money"),
    *("", "mountains", "language", "sleep", "trains", "friendship", "coffee", "winter"),
    *("schools", "the moon"),
)


async def trial(seed: int, supervised: bool, thoughts: int) -> list[str]:
    texts: list[str] = []
    with tempfile.TemporaryDirectory() as folder:
        async with Amplifier(Path(folder, "log.db"), model=EMBEDDED, journal_dir=folder) as mind:
            while len(texts) < thoughts:
                most = min(THOUGHTS_A_REVIEW, thoughts - len(texts))
                entries = mind.think(
                    SUBJECTS[seed], interval=0, max_thoughts=most, max_tokens=MAX_TOKENS
                )
                texts += [entry.content async for entry in entries if entry.type == "thought"]
                if supervised:
                    await mind.review(seed=seed)
    return texts


async def run(folder: Path, seeds: list[int], thoughts: int = THOUGHTS) -> None:
    folder.mkdir(exist_ok=True)
    for seed, arm in itertools.product(seeds, ("alone", "supervised")):
        texts = await trial(seed, arm == "supervised", thoughts)
        (folder / f"{seed}-{arm}.json").write_text(json.dumps(texts))
        print(f"seed {seed}, {arm}: done", flush=True)


def likeness(a: list[float], b: list[float]) -> float:
    return sum(x * y for x, y in zip(a, b, strict=True)) / math.hypot(*a) / math.hypot(*b)


async def measures(texts: list[str], subject: str) -> dict[str, float]:
    encoder = await open_model(ENCODER)
    about, *vectors = map(list, (await encoder.embed([subject, *texts], {})).vectors)
    scores, pairs = score_each(texts), itertools.combinations(vectors, 2)
    found = {name: statistics.fmean(vars(s)[name] for s in scores) for name in vars(scores[0])}
    found["embedding diversity"] = 1 - statistics.fmean(itertools.starmap(likeness, pairs))
    if subject:
        found["likeness to the subject"] = statistics.fmean(likeness(about, v) for v in vectors)
    return found


def interval(values: list[float], sign: str = "") -> str:
    from ampere_gamebrain.freeciv import estimate  # or it would count in `thinking`'s memory

    found = estimate(values)
    half = found.interval[1] - found.mean if found.interval else math.nan
    return f"{found.mean:{sign}.3f} ± {half:.3f}"


async def report(folder: Path) -> None:
    seeds = sorted(int(path.name.partition("-")[0]) for path in folder.glob("*-supervised.json"))
    alone, supervised = [
        [
            await measures(json.loads((folder / f"{s}-{arm}.json").read_text()), SUBJECTS[s])
            for s in seeds
        ]
        for arm in ("alone", "supervised")
    ]
    print("| | Alone | Supervised | Difference | Seeds that gained |\n|---|---|---|---|---|")
    for name in max(alone, key=len):
        a, b = ([seed[name] for seed in arm if name in seed] for arm in (alone, supervised))
        gains = [after - before for before, after in zip(a, b, strict=True)]
        gained = f"{sum(gain > 0 for gain in gains)} of {len(gains)}"
        print(f"| {name} | {interval(a)} | {interval(b)} | {interval(gains, '+')} | {gained} |")


if __name__ == "__main__":
    verb, where, *chosen = sys.argv[1:]
    asyncio.run(run(Path(where), [*map(int, chosen)]) if verb == "run" else report(Path(where)))
