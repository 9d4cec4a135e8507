"""The log as server-sent events.

Each reader pulls from the log at its own pace, so a slow one loses nothing and holds up nobody.
"""

import asyncio
import math
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from operator import attrgetter
from typing import Annotated

from pydantic import Field
from pydantic_core import to_json
from starlette.requests import Request
from starlette.responses import StreamingResponse

from ampere.bus.encoding.record import CONTROL, RUN, Record
from ampere.bus.events.base import wire_names
from ampere.bus.events.builtin import TextStreamed
from ampere.bus.storage.log import Log
from ampere.errors import UsageError
from ampere.runtime.engine import POLL_SECONDS
from ampere.ui.api.events import as_json
from ampere.ui.api.site import Position, Site

_PAGE = 200
_FAR_BEHIND = 2000
_HEARTBEAT_SECONDS = 10


@dataclass(frozen=True)
class _Filter:
    types: Sequence[str]
    run: str | None
    agent: str | None
    clip: bool
    tenant: str | None

    def matches(self, record: Record) -> bool:
        whose = (self.run, record.run), (self.agent, record.agent), (self.tenant, record.tenant)
        return all(wanted in (None, its) for wanted, its in whose)

    def read(self, log: Log, after: int, head: int) -> tuple[bytes, int]:
        """The next page of events, and the position that it reaches."""
        if self.run and head - after > _FAR_BEHIND:  # its own streams spare a scan of the log
            own = log.stream(RUN + self.run) + log.stream(CONTROL + self.run)
            records = sorted(
                (r for r in own if after < r.position <= head), key=attrgetter("position")
            )
            records, reached = [r for r in records if r.type in (self.types or [r.type])], head
        else:
            records = log.read(after, head, self.types, _PAGE)
            reached = records[-1].position if len(records) == _PAGE else head
        chunk = b"".join(
            b"id: %d\ndata: %s\n\n" % (record.position, to_json(as_json(record, self.clip)))
            for record in filter(self.matches, records)
        )
        return chunk, reached


async def stream(
    site: Site,
    request: Request,
    after: Position | None = None,
    type: Sequence[str] = (),
    run: str | None = None,
    agent: str | None = None,
    text: bool = False,
    clip: bool = False,
    seconds: Annotated[float, Field(ge=0)] = math.inf,
    tenant: str | None = None,
) -> object:
    chosen = _Filter(wire_names(type), run and await site.engine.resolve(run), agent, clip, tenant)
    if resumed := request.headers.get("last-event-id"):  # as a browser sends on reconnecting
        if not re.fullmatch(r"\d{1,18}", resumed):
            raise UsageError("Last-Event-ID must be a position in the log")
        after = int(resumed)
    await site.engine.bus.refresh()
    start = site.engine.bus.position if after is None else after
    lines = _follow(site, request, chosen, start, text, asyncio.get_running_loop().time() + seconds)
    return StreamingResponse(lines, 200, {"X-Accel-Buffering": "no"}, "text/event-stream")


async def _follow(
    site: Site, request: Request, chosen: _Filter, after: int, with_text: bool, end: float
) -> AsyncIterator[bytes]:
    bus, waiter, now = site.engine.bus, site.engine.waiter, asyncio.get_running_loop().time
    typed: set[Record] = set()
    # Replies are streamed only while someone listens. Each text is whole, so the latest will do.
    with bus.subscribe((TextStreamed,), chosen.run, 1, forks=True) if with_text else nullcontext():
        yield b"retry: 100\nid: %d\n\n" % after
        spoke = now()
        while not (waiter.closed or site.closing or site.access.is_revoked(request)):
            chunk, head = b"", bus.position
            if after < head:
                chunk, after = await asyncio.to_thread(chosen.read, bus.log, after, head)
            if with_text and after >= head:
                typed, before = set(filter(chosen.matches, bus.texts.values())), typed
                chunk += b"".join(map(_text_line, typed - before))
            is_over = after >= head and now() >= end
            if chunk or is_over or now() - spoke > _HEARTBEAT_SECONDS:
                yield chunk or b"id: %d\n\n" % after
                spoke = now()
            if is_over:
                return
            if after >= head:
                await asyncio.sleep(POLL_SECONDS)


def _text_line(record: Record) -> bytes:
    so_far = {"run": record.run, "agent": record.agent, "call": record.call, **(record.data or {})}
    return b"event: text\ndata: %s\n\n" % to_json(so_far)
