"""Reads and writes facts. Those of one side are under its key, which no other side reads."""

import asyncio
from collections.abc import Callable, Sequence
from datetime import UTC, datetime

from ampere import Runtime
from ampere_gamebrain.knowledge.facts import ARCHIVIST, Fact, fact_in

_MOST_SHELVES = 64
# The engines that play one game, and so share its facts.
_GAMES = {"thinker": "smac", "glsmac": "smac"}


def for_engine(facts: Sequence[Fact], engine: str) -> list[Fact]:
    """An engine's own fact hides its game's fact of the same id."""
    tags = (_GAMES.get(engine), engine)
    return list({fact.id: fact for tag in tags for fact in facts if fact.engine == tag}.values())


class Library:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._parsed: dict[str, Fact | None] = {}  # an entry of memory never changes
        self._shelves: dict[str | None, tuple[int, asyncio.Task[dict[str, Fact]]]] = {}

    async def read(self, side: str | None = None) -> dict[str, Fact]:
        """The shared facts, or one side's own, by the id of their entry."""
        memories = await self._runtime.memory.entries(ARCHIVIST, key=side)
        self._parsed |= {m.id: fact_in(m) for m in memories if m.id not in self._parsed}
        return {m.id: fact for m in memories if (fact := self._parsed[m.id])}

    async def shelf(self, side: str | None, turn: int) -> list[Fact]:
        """The same, fetched once a turn."""
        held = self._shelves.pop(side, None)
        if held is None or held[0] != turn or (held[1].done() and held[1].exception()):
            held = turn, asyncio.create_task(self.read(side))
        self._shelves[side] = held
        if len(self._shelves) > _MOST_SHELVES:
            del self._shelves[next(iter(self._shelves))]
        return list((await asyncio.shield(held[1])).values())

    def refresh(self) -> None:
        self._shelves.clear()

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
        self.refresh()
