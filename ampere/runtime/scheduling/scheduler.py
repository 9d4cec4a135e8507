"""Decides when each of one agent's runs is executed.

Runs with one key form a queue, and go in order. All that memory holds of a suspended run, or of
one far back in a backlog, is its position in that queue.
"""

import asyncio
import contextvars
import logging
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from ampere.bus.bus import Bus
from ampere.bus.encoding.record import Record, is_request
from ampere.bus.events import builtin
from ampere.errors import (
    AmpereError,
    ConflictError,
    LimitError,
    ModelError,
    StorageError,
    code_of,
    describe,
)
from ampere.journal.call_ids import run_id_for
from ampere.journal.recording import Recording
from ampere.journal.writer import RunWriter
from ampere.projections.otel.live import traced
from ampere.projections.trace_builder import status_of
from ampere.propel.services import RunServices
from ampere.propel.spec import AgentSpec
from ampere.relay.router import Chain
from ampere.runtime.scheduling.controls import Controls
from ampere.runtime.scheduling.crashes import Isolation, append_claim, crashes_of
from ampere.runtime.scheduling.cycle_limit import CycleLimit
from ampere.runtime.scheduling.execution import SUPERSEDED, Execution, commit
from ampere.runtime.scheduling.owners import is_isolated, key_of, tenant_of
from ampere.runtime.scheduling.ownership import Ownership, Queue

logger = logging.getLogger("ampere")

_LONGEST_PAUSE_SECONDS = 300
_SLOT_POLL_SECONDS = 0.025
_MOST_HELD_BYTES = 4_000_000
_BYTES_A_RUN = 2000  # besides its trigger


class Claim(NamedTuple):
    writer: RunWriter
    behind: str | None  # the run that it must wait for


class Stall(NamedTuple):
    """Why a run stopped through no fault of its own. It is retried."""

    queue: Queue | None
    error: AmpereError


class Shared(NamedTuple):
    """What the schedulers of one runtime have in common."""

    bus: Bus
    services: RunServices
    on_stop: Callable[[str, Recording | None], None]
    isolation: Isolation
    cycle_limit: CycleLimit
    ownership: Ownership
    controls: Controls
    services_for: Callable[[RunServices, Recording], RunServices] | None


