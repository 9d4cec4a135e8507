"""The parts of an open runtime, and the background work that keeps them going."""

import asyncio
import logging
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any

import sqlalchemy as sa

from ampere.bus.bus import Bus, check_publishable
from ampere.bus.events import builtin
from ampere.bus.events.base import Event
from ampere.errors import AmpereError, ConflictError, StorageError, UsageError
from ampere.journal.recording import Recording
from ampere.plugins.permissions.grants import GRANTS
from ampere.projections.runs import UNFINISHED, Runs, runs
from ampere.propel.services import RunServices
from ampere.propel.spec import AgentSpec
from ampere.relay.config import signer_of
from ampere.runtime.options import RuntimeOptions
from ampere.runtime.restores import leave_evidence
from ampere.runtime.results import Run, resolve_run
from ampere.runtime.scheduling.consumer import AgentConsumer, agent_lock
from ampere.runtime.scheduling.controls import Controls
from ampere.runtime.scheduling.crashes import Isolation
from ampere.runtime.scheduling.cycle_limit import CycleLimit
from ampere.runtime.scheduling.deadlocks import DeadlockDetector
from ampere.runtime.scheduling.ownership import Ownership
from ampere.runtime.scheduling.scheduler import RunScheduler, Shared, fork_lock
from ampere.runtime.scheduling.timers import TimerService
from ampere.runtime.scheduling.waiter import RunWaiter
from ampere.runtime.tokens import Tokens
from ampere.runtime.webhooks import WebhookSender

logger = logging.getLogger("ampere")

POLL_SECONDS = 0.025  # SQLite cannot tell us of another process's commits
_UPKEEP_SECONDS = 0.25
_DEADLOCK_SECONDS = 0.5
_SILENT_SECONDS = 2
_QUIET_EVENTS = 500  # between two rounds of projecting


