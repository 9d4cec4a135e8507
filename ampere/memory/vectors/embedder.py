"""Embeds entries soon after they are written, in batches, and logs their vectors."""

import asyncio
import importlib
import logging
import math
import secrets
import struct
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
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

_LOCK = "embedding"
_OF_ONE_BATCH = ("denied", "rejected", "too_long")  # failures that say nothing of the next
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

    @classmethod
    def of(cls, entry: Any) -> "Embeddable":
        text = f"{entry.situation} {entry.lesson}".strip()
        return cls(entry.id, text, entry.agent, entry.key, entry.event)


class Embedder:
    def __init__(self, bus: Bus, projector: Projector, relay: Relay) -> None:
        self._bus = bus
        self._projector = projector
        self._relay = relay
        self.underway: dict[str, asyncio.Event] = {}  # by id; set once the attempt is over
        self._working = asyncio.Lock()
        self._passed: tuple[str | None, int] = None, 0  # the model, and how far it has got
        self._written = 0
        self._first_write = self._last_write = -math.inf
        self._retry_at, self._retry_seconds = math.inf, _FIRST_RETRY_SECONDS
        bus.listen((builtin.KnowledgeStored, builtin.OutcomeRecorded), self._on_write)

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
            await asyncio.gather(*(self._log(model, *p) for p in zip(items, packed, strict=True)))
            return asked
        finally:
            for item in items:
                self.underway.pop(item.id, None)
            over.set()

    async def _log(self, model: str, item: Embeddable, vector: bytes) -> None:
        event = builtin.KnowledgeEmbedded(entry=item.id, model=model, vector=vector)
        stream = f"vector:{secrets.token_hex(10)}"
        await self._bus.append(stream, 1, event, agent=item.agent, key=item.key, cause=item.cause)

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
        items = sorted(map(Embeddable.of, rows), key=lambda item: item.agent)
        for agent, its in groupby(items, lambda item: item.agent):
            try:
                if new := [item for item in its if item.id not in self.underway]:
                    await self.embed(model, new, Caller(agent))
            except (ModelError, Denied) as error:
                self._retry_later(error)
                if not isinstance(error, Denied) and error.code not in _OF_ONE_BATCH:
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

    @asynccontextmanager
    async def paused(self) -> AsyncIterator[None]:
        """No process logs a batch meanwhile, which might be of entries that are being erased."""
        async with self._working:
            while not self._bus.log.locks.acquire(_LOCK):
                await asyncio.sleep(0.05)
            try:
                yield
            finally:
                self._bus.log.locks.release(_LOCK)


async def import_matrices() -> Any:
    """Off the loop, since numpy is slow to import. Raises `ModelError` if it is missing."""
    return await asyncio.to_thread(importlib.import_module, f"{__package__}.matrices")


def _pack(vector: Sequence[float]) -> bytes:
    """At unit length, in half precision."""
    length = math.hypot(*vector) or 1
    return struct.pack(f"<{len(vector)}e", *(value / length for value in vector))
