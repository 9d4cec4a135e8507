"""Puts an output that the agent is unsure of before a person."""

from typing import Any

from ampere.bus.events.builtin import EscalationConsidered
from ampere.errors import AmpereError, describe
from ampere.journal.journal import Journal
from ampere.propel.context import Context
from ampere.propel.editions import output_in
from ampere.propel.people.fields import Option
from ampere.propel.people.surfaces import Card, Slot
from ampere.propel.spec import AgentSpec

_ACTIONS = (
    Option("accept", "Publish it as it is"),
    Option("replace", "Publish this instead", needs_text=True),
    Option("reject", "Fail the run"),
)


async def review(ctx: Context, journal: Journal, spec: AgentSpec, output: Any) -> Any:
    threshold = spec.agent.escalate_below
    if threshold is None or output is None:
        return output
    confidence = spec.agent.confidence(output)
    check = EscalationConsidered(
        confidence=confidence, threshold=threshold, fired=confidence < threshold
    )
    if not journal.append_once(check).fired:
        return output
    schema = output_in(journal, spec.output)
    title = f"{spec.name} is unsure (confidence {confidence:g}). Publish this?"
    slots = proposed = [Slot("code", output if schema.is_text else schema.dump(output))]
    while (answer := await ctx.ask_person(Card(title, slots, _ACTIONS))).value == "replace":
        try:
            return schema.parse(answer.text)
        except ValueError as error:
            slots = [*proposed, Slot("body", f"The replacement is not valid: {describe(error)}")]
    if answer.value != "accept":
        raise AmpereError(f"a person rejected the output. {answer.text}".strip())
    return output