class Engine:
    """Holds an open runtime together. `Runtime` is its public face."""

    _project_every = 1.0  # seconds; a read catches up by itself, so this only keeps it short

    def __init__(
        self, bus: Bus, options: RuntimeOptions, services_for: Callable[["Engine"], RunServices]
    ) -> None:
        self.configuration = options.configuration
        self.bus = bus
        self.services = services_for(self)
        self.projector = self.services.projector
        self.opened_at = bus.position
        self.tokens = Tokens(bus)
        self._webhooks = WebhookSender(bus, self.configuration)
        self.controls = Controls(bus, self.projector)
        self.timers = TimerService(bus, self.projector, self.controls)
        self.consumers: dict[str, AgentConsumer] = {}
        self.waiter = RunWaiter(bus, self.projector, self.consumers)
        ownership = Ownership(bus.log.locks, options.own_event, has_deps=options.deps is not None)
        self._shared = Shared(
            bus,
            self.services,
            self.waiter.on_stop,
            Isolation(),
            CycleLimit(bus, self.projector),
            ownership,
            self.controls,
            options.services_for,
        )
        self._deadlocks = DeadlockDetector(
            bus, self.projector, options.executed, self._cancel_by_id
        )
        self.consumers |= {spec.name: self._consumer_for(spec) for spec in options.specs}
        self.executed = [each for each in self.consumers.values() if each.name in options.executed]
        self.embeds = bool(self.executed)  # a process that only reads must spend nothing
        self._background: list[asyncio.Task[None]] = []
        self._embedding: list[asyncio.Task[None]] = []
        self._projected = 0
        self._polled = 0
        self._stop_by = math.inf
        self.went_back = asyncio.Event()  # the log has, and this process has stopped using it
        self._halting: asyncio.Task[None] | None = None
        loop = asyncio.get_running_loop()
        bus.log.continuity.on_broken = lambda: loop.call_soon_threadsafe(self._halt)

    def _consumer_for(self, spec: AgentSpec) -> AgentConsumer:
        scheduler = RunScheduler(spec, self._shared)
        return AgentConsumer(scheduler, self.bus, self.projector)

    # Starting, and background work

    def load_grants(self) -> None:
        # Read on the loop, so that no grant is dispatched between reading and listening.
        for record in self.bus.log.stream(GRANTS):
            self.services.grants.apply(record)
        self.bus.listen(
            (builtin.PermissionGranted, builtin.PermissionRevoked), self.services.grants.apply
        )

    async def start(self) -> None:
        for consumer in self.consumers.values():
            await consumer.load_checkpoint()
        if self.executed:
            for webhook in self.configuration.current.webhooks:
                signer_of(webhook)  # for its error
            await self._webhooks.start_due()
            self.repeat(self._webhooks.start_due, _UPKEEP_SECONDS)
        await self._take_over()
        self.repeat(self._poll, POLL_SECONDS)
        self.repeat(self._upkeep, _UPKEEP_SECONDS)
        self.repeat(self._project, self._project_every)
        if self.executed:
            self.repeat(self._deadlocks.check, _DEADLOCK_SECONDS)
        self.repeat(self._embed, _UPKEEP_SECONDS)
        self._embedding = self._background[-1:]

    def repeat(self, action: Callable[[], Awaitable[object]], seconds: float) -> None:
        self._background.append(asyncio.create_task(_repeat(action, seconds)))

    async def _take_over(self) -> None:
        for consumer in self.executed:
            await consumer.try_to_serve()

    async def _poll(self) -> None:
        if self._polled == self.bus.position:  # otherwise a commit has just done the same
            await self.bus.refresh()
        self._polled = self.bus.position
        if self.executed:
            await self.timers.tick()

    def _halt(self) -> None:
        async def wind_down() -> None:
            await leave_evidence(self.bus)
            await self._stop_runs()
            self.bus.end_subscriptions()

        self._halting = asyncio.create_task(wind_down())
        for task in self._background:
            task.cancel()
        self._stop_accepting()
        self.went_back.set()
        self.waiter.notify_all()
        logger.error("%s", self.bus.log.continuity.fault)

    async def _upkeep(self) -> None:
        self.bus.log.continuity.check_file()
        await self._take_over()
        for consumer in self.consumers.values():
            consumer.adopt_orphans()
            consumer.scheduler.retry_stalled()
            await consumer.save_checkpoint()
        self.configuration.follow_file()

    async def _project(self) -> None:
        if not self.executed:
            return
        before, self._projected = self._projected, self.bus.position
        self.projector.keep_up(self._projected, is_quiet=self._projected - before < _QUIET_EVENTS)
        if not before:
            await self.projector.drop_old_versions(self.bus.now())

    async def _embed(self) -> None:
        if self.embeds:
            await self.services.memory.embedder.catch_up_if_due()

    # Finding runs and agents

    async def resolve(self, prefix: str) -> str:
        """A run's id, from enough of its start."""
        return await asyncio.to_thread(resolve_run, self.bus.log, prefix)

    async def recording(self, prefix: str) -> Recording:
        log = self.bus.log
        return await asyncio.to_thread(lambda: Recording.load(log, resolve_run(log, prefix)))

    async def runs_caused_by(self, run_id: str) -> Sequence[str]:
        query = sa.select(runs.c.id).where(runs.c.caused_by == run_id).order_by(runs.c.position)
        return await self.projector.read(lambda db: db.scalars(query).all(), Runs)

    def consumer(self, agent: str) -> AgentConsumer:
        if agent not in self.consumers:
            known = ", ".join(self.consumers) or "none"
            raise UsageError(f"there is no agent named {agent} here; the agents are: {known}")
        return self.consumers[agent]

    def match(self, event: Event, agent: str | None) -> AgentConsumer:
        """The one agent here that the event wakes."""
        check_publishable(event)
        consumers = list(self.consumers.values()) if agent is None else [self.consumer(agent)]
        woken = [consumer for consumer in consumers if isinstance(event, consumer.spec.triggers)]
        woken = [consumer for consumer in woken if not consumer.spec.declines(lambda: event)]
        kind = type(event).__wire_name__
        if not woken:
            names = ", ".join(consumer.name for consumer in consumers)
            raise UsageError(f"{kind} wakes no agent" + (f" among {names}" if names else ""))
        if len(woken) > 1:
            names = ", ".join(consumer.name for consumer in woken)
            raise UsageError(f"{kind} wakes {names}; choose an agent with agent=")
        return woken[0]

    # Cancelling

    async def cancel(self, run: Run, reason: str) -> Run:
        if run.status in UNFINISHED:
            await self.controls.send(run.id, builtin.CancelRequested(reason=reason))
        while run.status in UNFINISHED:
            with suppress(ConflictError, TimeoutError):  # its process may die before acting on it
                async with self._if_unserved(run) as is_unserved:
                    if is_unserved:
                        await self.controls.end_cancelled(run.id, self.services.child_runs)
                async with asyncio.timeout(_UPKEEP_SECONDS):
                    run = await self.waiter.wait(run.id)
        return run

    async def _cancel_by_id(self, run_id: str, reason: str) -> None:
        if run := await self.waiter.find(run_id):
            await self.cancel(run, reason)

    @asynccontextmanager
    async def _if_unserved(self, run: Run) -> AsyncIterator[bool]:
        """Whether no process would close this run. If so, none can claim it inside the block."""
        lock = fork_lock(run.id) if run.fork_of else agent_lock(run.agent)
        is_unserved = self.bus.log.locks.acquire(lock)
        try:
            yield is_unserved
        finally:
            if is_unserved:
                self.bus.log.locks.release(lock)

    async def has_executor(self, run: Run) -> bool:
        locks = self.bus.log.locks
        for lock in [fork_lock(run.id)] * bool(run.fork_of) + [agent_lock(run.agent)]:
            if not locks.acquire(lock):
                return True
            locks.release(lock)
        return False

    async def unattended(self, among: Iterable[Any]) -> set[str]:
        """The ids of those of these runs that are to go on, and that no process will execute."""
        running = [run for run in among if run.status == "running"]
        # One look for each agent, and one for each fork, which has a lock of its own.
        samples = {(run.agent, run.fork_of and run.id): run for run in running}
        served = {whose for whose, run in samples.items() if await self.has_executor(run)}
        return {run.id for run in running if (run.agent, run.fork_of and run.id) not in served}

    # Waiting

    async def idle(self) -> None:
        while True:
            await self._take_over()
            await self.bus.refresh()
            if self.executed:
                await self.timers.tick()
            if tasks := self._tasks():
                await asyncio.wait(tasks)
            elif self.executed and (
                self.timers.seconds_to_next <= 0 or await self._deadlocks.check()
            ):
                continue
            elif not await self._is_busy_in_other_process():
                break
        if self.executed:
            await self._webhooks.drain()
        if self.embeds:
            await self.services.memory.embedder.catch_up()
        await self.services.relay.drain()
        self.bus.raise_failure()
        for consumer in self.consumers.values():
            for stall in consumer.scheduler.stalled.values():
                raise stall.error

    async def _is_busy_in_other_process(self) -> bool:
        return False  # an agent that this process has is executed by no other

    def _tasks(self) -> list[asyncio.Task[None]]:
        return [
            task
            for consumer in self.consumers.values()
            for _, task in consumer.scheduler.active.values()
        ]

    # Closing

    async def drain(self) -> None:
        """Take no new run, and give the active ones time to end or wait."""
        self._stop_accepting()
        if tasks := self._tasks():
            await asyncio.wait(tasks, timeout=self._stop_by - asyncio.get_running_loop().time())

    def _stop_accepting(self) -> None:
        """Most of `Limits.shutdown_seconds` is for runs, and the rest for closing."""
        seconds = self.services.limits.shutdown_seconds
        seconds -= min(seconds * 0.25, 1.5)
        self._stop_by = min(self._stop_by, asyncio.get_running_loop().time() + seconds)
        for consumer in self.consumers.values():
            consumer.scheduler.stop()

    async def close(self) -> None:
        """Every part is closed, whichever of them fails. The stack calls the last one first."""
        self.waiter.closed = True
        async with AsyncExitStack() as parts:
            parts.push_async_callback(self.services.relay.close)
            parts.push_async_callback(self.services.servers.close)
            parts.callback(self.bus.log.close)
            parts.callback(self._shared.ownership.close)
            parts.push_async_callback(self.projector.close)
            parts.push_async_callback(self.bus.close)
            parts.push_async_callback(self._webhooks.close)
            parts.callback(self.waiter.notify_all)
            embedding = [*self._embedding, *self.services.memory.passages.tasks]
            if stopping := [*self._background, *embedding]:  # to log a cost, or to finish a commit
                parts.push_async_callback(asyncio.wait, stopping, timeout=_SILENT_SECONDS)
            for task in stopping:
                task.cancel()
            if not self._halting:
                await self._stop_runs()
            if self._halting:  # perhaps since the runs were told to stop
                await self._halting
                return
            if embedding:  # it has yet to log what its last call cost
                await asyncio.wait(embedding, timeout=_SILENT_SECONDS)
            await self.services.relay.drain()
            with suppress(StorageError):  # a checkpoint only saves the next start some reading
                for consumer in self.consumers.values():
                    await consumer.save_checkpoint(at_once=consumer.has_admitted)
            with suppress(StorageError, TimeoutError):  # the next process sends the rest
                async with asyncio.timeout(_SILENT_SECONDS):
                    if self.executed:
                        await self._webhooks.drain()
            if self.executed and (self.bus.log.location.path or self.bus.log.location.url):
                with suppress(TimeoutError):  # it only saves the next opening some work
                    await asyncio.wait_for(self.projector.catch_up_all(), _SILENT_SECONDS)
            self.bus.raise_failure()

    async def _stop_runs(self) -> None:
        """Interrupt every run, but first give tools that cannot be repeated time to finish."""
        loop = asyncio.get_running_loop()
        schedulers = [consumer.scheduler for consumer in self.consumers.values()]
        self._stop_accepting()
        deadline, warn_at = self._stop_by, loop.time() + _SILENT_SECONDS
        while tasks := self._tasks():
            if warn_at <= loop.time() < deadline:
                warn_at = deadline
                logger.warning("waiting up to %.0f s for tools to finish", deadline - loop.time())
            for scheduler in schedulers:
                for execution, _ in scheduler.active.values():
                    if execution.stop() or loop.time() >= deadline:
                        execution.interrupt(again=loop.time() >= deadline)
            await asyncio.wait(tasks, timeout=POLL_SECONDS)


async def _repeat(action: Callable[[], Awaitable[object]], seconds: float) -> None:
    """A failure is logged when it begins, and not each time that it is repeated."""
    last_failure = None
    while True:
        await asyncio.sleep(seconds)
        try:
            await action()
        except Exception as error:
            if str(error) != last_failure:
                logger.error("%s", error, exc_info=not isinstance(error, AmpereError))
            last_failure = str(error)
        else:
            last_failure = None
