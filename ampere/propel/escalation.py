"""Puts an output that the agent is unsure of before a person."""

from typing import Any

from ampere.bus.builtin import EscalationConsidered
from ampere.errors import AmpereError, describe
from ampere.propel.blueprint import Blueprint
from ampere.propel.context import Context
from ampere.propel.editions import output_in
from ampere.propel.fields import Option
from ampere.propel.surfaces import Card, Slot

_ACTIONS = (
    Option("accept", "Publish it as it is"),
    Option("replace", "Publish this instead", needs_text=True),
    Option("reject", "Fail the run"),
)


async def review(ctx: Context, blueprint: Blueprint, output: Any) -> Any:
    threshold = blueprint.agent.escalate_below
    if threshold is None or output is None:
        return output
    confidence = blueprint.agent.confidence(output)
    check = EscalationConsidered(
        confidence=confidence, threshold=threshold, fired=confidence < threshold
    )
    if not ctx._journal.note(check).fired:
        return output
    shape = output_in(ctx._journal.recording.edition, blueprint.output)
    title = f"{blueprint.name} is unsure (confidence {confidence:g}). Publish this?"
    slots = proposed = [Slot("code", output if shape.is_text else shape.dump(output))]
    while (answer := await ctx.ask_person(Card(title, slots, _ACTIONS))).value == "replace":
        try:
            return shape.parse(answer.text)
        except ValueError as error:
            slots = [*proposed, Slot("body", f"The replacement is not valid: {describe(error)}")]
    if answer.value != "accept":
        raise AmpereError(f"a person rejected the output. {answer.text}".strip())
    return output
