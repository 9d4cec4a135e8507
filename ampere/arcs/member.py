"""The agent that plays a role, where the arc has none of the user's own for it."""

from collections.abc import Sequence
from dataclasses import replace

from ampere.arcs.handovers import Assignment, Breakdown, Turn, Verdict
from ampere.propel.agent import Agent
from ampere.propel.context import Context
from ampere.propel.editions import output_in
from ampere.propel.phases import Lesson, Outcome, Perception
from ampere.relay.shape import shape_of

Output = str | Verdict | Breakdown

GIVES: dict[str, type[Output]] = {"text": str, "verdict": Verdict, "breakdown": Breakdown}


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
        at_work = isinstance(trigger := ctx.trigger, Assignment)
        output = shape_of(GIVES[trigger.wants] if isinstance(trigger, Assignment) else str)
        output = output_in(ctx._journal.recording.edition, output)
        ctx._brief = replace(ctx._brief, output=output, tools=at_work)
        return Perception(str(ctx.trigger))

    async def learn(
        self, ctx: Context[Assignment | Turn], outcome: Outcome[Output]
    ) -> Sequence[Lesson]:
        return []
