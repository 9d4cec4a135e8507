"""How much of a question's evidence Recall finds in a long conversation.

The data is LoCoMo (Maharana and others, 2024): one JSON file for each conversation.
"""

import json
import re
import statistics
from pathlib import Path

from ampere import Agent, Event, Lesson, Plan, Runtime
from ampere.config import Config

UNANSWERABLE = 5  # a category of question


class Asked(Event):
    text: str


class Reader(Agent[Asked, None]):
    memory_mode = "shared"
    max_memories = 10

    async def plan(self, ctx, observation):
        ctx.deps[:] = [memory.id for memory in observation.recollection.memories]
        return Plan()

    async def learn(self, ctx, outcome):
        return []


async def shares_found(db, conversation: dict, embeddings: str | None) -> list[float]:
    sessions = [turns for name, turns in conversation.items() if re.fullmatch(r"session_\d+", name)]
    config, recalled, entries, shares = Config(embeddings=embeddings), [], {}, []
    async with Runtime(db, agents=[Reader()], deps=recalled, config=config) as runtime:
        for turn in (turn for turns in sessions for turn in turns):
            said = Lesson("", f"{turn['speaker']}: {turn['text']}")
            entries[turn["dia_id"]] = await runtime.memory.add("Reader", said)
        for asked in conversation["qa"]:
            if asked["evidence"] and asked["category"] != UNANSWERABLE:
                await runtime.run(Asked(text=asked["question"]))
                shares.append(
                    statistics.mean(entries.get(e) in recalled for e in asked["evidence"])
                )
    return shares


async def report(folder: Path, new_log, models) -> None:
    conversations = [json.loads(file.read_bytes()) for file in sorted(folder.glob("*.json"))]
    for model in models:
        each = [await shares_found(new_log(), it, model) for it in conversations]
        shares = [share for its in each for share in its]
        means = sorted(map(statistics.mean, each))
        print(
            f"  LoCoMo, {model or 'words alone'}: {statistics.mean(shares):.1%} of the evidence of "
            f"{len(shares)} questions; {means[0]:.1%} to {means[-1]:.1%} by conversation"
        )
