"""What the amplifier's agents have in common."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

from ampere import Agent, Context, Lesson, ModelError, Outcome, Perception, Reply
from ampere_amplifier.events import InSession, Noted

Trigger = TypeVar("Trigger", bound=InSession)
Output = TypeVar("Output")

TEAM = "amplifier"

# Who goes first where calls wait for a model.
URGENT, HIGH, NORMAL, LOW = 2, 1, 0, -1


class Part(Agent[Trigger, Output]):
    memory_mode = "shared"
    max_memories = 0
    sparse_log = True

    async def perceive(self, ctx: Context[Trigger]) -> Perception:
        return Perception("")  # so that a failure is not remembered as a lesson

    async def learn(self, ctx: Context[Trigger], outcome: Outcome[Output]) -> Sequence[Lesson]:
        if outcome.error:
            await ctx.emit(Noted(session=ctx.trigger.session, text=outcome.error, failed=True))
        return []


async def write(
    ctx: Context[Any], where: str, instructions: str, prompt: str, temperature: float, tokens: int
) -> Reply:
    """One reply, in whole sentences, from the chain that `where` names: "local" or "cloud"."""
    # Without drop_params, a model that takes no temperature would refuse every call.
    settings = {"temperature": temperature, "max_tokens": tokens, "drop_params": True}
    reply = await ctx.ask(prompt, Reply, instructions=instructions, settings=settings, tags=[where])
    text = reply.text.strip()
    if reply.finish == "length" and (end := max(map(text.rfind, ".!?"))) > len(text) // 3:
        text = text[: end + 1]
    if not text:  # in a stored run, from when the relay took that for an answer
        raise ModelError(f"{reply.model} said nothing", code="empty")
    return replace(reply, text=text)
