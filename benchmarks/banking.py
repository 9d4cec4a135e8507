"""python -m benchmarks.banking FOLDER: whether corrections make an agent better.

The data is Banking77 (Casanueva and others, 2020; CC BY 4.0), as train.csv and test.csv. An agent
answers the first ten training questions of each intent, in a shuffled order, and is given feedback
on each. At each checkpoint it answers test questions, from which it learns nothing.
"""

import argparse
import asyncio
import csv
import random
from collections import Counter
from pathlib import Path
from typing import Literal

import numpy
from scipy import stats

from ampere import Agent, Event, Plan, Runtime
from ampere.config import Config
from ampere.relay.providers.embedded.encoder import open_model

Row = dict[str, str]
Point = tuple[int, float, float, float]  # feedback given, accuracy, and its interval

EXAMPLES = 10
TUNED_ON = 400  # test questions that the vote's constants were chosen on, and that are left out
ENCODER = "local/Xenova/all-MiniLM-L6-v2"
OURS, BEST, NEAREST, OFF = (
    "With memory",
    "Copying the best match",
    "Copying by cosine",
    "Memory off",
)
COLOURS = {OURS: "#4450c8", BEST: "#16a3a3", NEAREST: "#c8842c", OFF: "#8a93a3"}


class Asked(Event):
    text: str


def read(file: Path) -> list[Row]:
    with file.open(encoding="utf-8", newline="") as lines:
        return list(csv.DictReader(lines))


def agents_for(intents: list[str], copies_in_stream: bool) -> list[Agent]:
    class Routed(Event):
        intent: Literal[tuple(intents)]

    class Router(Agent[Asked, Routed]):
        """Say what the bank's customer wants."""

        memory_mode = "shared"
        settings = {"temperature": 0}
        is_tested = False

        def accepts(self, trigger):
            return not forgetful.is_tested

        async def plan(self, ctx, observation):
            if self.is_tested or not copies_in_stream:
                return await super().plan(ctx, observation)
            answers = (memory.answer for memory in observation.recollection.memories)
            best = next(filter(None, answers), None)
            return Plan(Routed.model_validate_json(best) if best else Routed(intent=intents[0]))

        async def learn(self, ctx, outcome):
            return [] if self.is_tested else await super().learn(ctx, outcome)

    class Forgetful(Agent[Asked, Routed]):
        __doc__, memory_mode = Router.__doc__, "off"
        settings = Router.settings
        is_tested = False

        def accepts(self, trigger):
            return self.is_tested

    forgetful = Forgetful()
    return [Router(), forgetful]


def point(given: int, right: list[bool]) -> Point:
    interval = stats.binomtest(sum(right), len(right)).proportion_ci(method="wilson")
    return given, sum(right) / len(right), interval.low, interval.high


