"""Search by meaning. An entry is embedded when a recall first needs it, and its vector logged."""

import asyncio
import importlib
import math
import secrets
import struct
from collections.abc import Collection, Sequence
from typing import Any

import sqlalchemy as sa

from ampere.bus.bus import Bus
from ampere.bus.events import builtin
from ampere.errors import ModelError
from ampere.memory.knowledge import Knowledge, entries, is_current, vectors
from ampere.projections.projector import Projector
from ampere.relay.model import NEEDS_EMBEDDINGS, Caller
from ampere.relay.relay import Relay

_NEW_A_RECALL = 256
_MOST_CHARACTERS = 2000
_NEAREST = 40
_LEAST_COSINE = 0.2


class VectorSearch:
    def __init__(self, bus: Bus, projector: Projector, relay: Relay) -> None:
        self._bus = bus
        self._projector = projector
        self._relay = relay
        self._underway: set[str] = set()

    @property
    def model(self) -> str | None:
        return self._relay.config.embeddings

    async def nearest(
        self, model: str, text: str, spaces: Collection[str], caller: Caller
    ) -> dict[int, float]:
        """Cosines by position. Raises `ModelError`, or `Denied`."""
        try:
            numpy = await asyncio.to_thread(importlib.import_module, "numpy")
        except ImportError:
            raise ModelError(NEEDS_EMBEDDINGS) from None
        joined = entries.outerjoin(
            vectors, (vectors.c.entry == entries.c.id) & (vectors.c.model == model)
        )
        theirs = entries.c.space.in_(spaces) & is_current
        lacking = sa.select(entries).select_from(joined).where(theirs, vectors.c.vector.is_(None))
        lacking = lacking.order_by(entries.c.position.desc()).limit(_NEW_A_RECALL)
        rows = await self._projector.read(lambda db: db.execute(lacking).all(), Knowledge)
        new = [row for row in rows if row.id not in self._underway]
        self._underway.update(row.id for row in new)
        try:
            texts = [text, *(f"{row.situation} {row.lesson}" for row in new)]
            texts = [text[:_MOST_CHARACTERS] for text in texts]
            asked, *made = map(_pack, await self._relay.embed(model, texts, caller))
            await asyncio.gather(
                *(self._keep(model, *pair) for pair in zip(new, made, strict=True))
            )
        finally:
            self._underway.difference_update(row.id for row in new)

        def compare(db: sa.Connection) -> dict[int, float]:
            query = sa.select(entries.c.position, vectors.c.vector).select_from(joined)
            query = query.where(theirs, sa.func.length(vectors.c.vector) == len(asked))
            found = db.execute(query).all()
            matrix = numpy.frombuffer(b"".join([asked, *(row.vector for row in found)]), "<f2")
            matrix = matrix.reshape(len(found) + 1, -1).astype("f4")
            cosines = matrix[1:] @ matrix[0]
            best = (i for i in cosines.argsort()[-_NEAREST:] if cosines[i] >= _LEAST_COSINE)
            return {found[i].position: float(cosines[i]) for i in best}

        return await self._projector.read(compare, Knowledge)

    async def _keep(self, model: str, row: Any, vector: bytes) -> None:
        event = builtin.KnowledgeEmbedded(entry=row.id, model=model, vector=vector)
        stream = f"vector:{secrets.token_hex(10)}"
        await self._bus.append(stream, 1, event, agent=row.agent, key=row.key, cause=row.event)


def _pack(vector: Sequence[float]) -> bytes:
    """At unit length, in half precision."""
    length = math.hypot(*vector) or 1
    return struct.pack(f"<{len(vector)}e", *(value / length for value in vector))
