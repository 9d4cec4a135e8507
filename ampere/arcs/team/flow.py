"""Takes an arc's steps in waves: all that are ready go together, and then the next are chosen.

What is decided depends only on whole waves, never on who finished first, so it can be replayed.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ampere.arcs.board.board import Board
from ampere.arcs.board.changes import PlannedTask, TaskMoved, TasksPlanned, TaskStatus
from ampere.arcs.board.items import Ticket
from ampere.arcs.board_tools.plugin import BoardTools
from ampere.arcs.definition.spec import ArcSpec
from ampere.arcs.definition.steps import Step
from ampere.arcs.events import Assignment, Check, Report, Work
from ampere.arcs.team.member import OUTPUT_TYPES
from ampere.errors import AmpereError, LimitError, ToolError, describe
from ampere.propel.agent import Agent
from ampere.propel.context import Context, loop_of
from ampere.propel.phases import as_text, clip

_COMMAND_TAIL = 4000


@dataclass(frozen=True)
class _Done:
    """What came of a step: one piece of work, or one for each part of a fan-out."""

    work: Sequence[Work]
    objection: str = ""
    parts: Sequence[str] = ()

    @property
    def text(self) -> str:
        return "\n\n".join(f"{w.part}: {w.text}" if w.part else w.text for w in self.work)


class Flow:
    def __init__(
        self,
        ctx: Context[Any, Any],
        arc: ArcSpec,
        members: Sequence[Agent[Any, Any]],
        common: Assignment,
    ) -> None:
        self._ctx = ctx
        self._journal = loop_of(ctx).journal
        self._arc = arc
        self._members = members
        self._common = common
        self._waiting: list[Step] = []
        self._tasks: dict[Step, str] = {}  # the id of each step's latest task
        self._turns: Counter[str] = Counter()
        self._rounds: Counter[Step] = Counter()
        self._failures: Counter[Step] = Counter()
        self._done: dict[Step, _Done] = {}
        self._sent_back: dict[Step, tuple[_Done, str]] = {}

    async def run(self) -> Report:
        self._plan(self._arc.steps)
        blocker = None
        while ready := [step for step in self._waiting if all(map(self._passed, step.after))]:
            self._waiting = [step for step in self._waiting if step not in ready]
            wave = [self._take(step) for step in ready]
            results = await self._ctx.parallel(*wave) if wave[1:] else [await wave[0]]
            self._done.update(zip(ready, results, strict=True))
            self._rounds.update(ready)
            if blocker := await self._blocker():
                break
            self._send_back([step for step in ready if not self._passed(step)])
        why = "the ticket is blocked" if blocker else "a check before it failed"
        for step in self._waiting:
            self._move(self._tasks[step], "deferred", why)
        return self._report(blocker)

    async def _blocker(self) -> Check | None:
        """What a member could not get past, a person's no for one, stops the whole team."""
        plugins = (plugin for agent in self._members for plugin in agent.plugins)
        if not any(isinstance(plugin, BoardTools) for plugin in plugins):
            return None
        ticket = await Board(self._ctx).get(self._common.ticket)
        if not isinstance(ticket, Ticket) or ticket.status != "blocked":
            return None
        return Check(ticket.id, False, f"it is blocked: {ticket.reason}", 1)

    def _passed(self, step: Step) -> bool:
        return step in self._done and not self._done[step].objection

    # Planning

    def _plan(self, steps: Sequence[Step], because: Sequence[Step] = ()) -> None:
        """Give each step a task, unless it has one that is still to begin."""
        rejections, planned = [self._tasks[check] for check in because], []
        for step in steps:
            name = step.role.role
            if step not in self._waiting:
                self._turns[name] += 1
                self._tasks[step] = name + f"#{self._turns[name]}" * (self._turns[name] > 1)
            after = [self._tasks[earlier] for earlier in step.after]
            after += rejections if not {*step.after} & {*steps} else ()
            what = clip(step.role.command or step.role.instructions, 200) or name
            planned.append(
                PlannedTask(self._tasks[step], what, self._agent_name(step), tuple(after))
            )
        self._waiting = [s for s in self._arc.steps if s in self._waiting or s in steps]
        journal = self._journal
        with journal.call() as call:
            recorded = journal.append_once(
                TasksPlanned(item=self._common.ticket, tasks=tuple(planned)), call
            )
            then, now = (", ".join(task.id for task in each) for each in (recorded.tasks, planned))
            if then != now:
                journal.diverge(call, f"the record plans {then}, but the arc now has {now}")

    def _send_back(self, rejected: Sequence[Step]) -> None:
        """The role that a check returns to works again, and so does all that builds on it."""
        self._failures.update(rejected)
        spent = [s for s, failed in self._failures.items() if failed == s.role.max_rounds]
        # Work that a check has failed for good is not done again, whoever asks.
        checks = [
            c for c in rejected if c.returns_to and not any(c.returns_to in s.before for s in spent)
        ]
        targets = {check.returns_to for check in checks}
        again = [s for s in self._arc.steps if targets.intersection([s, *s.before])]
        for step in again:
            objections = [c for c in checks if c.returns_to is step]
            feedback = "\n\n".join(f"{c.role.role}: {self._done[c].objection}" for c in objections)
            self._sent_back.pop(step, None)
            if feedback:
                self._sent_back[step] = self._done[step], feedback
        for step in again:
            self._done.pop(step, None)
        if again:
            self._plan(again, checks)

    # Working

    async def _take(self, step: Step) -> _Done:
        if step.role.command:
            return await self._track(self._tasks[step], self._run(step, step.role.command))
        if step.source:
            return await self._track(self._tasks[step], self._fan_out(step, step.source))
        return await self._track(self._tasks[step], self._ask(step, self._tasks[step], None))

    async def _track(self, task: str, doing: Any) -> _Done:
        try:
            self._move(task, "in_progress")
            done: _Done = await doing
        except AmpereError as error:
            self._move(task, "failed", describe(error))
            raise
        finally:
            doing.close()  # in case it never began
        gist = done.work[0].text if len(done.work) == 1 else f"{len(done.work):,} parts"
        self._move(task, "failed" if done.objection else "completed", done.objection or gist)
        return done

    async def _run(self, step: Step, command: str) -> _Done:
        try:
            result = await self._ctx.use("run_command", command=command)
        except ToolError as error:  # it ran out of time, say, which the work may be to blame for
            return _Done([Work(step.role.role, str(error))], str(error))
        tail = result.output[-_COMMAND_TAIL:]
        text = f"Exit status {result.status} from `{command}`\n{tail}".strip()
        return _Done([Work(step.role.role, text)], text if result.status else "")

    async def _fan_out(self, step: Step, source: Step) -> _Done:
        parts, role, whole = self._done[source].parts, step.role, self._tasks[step]
        if len(parts) > role.max_parts:
            raise LimitError(
                f"{source.role.role} split the work into {len(parts):,} parts; "
                f"maxParts of {role.role} is {role.max_parts:,}"
            )
        tasks = [
            PlannedTask(f"{whole}/{number}", clip(part, 200), self._agent_name(step), part_of=whole)
            for number, part in enumerate(parts, 1)
        ]
        self._append(TasksPlanned(item=self._common.ticket, tasks=tuple(tasks)))
        each = await self._ctx.parallel(
            *(self._part(step, task.id, index) for index, task in enumerate(tasks))
        )
        objections = (f"{done.work[0].part}: {done.objection}" for done in each if done.objection)
        return _Done([done.work[0] for done in each], "\n".join(objections))

    async def _part(self, step: Step, task: str, index: int) -> _Done:
        return await self._track(task, self._ask(step, task, index))

    async def _ask(self, step: Step, task: str, index: int | None) -> _Done:
        role = step.role
        part = self._done[step.source].parts[index] if step.source and index is not None else None
        own, feedback = self._sent_back.get(step, (None, ""))
        earlier = [(s, self._done[s]) for s in step.before] + ([(step, own)] if own else [])
        given = {"task": task, "wants": step.wants, "part": part, "feedback": feedback}
        given["instructions"] = role.instructions if role.agent else ""
        work = [w for other, done in earlier for w in _share_of(done, other, step, index, part)]
        assignment = self._common.model_copy(update={**given, "work": tuple(work)})
        wanted: Any = None if step.wants == "text" else OUTPUT_TYPES[step.wants]
        answer: Any = await self._ctx.ask_agent(assignment, wanted, agent=self._agent_name(step))
        if role.verdict:
            objection = "" if answer.approved else answer.reason.strip() or "no reason was given"
            return _Done([Work(role.role, answer.reason, part)], objection)
        if step.splits:
            return _Done([Work(role.role, answer.summary)], parts=answer.parts)
        return _Done([Work(role.role, "" if answer is None else as_text(answer), part)])

    # Recording

    def _agent_name(self, step: Step) -> str:
        return self._arc.agent_name(step.role)

    def _move(self, task: str, status: TaskStatus, note: str = "") -> None:
        self._append(TaskMoved(item=self._common.ticket, task=task, status=status, note=clip(note)))

    def _append(self, change: TaskMoved | TasksPlanned) -> None:
        """In the run's own stream, where it shares the commit of a hand-over."""
        self._journal.append_once(change)

    def _report(self, blocker: Check | None) -> Report:
        steps = self._arc.steps
        taken = [(step, self._done[step]) for step in steps if step in self._done]
        declared = [step for step in steps if step.role.is_check]
        results = [done.text for step, done in taken if not step.role.is_check]
        checks = [
            Check(
                step.role.role, not done.objection, done.objection or done.text, self._rounds[step]
            )
            for step, done in taken
            if step.role.is_check
        ]
        passed = all(map(self._passed, declared)) if declared else None
        return Report(
            ticket=self._common.ticket,
            success=False if blocker else passed,
            result=results[-1] if results else "",
            checks=(*checks, blocker) if blocker else tuple(checks),
            work=tuple(w for step, done in taken if not step.role.is_check for w in done.work),
        )


def _share_of(
    done: _Done, author: Step, reader: Step, index: int | None, part: str | None
) -> Sequence[Work]:
    """Of a fan-out, each part of another gets only its own match, or the log would grow squared."""
    if index is None or author.source is None:
        return done.work
    alike = done.work[index : index + 1] if author.source is reader.source else ()
    return [work for work in alike if work.part == part]  # the work may have been split anew
