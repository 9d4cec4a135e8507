"""Decides when each of one agent's runs is executed.

Runs with one key form a queue, and go in order. All that memory holds of a suspended run is its
position in that queue.
"""

import asyncio
import contextvars
import logging
import time
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from ampere.bus.bus import Bus
from ampere.bus.encoding.record import Record
from ampere.bus.events import builtin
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
from ampere.journal.call_ids import run_id_for
from ampere.journal.recording import Recording
from ampere.journal.writer import RunWriter
from ampere.projections.otel.live import traced
from ampere.propel.services import RunServices
from ampere.propel.spec import AgentSpec
from ampere.relay.router import Chain
from ampere.runtime.scheduling.execution import Execution, commit

logger = logging.getLogger("ampere")

MAX_KEY_LENGTH = 500
_LONGEST_PAUSE_SECONDS = 300


class Claim(NamedTuple):
    writer: RunWriter
    behind: str | None  # the run that it must wait for


class Stall(NamedTuple):
    """Why a run stopped through no fault of its own. It is retried."""

    queue: str | None
    error: AmpereError


class RunScheduler:
    def __init__(
        self,
        spec: AgentSpec,
        bus: Bus,
        services: RunServices,
        on_stop: Callable[[str, Recording | None], None],
    ) -> None:
        self.spec = spec
        self.unclaimed: dict[str, Record] = {}  # triggers whose RunStarted is not yet stored
        self.stalled: dict[str, Stall] = {}
        self.forks: dict[str, Chain] = {}  # those this process holds the lock of
        self.active: dict[str, tuple[Execution, asyncio.Task[None]]] = {}
        self._bus = bus
        self._services = services
        self._on_stop = on_stop
        self._ready: dict[str, str | None] = {}  # each run's queue, oldest run first
        self._queues: dict[str, list[str]] = {}
        self._queued: set[str] = set()  # behind another run, and not yet marked as waiting
        self._wake_after: set[str] = set()
        self._retries: dict[str, tuple[float, float]] = {}  # when, and the pause before it
        self._writers: dict[str, RunWriter] = {}
        self._stopping = False

    def is_busy_with(self, run: str) -> bool:
        return run in self.active or run in self._ready

    def queue_of(self, key: str | None, *, fork: bool = False) -> str | None:
        overlap = self.spec.agent.overlap
        if fork or overlap == "parallel":
            return None
        return key or ("" if overlap == "supersede" else None)

    # Queueing

    def admit(self, trigger: Record) -> None:
        run = run_id_for(self.spec.name, trigger.id)
        writer = self._writers[run] = self._start(run, trigger)
        self.unclaimed[run] = trigger
        writer.flush()
        queue = None if writer.recording.ended else self.queue_of(writer.recording.started.key)
        self.enqueue(run, queue, is_ready=True)

    def admit_fork(self, writer: RunWriter, model: Chain) -> None:
        self.forks[writer.recording.id] = model
        self._writers[writer.recording.id] = writer
        self.wake(writer.recording.id, None)

    def _start(self, run: str, trigger: Record) -> RunWriter:
        key, failure = None, None
        deepest = self._services.limits.causal_depth
        try:
            if trigger.depth >= deepest:
                raise LimitError(
                    f"{deepest} runs have woken one another in a row (Limits.causal_depth)"
                )
            if "accepts" in self.spec.overridden:
                self.spec.agent.accepts(trigger.event)  # for its error, if it raised one
            # A run inherits its trigger's key, so a customer's data stays theirs across agents.
            key = trigger.key
            if "key" in self.spec.overridden:
                key = _checked_key(self.spec.agent.key(trigger.event))
        except Exception as error:
            failure = builtin.RunFailed(reason=describe(error), code=code_of(error))
        writer = RunWriter.start(self._bus, run, self.spec.name, trigger, key)
        if failure:
            with traced(writer):
                writer.end(failure)
        return writer

    def enqueue(self, run: str, queue: str | None, *, is_ready: bool) -> None:
        """Put an unfinished run at the end of its queue."""
        in_queue = [] if queue is None else self._queues.setdefault(queue, [])
        in_queue.append(run)
        if len(in_queue) > 1 and (reason := self._superseded(in_queue[-2], queue)):
            self.cancel(in_queue[-2], queue, reason)
        if (
            is_ready
            and len(in_queue) > 1
            and (self.is_busy_with(in_queue[0]) or in_queue[0] in self._queued)
        ):
            self._queued.add(run)
        elif is_ready:
            self.wake(run, queue)

    def _superseded(self, run: str, queue: str | None) -> str | None:
        if queue is None or self.spec.agent.overlap != "supersede":
            return None
        newest = self._queues.get(queue, [run])[-1]
        return None if newest == run else f"superseded by run {newest}"

    def is_first(self, run: str, queue: str | None) -> bool:
        return queue is None or self._queues.get(queue, [run])[0] == run

    def wake(self, run: str, queue: str | None) -> None:
        self._queued.discard(run)
        self.stalled.pop(run, None)
        if run in self.active:
            self._wake_after.add(run)
        else:
            self._ready[run] = queue
            self._fill_slots()

    def cancel(self, run: str, queue: str | None, reason: str) -> None:
        """Ending a cancelled run takes no slot, so it never waits for one."""
        self.wake(run, queue)
        if run in self._ready and not self._stopping:
            self._launch(run)
        if run in self.active:
            self.active[run][0].cancel(reason)

    def on_ended(self, run: str, queue: str | None) -> None:
        """The log shows that the run is over, whoever closed it."""
        self._services.vault.forget(run)
        self._queued.discard(run)
        self._wake_after.discard(run)
        self._ready.pop(run, None)
        self._writers.pop(run, None)
        self.stalled.pop(run, None)
        self._retries.pop(run, None)
        if run in self.forks:
            del self.forks[run]
            self._bus.log.locks.release(fork_lock(run))
        if queue is not None and run in (in_queue := self._queues.get(queue, [])):
            was_first = in_queue[0] == run
            in_queue.remove(run)
            if not in_queue:
                del self._queues[queue]
            elif was_first:
                self.wake(in_queue[0], queue)

    def retry_stalled(self) -> None:
        for run, (queue, _) in list(self.stalled.items()):
            if self._retries[run][0] <= time.monotonic():
                self.wake(run, queue)

    def retry_now(self, run: str) -> None:
        if stall := self.stalled.get(run):
            self.wake(run, stall.queue)

    def stop(self) -> None:
        self._stopping = True

    # Executing

    def _fill_slots(self) -> None:
        slots = self.spec.agent.max_concurrent
        while self._ready and len(self.active) < slots and not self._stopping:
            self._launch(next(iter(self._ready)))

    def _launch(self, run: str) -> None:
        execution = Execution()
        drive = self._execute(run, self._ready.pop(run), execution)
        # A context of its own, since whoever woke it may be inside another run's tool.
        task = asyncio.create_task(drive, name=f"ampere-run-{run}", context=contextvars.Context())
        self.active[run] = execution, task

    async def _execute(self, run: str, queue: str | None, execution: Execution) -> None:
        stored = None
        try:
            if claim := await self._prepare(run, queue, execution):
                writer, behind = claim
                with traced(writer):
                    await execution.run(
                        writer, self.spec, self._services_for(writer.recording), behind
                    )
                stored = writer.recording
        except ConflictError:
            logger.warning("run %s was claimed by another process, and stops here", run)
        except Exception as error:
            kind = ModelError if isinstance(error, ModelError) else StorageError
            failure = kind(f"run {run} stopped, and can be resumed: {describe(error)}")
            failure.__cause__ = None if isinstance(error, AmpereError) else error
            self.stalled[run] = Stall(queue, failure)
            pause = min(2 * self._retries.get(run, (0, 0.5))[1], _LONGEST_PAUSE_SECONDS)
            self._retries[run] = time.monotonic() + pause, pause
        finally:
            del self.active[run]
            self._after_execution(
                run, queue, waits=run in self.stalled or bool(stored and not stored.ended)
            )
            self._on_stop(run, stored)

    async def _prepare(self, run: str, queue: str | None, execution: Execution) -> Claim | None:
        """Claim a run, unless there is nothing to do for it."""
        writer = self._writers.pop(run, None) or await self._claim(run)
        if writer.recording.ended:
            await commit(writer)
            return None
        if reason := self._superseded(run, queue):
            execution.cancel(reason)
        return Claim(writer, None if self.is_first(run, queue) else self._queues[queue or ""][0])

    def _after_execution(self, run: str, queue: str | None, *, waits: bool) -> None:
        if run in self._wake_after:
            self._wake_after.remove(run)
            self.wake(run, queue)
        elif waits and queue is not None and self.is_first(run, queue):
            # The runs behind it are marked as waiting too, so that their callers return.
            for follower in self._queues.get(queue, []):
                if follower in self._queued:
                    self.wake(follower, queue)
        self._fill_slots()

    async def _claim(self, run: str) -> RunWriter:
        await self._bus.refresh()
        if run in self.unclaimed:
            return self._start(run, self.unclaimed[run])
        writer = RunWriter(self._bus, await asyncio.to_thread(Recording.load, self._bus.log, run))
        return writer if writer.recording.ended else await self._resume(writer)

    async def _resume(self, writer: RunWriter) -> RunWriter:
        writer.append(builtin.RunResumed())
        await commit(writer)
        await self._services.child_runs.wake_askers(writer.recording)
        return writer

    def _services_for(self, recording: Recording) -> RunServices:
        if origin := recording.started.expect(builtin.RunStarted).origin:
            return replace(self._services, fork_model=self.forks.get(recording.id) or origin.models)
        return self._services


def fork_lock(run: str) -> str:
    return f"fork:{run}"


def _checked_key(key: object) -> str | None:
    if key is None or (isinstance(key, str) and 0 < len(key) <= MAX_KEY_LENGTH):
        return key
    raise UsageError(f"key() must return None or 1 to {MAX_KEY_LENGTH} characters of text")
