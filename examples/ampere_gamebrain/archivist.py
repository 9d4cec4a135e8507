"""The agent that learns from finished games."""

import asyncio
import logging
from collections.abc import Sequence

import sqlalchemy as sa

from ampere import (
    Agent,
    Context,
    Lesson,
    Observation,
    Outcome,
    Perception,
    Plan,
    Recollection,
    Runtime,
)
from ampere_gamebrain.contract import WorldView
from ampere_gamebrain.deciding.services import BrainServices
from ampere_gamebrain.events import Studied, StudyWanted
from ampere_gamebrain.knowledge import patterns
from ampere_gamebrain.knowledge.facts import ARCHIVIST, Fact
from ampere_gamebrain.records.decisions import (
    GameDecisions,
    decisions,
    fate,
    is_unstudied,
    played,
    scan,
)


class Archivist(Agent[StudyWanted, Studied]):
    """Turns one side's past decisions into tactics and opponent patterns that only it recalls."""

    name = ARCHIVIST

    def key(self, trigger: StudyWanted) -> str:
        return trigger.side

    async def recall(self, ctx: Context[StudyWanted], perception: Perception) -> Recollection:
        return Recollection()

    async def plan(self, ctx: Context[StudyWanted], observation: Observation) -> Plan[Studied]:
        return Plan(Studied(side=ctx.trigger.side, through=ctx.trigger.through))

    async def learn(
        self, ctx: Context[StudyWanted, BrainServices], outcome: Outcome[Studied]
    ) -> Sequence[Lesson]:
        async def study() -> list[tuple[Fact, str | None]]:
            past = await _unstudied(ctx.deps.runtime, ctx.trigger)
            known = await ctx.deps.library.read(ctx.trigger.side)
            entries = {fact.id: entry for entry, fact in known.items()}
            by_id = {fact.id: fact for fact in known.values()}
            facts = await asyncio.to_thread(patterns.learn, past, by_id)
            return [(fact, entries.get(fact.id)) for fact in facts]

        found, now = await ctx.step(study, read_only=True), await ctx.now()
        return [fact.as_lesson(now, replaces) for fact, replaces in found]


async def _unstudied(runtime: Runtime, wanted: StudyWanted) -> list[patterns.Past]:
    query = sa.select(*decisions.c["position", "game", "record", "wanted"], fate).where(
        decisions.c.side == wanted.side, decisions.c.position <= wanted.through, is_unstudied
    )
    return [
        patterns.Past(row["game"], WorldView.model_validate(row["wanted"]["view"]), played(row))
        async for row in scan(runtime, query)
    ]


async def study_all(services: BrainServices) -> None:
    """Have each side learn from the decisions that it has not yet studied."""
    newest = sa.func.max(decisions.c.position).label("through")
    query = sa.select(decisions.c.side, newest).where(is_unstudied).group_by(decisions.c.side)
    for row in await services.runtime.query(GameDecisions, query):
        run = await services.runtime.run(StudyWanted(**row))
        services.library.forget(row["side"])
        if run.status != "completed":
            logging.getLogger("ampere").warning("%s learned nothing: %s", row["side"], run.reason)
