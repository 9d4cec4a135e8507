"""The agent that plays a role, where the arc has none of the user's own for it."""

from collections.abc import Sequence

from ampere.arcs.events import Assignment, Breakdown, Turn, Verdict
from ampere.propel.agent import Agent
from ampere.propel.context import Context, loop_of
from ampere.propel.phases import Lesson, Outcome, Perception
from ampere.relay.output_schema import output_schema_of

Output = str | Verdict | Breakdown

OUTPUT_TYPES: dict[str, type[Output]] = {"text": str, "verdict": Verdict, "breakdown": Breakdown}


class Member(Agent[Assignment | Turn, Output]):
    """You are one member of a team. Do your own share, and leave the rest to the others.

    Your reply is all that the next members will see of your work, so make it complete.
    """

    # The team's memory is its lead's, who passes on what it recalls.
    max_memories = 0
    max_history = 0
    overlap = "parallel"
    # Fan-outs have their own bound. One here would let chairs take every place their speakers need.
    max_concurrent = 1_000_000

    async def perceive(self, ctx: Context[Assignment | Turn]) -> Perception:
        trigger = ctx.trigger
        output = OUTPUT_TYPES[trigger.wants] if isinstance(trigger, Assignment) else str
        loop_of(ctx).narrow(output_schema_of(output), tools=isinstance(trigger, Assignment))
        return Perception(str(ctx.trigger))

    async def learn(
        self, ctx: Context[Assignment | Turn], outcome: Outcome[Output]
    ) -> Sequence[Lesson]:
        return []