class RunScheduler:
    def __init__(self, spec: AgentSpec, shared: Shared) -> None:
        self.spec = spec
        self.ownership = shared.ownership
        self.is_addressed_only = shared.services_for is not None
        self._adapt = shared.services_for
        self._bus = shared.bus
        self._services = shared.services
        self._on_stop = shared.on_stop
        self._controls = shared.controls
        self._isolation = shared.isolation
        self._cycle_limit = shared.cycle_limit
        self.unclaimed: dict[str, Record] = {}  # triggers whose RunStarted is not yet stored
        self.stalled: dict[str, Stall] = {}
        self.forks: dict[str, Chain] = {}  # those this process holds the lock of
        self.active: dict[str, tuple[Execution, asyncio.Task[None]]] = {}
        self._not_ours: dict[str, tuple[str, Queue | None]] = {}  # each run's trigger and queue
        self._taken_over: set[str] = set()  # active, and begun by a call of `run_sync` that left
        self._ready: dict[str, Queue | None] = {}  # each run's queue, oldest run first
        self._queues: dict[Queue, list[str]] = {}
        self._queued: set[str] = set()  # behind another run, and not yet marked as waiting
        self._wake_after: set[str] = set()
        self._retries: dict[str, tuple[float, float]] = {}  # when, and the pause before it
        self._writers: dict[str, RunWriter] = {}
        self._stopping = False

    def is_busy_with(self, run: str) -> bool:
        return run in self.active or run in self._ready or run in self._not_ours

    def queue_of(self, run: Any, *, fork: bool = False) -> Queue | None:
        """`run` is one of its records, or its row."""
        overlap = self.spec.agent.overlap
        if fork or run.isolated or overlap == "parallel":
            return None
        return (run.tenant, run.key) if run.key or overlap == "supersede" else None

    # Queueing

    def admit(self, trigger: Record) -> None:
        run = run_id_for(self.spec.name, trigger.id)
        writer, self.unclaimed[run] = self._start(run, trigger), trigger
        queue = None if writer.recording.ended else self.queue_of(writer.recording.started)
        if not self.ownership.is_others(trigger.id) and self.ownership.allows(trigger.id, queue):
            if has_room(len(self._writers), trigger):
                self._writers[run] = writer
            writer.flush()
        self.enqueue(run, queue, is_ready=True)

    def admit_fork(self, writer: RunWriter, model: Chain) -> None:
        self.forks[writer.recording.id] = model
        self._writers[writer.recording.id] = writer
        self.wake(writer.recording.id, None)

    def _start(self, run: str, trigger: Record) -> RunWriter:
        owner: dict[str, Any] = {"tenant": trigger.tenant, "isolated": is_isolated(trigger)}
        owner["served"], failure = trigger.served, None
        deepest = self._services.limits.causal_depth
        try:
            if trigger.depth >= deepest:
                raise LimitError(
                    f"{deepest} runs have woken one another in a row (Limits.causal_depth)"
                )
            if "accepts" in self.spec.overridden:
                self.spec.agent.accepts(trigger.event)  # for its error, if it raised one
            owner["tenant"] = tenant_of(self.spec, trigger)
            owner["key"] = key_of(self.spec, trigger)
        except Exception as error:
            failure = builtin.RunFailed(reason=describe(error), code=code_of(error))
        queues = self.spec.agent.overlap in ("queue", "join")
        queues = queues and owner.get("key") is not None and not owner.get("isolated")
        asked: dict[str, Any] = {"queues": queues or None, "slots": self.spec.max_concurrent}
        more = asked if is_request(trigger) else {}
        more["sparse"] = self.spec.sparse_log or None
        writer = RunWriter.start(self._bus, run, self.spec.name, trigger, owner, **more)
        if failure:
            with traced(writer):
                writer.end(failure)
        return writer

    def enqueue(self, run: str, queue: Queue | None, *, is_ready: bool) -> None:
        """Put an unfinished run at the end of its queue."""
        in_queue = [] if queue is None else self._queues.setdefault(queue, [])
        in_queue.append(run)
        if len(in_queue) > 1 and (reason := self._superseded(in_queue[0], queue)):
            self.cancel(in_queue[0], queue, reason)
        if (
            is_ready
            and len(in_queue) > 1
            and (self.is_busy_with(in_queue[0]) or in_queue[0] in self._queued)
        ):
            self._queued.add(run)
        elif is_ready:
            self.wake(run, queue)

    def _superseded(self, run: str, queue: Queue | None) -> str | None:
        """They end in order, each once it is first, so that their turns are stored in order."""
        if queue is None or self.spec.agent.overlap != "supersede" or not self.is_first(run, queue):
            return None
        newest = self._queues.get(queue, [run])[-1]
        return None if newest == run else SUPERSEDED + newest

    def is_first(self, run: str, queue: Queue | None) -> bool:
        return queue is None or self._queues.get(queue, [run])[0] == run

    def is_known_alone(self, run: str, trigger: Record) -> bool:
        """Whether memory alone shows that the trigger's key has no other unfinished run."""
        queue = self.queue_of(trigger)
        return queue is not None and all(each == run for each in self._queues.get(queue, ()))

    def wake(self, run: str, queue: Queue | None) -> None:
        self._queued.discard(run)
        self._not_ours.pop(run, None)
        self.stalled.pop(run, None)
        if run in self.active:
            self._wake_after.add(run)
        else:
            self._ready[run] = queue
            self._fill_slots()

    def cancel(self, run: str, queue: Queue | None, reason: str) -> None:
        """Ending a cancelled run takes no slot, so it never waits for one."""
        self.wake(run, queue)
        if run in self._ready and not self._stopping:
            self._launch(run)
        if run in self.active:
            self.active[run][0].cancel(reason)

    def on_retried(self, run: str, queue: Queue | None) -> None:
        """One that had failed goes to the end of its queue. One that waited keeps its position."""
        if queue is not None and run in self._queues.get(queue, ()):
            self.wake(run, queue)
        else:
            self.enqueue(run, queue, is_ready=True)

    def on_waiting(self, run: str, queue: Queue | None) -> None:
        if self._not_ours.pop(run, None):
            self._mark_followers(run, queue)

    def on_ended(self, run: str, queue: Queue | None) -> None:
        """The log shows that the run is over, whoever closed it."""
        self._services.vault.forget(run)
        self._queued.discard(run)
        self._wake_after.discard(run)
        self._ready.pop(run, None)
        self._writers.pop(run, None)
        self.stalled.pop(run, None)
        self._retries.pop(run, None)
        self._not_ours.pop(run, None)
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
        for run, (trigger, queue) in list(self._not_ours.items()):
            if self.ownership.allows(trigger, queue):
                self.wake(run, queue)

    def retry_now(self, run: str) -> None:
        if stall := self.stalled.get(run):
            self.wake(run, stall.queue)

    def stop(self) -> None:
        self._stopping = True

    # Executing

    def _fill_slots(self) -> None:
        slots = self.spec.max_concurrent
        while self._ready and len(self.active) < slots and not self._stopping:
            self._launch(next(iter(self._ready)))

    def _launch(self, run: str) -> None:
        execution = Execution()
        drive = self._execute(run, self._ready.pop(run), execution)
        # A context of its own, since whoever woke it may be inside another run's tool.
        task = asyncio.create_task(drive, name=f"ampere-run-{run}", context=contextvars.Context())
        self.active[run] = execution, task

    async def _execute(self, run: str, queue: Queue | None, execution: Execution) -> None:
        stored = None
        try:
            if claim := await self._prepare(run, queue, execution):
                writer, behind = claim
                services = self._services_for(writer.recording)
                await self._isolation.enter(
                    writer.recording, False, lambda: execution.is_called_off
                )
                while not (
                    behind or execution.is_called_off or self.ownership.take_slot(run, self.spec)
                ):
                    await asyncio.sleep(_SLOT_POLL_SECONDS)
                with traced(writer):
                    if not await self._cycle_limit.fail_if_passed(writer):
                        await execution.run(writer, self.spec, services, behind)
                stored = writer.recording
        except ConflictError:
            if run in self._taken_over:  # its owner wrote more before it left
                self._wake_after.add(run)
            else:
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
            self._isolation.leave(run)
            self._taken_over.discard(run)
            self.ownership.release_slot(run)
            self._after_execution(
                run, queue, waits=run in self.stalled or bool(stored and not stored.ended)
            )
            self._on_stop(run, stored)

    async def _prepare(self, run: str, queue: Queue | None, execution: Execution) -> Claim | None:
        """Claim a run, unless there is nothing to do for it."""
        writer = self._writers.pop(run, None) or await self._claim(run, queue, execution)
        if writer is None:
            return None
        if writer.recording.ended:
            await commit(writer)
            return None
        if reason := self._superseded(run, queue):
            execution.cancel(reason)
        behind = None if queue is None or self.is_first(run, queue) else self._queues[queue][0]
        if behind and self.spec.agent.overlap == "join" and not execution.is_called_off:
            await commit(writer)
            self._queued.add(run)  # so that it is looked at again when that run stops
            if await self._offer_to(behind, writer.recording):
                return None
            self._queued.discard(run)
        return Claim(writer, behind)

    async def _offer_to(self, first: str, queued: Recording) -> bool:
        """Wake a waiting run, once, so that it may take the message of a run behind it."""
        if is_request(queued.trigger) or queued.entries or queued.cancel_reason:
            return False
        return await self._controls.send(first, builtin.MessageQueued(), cause=queued.id) is None

    def _after_execution(self, run: str, queue: Queue | None, *, waits: bool) -> None:
        if run in self._wake_after:
            self._wake_after.remove(run)
            self.wake(run, queue)
        elif waits:
            self._mark_followers(run, queue)
        self._fill_slots()

    def _mark_followers(self, run: str, queue: Queue | None) -> None:
        """The runs behind a waiting one are marked as waiting too, so that their callers return."""
        if queue is not None and self.is_first(run, queue):
            for follower in self._queues.get(queue, []):
                if follower in self._queued:
                    self.wake(follower, queue)

    async def _claim(self, run: str, queue: Queue | None, execution: Execution) -> RunWriter | None:
        await self._bus.refresh()
        if trigger := self.unclaimed.get(run):
            writer = self._start(run, trigger)
        else:
            writer = RunWriter(
                self._bus, await asyncio.to_thread(Recording.load, self._bus.log, run)
            )
        recording, status = writer.recording, status_of(writer.recording)[0]
        if not (recording.started.fork or self.ownership.allows(recording.trigger.id, queue)):
            if trigger or (status == "running" and self._is_unfinished(run, queue)):
                self._not_ours[run] = recording.trigger.id, queue
            elif status == "waiting":
                self._mark_followers(run, queue)
            return None
        if self.ownership.is_others(recording.trigger.id):
            self._taken_over.add(run)
        return writer if trigger or recording.ended else await self._resume(writer, execution)

    def _is_unfinished(self, run: str, queue: Queue | None) -> bool:
        """It may have ended since it was loaded."""
        return queue is None or run in self._queues.get(queue, ())

    async def _resume(self, writer: RunWriter, execution: Execution) -> RunWriter:
        run, most = writer.recording, self._services.limits.crashes
        if run.damage:  # going on could repeat an effect
            writer.end(builtin.RunFailed(reason=run.damage, code="damaged"))
            await self._services.child_runs.wake_askers(run)
            return writer
        crashes = crashes_of(run, self._bus.log, most, has_stalled=run.id in self._retries)
        await append_claim(writer, crashes, self._isolation, lambda: execution.is_called_off)
        await commit(writer)
        await self._services.child_runs.wake_askers(run)
        return writer

    def _services_for(self, recording: Recording) -> RunServices:
        if origin := recording.started.expect(builtin.RunStarted).origin:
            return replace(self._services, fork_model=self.forks.get(recording.id) or origin.models)
        return self._adapt(self._services, recording) if self._adapt else self._services


def has_room(held: int, trigger: Record) -> bool:
    """Whether to keep a queued run in memory. The rest of a backlog is read when its turn comes."""
    return held * (len(trigger.payload or b"") + _BYTES_A_RUN) < _MOST_HELD_BYTES


def fork_lock(run: str) -> str:
    return f"fork:{run}"
