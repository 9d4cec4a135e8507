"""The machinery behind one run's context, and the model/tool loop."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ampere.bus.messages import Message, ToolRequest
from ampere.errors import ModelError, describe
from ampere.journal.journal import Journal
from ampere.propel.acting import Actor, Wish
from ampere.propel.people import People
from ampere.propel.thinking import Brief, Thinker
from ampere.propel.toolbox import Toolbox
from ampere.propel.world import World
from ampere.relay.trimming import CORRECTION

if TYPE_CHECKING:
    from ampere.propel.blueprint import Blueprint


class Work:
    def __init__(
        self, blueprint: "Blueprint", journal: Journal, world: World, context: object
    ) -> None:
        self.agent = blueprint.agent
        self.journal = journal
        self.world = world
        self.people = People(journal, world.vault)
        self.toolbox = Toolbox(blueprint, journal, world)
        self.thinker = Thinker(blueprint, journal, world, self.toolbox)
        self.actor = Actor(journal, world, self.people, self.toolbox, context)
        self.tool_use: list[Message] = []

    async def conclude(self, messages: Sequence[Message], brief: Brief) -> Any:
        """Carry on from the model's last reply, through its tool calls, to a valid output."""
        messages = list(messages)
        reasks = 0
        while True:
            reply, asking = messages[-1], brief
            if reply.calls:
                messages += await self._answer(reply, brief)
            elif reply.role == "assistant" and brief.output.is_picture:
                if not reply.attachments:
                    raise ModelError("the model gave no picture", code="empty")
                return reply.attachments[0]
            elif reply.role == "assistant":
                try:
                    return brief.output.parse(reply.text)
                except ValueError as error:
                    fault = describe(error)
                reasks += 1
                if reasks > self.world.limits.reasks:
                    raise ModelError(
                        f"no valid output in {reasks} replies (Limits.reasks): {fault}",
                        code="invalid_output",
                    )
                correction = f"{CORRECTION}{fault}. {brief.output.reminder}"
                messages.append(Message("user", correction))
                asking = replace(brief, enforce_output=True)
            messages.append(await self.thinker.call(messages, asking))

    async def turn(self, messages: Sequence[Message], brief: Brief) -> list[Message]:
        reply = await self.thinker.call(messages, brief)
        return [reply, *(await self._answer(reply, brief) if reply.calls else ())]

    async def _answer(self, reply: Message, brief: Brief) -> list[Message]:
        results = await self._run_tools(reply.calls, brief)
        self.tool_use += [reply, *results] if brief.tools else []
        return results

    async def _run_tools(self, requests: Sequence[ToolRequest], brief: Brief) -> list[Message]:
        # Past the limit, no step would be left to read the results.
        skip = self.thinker.exhausted if brief.tools else "no tool was offered"

        async def run(request: ToolRequest) -> Message:
            wish = Wish(request.name, request.arguments, None, request.id, skip=skip)
            call, entry = await self.actor.call(wish)
            result = entry.messages
            self.thinker.prompts.recorded_at(call, result)
            return result[0]

        if len(requests) == 1:
            return [await run(requests[0])]
        return await self.journal.parallel([run(request) for request in requests])
