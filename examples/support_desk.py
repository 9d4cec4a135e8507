"""Three agents to watch in the browser. Their model is scripted, so it needs no key.

ampere grant Clerk native_action:refund
ampere run examples/support_desk.py Letter '{"customer": "ada", "text": "A17 came broken."}'

Then `ampere ui examples/support_desk.py`, and answer the refund in the inbox.
"""

import asyncio
import re
from typing import Literal

from ampere import Agent, Context, Event, Lesson, Outcome, tool
from ampere.config import Config, ModelInfo
from ampere.plugins import NativeAction
from ampere.testing import ModelRequest, ScriptedModel, ToolCall

ORDERS = {"A17": ("kettle", 140), "B42": ("lamp", 35), "C08": ("bicycle", 620)}


class Letter(Event):
    customer: str
    text: str


class Ticket(Event):
    order: str
    urgency: Literal["low", "high"]


class Decision(Event):
    refunded: bool
    reason: str


class Triage(Agent[Letter, Ticket]):
    """Find the order that the letter is about, and say how urgent it is."""

    def key(self, trigger: Letter) -> str:
        return trigger.customer


class Clerk(Agent[Ticket, Decision]):
    """Refund an order only if it arrived broken."""

    @tool(read_only=True)
    async def look_up(self, order: str) -> dict[str, object]:
        """Fetch an order."""
        await asyncio.sleep(0.2)
        item, dollars = ORDERS[order]
        return {"item": item, "dollars": dollars, "condition": "broken on arrival"}

    @tool(requires=[NativeAction("refund")], approval=lambda dollars: dollars > 100)
    async def refund(self, order: str, dollars: float) -> str:
        """Pay the money back."""
        await asyncio.sleep(0.3)
        return f"paid ${dollars:.2f}"

    @tool(requires=[NativeAction("close_account")])
    def close_account(self, customer: str) -> str:
        """Close a customer's account."""
        return "closed"

    async def learn(self, ctx: Context[Ticket], outcome: Outcome[Decision]) -> list[Lesson]:
        order, decision = ctx.trigger.order, outcome.output
        return [Lesson(f"order {order}", decision.reason)] if decision else []


class Writer(Agent[Decision, str]):
    """Tell the customer what was decided, kindly."""


async def pretend(request: ModelRequest) -> str | Event | ToolCall:
    await asyncio.sleep(0.4)
    last = request.messages[-1].text
    if request.agent == "Writer":
        return "We are sorry about your order. " + last.rpartition("reason: ")[2]
    asked = next(m.text for m in reversed(request.messages) if m.role == "user")
    order = (re.findall(r"[A-C]\d\d", asked) or ["A17"])[-1]
    if request.agent == "Triage":
        return Ticket(order=order, urgency="high")
    if request.step == 1:
        return ToolCall("look_up", {"order": order})
    if request.step == 2 and order in ORDERS:
        return ToolCall("refund", {"order": order, "dollars": ORDERS[order][1]})
    if last.startswith("paid"):
        return Decision(refunded=True, reason=f"It arrived broken, so we {last}.")
    return Decision(refunded=False, reason="We could not refund it.")


model = ScriptedModel(pretend, tokens=(420, 36))
config = Config(models={"scripted": ModelInfo(input_price=3, output_price=15)})
