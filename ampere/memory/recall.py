"""One search of memory, by words and, where a model is set for it, by meaning."""

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa

from ampere.bus.bus import Clock
from ampere.bus.events.builtin import KnowledgeRecalled
from ampere.errors import ModelError
from ampere.memory.knowledge import Knowledge, entries
from ampere.memory.search import Matches, Query, match, rank
from ampere.memory.vectors.embedder import REJECTED, Embeddable, Embedder, import_matrices
from ampere.memory.vectors.passages import PassageVectors
from ampere.plugins.permissions.gate import Denied
from ampere.projections.projector import Projector
from ampere.relay.model import Caller

if TYPE_CHECKING:
    from ampere.memory.vectors.matrices import Cosines, Matrices, Spaces

_MOST_AWAITED = 1024  # entries that a search waits to see embedded


@dataclass
class _Cache:
    """What this process keeps between searches. It lasts until the projections are rebuilt."""

    generation: int
    too_common: set[str] = field(default_factory=set)
    matrices: "dict[str, Matrices]" = field(default_factory=dict)


class MemorySearch:
    def __init__(self, projector: Projector, embedder: Embedder, clock: Clock) -> None:
        self.embedder = embedder
        self.passages = PassageVectors(projector, embedder)
        self._projector = projector
        self._clock = clock
        self._module: Any = None
        self._cache = _Cache(0)

    async def search(
        self, query: Query, spaces: Collection[str], caller: Caller
    ) -> tuple[KnowledgeRecalled, Denied | None]:
        """If the embedding model fails or is denied, words alone serve, and the event says so."""
        if not (query.most and spaces and (query.terms or query.subjects)):
            return KnowledgeRecalled(query="", memories=()), None
        now, matches, cosines, trouble = self._clock().timestamp(), None, None, None

        def by_words(db: sa.Connection) -> Matches:
            return match(db, query, spaces, self._cached().too_common)

        if (model := self.embedder.model) and query.terms:
            try:
                loaded, lacking = await self._load(model, spaces)
                matches, cosines = await asyncio.gather(
                    self._projector.read(by_words),
                    self._compare(model, query, spaces, caller, loaded, lacking),
                )
            except (ModelError, Denied) as error:
                trouble = error
        found = await self._projector.read(
            lambda db: rank(db, query, matches or by_words(db), now, cosines),
            *([] if matches else [Knowledge]),
        )
        recalled = KnowledgeRecalled(
            query=" ".join(query.terms if found else ()),
            memories=found,
            embeddings=model if cosines else None,
            degraded=str(trouble) if trouble else None,
        )
        return recalled, trouble if isinstance(trouble, Denied) else None

    async def _load(self, model: str, spaces: Collection[str]) -> "tuple[Spaces, Sequence[Any]]":
        """The vectors that there are, and the entries that have none."""
        self._module = self._module or await import_matrices()

        def read(db: sa.Connection) -> "tuple[Spaces, Sequence[Any]]":
            if model not in (cache := self._cached()).matrices:
                cache.matrices = {model: self._module.Matrices(model)}
            loaded = cache.matrices[model].load(db, spaces)
            slots = loaded.lacking()[: 2 * _MOST_AWAITED]
            rows = db.execute(entries.select().where(entries.c.slot.in_(slots))) if slots else ()
            current = [
                r for r in rows if r.status == "current" and r.id not in self.embedder.refused
            ]
            loaded.settle({*slots} - {row.slot for row in current})
            return loaded, current

        loaded, lacking = await self._projector.read(read, Knowledge)
        if len(lacking) > _MOST_AWAITED:
            raise ModelError(f"over {_MOST_AWAITED:,} entries are not embedded yet")
        return loaded, lacking

    async def _compare(
        self,
        model: str,
        query: Query,
        spaces: Collection[str],
        caller: Caller,
        loaded: "Spaces",
        lacking: Sequence[Any],
    ) -> "Cosines":
        """Entries that are too new to have been embedded go in the query's request."""
        underway = self.embedder.underway
        others = {underway[row.id] for row in lacking if row.id in underway}
        new = [Embeddable.of(row) for row in lacking if row.id not in underway]
        text = query.text.strip() or " ".join(query.tags)
        try:
            vector = await self.embedder.embed(model, new, caller, text)
        except ModelError as error:
            if not (new and error.code in REJECTED):
                raise
            vector = await self.embedder.embed(model, (), caller, text)
            await self.embedder.embed_apart(model, new, caller)
        if lacking:
            await asyncio.gather(*(over.wait() for over in others))
            loaded, _ = await self._load(model, spaces)
        return await asyncio.to_thread(loaded.compare, vector)

    def _cached(self) -> _Cache:
        if self._cache.generation != self._projector.generation:
            self._cache = _Cache(self._projector.generation)
        return self._cache
