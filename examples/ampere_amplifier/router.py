"""Sends a prompt to a reflex, the local model or the cloud, by confidence."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from ampere import Context, ModelError, Reply
from ampere_amplifier import boundaries
from ampere_amplifier.boundaries import Boundaries, experience, reflexes
from ampere_amplifier.confidence import LOCAL_ENOUGH, Experience, confidence, size_of, task_of
from ampere_amplifier.events import ForModels, Routed, Target
from ampere_amplifier.scoring import score

_RETRY_LOCAL_EVERY = 10  # or a model that was once poor could never show that it has improved


@dataclass(frozen=True)
class Result:
    text: str
    model: str
    target: Target
    quality: float
    cost: float | None = 0


async def route(
    ctx: Context[ForModels],
    prompt: str,
    write: Callable[[str], Awaitable[Reply]],
    *,
    is_question: bool,
) -> Result:
    """Only a question can have a reflex: a free thought served twice would be no thought."""
    task, size = task_of(prompt) if is_question else "reflection", size_of(prompt)
    question = " ".join(prompt.casefold().split()) if is_question else None
    past = await _experience(ctx, task, size)
    sure = confidence(prompt, task, past)
    facts: dict[str, Any] = {
        "state": "known-unknown" if sure >= LOCAL_ENOUGH else "unknown-unknown"
    }

    async def attempt(where: str) -> Result:
        reply = await write(where)
        quality = (await asyncio.to_thread(score, reply.text)).overall
        target: Target = "cloud" if reply.model in ctx.trigger.cloud else "local"
        return Result(reply.text, reply.model, target, quality, reply.usage.cost)

    if question and (reflex := await _reflex(ctx, question)):
        tries, facts["state"] = [reflex], "known-known"
    else:
        stays_local = sure >= LOCAL_ENOUGH or (past.sightings + 1) % _RETRY_LOCAL_EVERY == 0
        tries = await _tries(attempt, stays_local, has_cloud=bool(ctx.trigger.cloud))
    best, costs = max(tries, key=lambda result: result.quality), [result.cost for result in tries]
    await ctx.emit(
        Routed(
            **facts,
            task=task,
            size=size,
            confidence=sure,
            target=best.target,
            quality=best.quality,
            local_quality=tries[0].quality if tries[0].target == "local" else None,
            cost=None if None in costs else sum(filter(None, costs)),
            question=question,
            answer=question and best.text,
        )
    )
    return best


async def _tries(
    attempt: Callable[[str], Awaitable[Result]], stays_local: bool, *, has_cloud: bool
) -> list[Result]:
    try:
        first = await attempt("local" if stays_local else "cloud")
    except ModelError as error:
        if not (has_cloud and error.code in ("empty", "cut_off")):
            raise
        return [await attempt("cloud" if stays_local else "local")]
    is_poor = first.target == "local" and first.quality <= boundaries.CORRECT_ABOVE["local"]
    if stays_local and is_poor and has_cloud:
        with suppress(ModelError):  # a poor answer is better than none
            return [first, await attempt("cloud")]
    return [first]


async def _experience(ctx: Context[Any], task: str, size: int) -> Experience:
    wanted = sa.select(*experience.c["sightings", "outcomes", "average"])
    rows = await ctx.query(Boundaries, wanted.filter_by(task=task, size=size))
    return Experience(**rows[0]) if rows else Experience()


async def _reflex(ctx: Context[Any], question: str) -> Result | None:
    ready = reflexes.select().where(
        reflexes.c.question == question,
        reflexes.c.confidence >= boundaries.REFLEX_ENOUGH,
        reflexes.c.hits < boundaries.HITS_BEFORE_RECHECK,
    )
    rows = await ctx.query(Boundaries, ready)
    return Result(rows[0]["answer"], "reflex", "reflex", rows[0]["quality"]) if rows else None
