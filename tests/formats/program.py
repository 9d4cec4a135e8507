"""A program written against the first release. Every later one must run it as it stands."""

import asyncio
from contextlib import suppress

from ampere import Agent, AmpereError, Attachment, Event, Lesson, Plan, tool
from ampere.arcs import Arc, Role, Verdict
from ampere.config import Budget
from ampere.plugins import NativeAction
from ampere.surfaces import Confirmation
from ampere.testing import ScriptedModel, ToolCall


class Complained(Event):
    customer: str
    item: str
    photo: Attachment | None = None


class Settled(Event):
    refunded: bool
    confidence: float


class Reviewed(Event):
    customer: str


class Pondered(Event):
    seconds: float | None = None


class Clerk(Agent[Complained, Settled]):
    """Refund what arrived broken."""

    escalate_below = 0.5
    budgets = [Budget(calls=100, per="ever")]

    def key(self, trigger):
        return trigger.customer

    @tool(read_only=True)
    def look_up(self, item: str) -> str:
        """Fetch an order."""
        return f"{item}: broken"

    @tool(requires=[NativeAction("refund")], approval=True)
    def refund(self) -> str:
        """Pay the money back."""
        return "paid"

    @tool(requires=[NativeAction("ban")])
    def ban(self) -> None:
        """Close the account."""

    async def learn(self, ctx, outcome):
        return [Lesson("a broken thing", "Refund it.", facts={"item": ctx.trigger.item})]


class Manager(Agent[Reviewed, str]):
    async def plan(self, ctx, observation):
        await ctx.parallel(ctx.now(), ctx.random())
        with suppress(AmpereError):
            await ctx.ask_agent(Settled(refunded=False, confidence=1), str)
        with suppress(TimeoutError):
            await asyncio.wait_for(ctx.step(asyncio.Event().wait, idempotent=True), 0.05)
        complaint = Complained(customer=ctx.trigger.customer, item="lamp")
        return Plan(f"Refunded: {(await ctx.ask_agent(complaint, Settled)).refunded}")


class Ponderer(Agent[Pondered, str]):
    async def plan(self, ctx, observation):
        answer = await ctx.ask_person(Confirmation("Go on?"), timeout=ctx.trigger.seconds)
        return Plan(await ctx.ask("Why?", model="openai/gpt-6-luna") if answer else answer.status)


TEAM = Arc(
    "team",
    [Role("code", plugins=["board"]), Role("design"), Role("qa", verdict=True)],
    order=["code", "qa"],
)
AGENTS = [Clerk(), Manager(), Ponderer(), *TEAM.agents]
SCRIPTS = {
    "Clerk": [
        ToolCall("look_up", {"item": "kettle"}),
        ToolCall("refund"),
        Settled(refunded=True, confidence=0.9),
    ],
    "team.code": [
        ToolCall("block_ticket", {"id": "T1", "reason": "Which store?", "kind": "design"}),
        '{"summary": "Use SQLite.", "settled": false, "decisions": [], "actions": []}',
        "Stored.",
    ],
    "team.design": ["SQLite."],
    "team.qa": [Verdict(approved=True, reason="It works.")],
}
MODEL = ScriptedModel(lambda request: SCRIPTS[request.agent][request.step - 1], tokens=(10, 2))
