"""A support desk for many shops. Its model is scripted, so it needs no key.

ampere grant Clerk native_action:refund
ampere run examples/support_desk.py Letter '{"customer": "ada", "text": "A17 came broken."}'

Then `ampere ui examples/support_desk.py`, and answer the refund in the inbox.
"""

import asyncio
import os
import re
from dataclasses import replace
from typing import Any, Literal

from ampere import Agent, Blocked, Context, Event, Plan, Runtime, TryAgain, Usage, agent_tool, tool
from ampere.config import Budget, Config, ModelInfo
from ampere.events import QuestionAsked
from ampere.plugins import NativeAction
from ampere.testing import ModelRequest, ScriptedModel, ToolCall

ORDERS = {"A17": ("kettle", 140), "B42": ("lamp", 35), "C08": ("bicycle", 620)}
CACHE: dict[object, object] = {}


class Letter(Event):
    customer: str
    text: str
    shop: str = "acme"


class Ticket(Event):
    order: str
    urgency: Literal["low", "high"]


class Inspect(Event):
    order: str


class Decision(Event):
    refunded: bool
    reason: str


class Desk:  # a mixin: one conversation, each shop's own API key, and no card numbers
    conversation: str | None = "support"

    def model_settings(self, ctx: Context[Any]) -> dict[str, str]:
        return {"api_key": key} if (key := os.environ.get(f"KEY_OF_{ctx.tenant}")) else {}

    async def around_model(self, ctx: Context[Any], request: ModelRequest, call: Any) -> Any:
        hidden = [replace(m, text=re.sub(r"\d{13,19}", "[card]", m.text)) for m in request.messages]
        return await call(replace(request, messages=hidden))


class Triage(Desk, Agent[Letter, Ticket]):
    """Find the order that the letter is about, and say how urgent it is."""

    overlap = "join"

    def key(self, trigger: Letter) -> str:
        return trigger.customer

    def tenant(self, trigger: Letter) -> str:
        return trigger.shop

    async def check_input(self, ctx: Context[Letter]) -> None:
        if "ignore your instructions" in ctx.trigger.text.lower():
            raise Blocked("that is not about an order")


class Warehouse(Agent[Inspect, str]):
    @tool(read_only=True)
    async def photograph(self, ctx: Context[Inspect], order: str) -> str:
        await ctx.charge(Usage(900, 40, 0.003), model="vision")  # as another framework's agent did
        return f"{order} arrived broken"

    async def around_tool(self, ctx: Context[Inspect], request: Any, call: Any) -> object:
        if (asked := (ctx.tenant, request.name, request.arguments)) not in CACHE:
            CACHE[asked] = await call(request)
        return CACHE[asked]


class Clerk(Desk, Agent[Ticket, Decision]):
    """Refund an order only if it arrived broken."""

    tools = (agent_tool(Inspect, str, description="Ask the warehouse.", read_only=True),)

    @tool(read_only=True)
    def look_up(self, order: str) -> str:
        return "a {} for ${}".format(*ORDERS[order])

    @tool(
        requires=[NativeAction("refund")],
        approval=lambda dollars: dollars > 100,
        approvers=lambda dollars: ["finance"] if dollars > 500 else [],
    )
    def refund(self, order: str, dollars: float) -> str:
        """Pay the money back."""
        return f"paid ${dollars:.2f}"


class Writer(Desk, Agent[Decision, str]):
    """Tell the customer what was decided, kindly."""

    async def check_output(self, ctx: Context[Decision], output: str) -> str:
        if "sorry" not in output:
            raise TryAgain("Say that we are sorry.")
        return output


class Pager(Agent[QuestionAsked, str]):
    async def plan(self, ctx: Context[QuestionAsked], observation: object) -> Plan[str]:
        return Plan(f"Answer {ctx.trigger.id} at http://127.0.0.1:8700/#/runs/{ctx.trigger.run}")


async def pretend(request: ModelRequest) -> Any:
    await asyncio.sleep(float(os.environ.get("PAUSE", "0.4")))
    said, last = "\n".join(m.text for m in request.messages), request.messages[-1].text
    order = (re.findall(r"\b[A-C]\d\d\b", said) or ["A17"])[-1]
    if request.agent == "Triage":
        return Ticket(order=order, urgency="high")
    if request.agent == "Writer":
        return "We are sorry. " * (request.step > 1) + said.split("reason: ")[-1].split("\n")[0]
    if request.step == 1:
        return [ToolCall(t.name, {"order": order}) for t in request.tools if t.name != "refund"]
    if request.agent == "Warehouse":
        return last
    if request.step == 2 and order in ORDERS:
        return ToolCall("refund", {"order": order, "dollars": ORDERS[order][1]})
    paid = re.match(r"paid \S+", last)
    return Decision(refunded=bool(paid), reason=f"We {paid[0] if paid else 'could not pay'}.")


model = ScriptedModel(pretend, tokens=(420, 36))
prices = {"scripted": ModelInfo(input_price=3, output_price=15)}
config = Config(models=prices, budgets=[Budget(dollars=5, per="day", each="tenant")])


async def main() -> None:
    agents = Triage(), Warehouse(), Clerk(), Writer(), Pager()
    async with Runtime(":memory:", agents=agents, model=model, config=config) as runtime:
        await runtime.grant("Clerk", NativeAction("refund"))
        async for item in runtime.stream(Letter(customer="bo", text="B42 broke."), follow=True):
            print(f"{item.agent:<10}", item)


if __name__ == "__main__":
    asyncio.run(main())
