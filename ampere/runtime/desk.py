"""Decides which of one agent's runs goes when. A waiting run keeps at most its place in a lane."""

import asyncio
import contextvars
import logging
import time
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from ampere.bus import builtin
from ampere.bus.bus import Bus
from ampere.bus.record import Record
from ampere.errors import (
    AmpereError,
    ConflictError,
    LimitError,
    ModelError,
    StorageError,
    UsageError,
    code_of,
    describe,
)
from ampere.journal.calls import run_id_for
from ampere.journal.pen import Pen
from ampere.journal.recording import Recording
from ampere.projections.otel.live import traced
from ampere.propel.blueprint import Blueprint
from ampere.propel.world import World
from ampere.relay.router import Chain
from ampere.runtime.execution import Execution, commit

logger = logging.getLogger("ampere")

MAX_KEY_LENGTH = 500
_LONGEST_PAUSE_SECONDS = 300


class Turn(NamedTuple):
    pen: Pen
    behind: str | None  # the run that it must wait for


class Desk:
    def __init__(
        self,
        blueprint: Blueprint,
        bus: Bus,
        world: World,
        on_rest: Callable[[str, Recording | None], None],
    ) -> None:
        self.blueprint = blueprint
        self.unclaimed: dict[str, Record] = {}  # triggers whose RunStarted is not yet stored
        self.broken: dict[str, tuple[str | None, AmpereError]] = {}
        self.forks: dict[str, Chain] = {}  # those this process holds the lock of
        self.active: dict[str, tuple[Execution, asyncio.Task[None]]] = {}
        self._bus = bus
        self._world = world
        self._on_rest = on_rest
        self._ready: dict[str, str | None] = {}  # run → lane, oldest first
        self._lanes: dict[str, list[str]] = {}
        self._in_line: set[str] = set()  # behind another run, and not yet marked as waiting
        self._woken_again: set[str] = set()
        self._retries: dict[str, tuple[float, float]] = {}  # when, and the pause before it
        self._pens: dict[str, Pen] = {}
        self._stopping = False

    def is_busy_with(self, run: str) -> bool:
        return run in self.active or run in self._ready

    def lane_of(self, key: str | None, *, fork: bool = False) -> str | None:
        overlap = self.blueprint.agent.overlap
        if fork or overlap == "parallel":
            return None
        return key or ("" if overlap == "supersede" else None)

    # Arrivals

    def admit(self, trigger: Record) -> None:
        run = run_id_for(self.blueprint.name, trigger.id)
        self.unclaimed[run] = trigger
        pen = self._pens[run] = self._start(run, trigger)
        pen.flush()
        lane = None if pen.recording.ended else self.lane_of(pen.recording.started.key)
        self.line_up(run, lane, can_go=True)

    def admit_fork(self, pen: Pen, model: Chain) -> None:
        self.forks[pen.recording.id] = model
        self._pens[pen.recording.id] = pen
        self.wake(pen.recording.id, None)

    def _start(self, run: str, trigger: Record) -> Pen:
        key, failure = None, None
        deepest = self._world.limits.causal_depth
        try:
            if trigger.depth >= deepest:
                raise LimitError(
                    f"{deepest} runs have woken one another in a row (Limits.causal_depth)"
                )
            if "accepts" in self.blueprint.overridden:
                self.blueprint.agent.accepts(trigger.event)  # for its error, if it raised one
            # What is one customer's stays theirs, down a chain of agents that do not know of it.
            key = trigger.key
            if "key" in self.blueprint.overridden:
                key = _checked_key(self.blueprint.agent.key(trigger.event))
        except Exception as error:
            failure = builtin.RunFailed(reason=describe(error), code=code_of(error))
        pen = Pen.start(self._bus, run, self.blueprint.name, trigger, key)
        if failure:
            with traced(pen):
                pen.end(failure)
        return pen

    def line_up(self, run: str, lane: str | None, *, can_go: bool) -> None:
        """Give an unfinished run its place, after all that were lined up before it."""
        line = [] if lane is None else self._lanes.setdefault(lane, [])
        line.append(run)
        if len(line) > 1 and (reason := self._superseded(line[-2], lane)):
            self.cancel(line[-2], lane, reason)
        if can_go and len(line) > 1 and (self.is_busy_with(line[0]) or line[0] in self._in_line):
            self._in_line.add(run)
        elif can_go:
            self.wake(run, lane)

    def _superseded(self, run: str, lane: str | None) -> str | None:
        if lane is None or self.blueprint.agent.overlap != "supersede":
            return None
        newest = self._lanes.get(lane, [run])[-1]
        return None if newest == run else f"superseded by run {newest}"

    def is_first(self, run: str, lane: str | None) -> bool:
        return lane is None or self._lanes.get(lane, [run])[0] == run

    def wake(self, run: str, lane: str | None) -> None:
        self._in_line.discard(run)
        self.broken.pop(run, None)
        if run in self.active:
            self._woken_again.add(run)
        else:
            self._ready[run] = lane
            self._fill()

    def cancel(self, run: str, lane: str | None, reason: str) -> None:
        """Closing a run takes no slot, so it never waits for one."""
        self.wake(run, lane)
        if run in self._ready and not self._stopping:
            self._launch(run)
        if run in self.active:
            self.active[run][0].cancel(reason)

    def ended(self, run: str, lane: str | None) -> None:
        """The log shows that the run is over, whoever closed it."""
        self._world.vault.forget(run)
        self._in_line.discard(run)
        self._woken_again.discard(run)
        self._ready.pop(run, None)
        self._pens.pop(run, None)
        self.broken.pop(run, None)
        self._retries.pop(run, None)
        if run in self.forks:
            del self.forks[run]
            self._bus.log.locks.release(fork_lock(run))
        if lane is not None and run in (line := self._lanes.get(lane, [])):
            was_first = line[0] == run
            line.remove(run)
            if not line:
                del self._lanes[lane]
            elif was_first:
                self.wake(line[0], lane)

    def retry_broken(self) -> None:
        for run, (lane, _) in list(self.broken.items()):
            if self._retries[run][0] <= time.monotonic():
                self.wake(run, lane)

    def stop(self) -> None:
        self._stopping = True

    # Running

    def _fill(self) -> None:
        slots = self.blueprint.agent.max_concurrent
        while self._ready and len(self.active) < slots and not self._stopping:
            self._launch(next(iter(self._ready)))

    def _launch(self, run: str) -> None:
        execution = Execution()
        drive = self._drive(run, self._ready.pop(run), execution)
        # A context of its own, since whoever woke it may be inside another run's tool.
        task = asyncio.create_task(drive, name=f"ampere-run-{run}", context=contextvars.Context())
        self.active[run] = execution, task

    async def _drive(self, run: str, lane: str | None, execution: Execution) -> None:
        stored = None
        try:
            if turn := await self._take_up(run, lane, execution):
                pen, behind = turn
                with traced(pen):
                    await execution.run(pen, self.blueprint, self._world_of(pen.recording), behind)
                stored = pen.recording
        except ConflictError:
            logger.warning("run %s was claimed by another process, and stops here", run)
        except Exception as error:
            kind = ModelError if isinstance(error, ModelError) else StorageError
            failure = kind(f"run {run} stopped, and can be resumed: {describe(error)}")
            failure.__cause__ = None if isinstance(error, AmpereError) else error
            self.broken[run] = lane, failure
            pause = min(2 * self._retries.get(run, (0, 0.5))[1], _LONGEST_PAUSE_SECONDS)
            self._retries[run] = time.monotonic() + pause, pause
        finally:
            del self.active[run]
            self._after(run, lane, waits=run in self.broken or bool(stored and not stored.ended))
            self._on_rest(run, stored)

    async def _take_up(self, run: str, lane: str | None, execution: Execution) -> Turn | None:
        """Claim a run, unless there is nothing to do for it."""
        pen = self._pens.pop(run, None) or await self._claim(run)
        if pen.recording.ended:
            await commit(pen)
            return None
        if reason := self._superseded(run, lane):
            execution.cancel(reason)
        return Turn(pen, None if self.is_first(run, lane) else self._lanes[lane or ""][0])

    def _after(self, run: str, lane: str | None, *, waits: bool) -> None:
        if run in self._woken_again:
            self._woken_again.remove(run)
            self.wake(run, lane)
        elif waits and lane is not None and self.is_first(run, lane):
            # Whoever called for the runs behind it must hear that they wait too.
            for follower in self._lanes.get(lane, []):
                if follower in self._in_line:
                    self.wake(follower, lane)
        self._fill()

    async def _claim(self, run: str) -> Pen:
        await self._bus.refresh()
        if run in self.unclaimed:
            return self._start(run, self.unclaimed[run])
        pen = Pen(self._bus, await asyncio.to_thread(Recording.load, self._bus.log, run))
        return pen if pen.recording.ended else await self._resume(pen)

    async def _resume(self, pen: Pen) -> Pen:
        pen.write(builtin.RunResumed())
        await commit(pen)
        await self._world.colleagues.rouse_askers(pen.recording)
        return pen

    def _world_of(self, recording: Recording) -> World:
        if origin := recording.started.expect(builtin.RunStarted).origin:
            return replace(self._world, fork_model=self.forks.get(recording.id) or origin.models)
        return self._world


def fork_lock(run: str) -> str:
    return f"fork:{run}"


def _checked_key(key: object) -> str | None:
    if key is None or (isinstance(key, str) and 0 < len(key) <= MAX_KEY_LENGTH):
        return key
    raise UsageError(f"key() must return None or 1 to {MAX_KEY_LENGTH} characters of text")
