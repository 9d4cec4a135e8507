"""Events that are to be published later."""

from datetime import datetime
from typing import Any

from ampere.bus.events.attachment import Attachment
from ampere.bus.events.base import Builtin


class TimerSet(Builtin):
    """Publish the event that `type`, `version` and `data` describe, at `due`."""

    name: str
    type: str
    version: int
    data: dict[str, Any]
    attachments: tuple[Attachment, ...] = ()
    due: datetime
    every: float | None = None
    cron: str | None = None
    timezone: str | None = None


class TimerFired(Builtin):
    name: str
    next_due: datetime | None = None


class TimerCancelled(Builtin):
    name: str
