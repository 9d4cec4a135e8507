"""Weighs the latest thoughts' scores, and changes the conditions. It sees only events."""

from dataclasses import asdict, replace
from random import Random

import sqlalchemy as sa

from ampere import Context, ModelError, Observation, Plan
from ampere_amplifier import directing, editions, policy
from ampere_amplifier.base import Part
from ampere_amplifier.conditions import Standing
from ampere_amplifier.events import Began, Begin, Noted, ReviewDue, Reviewed
from ampere_amplifier.leads import LEADS
from ampere_amplifier.scoring import WINDOW, Scores
from ampere_amplifier.stream import ThoughtStream, read_standing, thoughts

FEWEST = 3


class Supervisor(Part[Begin | ReviewDue, Began | Reviewed | None]):
    name = "amplifier.Supervisor"
    max_concurrent = 1  # so that each change to the standing builds on the last

    async def plan(
        self, ctx: Context[Begin | ReviewDue], observation: Observation
    ) -> Plan[Began | Reviewed]:
        trigger, before = ctx.trigger, await read_standing(ctx)
        if isinstance(trigger, Begin):
            last = await ctx.query(ThoughtStream, _latest(0, 1, "number"))
            standing = before.resumed(trigger.asked, last[0]["number"] if last else 0)
            return Plan(Began(session=trigger.session, standing=standing))
        is_current = ctx.patched("amplifier.leads")
        each = await (_scored if is_current else editions.scored_from_texts)(
            ctx, before.subject_since
        )
        # Weighing the same thoughts again would say nothing of the last directive.
        if len(each) < FEWEST or max(each) == before.reviewed:
            return Plan(None)
        seed, scores = trigger.seed, Scores.mean([*each.values()])
        random = await ctx.random() if seed is None else Random(f"{seed} {max(each)}")
        leads = LEADS if is_current else editions.FIRST_LEADS
        standing, reason = policy.review(before, scores, random, leads)
        # Rolling back is never left to the model whose directives are to be undone.
        is_rollback = bool(reason) and standing.changed == ("rollback",)
        written = None
        if trigger.by_model and not is_rollback:
            written = await _written_by_model(ctx, before, scores.overall)
        standing, reason = written or (standing, reason)
        old, new = asdict(before.conditions), asdict(standing.conditions)
        return Plan(
            Reviewed(
                session=trigger.session,
                scores=scores,
                thoughts={number: its.overall for number, its in each.items()},
                standing=replace(standing, reviewed=max(each)),
                changes={name: value for name, value in new.items() if value != old[name]},
                reason=reason,
                by_model=bool(written),
            )
        )


def _latest(since: int, count: int, *columns: str) -> sa.Executable:
    after = sa.select(*thoughts.c[columns]).where(thoughts.c.number > since)
    return after.order_by(thoughts.c.number.desc()).limit(count)


async def _scored(ctx: Context[Begin | ReviewDue], since: int) -> dict[int, Scores]:
    rows = await ctx.query(ThoughtStream, _latest(since, WINDOW, "number", "scores"))
    return {row["number"]: Scores(*row["scores"]) for row in reversed(rows)}


async def _written_by_model(
    ctx: Context[Begin | ReviewDue], before: Standing, quality: float
) -> tuple[Standing, str] | None:
    query = _latest(before.subject_since, directing.EXCERPTS, "text", "scores")
    latest = [
        (row["text"], Scores(*row["scores"])) for row in await ctx.query(ThoughtStream, query)
    ]
    try:
        changes, reason = await directing.directive(ctx, before.conditions, latest[::-1])
    except ModelError as error:
        text = f"The rules wrote this directive, since the model could not: {error}"
        await ctx.emit(Noted(session=ctx.trigger.session, text=text))
        return None
    return policy.directed(before, quality, changes), reason
