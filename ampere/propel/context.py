"""What a hook or tool may do that has to survive a restart."""

import math
import secrets
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from random import Random
from typing import Any, Generic, TypedDict, Unpack, cast, overload

import sqlalchemy as sa
from pydantic_core import to_json, to_jsonable_python
from typing_extensions import TypeVar

from ampere.bus.bus import check_publishable
from ampere.bus.encoding.plain import plain
from ampere.bus.events import builtin
from ampere.bus.events.attachment import AttachmentMap
from ampere.bus.events.base import Event
from ampere.bus.events.builtin import Memory
from ampere.bus.events.messages import Message, Reply, Usage
from ampere.bus.timers import timer
from ampere.errors import ToolError, UsageError
from ampere.journal.call_ids import PHASES
from ampere.memory.search import Query
from ampere.plugins.permissions.gate import Denied
from ampere.plugins.permissions.kinds import Permission
from ampere.plugins.tools.tool import Policy, Step, ToolContext, name_of
from ampere.projections.base import Projection
from ampere.propel import facts
from ampere.propel.editions import output_in
from ampere.propel.fingerprints import fingerprints
from ampere.propel.loop.agent_loop import AgentLoop
from ampere.propel.loop.options import ModelCallOptions
from ampere.propel.loop.tool_calls import ToolInvocation, result_of
from ampere.propel.people.surfaces import Answer, Surface
from ampere.propel.phases import Perception
from ampere.propel.repeats import key_of
from ampere.propel.sparks.spark import AppliedSpark, Spark
from ampere.relay.catalogue import Needs
from ampere.relay.model import Models, caller_of, checked_chain
from ampere.relay.output_schema import output_schema_of

T = TypeVar("T")
Trigger_co = TypeVar("Trigger_co", covariant=True, default=Any)
Deps_co = TypeVar("Deps_co", covariant=True, default=Any)

Prompt = str | Sequence[Message]


class _AskOptions(TypedDict, total=False):
    instructions: str | None
    model: Models | None
    settings: Mapping[str, Any] | None
    tags: Sequence[str]
    needs: Needs | None
    private: bool
    answer: bool


def _as_messages(prompt: Prompt) -> list[Message]:
    return [Message("user", prompt)] if isinstance(prompt, str) else list(prompt)


