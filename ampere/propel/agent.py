"""The class that users subclass. Its default phases use only what an override can use."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Generic, Literal, TypeVar

from ampere.bus.events.base import Event
from ampere.bus.events.messages import ToolRequest
from ampere.memory.history import UNLIMITED
from ampere.plugins.plugin import Plugin
from ampere.propel.context import Context
from ampere.propel.loop.summaries import Summarize
from ampere.propel.phases import (
    Lesson,
    Observation,
    Outcome,
    Perception,
    Plan,
    Recollection,
)
from ampere.propel.sparks.spark import Spark
from ampere.relay.budgets.budget import Budget
from ampere.relay.catalogue import Needs
from ampere.relay.model import ModelReply, ModelRequest, Models

Trigger = TypeVar("Trigger", bound=Event)
Output = TypeVar("Output")


class Agent(Generic[Trigger, Output]):
    """Woken by a `Trigger`, publishes an `Output`. A subclass's docstring is its instruction.

    One instance serves every run, so keep no run's state on `self`. A run's code starts again
    from the top after a restart, so whatever may differ next time goes through `ctx`.
    """

    name: str
    """Identifies the agent's grants, memory and position in the log. The class name by default.

    Set it before renaming the class, since an agent with a new name skips earlier events.
    """

    model: Models | None = None
    """Used in place of the runtime's, where no route applies. A list is a fallback chain."""

    settings: Mapping[str, Any] = {}
    """Passed to the provider: `temperature`, `max_tokens`, `api_base` and so on."""

    tools: Sequence[Callable[..., Any]] = ()
    """Functions to offer, besides the methods marked with `@tool`."""

    plugins: Sequence[Plugin | str] = ()
    """More tools: plugins, or the names of installed ones."""

    sparks: Sequence[Spark] = ()
    """Specialisations, which add to the instructions and can narrow what the agent may use."""

    tags: Sequence[str] = ()
    """For routes to match."""

    needs: Needs | None = None
    """What a model must be able to do, for a route to choose it."""

    priority: int = 0
    """Higher goes first where calls wait for a provider's limits."""

    budgets: Sequence[Budget] = ()
    """Caps on what the agent spends."""

    max_steps: int | None = None
    """Model calls a run may make; `Limits.steps` by default."""

    outage_seconds: float = 0
    """How long a run waits for a provider that is down, before it fails."""

    max_concurrent: int = 100
    """Runs at once in a process. Unless it is set, an agent that takes `UserMessage` has 1,000."""

    overlap: Literal["queue", "parallel", "supersede", "join"] = "queue"
    """What a run does about one with its key: wait its turn, ignore it, cancel it or join it."""

    conversation: str | None = None
    """Agents that name the same one share a key's history."""

    teams: Sequence[str] = ()
    """Whose memory it also recalls, given the permission `knowledge_query:team:NAME`."""

    memory_mode: Literal["shared", "off"] | None = None
    """Whether runs with no key learn from one another on purpose, or nothing is remembered."""

    max_memories: int = 5
    """The most memories that Recall fetches."""

    max_memory_tokens: int = 1000
    """The most tokens that those memories may take."""

    max_history: int = UNLIMITED
    """Set it to send only the last messages. By default the conversation is kept whole."""

    compaction: Summarize | None = None
    """What becomes of messages that no longer fit. By default they are cut, with no model call."""

    sparse_log: bool = False
    """Store less: events compressed, no phase that made no call, and no copy of the trigger."""

    escalate_below: float | None = None
    """A person reviews any output whose `confidence` is lower than this."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "name" not in vars(cls):
            cls.name = cls.__name__

    def accepts(self, trigger: Trigger) -> bool:
        """Return false to skip an event. The answer must depend on nothing else that changes."""
        return True

    def key(self, trigger: Trigger) -> str | None:
        """Whose work this is. Runs with one key share history and memory, and run in order.

        A key has at most 500 characters. By default, a run has the key of the run that woke it.
        """
        return None

    def tenant(self, trigger: Trigger) -> str | None:
        """Which customer's work this is. Keys, history and memory never cross tenants.

        By default, a run has the tenant of the run that woke it.
        """
        return None

    def model_settings(
        self, ctx: Context[Trigger]
    ) -> Mapping[str, Any] | Awaitable[Mapping[str, Any]]:
        """Settings to add to each model call, such as a tenant's API key. They are never logged."""
        return {}

    async def check_input(self, ctx: Context[Trigger]) -> None:
        """Runs before anything is recalled or sent. Raise `Blocked` to refuse the trigger."""

    async def check_output(self, ctx: Context[Trigger], output: Output) -> Output:
        """Return the output or another, or raise `TryAgain` or `Blocked`. Streams wait for it."""
        return output

    async def around_model(
        self,
        ctx: Context[Trigger],
        request: ModelRequest,
        call: Callable[[ModelRequest], Awaitable[ModelReply]],
    ) -> ModelReply | str:
        """Wraps each model call. It may change the request or the reply, or answer by itself."""
        return await call(request)

    async def around_tool(
        self,
        ctx: Context[Trigger],
        request: ToolRequest,
        call: Callable[[ToolRequest], Awaitable[Any]],
    ) -> Any:
        """Wraps each tool call. `call` gives the result as JSON values, or raises `ToolError`."""
        return await call(request)

    def instructions(self, ctx: Context[Trigger]) -> str | Awaitable[str]:
        """Text to add to the docstring, before each model call. It may be async."""
        return ""

    def confidence(self, output: Output) -> float:
        """How sure the agent is, from 0 to 1. By default, the output's `confidence` field."""
        return float(output.confidence)  # type: ignore[attr-defined]

    async def perceive(self, ctx: Context[Trigger]) -> Perception:
        """Put the trigger into words."""
        return Perception.of(ctx.trigger)

    async def recall(self, ctx: Context[Trigger], perception: Perception) -> Recollection:
        """Fetch this key's history, and what was learned in similar situations."""
        memories = await ctx.recall(
            perception,
            limit=self.max_memories,
            max_tokens=self.max_memory_tokens,
            besides_history=self.max_history,
        )
        return Recollection(memories, await ctx.history(self.max_history))

    async def observe(
        self, ctx: Context[Trigger], perception: Perception, recollection: Recollection
    ) -> Observation:
        """Record where recalled facts and the present disagree, and tell the model."""
        notes = await ctx.check_facts(recollection.memories, perception)
        return Observation(perception, recollection, notes)

    async def plan(self, ctx: Context[Trigger], observation: Observation) -> Plan[Output]:
        """Make the first model call. Return `Plan(output)` instead to use no model."""
        messages = observation.messages()
        return Plan(messages=[*messages, await ctx.call_model(messages)])

    async def execute(self, ctx: Context[Trigger], plan: Plan[Output]) -> Output:
        """Run the tools that the model asks for, until it gives a valid output."""
        output: Any = plan.output
        if plan.messages and output is None:
            output = await ctx.run_to_output(plan.messages)
        return output  # type: ignore[no-any-return]

    async def learn(self, ctx: Context[Trigger], outcome: Outcome[Output]) -> Sequence[Lesson]:
        """Say what to remember. It runs after a failure too, which is remembered in any case."""
        if outcome.error is not None or outcome.perception is None:
            return []
        return [Lesson.of(outcome)]
