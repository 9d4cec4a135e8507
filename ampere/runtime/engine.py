"""The parts of an open runtime, and the background work that keeps them going."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import asynccontextmanager, suppress

import sqlalchemy as sa

from ampere.bus import builtin
from ampere.bus.bus import Bus, check_publishable
from ampere.bus.event import Event
from ampere.bus.record import Record
from ampere.errors import AmpereError, ConflictError, StorageError, UsageError
from ampere.journal.recording import Recording
from ampere.plugins.grants import GRANTS
from ampere.projections.questions import Questions
from ampere.projections.runs import UNFINISHED, Runs
from ampere.propel.asking import Colleagues
from ampere.propel.blueprint import Blueprint
from ampere.propel.surfaces import SURFACES, check_answer, secret_names
from ampere.propel.vault import names_variable
from ampere.propel.world import World
from ampere.runtime.configuring import Configuration
from ampere.runtime.controls import Controls
from ampere.runtime.desk import Desk, fork_lock
from ampere.runtime.post import Post, agent_lock
from ampere.runtime.results import Run, ended_run, one_run, read_run
from ampere.runtime.switchboard import Switchboard
from ampere.runtime.timekeeper import Timekeeper

logger = logging.getLogger("ampere")

POLL_SECONDS = 0.025  # SQLite cannot tell us of another process's commits
_UPKEEP_SECONDS = 0.25
_SILENT_SECONDS = 2


class Engine:
    _project_every = 1.0  # seconds; a read catches up by itself, so this only keeps it short

    def __init__(
        self,
        bus: Bus,
        world_with: Callable[[Colleagues], World],
        blueprints: Sequence[Blueprint],
        configuration: Configuration,
        executed: Collection[str],
    ) -> None:
        self.configuration = configuration
        self.bus = bus
        self.world = world = world_with(Switchboard(self))
        self.projector = world.projector
        self.controls = Controls(bus, self.projector)
        self.timekeeper = Timekeeper(bus, self.projector, self.controls)
        self.posts = {blueprint.name: self._post_for(blueprint) for blueprint in blueprints}
        self.executed = [post for name, post in self.posts.items() if name in executed]
        self._watchers: dict[str, list[asyncio.Future[Recording | None]]] = {}
        self._background: list[asyncio.Task[None]] = []
        self._projected = 0
        self._polled = 0
        self._closed = False
        bus.listen((builtin.RunWaiting, builtin.RunEnded), lambda r: self._notify(r.run or ""))

    def _post_for(self, blueprint: Blueprint) -> Post:
        return Post(Desk(blueprint, self.bus, self.world, self._on_rest), self.bus, self.projector)

    def load_grants(self) -> None:
        # Read on the loop, so that no grant is dispatched between reading and listening.
        for record in self.bus.log.stream(GRANTS):
            self.world.grants.apply(record)
        self.bus.listen(
            (builtin.PermissionGranted, builtin.PermissionRevoked), self.world.grants.apply
        )

    async def start(self) -> None:
        for post in self.posts.values():
            await post.join()
        await self._take_over()
        self._repeat(self._poll, POLL_SECONDS)
        self._repeat(self._upkeep, _UPKEEP_SECONDS)
        self._repeat(self._project, self._project_every)

    def _repeat(self, chore: Callable[[], Awaitable[object]], seconds: float) -> None:
        self._background.append(asyncio.create_task(_repeat(chore, seconds)))

    async def _take_over(self) -> None:
        for post in self.executed:
            await post.try_to_serve()

    async def _poll(self) -> None:
        if self._polled == self.bus.position:  # or else a commit has just brought in the others'
            await self.bus.refresh()
        self._polled = self.bus.position
        if self.executed:
            await self.timekeeper.tick()

    async def _upkeep(self) -> None:
        await self._take_over()
        for post in self.posts.values():
            post.adopt_orphans()
            post.desk.retry_broken()
            await post.advance()
        self.configuration.follow_file()

    async def _project(self) -> None:
        if self.executed and self._projected < self.bus.position:
            self._projected = self.bus.position
            await self.projector.catch_up_all()

    def post(self, agent: str) -> Post:
        if agent not in self.posts:
            known = ", ".join(self.posts) or "none"
            raise UsageError(f"there is no agent named {agent} here; the agents are: {known}")
        return self.posts[agent]

    def match(self, event: Event, agent: str | None) -> Post:
        """The one agent here that the event wakes."""
        check_publishable(event)
        posts = list(self.posts.values()) if agent is None else [self.post(agent)]
        woken = [post for post in posts if isinstance(event, post.desk.blueprint.triggers)]
        woken = [post for post in woken if not post.desk.blueprint.declines(lambda: event)]
        kind = type(event).__wire_name__
        if not woken:
            names = ", ".join(post.name for post in posts)
            raise UsageError(f"{kind} wakes no agent" + (f" among {names}" if names else ""))
        if len(woken) > 1:
            names = ", ".join(post.name for post in woken)
            raise UsageError(f"{kind} wakes {names}; choose an agent with agent=")
        return woken[0]

    # Steering

    async def answer(self, question_id: str, value: object, text: str) -> str:
        question = await self.controls.question(question_id)
        surface = SURFACES.validate_python(question.surface)
        checked = check_answer(surface, value, text)
        post = self.posts.get(question.agent)
        runs_here = post is not None and (post.serving or question.run in post.desk.forks)
        for name in secret_names(surface) if question.open else ():
            if (secret := checked[name]) is None:
                continue
            if not (runs_here or names_variable(secret)):
                raise UsageError(
                    f"{name} is a secret, and cannot pass through the log: answer in the process "
                    f"that runs {question.agent}, or give env:NAME, a variable of that process"
                )
            checked[name] = self.world.vault.keep(question.run, secret)
        verdict = builtin.QuestionAnswered(
            value=checked if question.open else None, text=text or None
        )
        await self.controls.decide(question, verdict)
        return str(question.run)

    async def cancel(self, run: Run, reason: str) -> Run:
        if run.status in UNFINISHED:
            await self.controls.send(run.id, None, builtin.CancelRequested(reason=reason))
        while run.status in UNFINISHED:
            with suppress(ConflictError, TimeoutError):  # its process may die before it hears
                async with self._if_unserved(run) as is_unserved:
                    if is_unserved:
                        await self.controls.close(run.id, self.world.colleagues)
                async with asyncio.timeout(_UPKEEP_SECONDS):
                    run = await self.wait(run.id)
        return run

    @asynccontextmanager
    async def _if_unserved(self, run: Run) -> AsyncIterator[bool]:
        """Whether no process would close this run. If so, none takes it up meanwhile."""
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

    # Waiting

    async def find(self, run_id: str) -> Run | None:
        log = self.bus.log

        def read(db: sa.Connection) -> Run | None:
            row = db.execute(one_run, {"id": run_id}).first()
            return read_run(db, log, row) if row else None

        return await self.projector.read(read, Runs, Questions)

    async def wait(self, run_id: str, started_by: tuple[Post, Record] | None = None) -> Run:
        found = await self.rested(run_id, started_by)
        return ended_run(found) if isinstance(found, Recording) else found

    async def rested(
        self, run_id: str, started_by: tuple[Post, Record] | None = None
    ) -> Run | Recording:
        """A run that ends here comes as its recording, which spares a trip to the projections."""
        desks = [post.desk for post in self.posts.values()]
        for desk in desks:
            if run_id in desk.broken:
                desk.wake(run_id, desk.broken[run_id][0])
        while True:
            changed: asyncio.Future[Recording | None] = asyncio.Future()
            self._watchers.setdefault(run_id, []).append(changed)
            try:
                if run := await self._at_rest(run_id, desks, started_by):
                    return run
                if (recording := await changed) and recording.ended:
                    return recording
            finally:
                self._watchers[run_id].remove(changed)
                if not self._watchers[run_id]:
                    del self._watchers[run_id]

    async def _at_rest(
        self, run_id: str, desks: Sequence[Desk], started_by: tuple[Post, Record] | None
    ) -> Run | None:
        if self._closed:
            raise StorageError(f"the runtime closed before run {run_id} ended; it can be resumed")
        for desk in desks:
            if run_id in desk.broken:
                raise desk.broken[run_id][1]
            if desk.is_busy_with(run_id):
                return None
        run = await self.find(run_id)
        if run is None and started_by and started_by[1].position <= started_by[0].checkpoint:
            post, trigger = started_by
            raise UsageError(f"event {trigger.id} was published before {post.name} listened for it")
        return run if run and run.status != "running" else None

    def _on_rest(self, run_id: str, recording: Recording | None) -> None:
        for post in () if run_id in self._watchers else self.posts.values():
            if broken := post.desk.broken.get(run_id):  # with nobody there to raise it to
                logger.error("%s", broken[1], exc_info=broken[1].__cause__)
        self._notify(run_id, recording)

    def _notify(self, run_id: str, recording: Recording | None = None) -> None:
        for watcher in self._watchers.get(run_id, ()):
            if not watcher.done():
                watcher.set_result(recording)

    async def idle(self) -> None:
        while True:
            await self._take_over()
            await self.bus.refresh()
            if self.executed:
                await self.timekeeper.tick()
            if tasks := self._tasks():
                await asyncio.wait(tasks)
            elif self.executed and self.timekeeper.seconds_to_next <= 0:
                continue
            elif not await self._is_busy_elsewhere():
                break
        await self.world.relay.drain()
        for post in self.posts.values():
            for _, error in post.desk.broken.values():
                raise error

    async def _is_busy_elsewhere(self) -> bool:
        return False  # an agent that this process has is executed by no other

    def _tasks(self) -> list[asyncio.Task[None]]:
        return [task for post in self.posts.values() for _, task in post.desk.active.values()]

    # Closing

    async def drain(self) -> None:
        """Take no new run, and give those in hand `Limits.shutdown_seconds` to end or wait."""
        self._take_no_more()
        if tasks := self._tasks():
            await asyncio.wait(tasks, timeout=self.world.limits.shutdown_seconds)

    def _take_no_more(self) -> None:
        for post in self.posts.values():
            post.desk.stop()

    async def close(self) -> None:
        self._closed = True
        try:
            for task in self._background:
                task.cancel()
            await self._stop_runs()
            await self.world.relay.drain()
            with suppress(StorageError):  # a checkpoint only saves the next start some reading
                for post in self.posts.values():
                    await post.advance(closing=True)
            await self._project()
        finally:
            for run_id in self._watchers:
                self._notify(run_id)
            await self.bus.close()
            await self.projector.close()
            self.bus.log.close()
            await self.world.servers.close()
            await self.world.relay.close()

    async def _stop_runs(self) -> None:
        """Interrupt every run, but first give tools that cannot be repeated time to finish."""
        loop = asyncio.get_running_loop()
        deadline = loop.time() + self.world.limits.shutdown_seconds
        desks = [post.desk for post in self.posts.values()]
        self._take_no_more()
        patience = loop.time() + _SILENT_SECONDS
        while tasks := self._tasks():
            if patience <= loop.time() < deadline:
                patience = deadline
                logger.warning("waiting up to %.0f s for tools to finish", deadline - loop.time())
            for desk in desks:
                for execution, _ in desk.active.values():
                    if execution.stop() or loop.time() >= deadline:
                        execution.interrupt(again=loop.time() >= deadline)
            await asyncio.wait(tasks, timeout=POLL_SECONDS)


async def _repeat(chore: Callable[[], Awaitable[object]], seconds: float) -> None:
    last_failure = None
    while True:
        await asyncio.sleep(seconds)
        try:
            await chore()
        except Exception as error:
            if str(error) != last_failure:
                logger.error("%s", error, exc_info=not isinstance(error, AmpereError))
            last_failure = str(error)