async def measure(options: argparse.Namespace) -> dict[str, list[Point]]:
    seen, test = Counter(), read(options.folder / "test.csv")
    rows = read(options.folder / "train.csv")
    stream = [r for r in rows if (seen.update([r["category"]]) or seen[r["category"]]) <= EXAMPLES]
    random.Random(0).shuffle(stream)
    tuned = random.Random(1).sample(test, TUNED_ON)
    unseen = [row for row in test if row not in tuned]
    random.Random(2).shuffle(unseen)
    router, forgetful = agents = agents_for(sorted(seen), options.copy_in_stream)
    curves: dict[str, list[Point]] = {name: [] for name in COLOURS}

    async def answers(agent: Agent, questions: list[Row]) -> list[bool]:
        agent.is_tested = True
        runs = [await runtime.run(Asked(text=row["text"])) for row in questions]
        agent.is_tested = False
        pairs = zip(runs, questions, strict=True)
        return [bool(run.output) and run.output.intent == row["category"] for run, row in pairs]

    async def copied(row: Row) -> bool:
        found = await runtime.memory.search(row["text"], agent=router.name, limit=1)
        return any(f'"{row["category"]}"' in memory.lesson for memory in found)

    async def nearest(questions: list[Row], known: list[Row]) -> list[bool]:
        embedded = await encoder.embed([row["text"] for row in (*questions, *known)], None)
        asked, stored = numpy.split(numpy.array(embedded.vectors), [len(questions)])
        found = (asked @ stored.T / numpy.linalg.norm(stored, axis=1)).argmax(axis=1)
        return [
            known[at]["category"] == q["category"] for at, q in zip(found, questions, strict=True)
        ]

    def note(name: str, given: int, right: list[bool]) -> None:
        curves[name].append(it := point(given, right))
        print(
            f"{given:4} {name}: {it[1]:.1%} ({it[2]:.1%} to {it[3]:.1%}) of {len(right)}",
            flush=True,
        )

    config, encoder = Config(model=options.model, embeddings=ENCODER), await open_model(ENCODER)
    async with Runtime(":memory:", agents=agents, config=config) as runtime:
        note(OFF, 0, await answers(forgetful, unseen[: options.early]))
        corrected = 0
        for given, row in enumerate(stream, 1):
            run = await runtime.run(Asked(text=row["text"]))
            is_right = bool(run.output) and run.output.intent == row["category"]
            corrected += not is_right
            await runtime.feedback(run.id, is_right, expected={"intent": row["category"]})
            if given in (*options.checkpoints, len(stream)):
                await runtime.idle()
                questions = unseen[: options.last if given == len(stream) else options.early]
                note(OURS, given, ours := await answers(router, questions))
                controls = {
                    BEST: [await copied(question) for question in questions],
                    NEAREST: await nearest(questions, stream[:given]),
                }
                for name, theirs in controls.items():
                    note(name, given, theirs)
                    gain = stats.ttest_rel(*([*map(int, it)] for it in (ours, theirs)))
                    low, high = gain.confidence_interval()
                    print(f"     the agent's gain: {low:+.1%} to {high:+.1%}", flush=True)
                print(f"     {corrected} answers in the stream were wrong", flush=True)
    return curves


def plot(curves: dict[str, list[Point]]) -> str:
    last = curves[OURS][-1][0]
    off = curves[OFF][0]
    curves = {name: [off, *points] for name, points in curves.items()}
    curves |= {OFF: [off, (last, *off[1:])]}
    curves[BEST][0] = curves[NEAREST][0] = (0, 0, 0, 0)

    def at(given: int, share: float) -> tuple[float, float]:
        return round(50 + 560 * given / last, 1), round(290 - 270 * share, 1)

    def text(x: float, y: float, words: object, more: str) -> str:
        return f'<text x="{x}" y="{y}" {more}>{words}</text>'

    parts = [text(330, 330, "Answers that were given feedback", 'text-anchor="middle"')]
    for share in (0, 0.2, 0.4, 0.6, 0.8, 1):
        y = at(0, share)[1]
        parts.append(f'<path d="M50 {y}H610" stroke="#e0e3e9"/>')
        parts.append(text(44, y + 4, f"{share:.0%}", 'text-anchor="end"'))
    for given, *_ in curves[OURS]:
        parts.append(text(at(given, 0)[0], 308, given, 'text-anchor="middle"'))
    for index, (name, points) in enumerate(curves.items()):
        line = [at(it[0], it[1]) for it in points]
        band = [*(at(it[0], it[2]) for it in points), *(at(it[0], it[3]) for it in points[::-1])]
        line, band = (" ".join(f"{x},{y}" for x, y in it) for it in (line, band))
        colour = COLOURS[name]
        parts.append(f'<polygon points="{band}" fill="{colour}" opacity="0.15"/>')
        parts.append(f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts.append(text(440, 150 + 20 * index, name, f'fill="{colour}"'))
    head = '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 640 340" font-family="sans-serif"'
    background = '<rect width="640" height="340" fill="white"/>'
    return "\n".join([f'{head} font-size="13">', background, *parts, "</svg>\n"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="local/HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--checkpoints", type=int, nargs="*", default=[77, 231])
    parser.add_argument("--early", type=int, default=100, help="questions at each checkpoint")
    parser.add_argument("--last", type=int, default=400, help="questions at the end")
    parser.add_argument(
        "--copy-in-stream",
        action="store_true",
        help="answer the training questions from memory alone, which halves the time",
    )
    parser.add_argument("--plot", type=Path, help="an SVG file to write")
    given = parser.parse_args()
    drawn = plot(asyncio.run(measure(given)))
    if given.plot:
        given.plot.write_text(drawn)
