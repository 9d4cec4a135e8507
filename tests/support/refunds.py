"""An app whose runs pay a refund, and then fail for as long as the file `outage` exists.

With the file `kill-at`, the process is killed at the model call with that number.
"""

import asyncio
import itertools
import os
import signal
from pathlib import Path

from ampere import Agent, Event, Limits, ModelError, Plan, tool
from ampere.testing import ScriptedModel, ToolCall

limits = Limits(model_retries=0, takeover_seconds=2)
_calls = itertools.count(1)


class Claimed(Event):
    order: int


class Refunded(Event):
    note: str


class Payer(Agent[Claimed, Refunded]):
    def key(self, trigger):
        return f"customer {trigger.order % 150}"

    @tool
    def refund(self, ctx) -> str:
        with Path("paid.txt").open("a") as paid:
            print(ctx.trigger.order, file=paid)
        return "paid"


class Mailer(Agent[Refunded, str]):
    async def plan(self, ctx, observation):
        return Plan("sent")


async def reply(request):
    if request.step == 1:
        return ToolCall("refund")
    if Path("outage").exists():
        return ModelError("the provider is down", code="unavailable")
    await asyncio.sleep(0.01)
    if (file := Path("kill-at")).exists() and next(_calls) == int(file.read_text()):
        file.unlink()
        os.kill(os.getpid(), signal.SIGKILL)
    return Refunded(note="done")


model = ScriptedModel(reply)
