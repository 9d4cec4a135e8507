"""A shop's assistant, for any chat front end.

ampere serve examples/assistant.py --model openai/gpt-6-luna
ampere ui examples/assistant.py --model openai/gpt-6-luna
"""

from ampere import Agent, UserMessage, tool

ORDERS = {"A17": "a kettle for $40, broken on arrival", "C08": "a bicycle for $620, delivered"}


class Assistant(Agent[UserMessage, str]):
    """Help the customer with their orders. Refund only what arrived broken."""

    @tool(read_only=True)
    def look_up(self, order: str) -> str:
        """Fetch an order by its number."""
        return ORDERS.get(order, "There is no such order.")

    # The customer confirms a small refund in the chat. A large one is for finance to approve.
    @tool(approval=True, approvers=lambda dollars: ["finance"] if dollars > 100 else [])
    def refund(self, order: str, dollars: float) -> str:
        """Pay the money back."""
        return f"paid ${dollars:.2f} for {order}"
