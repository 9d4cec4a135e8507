"""Embeds entries soon after they are written, in batches, and logs their vectors."""

import asyncio
import importlib
import logging
import math
import secrets
import struct
import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import sqlalchemy as sa

from ampere.bus.bus import Bus
from ampere.bus.encoding.record import Record
from ampere.bus.events import builtin
from ampere.errors import ModelError
from ampere.memory.knowledge import Knowledge, entries, is_current, vectors
from ampere.plugins.permissions.gate import Denied
from ampere.projections.projector import Projector
from ampere.relay.model import Caller
from ampere.relay.relay import Relay

logger = logging.getLogger("ampere")

BATCH = 256
REJECTED = ("rejected", "too_long")

_LOCK = "embedding"
_MOST_REJECTED = 3  # single texts in a row
_MOST_CHARACTERS = 2000
# A batch goes when it is full, when writing pauses, or when it has waited long enough.
_PAUSE_SECONDS = 1
_LONGEST_WAIT_SECONDS = 10
_FIRST_RETRY_SECONDS, _LAST_RETRY_SECONDS = 10, 3600


@dataclass(frozen=True)
class Embeddable:
    """A text, the id that its vector is logged under, and whose it is."""

    id: str
    text: str
    agent: str
    key: str | None = None
    cause: str | None = None
    tenant: str | None = None

    @classmethod
    def of(cls, entry: Any) -> "Embeddable":
        text = f"{entry.situation} {entry.lesson}".strip()
        return cls(entry.id, text, entry.agent, entry.key, entry.event, entry.tenant)


