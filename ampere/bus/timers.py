"""Describes an event to be published later."""

import math
from datetime import datetime, timedelta

from pydantic_core import from_json

from ampere.bus.bus import check_publishable
from ampere.bus.encoding.codec import Codec
from ampere.bus.events.attachment import AttachmentMap
from ampere.bus.events.base import Event
from ampere.bus.events.builtin import TimerSet
from ampere.errors import UsageError

_LONGEST_SECONDS = timedelta(days=365_000).total_seconds()
_SHORTEST_INTERVAL = 0.001


def timer(
    codec: Codec,
    event: Event,
    now: datetime,
    after: float | timedelta | None,
    every: float | timedelta | None,
    name: str,
) -> TimerSet:
    check_publishable(event)
    interval = None if every is None else _seconds("every", every, _SHORTEST_INTERVAL)
    delay = interval if after is None else _seconds("after", after, 0)
    if delay is None:
        raise UsageError("a timer needs `after`, `every` or both")
    files = AttachmentMap()
    record = codec.to_record(event, "", 0, now, files)
    return TimerSet(
        name=name,
        type=record.type,
        version=record.version,
        data=from_json(record.payload or b"{}"),
        attachments=tuple(files.values()),
        due=now + timedelta(seconds=delay),
        every=interval,
    )


def next_due(due: datetime, every: float | None, now: datetime) -> datetime | None:
    """The first tick after `now`. Ticks that were missed collapse into the one that fires."""
    if every is None:
        return None
    missed = math.floor(max(0.0, (now - due).total_seconds()) / every)
    return due + timedelta(seconds=every * (missed + 1))


def _seconds(name: str, span: float | timedelta, least: float) -> float:
    seconds = span.total_seconds() if isinstance(span, timedelta) else span
    if not isinstance(seconds, int | float):
        raise UsageError(f"`{name}` is a number of seconds or a timedelta, not {span!r}")
    if not least <= seconds <= _LONGEST_SECONDS:
        raise UsageError(f"`{name}` must be from {least:g} s to 1,000 years, not {span}")
    return seconds
