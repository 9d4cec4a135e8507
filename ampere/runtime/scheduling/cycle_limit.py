"""Refuses a new run if its event has caused too many through cycles."""

import logging
from collections import OrderedDict
from typing import Any

from ampere.bus.bus import Bus
from ampere.bus.encoding.record import Record
from ampere.bus.events import builtin
from ampere.errors import LimitError
from ampere.journal.writer import RunWriter
from ampere.projections.cycles import Cycles, of_run
from ampere.projections.projector import Projector
from ampere.runtime.scheduling.execution import commit

logger = logging.getLogger("ampere")

_REMEMBERED = 10_000


class CycleLimit:
    """Reading the count takes a commit and a query, so it is read only when it could be high."""

    def __init__(self, bus: Bus, projector: Projector) -> None:
        self._projector = projector
        self._limits = bus.codec.limits
        self._started = 0  # runs, of any event, so no count can have grown by more
        # For recent runs: their event's count when it was last read, less `_started` at that time.
        self._offsets: OrderedDict[str | None, int] = OrderedDict()
        bus.listen(builtin.RunStarted, self._on_started)

    def _on_started(self, _: Record) -> None:
        self._started += 1

    async def fail_if_passed(self, writer: RunWriter) -> bool:
        recording, most = writer.recording, self._limits.cycle_runs
        trigger = recording.trigger
        if (
            trigger.to or recording.entries or recording.started.fork
        ):  # an asker bounds its requests
            return False
        wakes_itself = trigger.depth > 0 and trigger.agent == recording.started.agent
        if trigger.depth < 2 and not wakes_itself:  # too near its event to be in a cycle
            return False
        offset = self._offsets.get(trigger.run)
        # Half is left for runs that have started and are not yet stored.
        if offset is None or offset + self._started >= most // 2:
            await commit(writer)
            started, given = self._started, {"id": recording.id}
            row = await self._projector.read(lambda db: db.execute(of_run, given).first(), Cycles)
            if row is None:  # its event came from no run
                return False
            if row.number > most:
                await self._fail(writer, row)
                return True
            offset = row.total - started
        self._offsets[recording.id] = offset
        if len(self._offsets) > _REMEMBERED:
            self._offsets.popitem(last=False)
        return False

    async def _fail(self, writer: RunWriter, row: Any) -> None:
        most = self._limits.cycle_runs
        reason = (
            f"event {row.root} has caused {most:,} runs through cycles "
            f"among {', '.join(sorted(row.lineage))} (Limits.cycle_runs)"
        )
        if row.number == most + 1:
            logger.warning("%s, so no more of them start", reason)
        writer.end(builtin.RunFailed(reason=reason, code=LimitError.code))
        # So deep that its failure wakes nobody.
        writer.recording.own[-1].depth = self._limits.causal_depth + 1
        await commit(writer)
