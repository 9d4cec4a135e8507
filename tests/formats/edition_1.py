"""Agents whose runs differ between editions. At commit 9d6b208, this wrote `edition_1.db`."""

import asyncio
import dataclasses
import functools
import sys

from ampere import Agent, Event, Runtime, tool
from ampere.testing import ScriptedModel, ToolCall


class Posed(Event):
    text: str


class Judged(Event):
    ok: bool


def tide(port: str, unit: str) -> str:
    return f"2 {unit} at {port}"


class Judge(Agent[Posed, Judged]):
    pass


class Maybe(Agent[Posed, str | None]):
    @tool(approval=True)
    def act(self) -> str:
        return "done"


class Pilot(Agent[Posed, str]):
    tools = [functools.update_wrapper(functools.partial(tide, unit="m"), tide)]


class Mute(Agent[Posed, str]):
    pass


class Filtered(ScriptedModel):
    async def complete(self, request, on_text):
        reply = await super().complete(request, on_text)
        return dataclasses.replace(reply, finish="content_filter")


def agents():
    made = Judge(), Maybe(), Pilot(), Mute()
    models = [
        ScriptedModel(['Here it is: {"ok": true}', '{"ok": false}']),
        ScriptedModel([ToolCall("act"), "Plain words.", '{"value": "In an object."}']),
        ScriptedModel([ToolCall("tide", {"port": "Oslo"}), "2 m"]),
        Filtered([""]),
    ]
    for agent, model in zip(made, models, strict=True):
        agent.model, agent.max_memories = model, 0
    return made


async def write(db):
    async with Runtime(db, agents=agents()) as runtime:
        await runtime.publish(Posed(text="Well?"))
        await runtime.idle()


if __name__ == "__main__":
    asyncio.run(write(sys.argv[1]))
