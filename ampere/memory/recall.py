"""One search of memory, by words and, where a model is set for it, by meaning."""

from collections.abc import Collection

from ampere.bus.bus import Clock
from ampere.bus.events.builtin import KnowledgeRecalled
from ampere.errors import ModelError
from ampere.memory.knowledge import Knowledge
from ampere.memory.search import Query, search
from ampere.memory.vector_search import VectorSearch
from ampere.plugins.permissions.gate import Denied
from ampere.projections.projector import Projector
from ampere.relay.model import Caller


class MemorySearch:
    def __init__(self, projector: Projector, vectors: VectorSearch, clock: Clock) -> None:
        self._projector = projector
        self._vectors = vectors
        self._clock = clock

    async def search(
        self, query: Query, spaces: Collection[str], caller: Caller
    ) -> tuple[KnowledgeRecalled, Denied | None]:
        """If the embedding model fails or is denied, words alone serve, and the event says so."""
        if not (query.most and spaces and ((words := query.words) or query.subjects)):
            return KnowledgeRecalled(query="", memories=()), None
        similar, trouble = None, None
        if (model := self._vectors.model) and words:
            try:
                similar = await self._vectors.nearest(model, query.text, spaces, caller)
            except (ModelError, Denied) as error:
                trouble = error
        now = self._clock().timestamp()
        found = await self._projector.read(
            lambda db: search(db, query, spaces, now, similar), Knowledge
        )
        recalled = KnowledgeRecalled(
            query=" ".join(words),
            memories=found,
            embeddings=None if similar is None else model,
            degraded=str(trouble) if trouble else None,
        )
        return recalled, trouble if isinstance(trouble, Denied) else None
