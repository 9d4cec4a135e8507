"""The object that users open."""

from collections.abc import (
    AsyncIterator,
    Awaitable,
    Collection,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import aclosing, contextmanager
from datetime import datetime, timedelta
from os import PathLike
from typing import Any, Generic, Protocol, Self, overload

from typing_extensions import TypeVar

from ampere.bus.bus import Clock, checked_id, system_clock
from ampere.bus.encoding.record import Record
from ampere.bus.events import builtin
from ampere.bus.events.base import Event
from ampere.bus.storage.location import Location
from ampere.bus.timers import Span, timer
from ampere.errors import UsageError
from ampere.journal.call_ids import derive_id, run_id_for
from ampere.limits import Limits
from ampere.memory.history_import import from_openai
from ampere.plugins.permissions.grants import GRANTS, checked_subject
from ampere.plugins.permissions.kinds import Permission
from ampere.projections.base import Projection
from ampere.projections.otel.live import current_traceparent
from ampere.relay.model import Models, checked_chain
from ampere.runtime import answers
from ampere.runtime.configuration import ConfigSource
from ampere.runtime.engine import Engine
from ampere.runtime.feedback import give_feedback
from ampere.runtime.following import Follower
from ampere.runtime.history.forget import Forgotten, forget
from ampere.runtime.history.fork import KEEP, fork
from ampere.runtime.history.prune import Pruned, prune
from ampere.runtime.history.replay import Replay, replay
from ampere.runtime.history.retry import start_retry
from ampere.runtime.options import RuntimeOptions
from ampere.runtime.reader import Reader
from ampere.runtime.results import Run
from ampere.runtime.scheduling.consumer import AgentConsumer
from ampere.runtime.scheduling.waiter import Trigger
from ampere.runtime.startup import open_engine
from ampere.runtime.streaming import StreamItem

T = TypeVar("T")
Output_co = TypeVar("Output_co", covariant=True, default=Any)


class Producing(Protocol[Output_co]):
    """An agent as a type checker sees it from outside, so that a list of them has one type."""

    name: str

    def execute(self, ctx: Any, plan: Any) -> Awaitable[Output_co]: ...


class Runtime(Reader, Generic[Output_co]):
    """A log, and the agents that this process runs on it. Open it with `async with`.

    Opening resumes the agents' unfinished runs. Leaving stops runs where they can be resumed,
    so call `idle` first to let them finish.
    """

    def __init__(
        self,
        db: str | PathLike[str] = "ampere.db",
        *,
        agents: Sequence[Producing[Output_co]] = (),
        model: Models | None = None,
        config: ConfigSource | None = None,
        deps: object = None,
        grants: Mapping[str, Iterable[Permission | str]] | None = None,
        projections: Iterable[Projection] = (),
        limits: Limits | None = None,
        clock: Clock = system_clock,
        execute: bool | Collection[str] = True,
    ) -> None:
        """Nothing is opened until `async with`.

        Args:
            db: The log's path, a `postgresql://` URL, or `":memory:"`.
            agents: An instance of each agent.
            model: The model of any agent that names none. A list is a fallback chain.
            config: A `Config`, or the path of an `ampere.toml`, whose edits are then followed.
            deps: Becomes `ctx.deps`.
            grants: Permissions, by agent name. Each is recorded once, so a revocation stands.
            projections: Your own read models.
            limits: Caps on sizes, model calls, retries and timeouts.
            clock: Gives the time. Tests pass a `ManualClock`.
            execute: If false, this process publishes, answers and reads, and another runs the
                agents. Given some agents' names, it runs only those.
        """
        self._options = RuntimeOptions(
            db,
            agents,
            model,
            config,
            deps,
            grants or {},
            projections,
            limits or Limits(),
            clock,
            execute,
        )

    async def __aenter__(self) -> Self:
        if self._open:
            raise UsageError("the runtime is already open")
        self._open = await open_engine(self._options)
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            await self._engine.close()
        finally:
            self._open = None

    async def load_models(self) -> None:
        """Do now the importing and loading that each model's first call would wait for."""
        config = self._engine.configuration.current
        chains = [self._options.model or config.model, *(route.model for route in config.routes)]
        for chain in [
            *chains,
            *(consumer.spec.models for consumer in self._engine.executed),
        ]:
            for model in checked_chain(chain):
                await self._engine.services.relay.load(model)

    @contextmanager
    def lock(self, name: str) -> Iterator[bool]:
        """Yields whether this caller alone holds the name, among all who use the log.

        It does not wait, the runtime need not be open, and a process that dies lets go.
        """
        locks = Location(self._options.db).locks()
        try:
            yield locks.acquire(f"own:{name}")
        finally:
            locks.release_all()

    # Starting work

    async def publish(self, event: Event, *, id: str | None = None) -> Record:
        """Store an event and wake whoever listens. Repeating an `id` does nothing more."""
        return await self._engine.bus.publish(event, id, current_traceparent())

    @overload
    async def run(self, event: Event, agent: Producing[T], *, id: str | None = None) -> Run[T]: ...
    @overload
    async def run(
        self, event: Event, agent: str | None = None, *, id: str | None = None
    ) -> Run[Output_co]: ...
    async def run(
        self, event: Event, agent: Producing[Any] | str | None = None, *, id: str | None = None
    ) -> Run:
        """Publish an event, and return its run when that ends or waits.

        If the event wakes several agents, `agent` says whose run to return. Unless exactly one
        agent matches, it raises before storing anything.
        """
        consumer = self._match(event, agent)
        trigger = await self.publish(event, id=id)
        return await self._engine.waiter.wait_for_answer(
            run_id_for(consumer.name, trigger.id), Trigger(consumer, trigger)
        )

    async def stream(
        self,
        event_or_run: Event | str,
        agent: Producing[Any] | str | None = None,
        *,
        id: str | None = None,
        follow: bool = False,
    ) -> AsyncIterator[StreamItem]:
        """Like `run`, but yield the run, its text, tools and questions, and then the run again.

        Given a run's id, attach to it and start from its beginning. Leaving cancels nothing.
        With `follow`, it goes on through the runs that this one asks or wakes.
        """
        engine, started_by = self._engine, None
        if isinstance(event_or_run, str):
            run_id = await self._engine.resolve(event_or_run)
        else:
            consumer, id = self._match(event_or_run, agent), checked_id(id)
            run_id = run_id_for(consumer.name, id)
        with engine.bus.subscribe((Event, builtin.TextStreamed), run_id) as live:
            before = engine.bus.position
            if not isinstance(event_or_run, str):
                started_by = Trigger(consumer, await self.publish(event_or_run, id=id))
            new = started_by is not None and started_by.record.position > before
            items = Follower(engine, live, others_too=follow).follow(run_id, started_by, new=new)
            async with aclosing(items):
                async for item in items:
                    yield item

    async def schedule(
        self,
        event: Event,
        *,
        after: Span = None,
        every: Span = None,
        name: str | None = None,
        cron: str | None = None,
        timezone: str | None = None,
    ) -> str:
        """Publish an event `after` some seconds, `every` so many, or both. Returns its name.

        Instead, `cron` gives the times, in `timezone` or else in UTC.
        A timer replaces any other of its name; an identical repeating one keeps its rhythm.
        """
        bus, when = self._engine.bus, (after, every, cron, timezone)
        planned = timer(bus.codec, event, bus.now(), checked_id(name), *when)
        return await self._engine.timers.schedule(planned)

    async def unschedule(self, name: str) -> None:
        """Stop the timer of this name."""
        await self._engine.timers.unschedule(name)

    async def timers(self) -> dict[str, datetime]:
        """When each pending timer is next due, by its name."""
        return await self._engine.timers.pending()

    # Waiting, answering and administering

    async def wait(self, run_id: str, *, until_ended: bool = False) -> Run[Output_co]:
        """Return a run once it has ended or waits. With `until_ended`, sit out its waits too."""
        waiter, run = self._engine.waiter, await self._engine.resolve(run_id)
        return await waiter.wait_for_answer(run, until_ended=until_ended)

    async def idle(self) -> None:
        """Return once this process has no run to carry on and no timer is due."""
        await self._engine.idle()

    async def answer(
        self,
        question_id: str,
        value: object,
        text: str = "",
        *,
        by: str | None = None,
        arguments: Mapping[str, Any] | None = None,
    ) -> str:
        """Answer a question, and return the id of its run, which goes on.

        `text` is a reason, or what an option needs. `by` is who answers. An approval may change
        some of the tool's `arguments`.
        """
        return await answers.answer(self._engine, question_id, value, text, by, arguments)

    async def dismiss(self, question_id: str, text: str = "", *, by: str | None = None) -> None:
        """Decline to answer a question, and let its run go on."""
        await answers.dismiss(self._engine, question_id, text, by)

    async def cancel(self, run_id: str, reason: str = "cancelled by a person") -> Run[Output_co]:
        """Stop a run for good, with its open calls and questions. An ended one stays as it is."""
        return await self._engine.cancel(await self.get(run_id), reason)

    async def feedback(
        self,
        run_id: str,
        score: float,
        comment: str = "",
        expected: object = None,
        *,
        by: str | None = None,
    ) -> None:
        """Judge a run that has ended: 1 is good, and 0 is bad. Its agent learns from that.

        `expected` is the right answer, which is remembered in place of the run's own.
        """
        await give_feedback(self._engine, run_id, score, comment, expected, by)

    async def grant(self, subject: str, permission: Permission | str) -> None:
        """Give an agent or a plugin a permission, in every process on this log."""
        granted = str(Permission.parse(permission))
        event = builtin.PermissionGranted(subject=checked_subject(subject), permission=granted)
        await self._engine.bus.append_next(GRANTS, event)

    async def revoke(self, subject: str, permission: Permission | str) -> None:
        """Take a permission from an agent or a plugin, from its very next call."""
        revoked = str(Permission.parse(permission))
        event = builtin.PermissionRevoked(subject=checked_subject(subject), permission=revoked)
        await self._engine.bus.append_next(GRANTS, event)

    async def import_history(
        self,
        agent: str,
        key: str,
        messages: Sequence[Mapping[str, Any]],
        *,
        tenant: str | None = None,
    ) -> None:
        """Add OpenAI-style messages to the conversation between an agent and a key."""
        shared = self._thread(agent, key, tenant).conversation
        event = builtin.HistoryExtended(messages=from_openai(messages), conversation=shared)
        stream = f"history:{derive_id(agent, key)}"
        await self._engine.bus.append_next(stream, event, agent=agent, key=key, tenant=tenant)

    def configure(self, config: ConfigSource) -> None:
        """Swap routes, models, provider limits and budgets at once, from the next call on."""
        self._engine.configuration.replace(config)

    async def forget(
        self, key: str | None = None, *, tenant: str | None = None, compact: bool = False
    ) -> Forgotten:
        """Cancel the unfinished runs of a key or a whole tenant, and erase all that is theirs.

        `compact` also rewrites a large log's files, while other writers wait.
        """
        return await forget(self._engine, key, tenant, compact=compact)

    async def prune(
        self, *, older_than: timedelta | str, archive: str | PathLike[str] | None = None
    ) -> Pruned:
        """Remove the runs that ended longer ago than this, such as `"30d"`.

        Knowledge, conversations and totals stay. With `archive`, each run is first written to a
        file in that folder, from which it replays.
        """
        return await prune(self._engine, older_than, archive)

    # Retrying, replaying and forking

    async def retry(self, run_id: str, at: str | None = None) -> Run[Output_co]:
        """Carry on a failed run from the call that failed, and return it when it ends or waits.

        `at` names an earlier call, which also frees a run that waits for code.
        """
        engine, run = self._engine, await self.get(run_id)
        if run.agent not in engine.consumers and not await engine.has_executor(run):
            engine.consumer(run.agent)  # for its error, since nobody would execute the run
        return await engine.waiter.wait(await start_retry(engine, run.id, at))

    async def replay(self, run_id: str) -> Replay:
        """Run today's code against the record of a run and of the runs that it asked.

        Raises `DivergenceError` where they differ.
        """
        options, recording = self._options, await self._engine.recording(run_id)
        return await replay(recording, options.specs, options.codec, options.deps)

    async def fork(
        self,
        run_id: str,
        at: str | None = None,
        *,
        model: Models | None = None,
        result: object = KEEP,
    ) -> Run[Output_co]:
        """Run again from the call `at`, by default the first, with today's code.

        `result` stands in for that call's own. Returns the new run when it ends or waits.
        """
        return await self._engine.waiter.wait(await fork(self._engine, run_id, at, model, result))

    def _match(self, event: Event, agent: Producing[Any] | str | None) -> AgentConsumer:
        name = agent if agent is None or isinstance(agent, str) else agent.name
        return self._engine.match(event, name)


def engine_of(runtime: Runtime[Any]) -> Engine:
    """For Ampere's own commands, UI and arcs. It is no part of the public API."""
    return runtime._engine  # noqa: SLF001


def is_open(runtime: Runtime[Any]) -> bool:
    return runtime._open is not None  # noqa: SLF001


def options_of(runtime: Runtime[Any]) -> RuntimeOptions:
    """Like `engine_of`, but the runtime need not be open."""
    return runtime._options  # noqa: SLF001
