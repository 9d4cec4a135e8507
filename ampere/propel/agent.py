"""The class that users subclass."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Generic, Literal, TypeVar

from ampere.bus.event import Event
from ampere.propel import recalling
from ampere.propel.context import Context
from ampere.propel.phases import (
    Lesson,
    Observation,
    Outcome,
    Perception,
    Plan,
    Recollection,
    as_text,
    clip,
)
from ampere.relay.model import Model

Trigger = TypeVar("Trigger", bound=Event)
Output = TypeVar("Output")


class Agent(Generic[Trigger, Output]):
    """Woken by a `Trigger`, publishes an `Output`. A subclass's docstring is its instruction.

    One instance serves every run, so keep no run's state on `self`. A run's code starts again
    from the top after a restart, so whatever may differ next time goes through `ctx`.
    """

    name: str
    """Owns the agent's grants, memory and place in the log. The class name by default."""

    model: str | Model | None = None
    settings: Mapping[str, Any] = {}
    """Passed to the provider: `temperature`, `max_tokens`, `api_base` and so on."""

    tools: Sequence[Callable[..., Any]] = ()
    """Functions to offer, besides the methods marked with `@tool`."""

    max_steps: int | None = None
    """Model calls a run may make; `Limits.steps` by default."""

    max_concurrent: int = 100
    overlap: Literal["queue", "parallel", "supersede"] = "queue"
    """What a run does about unfinished runs with its key: wait its turn, ignore or cancel them."""

    max_memories: int = 5
    max_history: int = 40
    escalate_below: float | None = None
    """A person reviews any output whose `confidence` is lower than this."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "name" not in vars(cls):
            cls.name = cls.__name__

    def key(self, trigger: Trigger) -> str | None:
        """Whose work this is. Runs with one key share history and memory, and run in order."""
        return None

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
        query = perception.text if perception.query is None else perception.query
        return Recollection(
            await recalling.memories(ctx._work, query, self.max_memories),
            await recalling.history(ctx._work, self.max_history),
        )

    async def observe(
        self, ctx: Context[Trigger], perception: Perception, recollection: Recollection
    ) -> Observation:
        """Set the present beside what was recalled."""
        return Observation(perception, recollection)

    async def plan(self, ctx: Context[Trigger], observation: Observation) -> Plan[Output]:
        """Make the first model call. Return `Plan(output)` instead to use no model."""
        messages = observation.messages()
        reply = await ctx._from_phase("plan", ctx._work.thinker.call(messages, ctx._brief))
        return Plan(messages=[*messages, reply])

    async def execute(self, ctx: Context[Trigger], plan: Plan[Output]) -> Output:
        """Run the tools that the model asks for, until it gives a valid output."""
        output: Any = plan.output
        if plan.messages and output is None:
            output = await ctx._from_phase("execute", ctx._work.conclude(plan.messages, ctx._brief))
        return output  # type: ignore[no-any-return]

    async def learn(self, ctx: Context[Trigger], outcome: Outcome[Output]) -> Sequence[Lesson]:
        """Say what to remember. This runs after a failure too, when the default keeps nothing."""
        if outcome.error is not None or outcome.perception is None:
            return []
        used = f" (used {', '.join(outcome.tools)})" if outcome.tools else ""
        result = "done" if outcome.output is None else clip(as_text(outcome.output))
        return [Lesson(clip(outcome.perception.text), result + used)]
