"""An agent's background work. Each job is a run, and is named by the start of its id."""

import asyncio
from contextlib import aclosing, suppress
from contextvars import ContextVar
from typing import Annotated, Any, Literal, cast

from pydantic import Field, PrivateAttr

from ampere import Context, NotFoundError, Run, ToolError
from ampere_meditator.archml.values import Duration
from ampere_meditator.chronicle import lines
from ampere_meditator.events import Answered, Assigned, JobBegan, JobDue, OfMind, Told, Worked
from ampere_meditator.parts.base import Grip
from ampere_meditator.parts.workshop import Language, Sandboxed
from ampere_meditator.recollection import Recollection
from ampere_meditator.words import clipped

UNFINISHED: tuple[Literal["running", "waiting"], ...] = ("running", "waiting")

# The position of the last message that the present task has heard.
heard_through: ContextVar[int | None] = ContextVar("meditator_heard", default=None)

_ID_LENGTH = 8
_LISTED = 30


class Jobs(Sandboxed):
    tag = "m-jobs"
    within = ("m-agent",)

    default_wait: Duration = 120
    max_wait: Duration = 300

    _printing: dict[str, bytearray] = PrivateAttr(default_factory=dict)
    _read: dict[str, int] = PrivateAttr(default_factory=dict)

    @property
    def limits(self) -> tuple[float, float]:
        return self.wall or 600, self.cpu or self.wall or 600

    def grips(self) -> list[Grip]:
        delegating = Grip("spawn_agent", self.spawn_agent, idempotent=True, gated=False)
        return [
            Grip("spawn", self.spawn, idempotent=True),
            *[delegating] * bool(self.seat.helpers),
            Grip("check", self.check, read_only=True, gated=False),
            Grip("wait", self.wait, read_only=True, gated=False, seconds=self.max_wait + 10),
            Grip("list_jobs", self.list_jobs, read_only=True, gated=False),
            Grip("kill", self.kill, idempotent=True, gated=False),
        ]

    async def spawn(self, ctx: Context[Any], language: Language, script: str) -> str:
        """Start a Python or Bash script in the background. You are told when it ends."""
        due = JobDue(mind=self.seat.mind, language=language, script=script)
        return await self._begin(ctx, due, f"{language}: {script}")

    async def spawn_agent(self, ctx: Context[Any], agent: str, task: str) -> str:
        """Give a task to a sub-agent in the background. You are told when it ends."""
        helpers = {helper.name: helper.mind for helper in self.seat.helpers}
        if agent not in helpers:
            raise ToolError(f"there is no agent {agent}; there are {', '.join(helpers)}")
        return await self._begin(ctx, Assigned(mind=helpers[agent], text=task), f"{agent}: {task}")

    async def check(self, id: str) -> str:
        """How a job stands, and what it has printed since you last looked."""
        run = await self._find(id)
        if run.status != "running":
            return outcome(run)
        printed, start = self._printing.get(run.id, b""), self._read.get(run.id, 0)
        self._read[run.id] = len(printed)
        return f"{outcome(run)}\n{printed[start:].decode(errors='replace')}".strip()

    async def wait(self, id: str, timeout: Annotated[float, Field(ge=0)] | None = None) -> str:
        """Wait some seconds for a job to end. A message from the user ends the wait."""
        runtime, run = self.seat.runtime, await self._find(id)

        async def until_told() -> None:
            heard, kept = heard_through.get(), Recollection(runtime, self.seat.mind)
            if heard and await kept.rows(kept.lines("told").where(lines.c.position > heard)):
                return
            async for record in told:
                if record.expect(Told).mind == self.seat.mind:
                    return

        seconds = min(self.default_wait if timeout is None else timeout, self.max_wait)
        with runtime.subscribe(Told) as told:
            waits = [asyncio.create_task(runtime.wait(run.id)), asyncio.create_task(until_told())]
            try:
                await asyncio.wait(waits, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
            finally:
                for waiting in waits:
                    waiting.cancel()
        return await self.check(id)

    async def list_jobs(self) -> str:
        """List the latest jobs."""
        listed = [f"{run.id[:_ID_LENGTH]} {run.status} {what}" for run, what in await self.begun()]
        return "\n".join(listed) or "There are no jobs."

    async def kill(self, id: str) -> str:
        """Stop a job."""
        return outcome(await self.seat.runtime.cancel((await self._find(id)).id, "killed"))

    async def begun(self) -> list[tuple[Run[Any], str]]:
        """The latest, each with what it is for, but for those that have been pruned."""
        kept = Recollection(self.seat.runtime, self.seat.mind)
        jobs = kept.lines("job").order_by(lines.c.position.desc())
        found = []
        for row in reversed(await kept.rows(jobs.limit(_LISTED))):
            with suppress(NotFoundError):
                found.append((await self.seat.runtime.get(row["run"]), row["text"]))
        return found

    async def perform(self, ctx: Context[JobDue]) -> Worked:
        async def run_script() -> str:
            for permission in self.needs():
                await ctx.require(permission)
            self._printing[ctx.run_id] = output = bytearray()
            try:
                return await self.execute(ctx.trigger.language, ctx.trigger.script, output)
            finally:
                del self._printing[ctx.run_id]
                self._read.pop(ctx.run_id, None)

        return self.worked(printed=await ctx.step(run_script))

    async def _begin(self, ctx: Context[Any], job: OfMind, what: str) -> str:
        items = self.seat.runtime.stream(job, id=f"job-{ctx.idempotency_key}")
        async with aclosing(cast(Any, items)):
            run = cast(Run[Any], await anext(items))
        summary = clipped(" ".join(what.split()), 120)
        await ctx.emit(JobBegan(mind=self.seat.mind, job=run.id, what=summary))
        return f"Job {run.id[:_ID_LENGTH]} has started."

    async def _find(self, id: str) -> Run[Any]:
        kept = Recollection(self.seat.runtime, self.seat.mind)
        own = kept.lines("job").where(lines.c.run.startswith(id.strip(), autoescape=True))
        with suppress(ValueError, NotFoundError):
            (row,) = await kept.rows(own.limit(2))
            return await self.seat.runtime.get(row["run"])
        raise ToolError(f"there is no job {id}; list_jobs has their ids")


def outcome(run: Run[Any]) -> str:
    job = f"Job {run.id[:_ID_LENGTH]}"
    match run.output:
        case Answered(answer=answer, reason=reason):
            return f"{job} has ended ({reason}): {answer}"
        case Worked(result=result):
            return f"{job} has ended:\n{result['printed']}"
    return f"{job} is {run.status}" + (f": {run.reason}" if run.reason else ".")
