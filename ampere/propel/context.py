"""What a hook or tool may do that has to survive a restart."""

import inspect
import random
import secrets
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, Generic, TypedDict, Unpack, overload

import sqlalchemy as sa
from pydantic_core import to_json, to_jsonable_python
from typing_extensions import TypeVar

from ampere.bus import builtin
from ampere.bus.attachment import Mentioned
from ampere.bus.builtin import Memory
from ampere.bus.bus import check_publishable
from ampere.bus.event import Event
from ampere.bus.messages import Message, Reply
from ampere.bus.plain import plain
from ampere.bus.timers import timer
from ampere.errors import ToolError, UsageError
from ampere.journal.calls import current_scope
from ampere.journal.journal import Journal
from ampere.memory.search import Query
from ampere.plugins.gate import Denied
from ampere.plugins.permissions import Permission
from ampere.plugins.tools import Policy, Step, ToolContext, name_of
from ampere.projections.base import Projection
from ampere.propel import recalling
from ampere.propel.acting import Wish, result_of
from ampere.propel.asking import ask_agent
from ampere.propel.editions import output_in
from ampere.propel.people import current_tool
from ampere.propel.sparks import Applied, Spark
from ampere.propel.surfaces import Answer, Surface
from ampere.propel.thinking import Brief
from ampere.propel.work import Work
from ampere.propel.world import World
from ampere.relay.catalogue import Needs
from ampere.relay.model import Models, checked_chain
from ampere.relay.shape import shape_of

if TYPE_CHECKING:
    from ampere.propel.blueprint import Blueprint

T = TypeVar("T")
Trigger_co = TypeVar("Trigger_co", covariant=True, default=Any)
Deps_co = TypeVar("Deps_co", covariant=True, default=Any)

Prompt = str | Sequence[Message]


class _Asking(TypedDict, total=False):
    instructions: str | None
    model: Models | None
    settings: Mapping[str, Any] | None
    tags: Sequence[str]
    needs: Needs | None


def _as_messages(prompt: Prompt) -> list[Message]:
    return [Message("user", prompt)] if isinstance(prompt, str) else list(prompt)


