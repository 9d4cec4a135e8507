"""An agent that is awake: it takes its objective, and then whatever it is told."""

import asyncio
from typing import Any

from ampere import Run
from ampere_meditator.chronicle import State, lines
from ampere_meditator.events import Answered, Assigned, Closed, Told
from ampere_meditator.member import Member
from ampere_meditator.parts.agency import Agency, Objective
from ampere_meditator.parts.base import Hand, Seat
from ampere_meditator.parts.structure import Console, Socket
from ampere_meditator.wire import Wire


class Service(Member):
    def __init__(self, seat: Seat, wire: Wire) -> None:
        super().__init__(seat, wire)
        self._told = asyncio.Event()

    async def come_to(self, state: State, identity: str) -> None:
        why = "a crash interrupted it, and what it had done is unknown"
        await self.cancel_runs(why, lambda run: run.trigger == "meditator.JobDue")
        objective = self.seat.first(Objective)
        is_busy = await self.kept.unfinished(Assigned) or await self._next_task(state)
        if objective and objective.prompt and not is_busy:
            await self.publish(Told, text=objective.prompt)

    async def listen_to(self, text: str) -> None:
        await self.publish(Told, text=text)
        self._told.set()

    async def go_on(self) -> None:
        names = [grip.name for hand in self.seat.all(Hand) for grip in hand.usable()]
        names += ["finish"] * (self.seat.the(Agency).stop_when == "finish-tool")
        self.show("agent/tools", names=names)
        serving = asyncio.create_task(self._serve())
        sleepy = asyncio.create_task(self.drowsy.wait())
        try:
            await asyncio.wait([serving, sleepy], return_when=asyncio.FIRST_COMPLETED)
            if serving.done():
                serving.result()
        finally:
            serving.cancel()
            sleepy.cancel()

    async def wind_down(self) -> None:
        """A task is left where it can be resumed."""
        task = self.seat.mind, "meditator.Assigned"
        why = f"{self.name} went to sleep"
        await self.cancel_runs(why, lambda run: (run.agent, run.trigger) != task)

    async def _serve(self) -> None:
        listens = self.seat.first(Socket) or self.seat.first(Console)
        while not self.spending.is_empty:
            self._told.clear()
            unfinished = await self.kept.unfinished(Assigned)
            if task := unfinished or await self._next_task(await self.kept.state()):
                await self._carry_out(*task)
            elif listens and not self.seat.setting.max_bursts:
                await self._told.wait()
            else:
                return
        await self.notice(
            "cap", f"goes to sleep at its hard cap: it has spent ${self.spending.spent:.3g}"
        )

    async def _next_task(self, state: State) -> tuple[Assigned, str | None] | None:
        unheard = self.kept.lines("told").where(lines.c.position > state.heard)
        for row in await self.kept.rows(unheard.order_by(lines.c.position).limit(1)):
            most = self.seat.setting.max_bursts
            mind = self.seat.mind
            return Assigned(
                mind=mind, text=row["text"], after=row["position"], max_steps=most
            ), None
        return None

    async def _carry_out(self, task: Assigned, id: str | None) -> None:
        run: Run[Any] = await self.runtime.run(task, id=id)
        if run.status == "waiting":
            await self.notice("task", f"waits: {run.reason}; see `ampere inbox`")
            run = await self.runtime.wait(run.id, until_ended=True)
        answered = run.output or Answered(
            mind=task.mind, answer=run.reason or "", reason="error", steps=0
        )
        self.failure = answered.answer if answered.reason == "error" else None
        await self.notice("task", self.failure and f"a task failed: {self.failure}")
        await self.publish(Closed, text=answered.answer, heard=answered.heard or task.after)
        most = self.seat.the(Agency).max_steps
        status = {"state": "idle", "step": answered.steps, "maxSteps": most, "done": True}
        self.show("agent/status", **status)
        self.wire.send(self.name, "status", **status)
        await self.weigh_spending()
        await self.carrying_on(self.vault.write(), "vault", "the vault is behind")
