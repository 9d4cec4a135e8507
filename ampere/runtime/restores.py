"""What a process does on finding that its log has gone back."""

import asyncio
import logging
from contextlib import suppress

from ampere.bus.bus import Bus
from ampere.bus.storage.log import Log
from ampere.errors import StorageError
from ampere.journal.lost_history import mark_lost_history
from ampere.projections.projector import Projector
from ampere.projections.store import file_beside

logger = logging.getLogger("ampere")

WENT_BACK = "is older than, or different from, the log that its projections were built from"
CONSEQUENCE = "Runs from before now ask a person before each effect that may already have happened."


async def has_gone_back(log: Log, projector: Projector) -> bool:
    """An SQLite log's projections are in another file, which a restore leaves as it was."""
    if log.location.path and file_beside(log.location.path).exists():
        with suppress(StorageError):  # whoever reads them will hear of their damage
            return await projector.is_ahead_of_log()
    return False


async def check_on_opening(bus: Bus, projector: Projector) -> None:
    if not await has_gone_back(bus.log, projector):
        return
    if bus.position == 1:
        logger.warning("%s is a new log, so its old projections are dropped", bus.log.location)
    else:
        logger.warning("%s %s. %s", bus.log.location, WENT_BACK, CONSEQUENCE)
        path = str(bus.log.location.path)
        await asyncio.to_thread(mark_lost_history, path, "its projections", bus.now())
    await projector.start_over()  # only now, since they are the evidence
    await bus.refresh()


async def leave_evidence(bus: Bus) -> None:
    """In PostgreSQL the projections go back with the log, so only a running process can tell."""
    if url := bus.log.location.url:
        try:
            await asyncio.to_thread(mark_lost_history, url, "a running process", bus.now())
        except StorageError as error:
            logger.error("run `ampere restored` before any worker starts again: %s", error)
