"""Describes an event to be published later."""

import math
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from pydantic_core import from_json

from ampere.bus.bus import check_publishable
from ampere.bus.encoding.codec import Codec
from ampere.bus.events.attachment import AttachmentMap
from ampere.bus.events.base import Event
from ampere.bus.events.builtin import TimerSet
from ampere.errors import UsageError

_LONGEST_SECONDS = timedelta(days=365_000).total_seconds()
_SHORTEST_INTERVAL = 0.001

Span = float | timedelta | None


def timer(
    codec: Codec,
    event: Event,
    now: datetime,
    name: str,
    after: Span,
    every: Span,
    cron: str | None,
    timezone: str | None,
) -> TimerSet:
    check_publishable(event)
    interval = None if every is None else _seconds("every", every, _SHORTEST_INTERVAL)
    delay = interval if after is None else _seconds("after", after, 0)
    if (delay is None) == (cron is None):
        raise UsageError("a timer needs `after`, `every` or both, or else `cron` alone")
    if cron is None and timezone is not None:
        raise UsageError("`timezone` is only for `cron`")
    due = now + timedelta(seconds=delay or 0) if cron is None else _next_match(cron, timezone, now)
    if due is None:
        raise UsageError(f"no date matches the cron expression {cron!r}")
    files = AttachmentMap()
    record = codec.to_record(event, "", 0, now, files)
    return TimerSet(
        name=name,
        type=record.type,
        version=record.version,
        data=from_json(record.payload or b"{}"),
        attachments=tuple(files.values()),
        due=due,
        every=interval,
        cron=cron,
        timezone=timezone,
    )


def next_due(planned: TimerSet, due: datetime, now: datetime) -> datetime | None:
    """The first tick after `now`. Ticks that were missed collapse into the one that fires."""
    if planned.cron:
        return _next_match(planned.cron, planned.timezone, max(due, now))
    if (every := planned.every) is None:
        return None
    missed = math.floor(max(0.0, (now - due).total_seconds()) / every)
    return due + timedelta(seconds=every * (missed + 1))


def _next_match(cron: str, timezone: str | None, after: datetime) -> datetime | None:
    try:
        zone = UTC if timezone is None else ZoneInfo(timezone)
    except (KeyError, ValueError, TypeError, OSError):
        raise UsageError(f'{timezone!r} is not a time zone, such as "Europe/Oslo"') from None
    try:
        matches = (match.astimezone(UTC) for match in CronSim(str(cron), after.astimezone(zone)))
        # In an hour that repeats, the first match may be the earlier of its two times.
        return next((match for match in matches if match > after), None)
    except (CronSimError, ValueError) as error:
        raise UsageError(f"{cron!r} is not a cron expression: {str(error).lower()}") from None


def _seconds(name: str, span: float | timedelta, least: float) -> float:
    seconds = span.total_seconds() if isinstance(span, timedelta) else span
    if not isinstance(seconds, int | float):
        raise UsageError(f"`{name}` is a number of seconds or a timedelta, not {span!r}")
    if not least <= seconds <= _LONGEST_SECONDS:
        raise UsageError(f"`{name}` must be from {least:g} s to 1,000 years, not {span}")
    return seconds
