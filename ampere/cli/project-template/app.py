"""A shop's assistant. Serve it with `ampere serve app.py`, or try it in `ampere ui app.py`."""

from stand_in import stand_in

from ampere import Agent, UserMessage, tool

ORDERS = {"A17": "a kettle for $40, broken on arrival", "C08": "a bicycle for $620, delivered"}

# Put a real model's name here, such as "openai/gpt-6-luna", or pass one with --model.
model = stand_in


# A UserMessage is keyed by its thread, so each thread has its own history and memory.
class Assistant(Agent[UserMessage, str]):
    """Help the customer with their orders. Refund only what arrived broken."""

    @tool(read_only=True)
    def look_up(self, order: str) -> str:
        """Fetch an order by its number."""
        return ORDERS.get(order, "There is no such order.")

    @tool(approval=True)
    def refund(self, order: str) -> str:
        """Pay the money back."""
        return f"{order} is refunded."
