"""How the first release reviewed thoughts, kept so that its runs resume and replay."""

import asyncio
from typing import Any

import sqlalchemy as sa

from ampere import Context
from ampere_amplifier.leads import Leads
from ampere_amplifier.scoring import WINDOW, Scores, score_each
from ampere_amplifier.stream import ThoughtStream, thoughts

FIRST_LEADS = Leads(
    (
        "How is {it} like {thing}, but how is it unlike? Why?",
        'Connect {it} with {thing}. Begin with "Why".',
    ),
    cooler=0,
)

_LATEST = sa.select(*thoughts.c["number", "text"]).order_by(thoughts.c.number.desc())


async def scored_from_texts(ctx: Context[Any], since: int) -> dict[int, Scores]:
    latest = (await ctx.query(ThoughtStream, _LATEST.limit(2 * WINDOW)))[::-1]
    rows = [row for row in latest if row["number"] > since]
    texts, numbers = [row["text"] for row in rows], [row["number"] for row in rows[-WINDOW:]]
    each = await asyncio.to_thread(score_each, texts, len(texts) - len(numbers))
    return dict(zip(numbers, each, strict=True))
