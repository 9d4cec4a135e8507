"""The hands of a mind: its notebook, its facts, and a look at the world."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

import sqlalchemy as sa
from pydantic import Field

from ampere import Context, ToolError
from ampere.plugins import Permission
from ampere_meditator.archml.references import OFF
from ampere_meditator.archml.values import Count, Flag, Share
from ampere_meditator.chronicle import memories
from ampere_meditator.events import Stirred
from ampere_meditator.parts.base import Component, Grip, Hand
from ampere_meditator.parts.memory import remembered
from ampere_meditator.parts.senses import Address, Placed, daylight, headlines, host_of
from ampere_meditator.recollection import Recollection
from ampere_meditator.words import clipped, stems

PINNED_BUDGET = 30_000

_RECALLED = 1200
_MOST_STEMS = 30

Key = Annotated[str, Field(min_length=1, max_length=120)]


class Note(Hand):
    tag = "m-note"
    within = ("m-mind",)

    max_chars: Count = 1200
    felt: str = "You can write a thought down, and it will keep."

    def grips(self) -> list[Grip]:
        return [Grip(self.tool_name, self.use, idempotent=True)]

    async def use(self, ctx: Context[Stirred], text: str, title: str = "") -> str:
        """Write something in the notebook, in the mind's own words."""
        if not (text := clipped(text.strip(), self.max_chars)):
            raise ToolError("a note needs some text")
        when = (await ctx.now()).isoformat().replace("+00:00", "Z")
        heading = " — ".join(filter(None, [when, " ".join(title.split())[:100]]))
        await ctx.emit(remembered(ctx.trigger, "note", heading, text))
        return f"I have written it down: {clipped(text, 200)}"


class Recall(Hand):
    tag = "m-recall"
    within = ("m-mind",)
    read_only = True

    salience: Share = 0.8
    urgent: Flag = True
    kb: str = ""
    felt: str = "You can look up what you once wrote down."

    async def use(self, ctx: Context[Stirred], about: str = "") -> str:
        """Find the note or piece of knowledge that bears most on a subject."""
        kept = Recollection(ctx, self.seat.mind)
        found = kept.memories("note", *["knowledge"] * (self.kb.strip() != OFF))
        words = sa.func.lower(memories.c.name + " " + memories.c.text)
        wanted = sorted(stems(about))[:_MOST_STEMS]
        matches = [sa.case((words.contains(stem), 1), else_=0) for stem in wanted]
        if matches:
            score = sum(matches[1:], matches[0] + 0)
            found = found.where(score > 0).order_by(score.desc())
        best = found.where(memories.c.text != "").order_by(memories.c.number.desc()).limit(1)
        rows = await kept.rows(best)
        if not rows:
            return "I look through what I have kept, and find nothing on this."
        return f"I find what I once kept: {clipped(rows[0]['text'].strip(), _RECALLED)}"


class Look(Placed, Hand):
    tag = "m-look"
    read_only = True
    essential_needs = False

    news_url: Address = ""
    salience: Share = 0.55
    felt: str = "You can look out at the world, and soon know what is there."

    def needs(self) -> Sequence[Permission]:
        return [*host_of(self.forecast), *host_of(self.news_url)]

    async def use(self, ctx: Context[Any], subject: Literal["daylight", "weather", "news"]) -> str:
        """Look at the time of day, the weather or the news."""
        if subject == "daylight":
            return daylight()[0]
        try:
            if subject == "weather" and self.forecast:
                return (await self.weather(ctx))[0]
            if subject == "news" and self.news_url:
                titles = headlines(await self.fetch(ctx, self.news_url))[:3]
                return f"In the news: {'; '.join(titles) or 'nothing'}"
        except ToolError as error:
            await self.report(ctx, "mind/notice", str(error), message=f"{self.title}: {error}")
        return f"I look for the {subject}, but it is out of my reach."


class Fact(Component):
    tag = "m-fact"

    key: Key
    pin: Flag = False


class Facts(Hand):
    tag = "m-facts"
    within = ("m-mind",)
    topics = ("pinned",)

    pinned_budget: Count = PINNED_BUDGET
    salience: Share = 0.8
    felt: str = "You can keep a fact under a name, word for word, and ask for it by that name."

    def grips(self) -> list[Grip]:
        return [
            Grip("remember", self.remember, idempotent=True),
            Grip("recall-fact", self.recall, read_only=True),
        ]

    async def remember(self, ctx: Context[Stirred], key: Key, value: str, pin: bool = False) -> str:
        """Keep a fact exactly, under a key. A pinned fact stays in view at all times."""
        pinned = await Recollection(ctx, self.seat.mind).pinned() | {key: value}
        fits = len(as_known(pinned)) <= self.pinned_budget
        await ctx.emit(remembered(ctx.trigger, "fact", key, value, pin and fits))
        return f"I have kept the fact {key}" + ", with no room to pin it" * (pin and not fits) + "."

    async def recall(self, ctx: Context[Stirred], key: Key) -> str:
        """Bring back a fact whole, by its key or the start of it."""
        kept = Recollection(ctx, self.seat.mind)
        like = kept.memories("fact").where(memories.c.name.startswith(key, autoescape=True))
        rows = await kept.rows(like.order_by(memories.c.name != key, memories.c.name).limit(5))
        if len(rows) == 1 or (rows and rows[0]["name"] == key):
            return f"The fact {rows[0]['name']} is: {rows[0]['text']}"
        others = f" I have {', '.join(row['name'] for row in rows)}." * bool(rows)
        return f"I have no fact named {key}.{others}"


def as_known(facts: dict[str, str]) -> str:
    return "\n\n".join(f"[{key}]\n{value}" for key, value in facts.items())
