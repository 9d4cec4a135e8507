"""An m-agent as an Ampere agent. A task is one run, and so is each background job."""

from collections.abc import Sequence
from typing import Any

from ampere import Context, Message, ModelError, Observation, Perception, Plan, ToolRequest, tool
from ampere_meditator.chronicle import lines
from ampere_meditator.events import Answered, Assigned, JobDue, Stirred, Worked
from ampere_meditator.parts.acting import arguments_in, has_failed
from ampere_meditator.parts.agency import Agency, Reason, RepeatGuard, Report, Window
from ampere_meditator.parts.base import Seat
from ampere_meditator.parts.jobs import UNFINISHED, Jobs, heard_through, outcome
from ampere_meditator.recollection import Recollection
from ampere_meditator.spending import SpendTracker
from ampere_meditator.thinker import Seated
from ampere_meditator.words import clipped

Trigger = Assigned | JobDue | Stirred

_CALLS_A_STEP = 4  # its own, and those that sum up older messages
_LONGEST_REPORTED = 4000
_REMINDER = "If the task is done, call finish with a summary. If not, go on with your tools."
_NUDGE = "You keep making the same call. Try another way."


@tool(read_only=True)
def finish(summary: str) -> str:
    """End the task, with an account of what was done or found."""
    return summary


class Worker(Seated[Trigger, Answered | Worked]):
    def __init__(self, seat: Seat, spending: SpendTracker) -> None:
        super().__init__(seat, spending)
        agency = seat.the(Agency)
        self.max_steps = _CALLS_A_STEP * agency.max_steps + 1
        self.max_history = 40 * bool(seat.first(Window))
        self.tools = [*self.tools, *[finish] * (agency.stop_when == "finish-tool")]

    def key(self, trigger: Trigger) -> str | None:
        return self.name if isinstance(trigger, Assigned) else None

    async def perceive(self, ctx: Context[Trigger]) -> Perception:
        return Perception(getattr(ctx.trigger, "text", ""))

    async def plan(self, ctx: Context[Any], observation: Observation) -> Plan[Answered | Worked]:
        if isinstance(ctx.trigger, Stirred):
            return Plan(await self.stir(ctx))
        if isinstance(ctx.trigger, JobDue):
            return Plan(await self.seat.the(Jobs).perform(ctx))
        *history, task = observation.messages()
        return Plan(messages=[task, *_as_notes(history)])

    async def execute(self, ctx: Context[Any], plan: Plan[Answered | Worked]) -> Answered | Worked:
        return plan.output or await _Task(self, ctx, plan.messages).carry_out()


def _as_notes(history: Sequence[Message]) -> list[Message]:
    """Earlier tasks, in a form that can be summed up like any older message."""
    said = [f"{m.role}: {m.text}" for m in history if m.role != "tool" and m.text and not m.calls]
    return [Message("user", "\n".join(["For context, your earlier tasks:", *said]))] * bool(said)


