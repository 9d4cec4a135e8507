"""One search of memory, by words and, where a model is set for it, by meaning."""

import asyncio
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa

from ampere.bus.bus import Clock
from ampere.bus.events.builtin import KnowledgeRecalled, Memory
from ampere.errors import ModelError
from ampere.memory.knowledge import Knowledge, entries
from ampere.memory.search import Query, search
from ampere.memory.vectors.embedder import Embeddable, Embedder, import_matrices
from ampere.memory.vectors.passages import PassageVectors
from ampere.plugins.permissions.gate import Denied
from ampere.projections.projector import Projector
from ampere.relay.model import Caller

if TYPE_CHECKING:
    from ampere.memory.vectors.matrices import Matrices

_MOST_AWAITED = 1024  # entries that a search waits to see embedded


class MemorySearch:
    def __init__(self, projector: Projector, embedder: Embedder, clock: Clock) -> None:
        self.embedder = embedder
        self.passages = PassageVectors(projector, embedder)
        self._projector = projector
        self._clock = clock
        self._module: Any = None
        self._loaded: tuple[object, Matrices] | None = None

    async def search(
        self, query: Query, spaces: Collection[str], caller: Caller
    ) -> tuple[KnowledgeRecalled, Denied | None]:
        """If the embedding model fails or is denied, words alone serve, and the event says so."""
        if not (query.most and spaces and (query.terms or query.subjects)):
            return KnowledgeRecalled(query="", memories=()), None
        vector, trouble = None, None
        if (model := self.embedder.model) and query.terms:
            try:
                vector = await self._embed(model, query, spaces, caller)
            except (ModelError, Denied) as error:
                trouble = error
        now = self._clock().timestamp()

        def read(db: sa.Connection) -> tuple[Memory, ...]:
            cosines = vector and model and self._matrices(model).compare(db, spaces, vector)
            return search(db, query, spaces, now, cosines or None)

        found = await self._projector.read(read, Knowledge)
        recalled = KnowledgeRecalled(
            query=" ".join(query.terms if found else ()),
            memories=found,
            embeddings=model if vector else None,
            degraded=str(trouble) if trouble else None,
        )
        return recalled, trouble if isinstance(trouble, Denied) else None

    async def _embed(
        self, model: str, query: Query, spaces: Collection[str], caller: Caller
    ) -> bytes:
        """Entries too new to have been embedded go in the query's request."""
        self._module = self._module or await import_matrices()

        def read(db: sa.Connection) -> Sequence[Any]:
            matrices = self._matrices(model)
            slots = matrices.lacking(db, spaces)[: 2 * _MOST_AWAITED]
            query = entries.select().where(entries.c.slot.in_(slots))
            rows = db.execute(query).all() if slots else ()
            matrices.settle([row.slot for row in rows if row.status != "current"])
            return [row for row in rows if row.status == "current"]

        lacking = await self._projector.read(read, Knowledge)
        if len(lacking) > _MOST_AWAITED:
            raise ModelError(f"over {_MOST_AWAITED:,} entries are not embedded yet")
        underway = self.embedder.underway
        others = {underway[row.id] for row in lacking if row.id in underway}
        new = [Embeddable.of(row) for row in lacking if row.id not in underway]
        text = query.text.strip() or " ".join(query.tags)
        vector = await self.embedder.embed(model, new, caller, text)
        await asyncio.gather(*(over.wait() for over in others))
        return vector

    def _matrices(self, model: str) -> "Matrices":
        """Slots are given anew when the projections are rebuilt."""
        made_for = model, self._projector.generation
        if self._loaded is None or self._loaded[0] != made_for:
            self._loaded = made_for, self._module.Matrices(model)
        return self._loaded[1]
