"""The elements of an agent."""

import json
from collections.abc import Sequence
from typing import Any, Literal

from pydantic import InstanceOf

from ampere import Context, Message, ModelError, ToolError, ToolRequest
from ampere_meditator.archml.values import Count, Length, Temperature
from ampere_meditator.events import Answered, Assigned
from ampere_meditator.parts.acting import arguments_in
from ampere_meditator.parts.base import Component, Grip, Hand, Seat
from ampere_meditator.words import clipped

DAY = 86400


class OfAgent(Component):
    within = ("m-agent",)


class Agency(Component):
    tag = "m-agent"
    within = ("", "m-society", "m-mind", "m-agent")
    topics = ("status", "step", "answer")

    memory: str = ""
    interlocutor: str = ""
    role: str = ""
    max_steps: Count = 40
    stop_when: Literal["no-tools", "finish-tool"] = "no-tools"


class Reason(OfAgent):
    tag = "m-reason"
    roles = ("voice",)

    tool_tokens: Count = 2048
    temperature: Temperature = 0.2


class Objective(OfAgent):
    tag = "m-objective"
    topics = ("prompt",)


class Report(OfAgent):
    tag = "m-report"
    topics = ("progress",)

    every: Count = 1


class RepeatGuard(OfAgent):
    tag = "m-repeat-guard"

    window: Count = 6
    nudge_at: Count = 3
    halt_at: Count = 5

    def repeats(self, calls: Sequence[ToolRequest]) -> int:
        """How often the last call has been made lately."""
        lately = calls[-max(self.window, self.halt_at) :]
        made = [(c.name, json.dumps(arguments_in(c.arguments), sort_keys=True)) for c in lately]
        return made.count(made[-1])


class Window(OfAgent):
    tag = "m-context"
    roles = ("utility",)

    budget: Count = 24_000
    keep_recent: Length = 8

    async def fit(self, ctx: Context[Any], messages: list[Message]) -> list[Message]:
        """The task, a summary of the older messages, and the latest, all within the budget."""
        if _size(messages) <= self.budget:
            return messages
        task, room = messages[0], self.budget // 4
        # A call and its results stay or go together.
        starts = [at for at, message in enumerate(messages) if at and message.role != "tool"]
        fitting = (at for at in starts if _size([task, *messages[at:]]) <= self.budget - room)
        cut = next((at for at in fitting if len(messages) - at <= self.keep_recent), len(messages))
        if cut == 1 or not starts:
            return messages
        older = "\n".join(f"{message.role}: {_content(message)}" for message in messages[1:cut])
        prompt = (
            f"{clipped(older, self.budget)}\n\nThat is a record of my work on a task. Sum it up in "
            f"under {room // 7} words: what I did, what I found, what I was told, and what is left."
        )
        try:
            summary = await self.ask(ctx, prompt, tokens=room // 3 + 20)
        except ModelError:
            summary = older
        note = Message("user", clipped(f"Your work so far: {summary.strip()}", room))
        return [task, note, *messages[cut:]]


def _content(message: Message) -> str:
    return message.text + "".join(f" {call.name}({call.arguments})" for call in message.calls)


def _size(messages: Sequence[Message]) -> int:
    return sum(len(_content(message)) for message in messages)


class Delegate(Hand):
    """An m-agent inside a mind, as the mind has it: a hand."""

    helper: InstanceOf[Seat]
    felt: str = "You can hand a task to a helper, and later hear how it went."

    @property
    def title(self) -> str:
        return self.helper.name

    def grips(self) -> list[Grip]:
        return [Grip(self.tool_name, self.use, idempotent=True, seconds=DAY)]

    async def use(self, ctx: Context[Any], task: str) -> str:
        """Hand a whole task to a helper, who works on it with tools of its own."""
        assigned = Assigned(mind=self.helper.mind, text=task)
        run = await self.seat.runtime.run(assigned, id=f"task-{ctx.idempotency_key}")
        if not isinstance(run.output, Answered):
            raise ToolError(f"{self.title} did not finish: {run.reason}")
        return run.output.answer
