"""Reads one mind's part of the chronicle, from inside a run or outside."""

import re
from dataclasses import dataclass, replace
from typing import Any, Protocol, TypeVar

import sqlalchemy as sa

from ampere.projections import Projection
from ampere_meditator.chronicle import Chronicle, State, lines, memories, minds, unfinished
from ampere_meditator.events import OfMind

E = TypeVar("E", bound=OfMind)
Row = dict[str, Any]


class Source(Protocol):
    """A `Runtime`, or a run's `Context`."""

    async def query(self, projection: type[Projection], statement: sa.Executable) -> list[Row]: ...


@dataclass(frozen=True)
class Passage:
    """A stretch of the stream, from burst `first` to `last`, that ends at the offset `end`."""

    text: str
    first: int
    last: int
    end: int


@dataclass(frozen=True)
class Recollection:
    source: Source
    mind: str

    async def rows(self, statement: sa.Executable) -> list[Row]:
        return await self.source.query(Chronicle, statement)

    async def state(self) -> State:
        found = await self.rows(sa.select(minds.c.state).filter_by(mind=self.mind))
        return State.model_validate_json(found[0]["state"] if found else "{}")

    async def passage(self, start: int, end: int) -> Passage:
        """The stream between two offsets."""
        mine = sa.select(*lines.c["text", "end", "burst"]).filter_by(mind=self.mind)
        after = mine.where(lines.c.end > start, lines.c.length > 0).order_by(lines.c.end)
        within = sa.select(sa.func.min(lines.c.end)).filter_by(mind=self.mind)
        reach = within.where(lines.c.end >= end).scalar_subquery()
        rows = await self.rows(after.where(lines.c.end <= reach)) if start < end else []
        if not rows:
            return Passage("", 0, 0, end)
        text = "".join(row["text"] for row in rows)
        offset = rows[-1]["end"] - len(text)
        return Passage(
            text[start - offset : end - offset], rows[0]["burst"], rows[-1]["burst"], end
        )

    async def latest(self, state: State, length: int) -> Passage:
        """The stream's last characters, from the start of a word."""
        start = max(state.floor, state.length - length)
        passage = await self.passage(start, state.length)
        if start == state.floor:
            return passage
        return replace(passage, text=re.sub(r"^\S{0,30}\s", "", passage.text))

    def memories(self, *kinds: str) -> sa.Select[Any]:
        now = memories.select().filter_by(mind=self.mind, current=True)
        return now.where(memories.c.kind.in_(kinds))

    async def pinned(self) -> dict[str, str]:
        pinned = self.memories("fact").filter_by(pinned=True).order_by(memories.c.name)
        return {row["name"]: row["text"] for row in await self.rows(pinned)}

    def lines(self, *kinds: str) -> sa.Select[Any]:
        mine = lines.select().filter_by(mind=self.mind)
        return mine.where(lines.c.kind.in_(kinds)) if kinds else mine

    async def unfinished(self, kind: type[E]) -> tuple[E, str] | None:
        """The event of this kind that was left open, and its id."""
        found = await self.rows(unfinished.select().filter_by(mind=self.mind, type=kind.__name__))
        return (kind.model_validate(found[0]["data"]), found[0]["id"]) if found else None
