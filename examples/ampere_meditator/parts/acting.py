"""Turns what a mind reaches for into the use of a hand. The stream never sees a tool."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from pydantic_core import from_json, to_jsonable_python

from ampere import Context, Message, Spark
from ampere_meditator.archml.values import Count, Duration, Share
from ampere_meditator.events import Stirred, Worked
from ampere_meditator.models import allowing_silence
from ampere_meditator.parts.base import Glimpse, Grip, Hand, Observer
from ampere_meditator.parts.memory import Memory
from ampere_meditator.parts.observers import Impulse
from ampere_meditator.words import containment, stems

_SAME_INTENT = 0.8


def has_failed(result: Message) -> bool:
    return result.text.startswith("Error: ")


def arguments_in(text: str) -> Any:
    with suppress(ValueError):
        return to_jsonable_python(from_json(text), inf_nan_mode="strings")
    return text


class Act(Observer):
    tag = "m-act"
    topics = ("acted", "intent", "embodiment")
    roles = ("voice", "utility")
    least = 200

    every: Count = 8
    threshold: Share = 0.6
    cooldown: Duration = 180
    read_cooldown: Duration | None = None
    intent_cooldown: Duration = 900
    min_arousal: Share = 0.15
    realize_tokens: Count = 2048

    def hands(self) -> list[Hand]:
        """Those inside it. The first m-act also has any that are inside none."""
        acts = self.seat.all(Act)

        def owner(hand: Hand) -> Act:
            around = (act for at in hand.element.lineage() for act in acts if act.element is at)
            return next(around, acts[0])

        return [hand for hand in self.seat.all(Hand) if owner(hand) is self]

    def is_due(self, glimpse: Glimpse) -> bool:
        rested = replace(glimpse, rested=self.cooldown)  # each lane has its own
        return super().is_due(rested) and bool(self._ready(glimpse.cue))

    def _lane(self, grip: Grip) -> tuple[str, float]:
        if grip.read_only and self.read_cooldown is not None:
            return "read", self.read_cooldown
        return "write", self.cooldown

    def _ready(self, cue: dict[str, Any]) -> dict[str, tuple[Hand, Grip]]:
        grips = [(hand, grip, *self._lane(grip)) for hand in self.hands() for grip in hand.usable()]
        return {
            grip.name: (hand, grip)
            for hand, grip, lane, pause in grips
            if cue["now"] - cue.get("used", {}).get(lane, 0) >= pause
        }

    async def work(self, ctx: Context[Stirred]) -> Worked:
        thought, cue = ctx.trigger.text, ctx.trigger.cue
        ready, now, used = self._ready(cue), cue["now"], dict(cue.get("used", {}))
        intents = {
            g: at for g, at in cue.get("intents", {}).items() if now - at < self.intent_cooldown
        }
        menu = "\n".join(f"- {name}: {grip.function.__doc__}" for name, (_, grip) in ready.items())
        prompt = (
            f"A mind is thinking:\n{thought}\n\nIt can do these things:\n{menu}\n\nIs it reaching "
            "for one of them? Say for what as `gist`, with a `salience` from 0 to 1 for how much."
        )
        intent = await self.ask(ctx, prompt, Impulse)
        refusal = None if intent.passes(self.threshold) else "below the threshold"
        if any(containment(stems(intent.gist), stems(old)) >= _SAME_INTENT for old in intents):
            refusal = "it reached for that lately"
        await self.report(
            ctx, "act/intent", **intent.model_dump(), accepted=not refusal, reason=refusal
        )
        if not refusal:
            intents[intent.gist] = now
            for grip in await self._realize(ctx, intent.gist, ready):
                used[self._lane(grip)[0]] = now
        return self.worked(used=used, intents=intents)

    async def _realize(
        self, ctx: Context[Stirred], intent: str, ready: dict[str, tuple[Hand, Grip]]
    ) -> list[Grip]:
        voice = self.voice("voice")
        reply, results = Message("assistant"), list[Message]()
        with ctx.spark(Spark(self.title, tools=[*ready])), allowing_silence():
            reply, *results = await ctx.turn(
                f"Its thought:\n{ctx.trigger.text}\n\nWhat it reaches for: {intent}",
                instructions="You are the hands of a mind. Call the one tool that does what it "
                "reaches for, or none if none fits.",
                model=voice.model,
                settings={**voice.settings, "max_tokens": self.realize_tokens, "temperature": 0.2},
            )
        used, is_journalled = [], self.seat.the(Memory).wired("actedsrc", self) is self
        for call, result in zip(reply.calls, results, strict=True):
            ok = call.name in ready and not has_failed(result)
            await self.report(
                ctx,
                "act/acted",
                (f"{call.name}: {intent}" + f" ({result.text})" * (not ok)) * is_journalled,
                capability=call.name,
                intent=intent,
                ok=ok,
                experience=result.text if ok else None,
                args=arguments_in(call.arguments),
                data=None if ok else {"error": result.text},
            )
            if ok:
                hand, grip = ready[call.name]
                used.append(grip)
                await hand.offer(ctx, result.text, "External")
        return used
