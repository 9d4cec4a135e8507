"""Scores the latest thoughts, and changes the conditions. It sees only events."""

import asyncio
from dataclasses import asdict, replace
from random import Random

import sqlalchemy as sa

from ampere import Context, Observation, Plan
from ampere_amplifier import policy
from ampere_amplifier.base import Part
from ampere_amplifier.events import Began, Begin, ReviewDue, Reviewed
from ampere_amplifier.scoring import Scores, score
from ampere_amplifier.stream import ThoughtStream, read_standing, thoughts

WINDOW = 10
FEWEST = 3

# Each thought in the window is compared with as many before it.
_LATEST = sa.select(*thoughts.c["number", "text"]).order_by(thoughts.c.number.desc())
_LATEST = _LATEST.limit(2 * WINDOW)


def score_each(texts: list[str], start: int = 0) -> list[Scores]:
    return [score(texts[i], texts[max(0, i - WINDOW) : i]) for i in range(start, len(texts))]


class Supervisor(Part[Begin | ReviewDue, Began | Reviewed | None]):
    name = "amplifier.Supervisor"
    max_concurrent = 1  # so that each change to the standing builds on the last

    async def plan(
        self, ctx: Context[Begin | ReviewDue], observation: Observation
    ) -> Plan[Began | Reviewed]:
        trigger, before = ctx.trigger, await read_standing(ctx)
        latest = (await ctx.query(ThoughtStream, _LATEST))[::-1]
        if isinstance(trigger, Begin):
            standing = before.resumed(trigger.asked, latest[-1]["number"] if latest else 0)
            return Plan(Began(session=trigger.session, standing=standing))
        rows = [row for row in latest if row["number"] > before.subject_since]
        # Scoring the same thoughts again would say nothing of the last directive.
        if len(rows) < FEWEST or rows[-1]["number"] == before.reviewed:
            return Plan(None)
        texts, numbers = [row["text"] for row in rows], [row["number"] for row in rows[-WINDOW:]]
        each = await asyncio.to_thread(score_each, texts, len(texts) - len(numbers))
        seed, scores = trigger.seed, Scores.mean(each)
        random = await ctx.random() if seed is None else Random(f"{seed} {numbers[-1]}")
        standing, reason = policy.review(before, scores, random)
        old, new = asdict(before.conditions), asdict(standing.conditions)
        return Plan(
            Reviewed(
                session=trigger.session,
                scores=scores,
                thoughts={number: s.overall for number, s in zip(numbers, each, strict=True)},
                standing=replace(standing, reviewed=numbers[-1]),
                changes={name: value for name, value in new.items() if value != old[name]},
                reason=reason,
            )
        )
