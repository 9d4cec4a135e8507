"""The board's store, reached through a run's journal."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import sqlalchemy as sa
from pydantic import TypeAdapter

from ampere.arcs.board.store import BoardStore, Decide, FirstEvents
from ampere.bus.encoding.record import owner_of
from ampere.errors import UsageError
from ampere.propel.context import Context, loop_of

T = TypeVar("T")


class RunBoardStore:
    """A read is recorded, and a change is a step. The inner functions' names are stored."""

    def __init__(self, ctx: Context[Any, Any]) -> None:
        self._ctx = ctx
        self._loop = loop_of(ctx)

    async def read(self, query: Callable[[sa.Connection], T], returns: Any) -> T:
        async def board() -> Any:
            await self._loop.journal.commit()
            return await self._store().read(query)

        return TypeAdapter[T](returns).validate_python(await self._ctx.read(board))

    async def add(self, kind: str, first_events: FirstEvents) -> str:
        return await self._step(lambda store: store.add(kind, first_events))

    async def change(self, item_id: str, decide: Decide) -> str:
        return await self._step(lambda store: store.change(item_id, decide))

    async def _step(self, action: Callable[[BoardStore], Awaitable[str]]) -> str:
        recording = self._loop.journal.recording
        started = recording.started

        async def change_board() -> Any:
            if started.fork:
                raise UsageError("a fork cannot change the board")
            cause = recording.entries[self._loop.journal.scope_id].start.id
            envelope = owner_of(started) | {"depth": started.depth}
            return await action(self._store(**envelope, cause=cause))

        return str(await self._ctx.step(change_board, idempotent=True, read_only=started.fork))

    def _store(self, **envelope: Any) -> BoardStore:
        return BoardStore(self._loop.journal.writer.bus, self._loop.services.projector, envelope)
