"""An airline's support desk, whose log is filled from recorded conversations.

docs/first-eval.md takes it from there to a report on a changed instruction.
"""

import asyncio
import json
import sys
from pathlib import Path
from typing import Any

from ampere import Agent, Context, Message, Runtime, ToolError, ToolRequest, UserMessage, tool
from ampere.models import ModelReply, ModelRequest

RECORDED = json.loads(Path("conversations.json").read_bytes())
MESSAGES = [message for conversation in RECORDED for message in conversation["traj"]]
CALLS = [call["function"] for message in MESSAGES for call in message.get("tool_calls") or ()]

CHANGE = ""  # try "Keep every answer under 40 words."

scores = {"brief": lambda output, trace: len(output.split()) <= 40}


def booking_system(ctx: Context[UserMessage, "Tape | None"], **arguments: Any) -> str:
    if ctx.deps is None:
        raise ToolError("this example has no real booking system")
    return ctx.deps.results.pop(0)


def as_tool(name: str) -> Any:
    """The recordings have no schemas, so each is made from the arguments that were used."""
    used = (json.loads(call["arguments"]) for call in CALLS if call["name"] == name)
    schema = {"type": "object", "properties": {field: {} for it in used for field in it}}
    return tool.from_schema(name, name.replace("_", " "), schema, booking_system)


class Desk(Agent[UserMessage, str]):
    tools = tuple(as_tool(name) for name in sorted({call["name"] for call in CALLS}))
    memory_mode = "off"

    def instructions(self, ctx: Context[UserMessage]) -> str:
        return f"{MESSAGES[0]['content']}\n\n{CHANGE}".strip()


class Tape:
    """Plays one conversation's replies and tool results."""

    name = "recorded"

    def load(self, messages: list[dict[str, Any]]) -> None:
        self.replies = [it for it in messages if it["role"] == "assistant"]
        self.results: list[str] = [it["content"] for it in messages if it["role"] == "tool"]

    async def complete(self, request: ModelRequest, on_text: Any) -> ModelReply:
        reply: dict[str, Any] = self.replies.pop(0) if self.replies else {"content": "Goodbye."}
        asked = ((it["id"], it["function"]) for it in reply.get("tool_calls") or ())
        calls = tuple(ToolRequest(name, it["name"], it["arguments"]) for name, it in asked)
        return ModelReply(Message("assistant", reply["content"] or "", calls=calls), cost=None)


async def record(count: int) -> None:
    tape = Tape()
    async with Runtime(agents=[Desk()], model=tape, deps=tape) as runtime:
        for number, conversation in enumerate(RECORDED[:count]):
            tape.load(conversation["traj"])
            for message in conversation["traj"][:-1]:
                if message["role"] == "user":
                    await runtime.run(UserMessage(thread=str(number), text=message["content"]))
        print(len(await runtime.runs(limit=None)), "runs are in ampere.db")


if __name__ == "__main__":
    asyncio.run(record(int(sys.argv[1])))