class Context(ToolContext, Generic[Trigger_co, Deps_co]):
    """One run's view of the world. Each method is recorded, and served again after a restart."""

    def __init__(self, blueprint: "Blueprint", journal: Journal, world: World) -> None:
        agent = blueprint.agent
        self._blueprint = blueprint
        self._journal = journal
        self._work = Work(blueprint, journal, world, self)
        self._brief = Brief(
            self._instructions,
            True,
            output_in(journal.recording.edition, blueprint.output),
            dict(agent.settings),
            agent.tags,
            agent.needs,
        )

    @property
    def trigger(self) -> Trigger_co:
        event: Any = self._journal.recording.trigger.event
        return event  # type: ignore[no-any-return]

    @property
    def deps(self) -> Deps_co:
        """What was given to `Runtime(deps=...)`. It is never logged."""
        return self._work.world.deps  # type: ignore[no-any-return]

    @property
    def run_id(self) -> str:
        return self._journal.recording.id

    @property
    def key(self) -> str | None:
        return self._journal.recording.started.key

    @property
    def idempotency_key(self) -> str:
        """Inside a tool or step, the same on every attempt at that call and unique to it."""
        tool = current_tool.get()
        return f"{self.run_id}:{tool[0]}" if tool else self.run_id

    @overload
    async def ask(self, prompt: Prompt, **options: Unpack[_Asking]) -> str: ...
    @overload
    async def ask(self, prompt: Prompt, output: type[T], **options: Unpack[_Asking]) -> T: ...
    async def ask(self, prompt: Prompt, output: Any = str, **options: Unpack[_Asking]) -> Any:
        """Ask a model, without tools. What is not given here is the agent's own.

        With `Reply` as the output, the text comes with who wrote it and what that consumed.
        With `Attachment`, the model is one that draws, and the answer is its picture.
        """
        if output is Reply:
            text, scope = await self.ask(prompt, **options), current_scope.get()
            end = self._journal.recording.entries[f"{scope.prefix}.{scope.count}"].end
            assert end is not None
            replied = end.expect(builtin.ModelReplied)
            return Reply(
                text,
                replied.model or builtin.SUPPLIED,
                replied.usage,
                replied.finish,
                replied.thinking or "",
                replied.searches or (),
                replied.citations or (),
            )
        return await self._settled(
            self._converse(_as_messages(prompt), self._asking(output, options))
        )

    async def turn(self, prompt: Prompt, **options: Unpack[_Asking]) -> list[Message]:
        """One step of a loop of your own: the reply, then the result of each tool it calls."""
        brief = replace(self._asking(str, options), tools=True)
        return await self._settled(self._work.turn(_as_messages(prompt), brief))

    def _asking(self, output: Any, options: _Asking) -> Brief:
        if unknown := options.keys() - _Asking.__annotations__:
            raise TypeError(f"a model call takes no {', '.join(unknown)}")
        own, instructions = self._brief, options.get("instructions")
        model, settings = checked_chain(options.get("model")), options.get("settings") or {}

        async def given() -> str:
            return instructions or ""

        self._journal.codec.keys.learn(settings)
        return Brief(
            self._instructions if instructions is None else given,
            False,
            output_in(self._journal.recording.edition, shape_of(output)),
            # An agent's settings may hold its provider's key, which another model must not be sent.
            {**({} if model else own.settings), **settings},
            [*own.tags, *options.get("tags", ())],
            options.get("needs") or own.needs,
            model,
        )

    async def ask_person(self, surface: Surface, *, timeout: float | None = None) -> Answer:
        """Put a question in the inbox. The run waits, out of memory, for an answer or timeout."""
        return self._work.people.ask(surface, timeout)

    @overload
    async def ask_agent(self, event: Event, *, agent: str | None = None) -> Any: ...
    @overload
    async def ask_agent(self, event: Event, output: type[T], *, agent: str | None = None) -> T: ...
    async def ask_agent(self, event: Event, output: Any = None, *, agent: str | None = None) -> Any:
        """Wake one agent with an event, and return its output. Raises `ToolError` if it fails.

        Name the `agent` if several take the event, or if another process runs it.
        """
        return await ask_agent(self._journal, self._work.world.colleagues, event, output, agent)

    async def use(self, tool: str | Callable[..., Any], /, **arguments: Any) -> Any:
        """Call one of the agent's tools through the gate. Raises `ToolError` unless it succeeds."""
        name = tool if isinstance(tool, str) else name_of(tool)
        files = Mentioned()
        text = to_json(plain(arguments, files, by_alias=True)).decode()
        return await self._result(Wish(name, text, self._blueprint.tools.get(name), files=files))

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
        return await self._result(Wish(step.name, "{}", step))

    async def parallel(self, *branches: Awaitable[T]) -> list[T]:
        """Await these together. If any fail, the rest finish, and the first error is raised."""
        return await self._journal.parallel(branches)

    async def recall(self, text: str, *, tags: Sequence[str] = (), limit: int = 5) -> list[Memory]:
        """Search the memory that this run may read."""
        query = Query(text, tags, most=limit)
        return list(await recalling.memories(self._work, query))

    def spark(self, spark: Spark) -> Applied:
        """Add a spark for the rest of the run, or with `with`, for one block."""
        # Their code is not run again when a run resumes, so the spark would be lost.
        if current_tool.get() or ".instructions" in current_scope.get().prefix:
            raise UsageError("ctx.spark works in a phase, not in a tool or in instructions()")
        return Applied(spark)

    def allows(self, permission: Permission) -> bool:
        return self._check(permission)[1] is None

    async def require(self, permission: Permission) -> None:
        call, denial = self._check(permission)
        if denial:
            self._journal.pen.write(denial, call)
            raise Denied(denial)

    def _check(self, permission: Permission) -> tuple[str, builtin.PermissionDenied | None]:
        # A phase runs again after a restart, when the grants may be other ones.
        if (inside := current_tool.get()) is None:
            raise UsageError("ctx.allows and ctx.require work only inside a tool or a step")
        call, tool = inside
        return call, self._work.toolbox.gate(tool.name, tool.plugin, [permission])

    async def emit(self, event: Event) -> None:
        """Publish an event now, besides the run's output."""
        check_publishable(event)
        self._journal.note(event)
        await self._journal.hand_back(everything=True)

    async def schedule(
        self,
        event: Event,
        *,
        after: float | timedelta | None = None,
        every: float | timedelta | None = None,
        name: str | None = None,
    ) -> str:
        """Publish an event later, as `Runtime.schedule` does."""
        now = await self.now()
        with self._journal.call() as call:
            name = name or f"{self.run_id}:{call}"
            planned = timer(self._journal.codec, event, now, after, every, name)
            name = self._journal.state(planned, call).name
        await self._journal.hand_back(everything=True)
        return name

    async def unschedule(self, name: str) -> None:
        self._journal.note(builtin.TimerCancelled(name=name))
        await self._journal.hand_back(everything=True)

    async def now(self) -> datetime:
        async def read() -> str:
            return self._journal.pen.bus.now().isoformat()

        return datetime.fromisoformat(await self._read("now", read))

    async def random(self) -> random.Random:
        """A generator whose seed is recorded."""

        async def read() -> int:
            return secrets.randbits(52)

        return random.Random(await self._read("random", read))

    async def query(
        self, projection: type[Projection], statement: sa.Executable
    ) -> list[dict[str, Any]]:
        """Read a projection, up to date with all this run has done. Rows are JSON values."""

        async def read() -> Any:
            await self._journal.commit()
            return to_jsonable_python(await self._work.world.projector.rows(projection, statement))

        return list(await self._read(projection.__name__, read))

    async def read(self, function: Callable[[], Awaitable[Any]]) -> Any:
        """Look something up that changes nothing. Unlike a step, it waits for no commit.

        The result is a JSON value. After a crash, one that nothing was done with may be read anew.
        """

        async def read() -> Any:
            return to_jsonable_python(await function())

        return await self._read(getattr(function, "__name__", "read"), read)

    async def _read(self, source: str, read: Callable[[], Awaitable[Any]]) -> Any:
        async def produce(_: str) -> builtin.ValueRead:
            return builtin.ValueRead(source=source, value=await read())

        call, recorded = await self._journal.read(builtin.ValueRead, produce)
        if recorded.source != source:
            self._journal.diverge(call, f"the record reads {recorded.source}, the code {source}")
        return recorded.value

    async def _instructions(self) -> str:
        if "instructions" not in self._blueprint.overridden:
            return self._blueprint.docstring
        await self._journal.settle()
        more = self._blueprint.agent.instructions(self)
        more = await more if inspect.isawaitable(more) else more
        return "\n\n".join(filter(None, [self._blueprint.docstring, more]))

    async def _converse(self, messages: list[Message], brief: Brief) -> Any:
        reply = await self._work.thinker.call(messages, brief)
        return await self._work.conclude([*messages, reply], brief)

    def _from_phase(self, phase: str, operation: Awaitable[T]) -> Awaitable[T]:
        """A default phase returns to Ampere's code, unless an override called it."""
        return self._settled(operation) if phase in self._blueprint.overridden else operation

    async def _settled(self, operation: Awaitable[T]) -> T:
        """What the agent's code has seen, error or result, must not be lost."""
        try:
            result = await operation
        except Exception:
            await self._journal.hand_back()
            raise
        await self._journal.hand_back()
        return result

    async def _result(self, wish: Wish) -> Any:
        _, entry = await self._settled(self._work.actor.call(wish))
        ending = result_of(entry)
        if ending.status != "ok":
            raise ToolError(ending.result)
        return wish.tool.read_result(ending) if wish.tool else ending.result
