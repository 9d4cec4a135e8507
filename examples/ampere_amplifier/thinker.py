"""The agents that think: one at each tick, and one when asked."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic import TypeAdapter

from ampere import Context, Memory, Observation, Perception, Plan, Runtime
from ampere_amplifier.base import NORMAL, TEAM, URGENT, Part, write
from ampere_amplifier.conditions import Conditions
from ampere_amplifier.events import Answered, Asked, Thought, Tick
from ampere_amplifier.router import route
from ampere_amplifier.stream import read_next, read_standing

_NEXT = TypeAdapter(tuple[int, Conditions])
_ANSWERING = "Answer in two to four sentences of plain prose."


def _taught(prompt: str, lessons: Sequence[Memory]) -> str:
    return "\n\n".join([*(f"You have learned: {memory.lesson}" for memory in lessons), prompt])


class Thinker(Part[Tick, Thought]):
    name = "amplifier.Thinker"
    max_concurrent = 1  # so that thoughts are numbered in order
    max_memories = 1
    priority = NORMAL
    teams = [TEAM]
    runtime: Runtime[Any]

    async def perceive(self, ctx: Context[Tick]) -> Perception:
        if (subject := ctx.trigger.subject) is None:
            subject = (await read_standing(ctx)).conditions.subject
        return Perception("", query=subject)

    async def plan(self, ctx: Context[Tick], observation: Observation) -> Plan[Thought]:
        async def next_thought() -> tuple[int, Conditions]:
            number, now = await read_next(self.runtime)
            lead = now.context[number % len(now.context) :][:1] if now.context else ()
            return number, replace(now, context=lead)  # the other leads need not be stored

        if ctx.trigger.subject is None:
            number, now = await read_next(ctx)
        else:
            number, now = _NEXT.validate_python(await ctx.read(next_thought))
        cue = now.cue(number)
        think = partial(
            write,
            ctx,
            instructions=now.instructions,
            prompt=_taught(cue, observation.recollection.memories),
            temperature=now.temperature,
            tokens=ctx.trigger.max_tokens,
        )
        result = await route(ctx, cue, think, is_question=False)
        return Plan(
            Thought(
                session=ctx.trigger.session,
                number=number,
                text=result.text,
                model=result.model,
                target=result.target,
                temperature=now.temperature,
                instructions=now.instructions,
            )
        )


class Answerer(Part[Asked, Answered]):
    name = "amplifier.Answerer"
    max_memories = 1
    priority = URGENT
    teams = [TEAM]

    async def perceive(self, ctx: Context[Asked]) -> Perception:
        return Perception("", query=ctx.trigger.question)

    async def plan(self, ctx: Context[Asked], observation: Observation) -> Plan[Answered]:
        session, question = ctx.trigger.session, ctx.trigger.question
        prompt = _taught(question, observation.recollection.memories)
        answer = partial(
            write, ctx, instructions=_ANSWERING, prompt=prompt, temperature=0.5, tokens=200
        )
        found = await route(ctx, question, answer, is_question=True)
        return Plan(
            Answered(
                session=session,
                question=question,
                text=found.text,
                model=found.model,
                target=found.target,
            )
        )
