"""A decision that waits for an attached agent is a question in the runtime's inbox."""

from contextlib import suppress
from datetime import datetime

from pydantic import BaseModel, ValidationError

from ampere import Context, Question, ToolError
from ampere.surfaces import Choice, Option
from ampere_gamebrain.contract import Orders, orders_for
from ampere_gamebrain.deciding.briefing import Briefing
from ampere_gamebrain.deciding.judging import DEFER, NoAnswer
from ampere_gamebrain.events import DECIDER, DecisionWanted

MOST_WAITING = 64


class Offer(BaseModel):
    """The details of such a question. Asking again, for a repair, keeps the `decision_id`."""

    decision_id: str
    since: datetime
    world_view: Briefing


def offer_in(question: Question) -> Offer | None:
    """A copilot's question has none."""
    with suppress(ValidationError):
        if question.agent == DECIDER and isinstance(question.surface, Choice):
            return Offer.model_validate_json(question.surface.details)
    return None


async def ask(ctx: Context[DecisionWanted], view: Briefing) -> Orders:
    """An agent gives its whole orders as the answer's text, and a person at most a reason."""
    wanted, surface = ctx.trigger, view.surface_id or view.scope
    if wanted.is_crowded:
        raise NoAnswer(f"{MOST_WAITING} decisions already wait for the agent")
    offer = Offer(decision_id=f"{surface}-{wanted.number}", since=wanted.arrived, world_view=view)
    labels = {name: action.action for name, action in view.offered.items()}
    options = [Option(*each) for each in (labels | {DEFER: labels.get(DEFER, "Defer")}).items()]
    details = offer.model_dump_json(exclude_defaults=True)  # which a person may read too
    answer = await ctx.ask_person(
        Choice(f"{view.faction}, turn {view.turn}: {surface}", options, details),
        timeout=max(0, (wanted.due - await ctx.now()).total_seconds()) if wanted.due else None,
    )
    if answer.status == "timed_out":
        raise TimeoutError
    if answer.status != "answered":
        raise NoAnswer("a person declined")
    with suppress(ValidationError):
        if (orders := Orders.model_validate_json(answer.text)).choices:
            return orders
    return orders_for(answer.value, answer.text or "A person chose it.")


async def ask_as_first_released(ctx: Context[DecisionWanted], view: Briefing) -> Orders:
    """Such decisions waited in memory, so only their records are left, to be replayed."""

    async def attached_agent() -> Orders:
        raise ToolError("the brain stopped")

    return await ctx.step(attached_agent, read_only=True)