class _Task:
    def __init__(self, worker: Worker, ctx: Context[Assigned], messages: Sequence[Message]) -> None:
        self._seat = seat = worker.seat
        self._spending = worker.spending
        self._agency = seat.the(Agency)
        self._ctx = ctx
        self._messages = list(messages)
        self._calls: list[ToolRequest] = []
        self._heard = ctx.trigger.after
        self._known: list[str] | None = None  # the jobs that it knows to have ended
        self._reminded = False

    async def carry_out(self) -> Answered:
        most = min(self._agency.max_steps, self._ctx.trigger.max_steps or self._agency.max_steps)
        answer, reason, step = "", None, 0
        while reason is None:
            step += 1
            try:
                answer, reason = await self._step(step, most)
            except ModelError as error:
                answer, reason = str(error), "error"
            if reason is None and step == most:
                reason = "max-steps"
        await self._agency.report(
            self._ctx, "agent/answer", answer=answer, reason=reason, steps=step
        )
        return Answered(
            mind=self._seat.mind, answer=answer, reason=reason, steps=step, heard=self._heard
        )

    async def _step(self, step: int, most: int) -> tuple[str, str | None]:
        """The answer so far, and why the task ends, if it does."""
        ctx, seat, reason = self._ctx, self._seat, self._seat.the(Reason)
        await self._agency.report(
            ctx, "agent/status", state="reasoning", step=step, maxSteps=most, done=False
        )
        if self._spending.economy:
            is_spent: bool = await ctx.step(self._is_spent, read_only=True)
            if is_spent:
                raise ModelError("it has reached its hard cap")
        await self._hear_news()
        heard_through.set(self._heard)
        if window := seat.first(Window):
            self._messages = await window.fit(ctx, self._messages)
        voice, sampling = reason.voice(), {"max_tokens": reason.tool_tokens}
        reply, *results = await ctx.turn(
            self._messages,
            instructions=self._agency.prompt,
            model=voice.model,
            settings={**voice.settings, **sampling, "temperature": reason.temperature},
        )
        self._messages += [reply, *results]
        await self._report(step, reply, results)
        for call, result in zip(reply.calls, results, strict=True):
            if call.name == "finish" and not has_failed(result):
                return result.text, "finish-tool"
        return reply.text, self._after_calls(reply.calls) if reply.calls else self._after_text()

    async def _is_spent(self) -> bool:
        await self._spending.weigh()
        return self._spending.is_empty

    def _after_text(self) -> str | None:
        if self._agency.stop_when == "no-tools" or self._reminded:
            return "no-tools"
        self._reminded = True
        self._messages.append(Message("user", _REMINDER))
        return None

    def _after_calls(self, calls: Sequence[ToolRequest]) -> str | None:
        self._reminded = False
        # Waiting for a job is the same call each time, and no sign of being stuck.
        self._calls += [call for call in calls if call.name not in ("wait", "check")]
        if (guard := self._seat.first(RepeatGuard)) and calls[-1] in self._calls[-1:]:
            if guard.repeats(self._calls) >= guard.halt_at:
                return "halted"
            if guard.repeats(self._calls) >= guard.nudge_at:
                self._messages.append(Message("user", _NUDGE))
        return None

    async def _hear_news(self) -> None:
        ctx, seat = self._ctx, self._seat
        if self._heard is not None:
            kept = Recollection(ctx, seat.mind)
            told = kept.lines("told").where(lines.c.position > self._heard)
            for row in await kept.rows(told.order_by(lines.c.position)):
                self._messages.append(Message("user", row["text"]))
                self._heard = row["position"]
        if not (jobs := seat.first(Jobs)):
            return

        async def ended_jobs() -> dict[str, str]:
            runs = [run for run, _ in await jobs.begun() if run.id not in (self._known or ())]
            return {run.id: outcome(run) for run in runs if run.status not in UNFINISHED}

        ended = await ctx.step(ended_jobs, read_only=True)
        if self._known is not None:  # those that ended before the task began are no news
            self._messages += [Message("user", text) for text in ended.values()]
        self._known = [*(self._known or ()), *ended]

    async def _report(self, step: int, reply: Message, results: Sequence[Message]) -> None:
        calls = [{"name": call.name, "args": arguments_in(call.arguments)} for call in reply.calls]
        observations = [
            {
                "name": call.name,
                "isError": has_failed(result),
                "observation": clipped(result.text, _LONGEST_REPORTED),
            }
            for call, result in zip(reply.calls, results, strict=True)
        ]
        did = [
            f"{call.name}({clipped(call.arguments, 200)}) → {clipped(result.text, 200)}"
            for call, result in zip(reply.calls, results, strict=True)
        ]
        await self._agency.report(
            self._ctx,
            "agent/step",
            " ".join(f"step {step}: {reply.text * bool(did)} {'; '.join(did)}".split()) * bool(did),
            index=step,
            assistantText=reply.text,
            calls=calls,
            observations=observations,
        )
        if (report := self._seat.first(Report)) and step % report.every == 0:
            tools = [call.name for call in reply.calls]
            await report.report(self._ctx, "agent/progress", step=step, tools=tools)
