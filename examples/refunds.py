"""A tool behind a permission and an approval.

ampere grant Clerk native_action:refund
ampere run examples/refunds.py RefundRequested '{"order": "A17"}' --model openai/gpt-6-luna
"""

from ampere import Agent, Event, tool
from ampere.plugins import NativeAction

ORDERS = {"A17": "a kettle, $140, reported broken on arrival"}


class RefundRequested(Event):
    order: str


class RefundDecided(Event):
    approved: bool
    reason: str


class Clerk(Agent[RefundRequested, RefundDecided]):
    """Refund an order only if it arrived broken."""

    def key(self, trigger: RefundRequested) -> str:
        return trigger.order  # so that no order's words are recalled for another

    @tool(read_only=True)
    def look_up(self, order: str) -> str:
        """Fetch an order."""
        return ORDERS.get(order, "no such order")

    @tool(requires=[NativeAction("refund")], approval=lambda dollars: dollars > 100)
    def refund(self, order: str, dollars: float) -> str:
        """Pay the money back."""
        return f"paid ${dollars:.2f} for {order}"
