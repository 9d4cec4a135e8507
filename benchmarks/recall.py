"""How fast and how well memory is searched.

The pairs in paraphrases.jsonl were written, and so labelled, by a language model.
"""

import asyncio
import itertools
import json
import random
import statistics
import tempfile
from pathlib import Path
from unittest import mock

import numpy

from ampere import Agent, Context, Event, Lesson, Plan, Runtime
from ampere.config import Config
from ampere.relay.model import Embedded
from ampere.relay.providers.embedded.encoder import Encoder
from ampere.relay.providers.embedded.hub import fetch
from tests.support.postgres import Cluster

ENTRIES = 100_000
A_RUN = 1000
QUERIES = 500
MINILM = "local/Xenova/all-MiniLM-L6-v2"


class Asked(Event):
    text: str


class Scholar(Agent[Asked, None]):
    """Learns whatever is in `deps`, and calls no model."""

    memory_mode = "shared"

    async def plan(self, ctx, observation):
        return Plan()

    async def learn(self, ctx: Context[Asked, list[Lesson]], outcome):
        lessons = ctx.deps[:A_RUN]
        del ctx.deps[:A_RUN]
        return lessons


async def recall(runtime: Runtime, text: str) -> tuple[float, list[str]]:
    """The seconds that a run's Recall phase took, and the lessons it found."""
    phase = (await runtime.trace((await runtime.run(Asked(text=text))).id)).phases[1]
    return phase.seconds, [memory["lesson"] for memory in phase.calls[0].data["memories"]]


def english_words() -> list[str]:
    """Those of the embedding model, which is slower on made-up words."""
    file = fetch(MINILM.removeprefix("local/"), ["tokenizer.json"]) / "tokenizer.json"
    known = json.loads(file.read_bytes())["model"]["vocab"]
    return [word for word in known if word.isascii() and word.isalpha() and len(word) > 3]


def embed_a_sample(encoder: Encoder, texts: list[str], embed=Encoder._embed) -> Embedded:  # noqa: SLF001
    """Embedding all would take an hour. The time to search does not depend on what they mean."""
    (real,) = embed(encoder, texts[:1]).vectors
    noise = numpy.random.default_rng(0).normal(0, numpy.std(real), (len(texts), len(real)))
    return Embedded((noise + real).tolist(), 0, 0.0)


async def speed(db: Path | str, embeddings: str | None) -> None:
    """Words follow Zipf's law, as in real text, with no stop words left out to ease the search."""
    source = random.Random(0)
    words = english_words()
    source.shuffle(words)
    weights = list(itertools.accumulate(1 / rank for rank in range(1, len(words) + 1)))

    def draw(count: int) -> list[str]:
        return source.choices(words, cum_weights=weights, k=count)

    lessons = [Lesson(" ".join(draw(15)), " ".join(draw(15))) for _ in range(ENTRIES)]
    config = Config(embeddings=embeddings)
    unlearned, seconds, found = list(lessons), [], 0
    async with Runtime(db, agents=[Scholar()], deps=unlearned, config=config) as runtime:
        with mock.patch.object(Encoder, "_embed", embed_a_sample):
            while unlearned:
                await runtime.run(Asked(text=""))
            await runtime.idle()
        first, _ = await recall(runtime, words[0])  # indexes the last of them, and loads vectors
        for target in source.sample(lessons, QUERIES):
            query = [*source.sample(target.situation.split(), 8), *draw(4)]
            took, recalled = await recall(runtime, " ".join(query))
            seconds.append(took)
            found += target.lesson in recalled
    cuts = statistics.quantiles(seconds, n=100)
    print(
        f"  Among {ENTRIES:,} entries, {embeddings or 'words alone'}: the first {first:.1f} s,"
        f" median {cuts[49] * 1000:.1f} ms, p95 {cuts[94] * 1000:.1f} ms;"
        + f" {found / QUERIES:.0%} of {QUERIES} queries found their entry"
        * (not embeddings)
    )


async def quality(embeddings: str | None) -> None:
    lines = Path(__file__).with_name("paraphrases.jsonl").read_text("utf-8").splitlines()
    pairs = [json.loads(line) for line in lines]
    lessons = [Lesson(pair["situation"], pair["lesson"]) for pair in pairs]
    config = Config(embeddings=embeddings)
    async with Runtime(":memory:", agents=[Scholar()], deps=lessons, config=config) as runtime:
        await runtime.run(Asked(text=""))
        results = [(pair["lesson"], (await recall(runtime, pair["query"]))[1]) for pair in pairs]
    at_1, at_5 = (statistics.mean(want in got[:k] for want, got in results) for k in (1, 5))
    print(f"{embeddings or 'Full text alone'}: recall@1 {at_1:.1%}, recall@5 {at_5:.1%}")


if __name__ == "__main__":
    for model in (None, MINILM):
        asyncio.run(quality(model))
    with tempfile.TemporaryDirectory(prefix="ampere-benchmark-") as folder, Cluster() as server:
        for number, model in enumerate((None, MINILM)):
            for store, db in (
                ("SQLite", f"{folder}/{number}"),
                ("PostgreSQL", server.new_database()),
            ):
                print(store)
                asyncio.run(speed(db, model))
