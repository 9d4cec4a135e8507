"""A bounded live view of the log."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, Self

from ampere.bus.encoding.record import Record
from ampere.bus.events.base import Event
from ampere.bus.events.builtin import TextStreamed


class Subscription:
    """Iterate it for records as they are stored.

    A reader that falls behind slows nobody: it loses the oldest records, counted in `dropped`.
    """

    def __init__(
        self,
        types: tuple[type[Event], ...],
        forks: bool,
        buffer: int,
        on_close: Callable[["Subscription"], None],
    ) -> None:
        self.dropped = 0
        self.runs: list[str | None] = []  # `None` stands for all
        self._types = types or (Event,)
        self._forks = forks
        self._records: deque[Record] = deque(maxlen=buffer)
        self._arrived = asyncio.Event()
        self._on_close: Callable[[Subscription], None] | None = on_close

    def close(self) -> None:
        """Stop receiving. Iteration ends after the records already buffered."""
        if self._on_close:
            self._on_close(self)
            self._on_close = None
            self._arrived.set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Record:
        while not self._records:
            if self._on_close is None:
                raise StopAsyncIteration
            self._arrived.clear()
            await self._arrived.wait()
        return self._records.popleft()

    async def take_all(self, unless: Sequence[asyncio.Future[Any]]) -> list[Record]:
        """Take whatever has come. If nothing has, wait for a record or for one of `unless`."""

        def nudge(_: object) -> None:
            self._arrived.set()

        if not self._records and unless and not any(future.done() for future in unless):
            self._arrived.clear()
            for future in unless:
                future.add_done_callback(nudge)
            await self._arrived.wait()
            for future in unless:
                future.remove_done_callback(nudge)
        taken = list(self._records)
        self._records.clear()
        return taken

    def wants_text(self, fork: bool) -> bool:
        return TextStreamed in self._types and (self._forks or not fork)

    def offer(self, record: Record) -> None:
        if record.is_a(self._types) and (self._forks or not record.fork):
            self.dropped += len(self._records) == self._records.maxlen
            self._records.append(record)
            self._arrived.set()
