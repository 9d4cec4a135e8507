"""Reads and writes facts. Those of one side are under its key, which no other side reads."""

import asyncio
from collections.abc import AsyncIterable, Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from ampere import Record, Runtime
from ampere.events import KnowledgeRetracted, KnowledgeStored
from ampere_gamebrain.knowledge.facts import ARCHIVIST, Fact, fact_in

_MOST_SHELVES = 64
# The engines that play one game, and so share its facts.
_GAMES = {"thinker": "smac", "glsmac": "smac"}


# Facts by engine, and then by label. Build orders and policies have none.
Index = dict[str, dict[str | None, list[Fact]]]


def tags_of(engine: str) -> list[str]:
    return [*filter(None, [_GAMES.get(engine.lower())]), engine.lower()]


def for_engine(facts: Sequence[Fact], engine: str) -> list[Fact]:
    """An engine's own fact hides its game's fact of the same id."""
    tags = tags_of(engine)
    return list({it.id: it for tag in tags for it in facts if it.engine.lower() == tag}.values())


@dataclass
class _Shelf:
    turn: int
    facts: asyncio.Task[Index]
    is_stale: bool = False


class Library:
    NEWS = (KnowledgeStored, KnowledgeRetracted)

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._shelves: dict[str | None, _Shelf] = {}

    async def read(self, side: str | None = None) -> dict[str, Fact]:
        """The shared facts, or one side's own, by the id of their entry."""
        memories = await self._runtime.memory.entries(ARCHIVIST, key=side)
        return {memory.id: fact for memory in memories if (fact := fact_in(memory))}

    async def _index(self, side: str | None) -> Index:
        index: Index = {}
        for fact in (await self.read(side)).values():
            index.setdefault(fact.engine.lower(), {}).setdefault(fact.label, []).append(fact)
        return index

    async def shelf(self, side: str | None, turn: int) -> Index:
        """The same, fetched at most once a turn, and only if memory has changed."""
        shelf = self._shelves.pop(side, None)
        has_failed = shelf and shelf.facts.done() and shelf.facts.exception()
        if shelf is None or has_failed or (shelf.is_stale and shelf.turn != turn):
            shelf = _Shelf(turn, asyncio.create_task(self._index(side)))
        self._shelves[side], shelf.turn = shelf, turn
        if len(self._shelves) > _MOST_SHELVES:
            del self._shelves[next(iter(self._shelves))]
        return await asyncio.shield(shelf.facts)

    async def follow(self, news: AsyncIterable[Record]) -> None:
        async for _ in news:
            for shelf in self._shelves.values():
                shelf.is_stale = True

    def forget(self, side: str) -> None:
        """So that what a side has just learned counts from its very next decision."""
        self._shelves.pop(side, None)

    async def replace(self, which: Callable[[Fact], bool], facts: Sequence[Fact]) -> None:
        """Make these the shared facts of a sort. One that is unchanged keeps its entry."""
        memory, now = self._runtime.memory, datetime.now(UTC)
        old = {(f.engine, f.id): (id, f) for id, f in (await self.read()).items() if which(f)}
        changes = []
        for fact in facts:
            entry, before = old.pop((fact.engine, fact.id), (None, None))
            if before is None or before.model_copy(update={"learned": None}) != fact:
                changes.append(memory.add(ARCHIVIST, fact.as_lesson(now, entry)))
        gone = (memory.retract(entry, "no longer in its source") for entry, _ in old.values())
        await asyncio.gather(*changes, *gone)
