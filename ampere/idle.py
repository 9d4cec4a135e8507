"""Lets work that can wait give way to a thread that runs are waiting for.

A thread that queries a database gives up the GIL at every row, and a busy event loop keeps it for
far longer than a row takes. So the thread runs ten times as slowly unless the loop holds back.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakValueDictionary

_POLL_SECONDS = 0.001

_awaited: set[object] = set()
# Each lasts while anyone waits for it, so that it keeps no loop alive.
_turns: WeakValueDictionary[asyncio.AbstractEventLoop, asyncio.Lock] = WeakValueDictionary()


@contextmanager
def awaiting_thread() -> Iterator[None]:
    _awaited.add(mark := object())
    try:
        yield
    finally:
        _awaited.discard(mark)


async def until_idle(most_seconds: float) -> None:
    """Callers go on one at a time, each in a turn of the loop of its own."""
    loop = asyncio.get_running_loop()
    deadline = loop.time() + most_seconds
    async with _turns.setdefault(loop, asyncio.Lock()):
        await asyncio.sleep(0)
        while _awaited and loop.time() < deadline:
            await asyncio.sleep(_POLL_SECONDS)