class Embedder:
    def __init__(self, bus: Bus, projector: Projector, relay: Relay) -> None:
        self._bus = bus
        self._projector = projector
        self._relay = relay
        self.underway: dict[str, asyncio.Event] = {}  # by id; set once the attempt is over
        self.refused: set[str] = set()  # ids, until the process ends
        self._forgets = False
        self._working = asyncio.Lock()
        self._passed: tuple[str | None, int] = None, 0  # the model, and how far it has got
        self._written = 0
        self._first_write = self._last_write = -math.inf
        self._retry_at, self._retry_seconds = math.inf, _FIRST_RETRY_SECONDS
        bus.listen((builtin.KnowledgeStored, builtin.OutcomeRecorded), self._on_write)
        bus.listen(builtin.KeyForgotten, self._on_forget)

    @property
    def model(self) -> str | None:
        return self._relay.config.embeddings

    async def embed(
        self, model: str, items: Sequence[Embeddable], caller: Caller, query: str | None = None
    ) -> bytes:
        """Log the items' vectors, and return the query's. Raises `ModelError`, or `Denied`."""
        over = asyncio.Event()
        self.underway |= dict.fromkeys((item.id for item in items), over)
        try:
            texts = [*filter(None, [query]), *(item.text or "." for item in items)]
            made = await self._relay.embed(model, [t[:_MOST_CHARACTERS] for t in texts], caller)
            packed = list(map(_pack, made))
            asked = packed.pop(0) if query else b""
            erased = await self._erased(items) if items else ()
            pairs = (pair for pair in zip(items, packed, strict=True) if pair[0] not in erased)
            await asyncio.gather(*(self._log(model, *pair) for pair in pairs))
            return asked
        finally:
            for item in items:
                self.underway.pop(item.id, None)
            over.set()

    async def embed_apart(self, model: str, items: Sequence[Embeddable], caller: Caller) -> None:
        """A batch that is rejected is halved, so that one bad text holds up no other."""
        batches, in_a_row = [[item for item in items if item.id not in self.refused]], list[str]()
        while batches:
            try:
                if batch := batches.pop():
                    await self.embed(model, batch, caller)
                    self.refused.update(in_a_row)
                    in_a_row.clear()
            except ModelError as error:
                in_a_row += [batch[0].id] * (len(batch) == 1)
                if error.code not in REJECTED or len(in_a_row) >= _MOST_REJECTED:
                    raise  # it is not the texts' fault
                if len(batch) > 1:
                    batches += batch[len(batch) // 2 :], batch[: len(batch) // 2]
                else:
                    logger.warning("%s is not embedded: %s", batch[0].id, error)
        self.refused.update(in_a_row)

    async def _erased(self, items: Sequence[Embeddable]) -> set[Embeddable]:
        """A key may have been forgotten while its entries were with the model."""
        await self._bus.refresh()
        log = self._bus.log

        def is_erased(item: Embeddable) -> bool:
            source = log.get(item.cause) if item.cause else None
            return source is not None and source.payload is None

        return await asyncio.to_thread(set, filter(is_erased, items)) if self._forgets else set()

    def _on_forget(self, _: Record) -> None:
        self._forgets = True

    async def _log(self, model: str, item: Embeddable, vector: bytes) -> None:
        event = builtin.KnowledgeEmbedded(entry=item.id, model=model, vector=vector)
        stream = f"vector:{secrets.token_hex(10)}"
        whose = {"agent": item.agent, "key": item.key, "tenant": item.tenant}
        await self._bus.append(stream, 1, event, cause=item.cause, **whose)

    # In the background

    def _on_write(self, _: Record) -> None:
        self._last_write = time.monotonic()
        self._first_write = self._first_write if self._written else self._last_write
        self._written += 1

    async def catch_up_if_due(self) -> None:
        now = time.monotonic()
        has_paused = now - self._last_write >= _PAUSE_SECONDS
        is_late = bool(self._written) and now - self._first_write >= _LONGEST_WAIT_SECONDS
        if has_paused or is_late or self._written >= BATCH:
            await self.catch_up()

    async def catch_up(self) -> None:
        """Embed every entry that has no vector, unless another process is doing so."""
        async with self._working:
            if (model := self.model) is None:
                return
            if model != self._passed[0] or time.monotonic() >= self._retry_at:
                self._passed, self._retry_at, self._written = (model, 0), math.inf, 1
        while self._written and self.model == model:
            async with self._working:
                if not self._bus.log.locks.acquire(_LOCK):
                    return
                try:
                    await self._next_batch(model)
                finally:
                    self._bus.log.locks.release(_LOCK)

    async def _next_batch(self, model: str) -> None:
        has_vector = sa.exists().where(vectors.c.entry == entries.c.id, vectors.c.model == model)
        lacking = entries.select().where(entries.c.position > self._passed[1], is_current)
        lacking = lacking.where(~has_vector).order_by(entries.c.position).limit(BATCH)
        newest = sa.select(sa.func.max(entries.c.position))
        written = self._written
        last, rows = await self._projector.read(
            lambda db: (db.scalar(newest) or 0, db.execute(lacking).all()), Knowledge
        )
        items = sorted(map(Embeddable.of, rows), key=lambda item: (item.agent, item.tenant or ""))
        for (agent, tenant), its in groupby(items, lambda item: (item.agent, item.tenant)):
            try:
                if new := [item for item in its if item.id not in self.underway]:
                    await self.embed_apart(model, new, Caller(agent, tenant=tenant))
                    self._retry_seconds = _FIRST_RETRY_SECONDS
            except (ModelError, Denied) as error:
                self._retry_later(error)
                if not isinstance(error, Denied) and error.code not in ("denied", "over_budget"):
                    self._written = 0  # the next batch would fare no better
                    return
        self._passed = model, rows[-1].position if len(rows) == BATCH else last
        if len(rows) < BATCH:
            self._written = max(0, self._written - written)

    def _retry_later(self, error: Exception) -> None:
        if self._retry_at == math.inf:
            logger.warning("some memories are not embedded yet: %s", error)
            self._retry_at = time.monotonic() + self._retry_seconds
            self._retry_seconds = min(2 * self._retry_seconds, _LAST_RETRY_SECONDS)


async def import_matrices() -> Any:
    """Off the loop, since numpy is slow to import. Raises `ModelError` if it is missing."""
    return await asyncio.to_thread(importlib.import_module, f"{__package__}.matrices")


def _pack(vector: Sequence[float]) -> bytes:
    """At unit length, in half precision."""
    length = math.hypot(*vector) or 1
    return struct.pack(f"<{len(vector)}e", *(value / length for value in vector))
