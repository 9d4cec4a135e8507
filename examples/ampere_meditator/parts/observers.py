"""The elements that watch the stream: for associations, and for loops."""

from typing import Any, Literal

import sqlalchemy as sa
from pydantic import BaseModel, Field

from ampere import Context
from ampere_meditator.archml.values import Count, Duration, Length, Share
from ampere_meditator.chronicle import memories
from ampere_meditator.events import Bid, Stirred, Worked
from ampere_meditator.parts.base import Bidder, Glimpse, Observer
from ampere_meditator.recollection import Recollection
from ampere_meditator.words import clipped, containment, repetition, stems

_NOTES_WEIGHED = 50
_NOTE_SHOWN = 400


class Impulse(BaseModel):
    """An empty gist, or a salience of 0, says that there is nothing."""

    gist: str = Field(max_length=400)
    salience: float = Field(ge=0, le=1)

    def passes(self, threshold: float) -> bool:
        return bool(self.gist.strip() and self.salience and self.salience >= threshold)


class Associate(Observer):
    tag = "m-associate"
    roles = ("utility",)
    least = 400

    every: Count = 4

    async def observe(self, ctx: Context[Any], thought: str) -> Bid | None:
        prompt = (
            f"A mind is thinking:\n{thought}\n\n"
            f"{self.prompt or 'What else does this call to mind?'} Give it as `gist`, one sentence "
            "in the first person, with a `salience` from 0 to 1 for how much it would add."
        )
        found = await self.ask(ctx, prompt, Impulse)
        return Bid(found.gist, found.salience, type="Association") if found.passes(0) else None


class LoopGuard(Observer):
    tag = "m-loop-guard"
    least = 700

    overlap: Share = 0.3
    salience: Share = 0.85

    def is_due(self, glimpse: Glimpse) -> bool:
        fresh = glimpse.text[-glimpse.fresh :] if glimpse.fresh >= self.least else ""
        return super().is_due(glimpse) and bool(fresh) and repetition(fresh) >= self.overlap

    async def observe(self, ctx: Context[Any], thought: str) -> str:
        return self.prompt or "I am repeating myself. I leave this, and take up something new."


class _Verdict(BaseModel):
    looping: bool
    score: float = Field(ge=0, le=1)
    kind: Literal["content", "presence", "void", "spam", "anxiety", "other"]
    vocabulary: str = Field(max_length=200, description="The words that keep coming back")
    reasoning: str = Field(max_length=300)


class LoopDetector(Observer):
    tag = "m-loop-detector"
    topics = ("loop",)
    roles = ("utility",)

    every: Count = 5
    cooldown: Duration = 0
    min_tail: Length = 700
    min_score: Share = 0.5
    min_arousal: Share = 0.1

    def is_due(self, glimpse: Glimpse) -> bool:
        return super().is_due(glimpse) and len(glimpse.text) >= min(self.min_tail, self.window)

    async def work(self, ctx: Context[Stirred]) -> Worked:
        prompt = (
            f"A mind is thinking:\n{ctx.trigger.text}\n\nIs it `looping`: saying one thing over "
            "and over, and getting no further? Slow work on one problem is not a loop. Give a "
            "`score` from 0 to 1 for how stuck it is, the `kind` of loop, its `vocabulary`, and "
            "your `reasoning` in one sentence."
        )
        verdict = await self.ask(ctx, prompt, _Verdict, tokens=300)
        signal: dict[str, Any] = verdict.model_dump(exclude={"looping"}) | {
            "active": verdict.looping and verdict.score >= self.min_score,
            "vocabulary": verdict.vocabulary.replace(",", " ").split(),
        }
        await self.report(ctx, "loop/state", **signal)
        return self.worked(loop=signal if signal["active"] else None)


class Breaker(Bidder):
    """Once the detector finds a loop, it bids to begin the tail anew."""

    cooldown: Duration = 0

    async def way_out(self, ctx: Context[Stirred], vocabulary: set[str]) -> str | None:
        raise NotImplementedError

    async def work(self, ctx: Context[Stirred]) -> Worked:
        seen = ctx.trigger
        if text := await self.way_out(ctx, stems(" ".join(seen.cue["vocabulary"]))):
            await self.offer(ctx, Bid(text, clears_tail=True, episode=seen.last))
        return self.worked(bool(text))


class ClearMind(Breaker):
    tag = "m-clear-mind"

    salience: Share = 0.5

    async def way_out(self, ctx: Context[Stirred], vocabulary: set[str]) -> str:
        return self.prompt or "I was going in circles. I put that down, and start on a clean page."


class Resurface(Breaker):
    tag = "m-resurface"

    salience: Share = 0.75
    min_note_chars: Length = 120
    far_threshold: Share = 0.4

    async def way_out(self, ctx: Context[Stirred], vocabulary: set[str]) -> str | None:
        kept = Recollection(ctx, self.seat.mind)
        latest = kept.memories("note", "knowledge").order_by(memories.c.number.desc())
        start = latest.with_only_columns(sa.func.substr(memories.c.text, 1, 2000).label("text"))
        notes = [row["text"].strip() for row in await kept.rows(start.limit(_NOTES_WEIGHED))]
        long_enough = (note for note in notes if len(note) >= max(self.min_note_chars, 1))
        overlaps = {note: containment(stems(note), vocabulary) for note in long_enough}
        note = min(overlaps, key=overlaps.__getitem__, default=None)
        if note is None or overlaps[note] >= self.far_threshold:
            return None
        return (
            f"I was going in circles. Something I once kept returns: {clipped(note, _NOTE_SHOWN)}"
        )
