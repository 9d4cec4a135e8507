"""Events as they are stored, and what can be put together from them."""

import asyncio
import heapq
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

from starlette.responses import Response

from ampere.bus.encoding.record import ATTACHMENT, Record
from ampere.bus.events import builtin
from ampere.bus.events.base import wire_names
from ampere.bus.storage.log import Log
from ampere.errors import NotFoundError, UsageError
from ampere.journal.recording import Recording
from ampere.relay.prompts import as_data
from ampere.ui.api.site import Count, Position, Site

_CLIPPED_BYTES = 16_000
_CLIPPED_CHARACTERS = 2000
_CLIPPED_ITEMS = 50
_WINDOW = 1000
_MOST_SCANNED = 50_000  # positions, for one request


def as_json(record: Record, clip: bool) -> dict[str, Any]:
    shown = record.as_dict()
    if clip and len(record.payload or b"") > _CLIPPED_BYTES:
        shown |= {"data": _clipped(shown["data"]), "clipped": True}
    return shown


def _clipped(data: Any) -> Any:
    match data:
        case str():
            return data[:_CLIPPED_CHARACTERS]
        case list():
            return [*map(_clipped, data[:_CLIPPED_ITEMS])]
        case dict():
            return {name: _clipped(data[name]) for name in [*data][:_CLIPPED_ITEMS]}
    return data


async def page(
    site: Site,
    after: Position = 0,
    type: Sequence[str] = (),
    limit: Count = 100,
    clip: bool = False,
) -> object:
    def read() -> list[dict[str, Any]]:
        return [as_json(record, clip) for record in log.read(after, None, wire_names(type), limit)]

    log = site.engine.bus.log
    return {"events": await asyncio.to_thread(read)}


async def latest(
    site: Site,
    before: Position | None = None,
    type: Sequence[str] = (),
    agent: str | None = None,
    limit: Count = 100,
    clip: bool = False,
    tenant: str | None = None,
) -> object:
    """Newest first. It gives up after a while, and `before` then says where to go on."""

    def read(end: int) -> dict[str, Any]:
        found: list[Record] = []
        floor = max(0, end - _MOST_SCANNED)
        while end > floor and len(found) <= limit:
            page = log.read(start := max(floor, end - _WINDOW), end, wire_names(type), _WINDOW)
            wanted = (r for r in page if agent in (None, r.agent) and tenant in (None, r.tenant))
            found, end = found + [*wanted][::-1], start
        onward = found[limit - 1].position if len(found) > limit else end + 1 if end else None
        return {"events": [as_json(record, clip) for record in found[:limit]], "before": onward}

    log, head = site.engine.bus.log, site.engine.bus.position
    return await asyncio.to_thread(read, head if before is None else min(head, max(0, before - 1)))


async def of_run(site: Site, run: str, clip: bool = False) -> object:
    recording = await site.engine.recording(run)
    # Its two streams were read one after the other, and an answer may have come in between.
    last = recording.own[-1].position
    controls = [record for record in recording.controls if record.position < last]

    def read() -> dict[str, Any]:
        own = heapq.merge(recording.own, controls, key=attrgetter("position"))
        return {
            "id": recording.id,
            "trigger": as_json(recording.trigger, clip),
            "inherited": [as_json(record, clip) for record in recording.inherited],
            "events": [as_json(record, clip) for record in own],
        }

    return await asyncio.to_thread(read)


async def one(site: Site, position: Position) -> object:
    return await asyncio.to_thread(lambda: _at(site.engine.bus.log, position).as_dict())


async def prompt(site: Site, position: Position) -> object:
    """By position, since each try at one call may have been trimmed otherwise."""

    def read() -> dict[str, Any]:
        record = _at(log, position)
        if not (record.is_a(builtin.ModelCalled) and record.run and record.call):
            raise UsageError(f"the event at position {position} is no model call")
        if record.payload is None:
            raise NotFoundError("that prompt has been erased")
        return as_data(*Recording.load(log, record.run, record.seq).prompt(record.call))

    log = site.engine.bus.log
    return await asyncio.to_thread(read)


async def attachment(site: Site, sha256: str) -> object:
    """As a download, since an SVG or a PDF that a browser opened could run its own script."""
    record = await asyncio.to_thread(site.engine.bus.log.last, ATTACHMENT + sha256)
    if record is None or record.payload is None:
        raise NotFoundError("there is no such attachment")
    data = record.expect(builtin.AttachmentStored).data
    return Response(data, 200, {"Content-Disposition": "attachment"}, "application/octet-stream")


def _at(log: Log, position: int) -> Record:
    for record in log.read(position - 1, position) if position else ():
        return record
    raise NotFoundError(f"there is no event at position {position}")
