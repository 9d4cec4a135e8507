"""Search by meaning. An entry is embedded when a recall first needs it, and its vector logged."""

import asyncio
import importlib
import math
import secrets
import struct
from collections.abc import Collection, Sequence
from typing import Any

import sqlalchemy as sa

from ampere.bus import builtin
from ampere.bus.builtin import Amount
from ampere.bus.bus import Bus
from ampere.bus.messages import Message
from ampere.errors import ModelError
from ampere.memory.knowledge import Knowledge, entries, is_current, vectors
from ampere.projections.projector import Projector
from ampere.relay.admission import Admission, amount_of, usage_of
from ampere.relay.model import NEEDS_EMBEDDINGS, LateError, ModelReply, ModelRequest
from ampere.relay.relay import Relay
from ampere.relay.router import Router
from ampere.relay.shape import shape_of

_NEW_A_RECALL = 256
_MOST_CHARACTERS = 2000
_NEAREST = 40
_LEAST_COSINE = 0.2


class Meaning:
    def __init__(
        self, bus: Bus, projector: Projector, relay: Relay, router: Router, admission: Admission
    ) -> None:
        self._bus = bus
        self._projector = projector
        self._relay = relay
        self._router = router
        self._admission = admission
        self._underway: set[str] = set()

    @property
    def model(self) -> str | None:
        return self._router.config.embeddings

    async def nearest(
        self, model: str, text: str, spaces: Collection[str], agent: str, run: str | None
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
            asked, *made = await self._embed(model, texts, agent, run)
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

    async def _embed(
        self, model: str, texts: Sequence[str], agent: str, run: str | None
    ) -> list[bytes]:
        """Gated, limited and budgeted like any other call."""
        texts = [text[:_MOST_CHARACTERS] for text in texts]
        router = self._router
        choice = await router.describe(model, "embeddings", {}, router.config)
        messages = [Message("user", text) for text in texts]
        request = ModelRequest("", messages, (), shape_of(str), {}, run or "", agent, 0)
        permit = await self._admission.open(choice.for_embedding(), request, 0, lambda: None)
        used = None
        try:
            embedded = await self._relay.embed(model, texts, choice.settings)
            usage = usage_of(ModelReply(messages[0], embedded.tokens, 0, embedded.cost), choice)
            used = amount_of(usage)
        except ModelError as error:
            used = None if isinstance(error, LateError) else Amount(calls=1)
            raise
        finally:
            self._admission.close(permit, used)
        spent = builtin.TextEmbedded(model=model, usage=usage)
        await self._bus.append(f"embedding:{secrets.token_hex(10)}", 1, spent, agent=agent)
        if len(embedded.vectors) != len(texts):
            raise ModelError(f"{model} gave {len(embedded.vectors)} vectors for {len(texts)} texts")
        return [_pack(vector) for vector in embedded.vectors]

    async def _keep(self, model: str, row: Any, vector: bytes) -> None:
        event = builtin.KnowledgeEmbedded(entry=row.id, model=model, vector=vector)
        stream = f"vector:{secrets.token_hex(10)}"
        await self._bus.append(stream, 1, event, agent=row.agent, key=row.key, cause=row.event)


def _pack(vector: Sequence[float]) -> bytes:
    """At unit length, in half precision."""
    length = math.hypot(*vector) or 1
    return struct.pack(f"<{len(vector)}e", *(value / length for value in vector))
