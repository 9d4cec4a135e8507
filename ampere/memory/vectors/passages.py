"""Compares a query with passages that are no entries of memory, such as those of documents."""

import asyncio
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from ampere.errors import AmpereError, ModelError
from ampere.journal.call_ids import derive_id
from ampere.memory.knowledge import Knowledge, vectors
from ampere.memory.vectors.embedder import BATCH, Embeddable, Embedder, import_matrices
from ampere.projections.projector import Projector
from ampere.relay.model import Caller

_PATIENCE_SECONDS = 20
_IDS_A_QUERY = 5000
_MOST_COLLECTIONS = 8


class PassageVectors:
    """A vector is logged under a digest of its text, so a passage is embedded only once."""

    def __init__(self, projector: Projector, embedder: Embedder) -> None:
        self._projector = projector
        self._embedder = embedder
        self._loading: dict[tuple[str, tuple[str, ...]], asyncio.Task[Any]] = {}
        self._one_at_a_time = asyncio.Lock()

    async def cosines(self, query: str, texts: Sequence[str], caller: Caller) -> list[float] | None:
        """`None` if no model is set. Raises `ModelError`, or `Denied`."""
        if not ((model := self._embedder.model) and query.strip() and texts):
            return None
        key = model, tuple(texts)
        loading = self._loading.pop(key, None)
        if loading is None or (loading.done() and isinstance(loading.result(), AmpereError)):
            loading = asyncio.create_task(self._load(model, key[1], Caller(caller.agent)))
        self._loading[key] = loading
        if len(self._loading) > _MOST_COLLECTIONS:
            self._loading.pop(next(iter(self._loading))).cancel()
        await asyncio.wait([loading], timeout=_PATIENCE_SECONDS)
        if not loading.done() or loading.cancelled():
            raise ModelError("the passages are not embedded yet")
        if isinstance(matrix := loading.result(), AmpereError):
            raise matrix
        return list(matrix.cosines(await self._embedder.embed(model, (), caller, query)).tolist())

    async def _load(self, model: str, texts: Sequence[str], caller: Caller) -> Any:
        """A matrix, or the error, which nobody may be waiting for by then."""
        ids = await asyncio.to_thread(lambda: [f"text:{derive_id(text)}" for text in texts])
        try:
            matrix = (await import_matrices()).Matrix()
            async with self._one_at_a_time:
                known = await self._known(model, ids)
                new = [
                    Embeddable(name, text, caller.agent)
                    for name, text in dict(zip(ids, texts, strict=True)).items()
                    if name not in known
                ]
                for start in range(0, len(new), BATCH):
                    await self._embedder.embed_apart(model, new[start : start + BATCH], caller)
            known |= await self._known(model, [item.id for item in new])
        except AmpereError as error:
            return error
        matrix.grow(len(ids))
        if known:
            matrix.put({row: known[name] for row, name in enumerate(ids) if name in known})
        return matrix

    async def _known(self, model: str, ids: Sequence[str]) -> dict[str, bytes]:
        query = sa.select(vectors.c.entry, vectors.c.vector).where(vectors.c.model == model)

        def read(db: sa.Connection) -> dict[str, bytes]:
            pages = (ids[at : at + _IDS_A_QUERY] for at in range(0, len(ids), _IDS_A_QUERY))
            found = (db.execute(query.where(vectors.c.entry.in_(page))) for page in pages)
            return {row.entry: row.vector for rows in found for row in rows}

        return await self._projector.read(read, Knowledge)

    @property
    def tasks(self) -> list[asyncio.Task[Any]]:
        return list(self._loading.values())
