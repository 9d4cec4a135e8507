"""A mind as an Ampere agent. Each burst, each utterance and each turn of a component is a run."""

import shlex
from collections.abc import Sequence
from typing import Any, TypeVar

from ampere import (
    Agent,
    Context,
    Lesson,
    Message,
    Observation,
    Outcome,
    Perception,
    Plan,
    ToolError,
)
from ampere_meditator import frame
from ampere_meditator.events import (
    BurstDue,
    Ending,
    OfMind,
    SpeechDue,
    Spoke,
    Stirred,
    Thought,
    Worked,
)
from ampere_meditator.models import allowing_silence
from ampere_meditator.parts.acting import Act
from ampere_meditator.parts.base import Component, Hand, Seat
from ampere_meditator.parts.hands import Facts
from ampere_meditator.parts.memory import Memory
from ampere_meditator.parts.speech import Speech
from ampere_meditator.parts.structure import Mind, Stream
from ampere_meditator.spending import SpendTracker
from ampere_meditator.words import continuation, without_reasoning

Trigger = TypeVar("Trigger", bound=OfMind)
Output = TypeVar("Output")

SURVEY = ""  # stands for a component in the run that finds out what each may do


class Seated(Agent[Trigger, Output]):
    """It has the name of its seat, and so its own grants, budget and lock."""

    memory_mode = "shared"
    max_memories = max_history = 0
    sparse_log = True

    def __init__(self, seat: Seat, spending: SpendTracker) -> None:
        self.seat = seat
        self.spending = spending
        self.name = seat.mind
        self.budgets = spending.budgets
        self.tools = [tool for hand in seat.all(Hand) for tool in hand.tools()]

    def accepts(self, trigger: Trigger) -> bool:
        return trigger.mind == self.name

    async def perceive(self, ctx: Context[Trigger]) -> Perception:
        return Perception("")  # so that a failure is not remembered as a lesson

    async def learn(self, ctx: Context[Trigger], outcome: Outcome[Output]) -> Sequence[Lesson]:
        return []

    def part(self, id: str) -> Component:
        for part in self.seat.parts:
            if part.id == id:
                return part
        raise ToolError(f"{self.name} no longer has a component {id}")

    async def stir(self, ctx: Context[Any]) -> Worked:
        if ctx.trigger.part != SURVEY:
            return await self.part(ctx.trigger.part).work(ctx)

        async def survey() -> dict[str, str]:
            found = {part.id: await self._lack(ctx, part) for part in self.seat.parts}
            return {id: why for id, why in found.items() if why}

        return Worked(mind=self.name, result=await ctx.step(survey, read_only=True))

    async def _lack(self, ctx: Context[Any], part: Component) -> str | None:
        is_idle = isinstance(part, Hand) and not isinstance(part, Facts)
        if is_idle and self.seat.first(Mind) and not self.seat.first(Act):
            return "there is no m-act to use it"
        if bar := part.bar:
            return bar
        missing = []
        for need in dict.fromkeys(part.needs()):
            try:
                await ctx.require(need)
            except ToolError:
                missing.append(f"`ampere grant {shlex.join([self.name, str(need)])}`")
        return f"it needs {' and '.join(missing)}" if missing else None


class Thinker(Seated[BurstDue | SpeechDue | Stirred, Thought | Spoke | Worked]):
    async def plan(
        self, ctx: Context[BurstDue | SpeechDue | Stirred], observation: Observation
    ) -> Plan[Thought | Spoke | Worked]:
        due = ctx.trigger
        if isinstance(due, Stirred):
            return Plan(await self.stir(ctx))
        if isinstance(due, BurstDue):
            mouth: Any = self.seat.the(Stream)
            voice, messages = mouth.voice(), frame.messages(due)
            more = voice.continuing if len(messages) > 1 else voice.beginning
        else:
            mouth = self.part(due.part)
            voice, messages, more = mouth.voice(), [Message("user", due.request)], {}
        sampling = {"max_tokens": due.tokens, "temperature": mouth.temperature}
        reply = ""
        with allowing_silence():
            reply = await ctx.ask(
                messages,
                instructions=due.instructions,
                model=voice.model,
                settings={**voice.settings, **more, **sampling},
            )
        return Plan(uttered(self.seat, due, reply, ctx.run_id))


def shown(due: BurstDue | SpeechDue, reply: str, *, whole: bool = True) -> str:
    """The part of a reply that is the mind's. It cannot pass for something perceived."""
    reply = without_reasoning(reply)
    if isinstance(due, SpeechDue):
        text = reply.strip(' \n"“”')
    else:
        text = continuation(due.tail + due.prefix, reply, prefilled=due.prefill, whole=whole)
    return text.replace(frame.MARK, "⊥")


def uttered(
    seat: Seat, due: BurstDue | SpeechDue, reply: str, run: str, ending: Ending = "completed"
) -> Thought | Spoke:
    text = shown(due, reply)
    if isinstance(due, BurstDue):
        return Thought(mind=due.mind, number=due.number, text=text, ending=ending, run=run)
    voices = [voice for voice in seat.all(Speech) if voice.id == due.part]
    woven = any(seat.the(Memory).wired("spokensrc", voice) is voice for voice in voices)
    return Spoke(mind=due.mind, part=due.part, text=text, ending=ending, woven=woven, run=run)
