"""After a restore or a fail-over: which runs may have done more than the log shows."""

import asyncio
from contextlib import closing, suppress
from datetime import datetime

from ampere.bus.bus import Bus
from ampere.bus.encoding.codec import Codec
from ampere.bus.encoding.record import Record
from ampere.bus.events import builtin
from ampere.bus.events.attachment import AttachmentMap
from ampere.bus.storage.log import Log
from ampere.errors import ConflictError
from ampere.limits import Limits

_STREAM = "log:lost"


def mark_lost_history(db: str, noticed_by: str, now: datetime) -> None:
    """Through a connection of its own, since the caller may have stopped using its log."""
    event = builtin.HistoryLost(noticed_by=noticed_by)
    with closing(Log(db, Codec((), Limits()), now)) as log:
        while True:
            seq = last.seq + 1 if (last := log.last(_STREAM)) else 1
            mark = log.codec.to_record(event, _STREAM, seq, now, AttachmentMap())
            with suppress(ConflictError):
                log.append([mark])
                return


class LostHistory:
    def __init__(self, bus: Bus) -> None:
        """Make it on the loop, so that no mark is dispatched between reading and listening."""
        self._log = bus.log
        self.mark = bus.log.last(_STREAM)
        bus.listen(builtin.HistoryLost, self._on_mark)

    def _on_mark(self, record: Record) -> None:
        self.mark = record

    async def may_have_included(self, trigger: Record, mark: Record) -> bool:
        """Whether the run of this event may have been executed in the history that was lost."""
        return await asyncio.to_thread(self._stems_from_before, trigger, mark)

    def _stems_from_before(self, event: Record, mark: Record) -> bool:
        while event.position > mark.position:
            if (cause := self._log.get(event.cause) if event.cause else None) is None:
                return False
            is_fired = event.run is None and cause.is_a(builtin.TimerSet)
            if is_fired and cause.position < mark.position:
                return self._was_due(event, cause, mark)
            if is_fired and event.seq > 2:  # or a timer that repeats would be held for ever
                return False
            event = cause
        return True

    def _was_due(self, fired: Record, timer: Record, mark: Record) -> bool:
        """Each firing is two events, of which the first says when the next is due."""
        (last,) = self._log.stream(fired.stream, fired.seq - 3, fired.seq - 3) or [timer]
        due = (last.data or {}).get("due" if last is timer else "next_due")
        is_next = last.position < mark.position
        return is_next and (due is None or datetime.fromisoformat(due) <= mark.time)
