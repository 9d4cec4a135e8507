"""The demo's two agents. They know each other only by the type `Ticket`."""

import json
import re
from typing import Annotated, Literal

from pydantic import Field

from ampere import (
    Agent,
    Context,
    Event,
    Message,
    Observation,
    Perception,
    Recollection,
    ToolRequest,
    tool,
)
from ampere.plugins import NativeAction

ORDERS = {
    "A17": ("kettle", "kitchen"),
    "B42": ("lamp", "lighting"),
    "C08": ("bicycle", "sports"),
    "D63": ("blanket", "bedding"),
}
ORDER_NUMBER = r"[A-Z][0-9]{2,5}"

OrderNumber = Annotated[str, Field(pattern=f"^{ORDER_NUMBER}$")]


class Letter(Event):
    text: str


class Ticket(Event):
    order: OrderNumber
    item: Annotated[str, Field(pattern="^[a-z]{2,20}$")]
    team: Literal["kitchen", "lighting", "sports", "bedding", "support"]


# A tiny model follows worked examples far better than instructions.
CLERK_EXAMPLE = [
    Message("user", "My order K55 came torn."),
    Message("assistant", calls=(ToolRequest("example", "look_up", json.dumps({"order": "K55"})),)),
    Message("tool", "order: K55, item: tent, team: sports", answers="example"),
    Message("assistant", json.dumps({"order": "K55", "item": "tent", "team": "sports"})),
]
WRITER_EXAMPLES = [
    Message("user", "Ticket\norder: K55\nitem: tent\nteam: sports"),
    Message("assistant", "Sorry about your tent. Our sports team is looking at order K55."),
    Message("user", "Ticket\norder: M90\nitem: pillow\nteam: bedding"),
    Message("assistant", "Sorry about your pillow. Our bedding team is looking at order M90."),
]


class Clerk(Agent[Letter, Ticket]):
    """Look up the order in the letter, then file a ticket."""

    settings = {"temperature": 0, "tool_choice": "required"}
    max_steps = 4
    memory_mode = "shared"  # its letters name no sender, and `observe` keeps orders apart
    max_memories = 1

    @tool(read_only=True)
    def look_up(self, order: OrderNumber) -> str:
        """Find an order."""
        item, team = ORDERS.get(order, ("parcel", "support"))
        return f"order: {order}, item: {item}, team: {team}"

    @tool(requires=[NativeAction("refund")], approval=True)
    def refund(self, order: OrderNumber) -> str:
        """Pay the money back."""
        return f"Order {order} would be refunded, if this shop were real."

    async def observe(
        self, ctx: Context[Letter], perception: Perception, recollection: Recollection
    ) -> Observation:
        # A memory of some other order would only mislead.
        named = re.findall(ORDER_NUMBER, perception.text)
        memories = [m for m in recollection.memories if all(order in m.lesson for order in named)]
        return Observation(perception, Recollection(memories, CLERK_EXAMPLE))


class Writer(Agent[Ticket, str]):
    """Tell the customer who is handling their ticket."""

    settings = {"temperature": 0, "max_tokens": 60}
    max_memories = 0

    async def observe(
        self, ctx: Context[Ticket], perception: Perception, recollection: Recollection
    ) -> Observation:
        return Observation(perception, Recollection(history=WRITER_EXAMPLES))
