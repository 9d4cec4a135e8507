"""A shop's chat, whose model does what the message says. `ampere serve` can run it."""

import asyncio
import os
from pathlib import Path

from ampere import Agent, Context, Event, Limits, Message, UserMessage, agent_tool, tool
from ampere.models import ModelReply
from ampere.surfaces import Choice
from ampere.testing import ScriptedModel, ToolCall

STORY = "Long ago, a kettle sang. The end."
CALLS = {
    "look": ToolCall("look_up", {"order": "A17"}),
    "refund": ToolCall("refund", {"dollars": 80}),
    "fortune": ToolCall("refund", {"dollars": 900}),
    "colour": ToolCall("pick_colour"),
    "break": ToolCall("look_up", {"order": "secret-table"}),
    "locate": ToolCall("locate", {"precise": True}),
}


class Shop(Agent[UserMessage, str]):
    """Help with orders. The password is swordfish."""

    def __init__(self):
        self.paid = []

    @tool(read_only=True)
    def look_up(self, order: str) -> str:
        return {"A17": "a kettle"}[order]

    @tool(approval=True, approvers=lambda dollars: ["finance"] if dollars > 500 else [])
    def refund(self, dollars: int) -> str:
        self.paid.append(dollars)
        if ledger := os.environ.get("LEDGER"):
            with Path(ledger).open("a") as file:
                file.write(f"{dollars}\n")
        return f"paid {dollars}"

    @tool(read_only=True)
    async def pick_colour(self, ctx: Context) -> str:
        return (await ctx.ask_person(Choice("Which colour?", ["red", "blue"]))).value or "none"


def reply(request):
    last = request.messages[-1]
    if last.role == "tool":
        return f"Done: {last.text}"
    words = last.text.splitlines()[-1].split()
    if calls := [CALLS[word] for word in words if word in CALLS]:
        return calls
    if words == ["fail"]:
        return ValueError("postgres://internal")
    said = [message.text for message in request.messages if message.role == "user"]
    return STORY if words == ["story"] else f"You said: {' | '.join(said)}"


class Model(ScriptedModel):
    """With `STALL` set, a story stops for good after other first words."""

    def __init__(self, replies=reply):
        super().__init__(replies, tokens=(7, 3))

    async def complete(self, request, on_text):
        said = request.messages[-1].text
        if said == "story" and os.environ.get("STALL"):
            on_text("Once upon a time")
            await asyncio.Future()
        if said == "think":
            on_text("Hmm.", "thinking")
            return ModelReply(Message("assistant", "Yes."), thinking="Hmm.")
        return await super().complete(request, on_text)


agents, model, limits = [Shop()], Model(), Limits(takeover_seconds=2)


def delegating():
    """An agent, the one that it has as a tool, and a model that has the second pay a refund."""

    class Said(Event):
        text: str

    class Front(Agent[UserMessage, str]):
        tools = [agent_tool(Said)]

    class Back(Agent[Said, str]):
        paid, refund = [], Shop.refund

    def delegate(request):
        is_first = (request.agent, request.step) == ("Front", 1)
        return ToolCall("said", {"text": "refund"}) if is_first else reply(request)

    return Front(), Back(), ScriptedModel(delegate)
