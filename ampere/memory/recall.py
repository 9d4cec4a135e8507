"""One search of memory, by words and, where a model is set for it, by meaning."""

from collections.abc import Collection

from ampere.bus.builtin import KnowledgeRecalled
from ampere.bus.bus import Clock
from ampere.errors import ModelError
from ampere.memory.knowledge import Knowledge
from ampere.memory.meaning import Meaning
from ampere.memory.search import Query, search
from ampere.plugins.gate import Denied
from ampere.projections.projector import Projector


class Recall:
    def __init__(self, projector: Projector, meaning: Meaning, clock: Clock) -> None:
        self._projector = projector
        self._meaning = meaning
        self._clock = clock

    async def search(
        self, query: Query, spaces: Collection[str], agent: str, run: str | None
    ) -> tuple[KnowledgeRecalled, Denied | None]:
        """If the embedding model fails or is denied, words alone serve, and the event says so."""
        if not (query.most and spaces and ((words := query.words) or query.subjects)):
            return KnowledgeRecalled(query="", memories=()), None
        similar, trouble = None, None
        if (model := self._meaning.model) and words:
            try:
                similar = await self._meaning.nearest(model, query.text, spaces, agent, run)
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