class Context(ToolContext, Generic[Trigger_co, Deps_co]):
    """What a run's phases and tools are given.

    Each method's result is recorded, and returned again after a restart.
    """

    def __init__(self, loop: AgentLoop, trigger: Event | None = None) -> None:
        self._trigger = trigger  # of a message that joins the run
        self._loop = loop
        self._journal = loop.journal

    @property
    def trigger(self) -> Trigger_co:
        """The event that started this run."""
        return cast(Trigger_co, self._event)

    @property
    def deps(self) -> Deps_co:
        """What was given to `Runtime(deps=...)`. It is never logged."""
        return self._loop.services.deps  # type: ignore[no-any-return]

    @property
    def run_id(self) -> str:
        """This run's id, which stays the same across restarts and retries."""
        return self._journal.recording.id

    @property
    def key(self) -> str | None:
        """Whose work this is, such as a chat's thread."""
        return self._journal.recording.started.key

    @property
    def tenant(self) -> str | None:
        """The customer that this run belongs to, if any."""
        return self._journal.recording.started.tenant

    @property
    def idempotency_key(self) -> str:
        """Inside a tool or step, the same on every attempt at that call and unique to it."""
        running = self._loop.running_tools.current
        if running is None:
            return self.run_id
        return f"{self.run_id}:{key_of(self._journal.recording.entries[running.call])}"

    def patched(self, name: str) -> bool:
        """True, unless this run got past here before the code that asks was deployed."""
        return self._journal.patched(name)

    # Models

    async def call_model(self, messages: Sequence[Message]) -> Message:
        """Call the agent's model once, with its instructions, tools and output type.

        It returns the reply, and runs no tool. This is the default Plan.
        """
        return await self._durably(self._loop.reply_to(messages, self._loop.own_options()))

    async def run_to_output(self, messages: Sequence[Message]) -> Any:
        """Go on from the last message, running tools and calling the model, to a valid output.

        This is the default Execute.
        """
        return await self._durably(self._loop.run_to_output(messages, self._loop.own_options()))

    @overload
    async def ask(self, prompt: Prompt, **options: Unpack[_AskOptions]) -> str: ...
    @overload
    async def ask(self, prompt: Prompt, output: type[T], **options: Unpack[_AskOptions]) -> T: ...
    async def ask(self, prompt: Prompt, output: Any = str, **options: Unpack[_AskOptions]) -> Any:
        """Ask a model, without tools, for text or for any type that pydantic validates.

        With `Reply` as the output, the text comes with its model, usage and sources.
        With `Attachment`, ask an image model such as `gpt-image-1`, and get its picture.

        The options `instructions`, `model`, `settings`, `tags` and `needs` default to the agent's.
        A `private` call is not streamed. With `answer`, its text is marked as the run's answer.
        """
        if output is Reply:
            text = await self.ask(prompt, **options)
            replied = self._journal.recording.reply_behind(self._journal.last_call)
            return Reply(
                text,
                replied.model or builtin.SUPPLIED,
                replied.usage,
                replied.finish,
                replied.thinking or "",
                replied.searches or (),
                replied.citations or (),
            )
        call_options = self._call_options(output, options, answer=False)
        return await self._durably(self._loop.ask(_as_messages(prompt), call_options))

    async def turn(
        self, prompt: Prompt, output: Any = str, **options: Unpack[_AskOptions]
    ) -> list[Message]:
        """One step of your own loop: call the model with the agent's tools, and run its calls.

        It returns the reply, whose `calls` are `ToolRequest`s, and then each tool's result.
        It takes the options of `ask`, and its text counts as the run's answer.
        """
        call_options = replace(self._call_options(output, options, answer=True), tools=True)
        return await self._durably(self._loop.turn(_as_messages(prompt), call_options))

    def _call_options(self, output: Any, options: _AskOptions, *, answer: bool) -> ModelCallOptions:
        if unknown := options.keys() - _AskOptions.__annotations__:
            raise TypeError(f"a model call takes no {', '.join(unknown)}")
        own, instructions = self._loop.options, options.get("instructions")
        model, settings = checked_chain(options.get("model")), options.get("settings") or {}

        async def given() -> str:
            return instructions or ""

        self._journal.codec.keys.learn(settings)
        is_in_hook = self._loop.hooks.is_inside
        return ModelCallOptions(
            own.instructions if instructions is None else given,
            False,
            output_in(self._journal, output_schema_of(output)),
            # An agent's settings may hold its provider's key, which another model must not be sent.
            {**({} if model else own.settings), **settings},
            [*own.tags, *options.get("tags", ())],
            options.get("needs") or own.needs,
            model,
            private=own.private or options.get("private", is_in_hook),
            side=not options.get("answer", answer and not is_in_hook),
        )

    async def charge(self, usage: Usage, *, model: str = "external") -> None:
        """Count what a model consumed that was called past Ampere, in the budgets and in spend."""
        tokens = (usage.input_tokens, usage.output_tokens) if isinstance(usage, Usage) else (None,)
        if not all(isinstance(count, int) and 0 <= count < 10**15 for count in tokens):
            raise UsageError("ctx.charge takes a Usage whose tokens are whole and not negative")
        if not 0 <= (usage.cost or 0) < 10**15:
            raise UsageError("ctx.charge takes a cost that is finite and not negative")

        async def charge(_: str) -> builtin.ModelCharged:
            await self._loop.services.relay.charge(model, usage, caller_of(self._journal.recording))
            return builtin.ModelCharged(model=model, usage=usage)

        await self._journal.read(builtin.ModelCharged, charge)
        await self._journal.commit_last_call(everything=True)

    # People, other agents and tools

    async def ask_person(self, surface: Surface, *, timeout: float | None = None) -> Answer:
        """Put a question in the inbox. The run is suspended until an answer or the timeout."""
        return self._loop.questions.ask(surface, timeout)

    @overload
    async def ask_agent(
        self, event: Event, *, agent: str | None = None, isolated: bool = False
    ) -> Any: ...
    @overload
    async def ask_agent(
        self, event: Event, output: type[T], *, agent: str | None = None, isolated: bool = False
    ) -> T: ...
    async def ask_agent(
        self, event: Event, output: Any = None, *, agent: str | None = None, isolated: bool = False
    ) -> Any:
        """Wake one agent with an event, and return its output. Raises `ToolError` if it fails.

        Name the `agent` if several take the event, or if another process runs it.
        An `isolated` run has this one's key, tenant and budgets, but no queue and no conversation.
        """
        return await self._loop.child_runs.ask(event, output, agent, isolated=isolated)

    async def use(self, tool: str | Callable[..., Any], /, **arguments: Any) -> Any:
        """Call one of the agent's tools through the gate. Raises `ToolError` unless it succeeds."""
        name = tool if isinstance(tool, str) else name_of(tool)
        files = AttachmentMap()
        text = to_json(plain(arguments, files, by_alias=True)).decode()
        return await self._call_tool(
            ToolInvocation(name, text, self._loop.config.tools.get(name), files=files)
        )

    @overload
    async def step(
        self,
        function: Callable[[], Awaitable[T]],
        *,
        returns: type[T] | None = None,
        idempotent: bool = False,
        read_only: bool = False,
    ) -> T: ...
    @overload
    async def step(
        self,
        function: Callable[[], T],
        *,
        returns: type[T] | None = None,
        idempotent: bool = False,
        read_only: bool = False,
    ) -> T: ...
    async def step(
        self,
        function: Callable[[], Any],
        *,
        returns: Any = None,
        idempotent: bool = False,
        read_only: bool = False,
    ) -> Any:
        """Do any other I/O, under a tool's guarantees.

        The result is kept as JSON, and read back as `returns` or the function's annotation.
        """
        step = Step(function, Policy(idempotent=idempotent, read_only=read_only), returns)
        vault, keys = self._loop.services.vault, self._journal.codec.keys
        salt = (self._loop.services.stand_in or self).run_id
        bound, captured = (
            (None, None)
            if read_only
            else fingerprints(function, salt, lambda text: keys.hide(vault.hide(self.run_id, text)))
        )
        return await self._call_tool(
            ToolInvocation(step.name, "{}", step, bound=bound, captured=captured)
        )

    async def parallel(self, *branches: Awaitable[T]) -> list[T]:
        """Await these together. If any fail, the rest finish, and the first error is raised.

        Use it in place of `asyncio.gather`, which is refused since its order of calls varies.
        """
        return await self._journal.parallel(branches)

    # Memory

    async def recall(
        self,
        text: str | Perception,
        *,
        tags: Sequence[str] = (),
        limit: int = 5,
        max_tokens: float = math.inf,
        besides_history: int | None = 0,
    ) -> list[Memory]:
        """Search the memory that this run may read.

        Given a `Perception`, its tags, its facts and the type of the trigger count too.
        With `besides_history`, it leaves out what `history` holds when it is given that limit.
        """
        present: Mapping[str, Any] = {}
        if isinstance(text, Perception):
            words, task = text.text if text.query is None else text.query, type(self._event)
            present = facts.present_facts(self._event, text)
            query = Query(
                words, [*text.tags, *tags], task.__wire_name__, present, limit, max_tokens
            )
        else:
            query = Query(text, tags, most=limit, most_tokens=max_tokens)
        held = partial(self._loop.history.held, besides_history, present)
        return list(await self._loop.memory.search(query, held))

    async def history(self, limit: int | None = 40) -> list[Message]:
        """The last `limit` messages, at most, of the agent's conversation with this run's key.

        With `None`, it is every message that a model would be sent.
        """
        return list(await self._loop.history.recall(limit))

    async def check_facts(self, memories: Sequence[Memory], perception: Perception) -> list[str]:
        """Record each fact of these memories that no longer holds, and return a note on each."""
        if not any(memory.facts for memory in memories):
            return []
        found = facts.contradictions(memories, facts.present_facts(self._event, perception))
        return [facts.as_note(self._journal.append_once(each)) for each in found]

    async def _cosines(self, query: str, texts: Sequence[str]) -> Sequence[float] | None:
        return await self._loop.memory.cosines(query, texts)

    # Sparks and permissions

    def spark(self, spark: Spark) -> AppliedSpark:
        """Add a spark for the rest of the run, or with `with`, for one block."""
        # Their code is not run again when a run resumes, so the spark would be lost.
        if self._loop.running_tools.current or ".instructions" in self._journal.scope_id:
            raise UsageError("ctx.spark works in a phase, not in a tool or in instructions()")
        return AppliedSpark(spark)

    def allows(self, permission: Permission) -> bool:
        """Inside a tool, whether the gate would allow this. Nothing is recorded."""
        return self._check(permission)[1] is None

    async def require(self, permission: Permission) -> None:
        """Inside a tool, record a denial and raise unless the gate allows this."""
        call, denial = self._check(permission)
        if denial:
            self._journal.writer.append(denial, call)
            raise Denied(denial)

    def _check(self, permission: Permission) -> tuple[str, builtin.PermissionDenied | None]:
        # A phase runs again after a restart, when the grants may be other ones.
        if (running := self._loop.running_tools.current) is None:
            raise UsageError("ctx.allows and ctx.require work only inside a tool or a step")
        call, tool = running
        return call, self._loop.toolset.gate(tool.name, tool.plugin, [permission])

    # Events, time and reads

    async def emit(self, event: Event) -> None:
        """Publish an event now, besides the run's output."""
        check_publishable(event)
        with self._journal.call() as call:
            if self._loop.repeats.may_publish(call, event):
                self._journal.append_once(event, call)
        await self._journal.commit_last_call(everything=True)

    async def schedule(
        self,
        event: Event,
        *,
        after: float | timedelta | None = None,
        every: float | timedelta | None = None,
        name: str | None = None,
        cron: str | None = None,
        timezone: str | None = None,
    ) -> str:
        """Publish an event later, as `Runtime.schedule` does."""
        now = await self.now()
        with self._journal.call() as call:
            name = name or f"{self.run_id}:{call}"
            planned = timer(self._journal.codec, event, now, name, after, every, cron, timezone)
            if self._loop.repeats.may_publish(call, planned):
                name = self._journal.append_once(planned, call).name
        await self._journal.commit_last_call(everything=True)
        return name

    async def unschedule(self, name: str) -> None:
        """Stop the timer of this name."""
        self._journal.append_once(builtin.TimerCancelled(name=name))
        await self._journal.commit_last_call(everything=True)

    async def now(self) -> datetime:
        """The time. It is recorded, so a resumed run gets the same answer."""

        async def read() -> str:
            return self._journal.writer.bus.now().isoformat()

        return datetime.fromisoformat(await self._read("now", read))

    async def random(self) -> Random:
        """A generator whose seed is recorded."""

        async def read() -> int:
            return secrets.randbits(52)

        return Random(await self._read("random", read))

    async def query(
        self, projection: type[Projection], statement: sa.Executable
    ) -> list[dict[str, Any]]:
        """Read a projection, up to date with all this run has done. Rows are JSON values."""

        async def read() -> Any:
            await self._journal.commit()
            return to_jsonable_python(
                await self._loop.services.projector.rows(projection, statement)
            )

        return list(await self._read(projection.__name__, read))

    async def read(self, function: Callable[[], Awaitable[Any]]) -> Any:
        """Look something up that changes nothing. Unlike a step, it waits for no commit.

        The result is a JSON value. After a crash, one that nothing was done with may be read anew.
        """

        async def read() -> Any:
            return to_jsonable_python(await function())

        return await self._read(getattr(function, "__name__", "read"), read, is_own=False)

    async def _read(
        self, source: str, read: Callable[[], Awaitable[Any]], *, is_own: bool = True
    ) -> Any:
        async def produce(_: str) -> builtin.ValueRead:
            stand_in = self._loop.services.stand_in if is_own else None
            return (stand_in and stand_in.value(source)) or builtin.ValueRead(
                source=source, value=await read()
            )

        call, recorded = await self._journal.read(builtin.ValueRead, produce)
        if recorded.source != source:
            self._journal.diverge(call, f"the record reads {recorded.source}, the code {source}")
        return recorded.value

    @property
    def _event(self) -> Event:
        return self._trigger or self._journal.recording.trigger.event

    async def _durably(self, operation: Awaitable[T]) -> T:
        """A result or error that the user's code has seen must not be lost in a crash.

        A default phase has no effect of its own, so there the result can share the next commit.
        """
        scope = self._journal.scope_id
        if scope in PHASES and scope not in self._loop.config.overridden:
            return await operation
        try:
            result = await operation
        except Exception:
            await self._journal.commit_last_call()
            raise
        await self._journal.commit_last_call()
        return result

    async def _call_tool(self, invocation: ToolInvocation) -> Any:
        _, entry = await self._durably(self._loop.tools.call(invocation))
        ending = result_of(entry)
        if ending.status != "ok":
            raise ToolError(ending.result)
        return invocation.tool.read_result(ending) if invocation.tool else ending.result


def loop_of(ctx: Context[Any, Any]) -> AgentLoop:
    """For `ampere.arcs`, which builds on the journal. It is no part of the public API."""
    return ctx._loop  # noqa: SLF001
