"""Journalled tool calls: validate, gate, ask if need be, commit its start, and only then act."""

from dataclasses import dataclass, replace
from typing import Any

from pydantic import SecretStr

from ampere.bus.encoding.api_keys import HIDDEN
from ampere.bus.events import builtin
from ampere.bus.events.attachment import AttachmentMap, AttachmentSources
from ampere.bus.events.builtin import ToolFinished
from ampere.errors import LimitError, UsageError, describe
from ampere.journal.compare import diff
from ampere.journal.journal import Journal
from ampere.journal.recording import Entry
from ampere.plugins.permissions.gate import Denied
from ampere.plugins.tools.tool import Tool
from ampere.propel.loop.tool_runner import OutcomeUnknown, run_tool
from ampere.propel.loop.toolset import Toolset
from ampere.propel.people.approvals import APPROVAL, Approvals, check_approver
from ampere.propel.people.questions import QuestionAsker
from ampere.propel.repeats import RepeatGuard
from ampere.propel.running_tools import RunningTools
from ampere.propel.services import RunServices


@dataclass(frozen=True, slots=True)
class ToolInvocation:
    """A call that a model or a hook wants made."""

    name: str
    arguments: str
    tool: Tool | None = None  # found by name, unless it is a step
    request: str | None = None
    files: AttachmentMap | None = None
    skip: str | None = None  # why it must not run
    bound: str | None = None  # these four are fields of `ToolCalled`
    captured: str | None = None
    repeats: str | None = None
    key: str | None = None


class _NotRun(Exception):
    def __init__(self, status: builtin.ToolStatus, why: str) -> None:
        self.ending = ToolFinished(status=status, result=why)


class ToolExecutor:
    def __init__(
        self,
        journal: Journal,
        services: RunServices,
        approvals: Approvals,
        questions: QuestionAsker,
        toolset: Toolset,
        running_tools: RunningTools,
        repeats: RepeatGuard,
        context: object,
    ) -> None:
        self._toolset = toolset
        self._journal = journal
        self._services = services
        self._running_tools = running_tools
        self._repeats = repeats
        self._context = context
        self._approvals = approvals
        self._questions = questions

    async def call(self, invocation: ToolInvocation) -> tuple[str, Entry]:
        """Returns the call's id, and its finished entry."""
        journal = self._journal
        with journal.call() as call:
            entry = journal.find(call, builtin.ToolCalled)
            if entry:
                self._expect_same(call, entry.start.expect(builtin.ToolCalled), invocation)
            else:
                made = invocation.name, invocation.captured
                journal.expect_new(call, made, f"a call of {invocation.name}")
            if entry and not entry.finished and not entry.dispatches:
                self._expect_possible(call, invocation)
            if not (entry and entry.finished):
                await self._finish(call, invocation, entry.dispatches if entry else 0)
        entry = journal.recording.entries[call]
        self._repeats.note(entry)
        if result_of(entry).status == "unknown":
            raise OutcomeUnknown(result_of(entry).result)
        return call, entry

    def _expect_same(
        self, call: str, recorded: builtin.ToolCalled, invocation: ToolInvocation
    ) -> None:
        if recorded.name != invocation.name:
            what = f"the record calls {recorded.name}, but the code calls {invocation.name}"
            self._journal.diverge(call, what)
        if recorded.arguments != self._journal.codec.keys.hide(invocation.arguments):
            difference = diff(recorded.arguments, invocation.arguments)
            self._journal.diverge(call, f"the arguments of {invocation.name} differ", difference)
        if recorded.bound and invocation.bound and recorded.bound != invocation.bound:
            self._journal.diverge(call, f"the step {invocation.name} is given other values")
        if recorded.captured:
            made = recorded.name, recorded.captured
            self._journal.note_served(call, made, (invocation.name, invocation.captured))

    def _expect_possible(self, call: str, invocation: ToolInvocation) -> None:
        """A call that a person has been asked about must not be dropped for want of its tool."""
        name = invocation.name
        if self._was_refused(call):
            return
        if not (invocation.tool or self._toolset.may_have(name)):
            self._journal.diverge(call, f"the record calls {name}, which the agent no longer has")
        if tool := invocation.tool or self._toolset.own.get(name):
            try:
                self._validate(replace(invocation, skip=None), tool)
            except _NotRun as error:
                self._journal.diverge(call, f"the record has {error.ending.result}")

    def _was_refused(self, call: str) -> bool:
        recording, question = self._journal.recording, call + APPROVAL
        verdict = recording.verdict_on(question) if question in recording.entries else None
        return verdict is not None and not (verdict.data or {}).get("value")

    async def _finish(self, call: str, invocation: ToolInvocation, dispatches: int) -> None:
        writer = self._journal.writer
        try:
            ending = await self._attempt(call, invocation, dispatches)
        except _NotRun as not_run:
            self._append_start(call, invocation, held=True)
            ending = not_run.ending
        except Denied as denied:
            self._append_start(call, invocation, held=True)
            writer.append(denied.denial, call)
            ending = ToolFinished(status="denied", result=str(denied))
        reminder = self._repeats.reminder(self._journal.recording.entries[call], ending)
        if note := " ".join(filter(None, [reminder, self._approvals.note_on(call) or ending.note])):
            ending = ending.model_copy(update={"note": note})
        try:
            writer.append(ending, call)
        except (LimitError, UsageError) as error:
            why = f"{invocation.name} ran, but its result cannot be kept: {error}"
            writer.append(ToolFinished(status="error", result=why), call)

    async def _attempt(
        self, call: str, invocation: ToolInvocation, dispatches: int
    ) -> ToolFinished:
        if dispatches:  # too late to skip it
            invocation = replace(invocation, skip=None)
        try:
            tool = invocation.tool or (
                None if invocation.skip else await self._toolset.find(invocation.name)
            )
        except Denied:
            if ending := self._if_interrupted(call, invocation, None, dispatches):
                return ending
            raise
        if ending := self._if_interrupted(call, invocation, tool, dispatches):
            return ending
        is_begun = call in self._journal.recording.entries
        if is_begun and not (tool or invocation.skip or self._was_refused(call)):
            why = f"the record calls {invocation.name}, which the agent no longer has"
            self._journal.diverge(call, why)
        return await self._execute(call, invocation, tool)

    def _if_interrupted(
        self, call: str, invocation: ToolInvocation, tool: Tool | None, dispatches: int
    ) -> ToolFinished | None:
        """What a person says became of a tool that began and never ended; `None` to run it."""
        question = f"{call}.unknown{dispatches}"
        repeatable = tool is not None and tool.policy.repeatable
        if not dispatches or (repeatable and question not in self._journal.recording.entries):
            return None
        ran = self._approvals.changed_arguments(call, invocation.arguments) or invocation.arguments
        return self._repeats.ask_outcome(question, invocation.name, ran, "was interrupted")

    async def _execute(
        self, call: str, invocation: ToolInvocation, found: Tool | None
    ) -> ToolFinished:
        writer = self._journal.writer
        tool, arguments = self._validate(invocation, found)
        self._gate(tool, arguments)
        self._refuse_if_altered(invocation)
        if stand_in := self._services.stand_in:
            asks = self._approvals.is_needed(call, tool, arguments)
            if ending := stand_in.result(call, _start_of(invocation), tool, needs_approval=asks):
                self._append_start(call, invocation, held=True)
                return ending
        if self._repeats.has_candidates and call not in self._journal.recording.entries:
            invocation = replace(
                invocation, **self._repeats.relate(call, _start_of(invocation), tool)
            )
        if self._repeats.must_decide(call, invocation.repeats, tool):
            self._append_start(call, invocation, held=True)
            if ending := self._repeats.decide(call):
                return ending
        if ending := await self._if_in_lost_history(call, invocation, tool):
            return ending
        changed, arguments = await self._approve(call, invocation, tool, arguments)
        self._reveal_secrets(call, invocation, arguments)
        if tool.context_parameter:
            arguments[tool.context_parameter] = self._context
        writer.check_running(call)
        if not self._append_start(call, invocation, held=False):
            writer.append(builtin.ToolDispatched(arguments=changed), call)
        if not tool.policy.repeatable:
            writer.unrepeatable.add(call)
        try:
            await writer.commit()
            # The commit brought in every earlier revocation, from any process.
            self._gate(tool, arguments)
            self._running_tools.add(call, tool)
            return await run_tool(
                tool, arguments, call, self._journal, self._services, self._running_tools
            )
        finally:
            writer.unrepeatable.discard(call)

    async def _if_in_lost_history(
        self, call: str, invocation: ToolInvocation, tool: Tool
    ) -> ToolFinished | None:
        """What a person says became of a call that a restore may have hidden; `None` to run it."""
        run, lost = self._journal.recording, self._services.lost_history
        if not (lost and (mark := lost.mark)):
            return None
        asked = [it for it in (f"{call}.lost{n + 1}" for n in range(mark.seq)) if it in run.entries]
        is_exempt = tool.policy.repeatable or run.started.fork or self._repeats.is_covered
        may_have_run = not is_exempt and await lost.may_have_included(run.trigger, mark)
        what = invocation.name, invocation.arguments, "may have run before the log went back"
        for question in asked:
            if ending := self._repeats.ask_outcome(question, *what):
                return ending
        # An answer from before the mark says nothing of what was lost.
        outcomes = f"{call}.lost", f"{call}.unknown"
        answers = (r for r in run.controls if (r.call or "").startswith(outcomes))
        if not may_have_run or any(answer.position > mark.position for answer in answers):
            return None
        self._append_start(call, invocation, held=True)
        return self._repeats.ask_outcome(f"{call}.lost{mark.seq}", *what)

    def _refuse_if_altered(self, invocation: ToolInvocation) -> None:
        """Only in a run where something was hidden, since the mark is also ordinary text."""
        run = self._journal.recording
        if HIDDEN in invocation.arguments and any(r.hidden for r in (run.trigger, *run.records)):
            why = f"its arguments have {HIDDEN} in place of a key or a password"
            raise _NotRun("error", f"{invocation.name} was not run: {why}")

    def _append_start(self, call: str, invocation: ToolInvocation, *, held: bool) -> bool:
        if call in self._journal.recording.entries:
            return False
        self._journal.writer.append(_start_of(invocation, held=held), call)
        return True

    def _validate(
        self, invocation: ToolInvocation, tool: Tool | None
    ) -> tuple[Tool, dict[str, Any]]:
        if invocation.skip:
            raise _NotRun("skipped", invocation.skip)
        if tool is None:
            raise _NotRun("error", f"there is no tool named {invocation.name}")
        files = invocation.files
        sources = AttachmentSources(lambda digest: files[digest].data) if files else None
        try:
            return tool, tool.validate(invocation.arguments, sources)
        except Exception as error:
            reason = describe(error).removeprefix("ValueError: ")
            raise _NotRun("error", f"bad arguments for {invocation.name}: {reason}") from None

    def _gate(self, tool: Tool, arguments: dict[str, Any]) -> None:
        if denial := self._toolset.check(tool, arguments):
            raise Denied(denial)

    async def _approve(
        self, call: str, invocation: ToolInvocation, tool: Tool, arguments: dict[str, Any]
    ) -> tuple[str | None, dict[str, Any]]:
        """The arguments to run with, and their text if an approver has changed them."""
        if not self._approvals.is_needed(call, tool, arguments):
            return None, arguments
        self._append_start(call, invocation, held=True)
        verdict = await self._approvals.ask(call, tool, invocation.arguments, arguments)
        if verdict.refusal:
            raise _NotRun("denied", verdict.refusal)
        if verdict.arguments:
            _, arguments = self._validate(replace(invocation, arguments=verdict.arguments), tool)
            self._gate(tool, arguments)
            try:  # a larger sum may be another person's to approve
                check_approver(self._approvals.approvers(tool, arguments), verdict.by)
            except ValueError as error:
                raise _NotRun("denied", f"{tool.name} was not run: {error}") from None
        return verdict.arguments, arguments

    async def refusal(self, call: str, invocation: ToolInvocation) -> ToolFinished | None:
        """What the gate says against a call that is not going to be made."""
        try:
            if tool := invocation.tool or await self._toolset.find(invocation.name):
                self._gate(*self._validate(invocation, tool))
        except _NotRun as not_run:
            return not_run.ending
        except Denied as denied:
            self._journal.writer.append(denied.denial, call)
            return ToolFinished(status="denied", result=str(denied))
        return None

    def _reveal_secrets(
        self, call: str, invocation: ToolInvocation, arguments: dict[str, Any]
    ) -> None:
        for name, value in arguments.items():
            if isinstance(value, SecretStr):
                self._append_start(call, invocation, held=True)
                try:
                    secret = self._questions.reveal(value.get_secret_value(), f"{call}.{name}")
                except ValueError as error:
                    raise _NotRun("error", f"{invocation.name} was not run: {error}") from None
                arguments[name] = SecretStr(secret)


def _start_of(invocation: ToolInvocation, *, held: bool = False) -> builtin.ToolCalled:
    stored = "name", "arguments", "request", "bound", "captured", "repeats", "key"
    return builtin.ToolCalled(**{f: getattr(invocation, f) for f in stored}, held=held or None)


def result_of(entry: Entry) -> ToolFinished:
    assert entry.end is not None
    if isinstance(hook := entry.end.event, builtin.HookReturned) and hook.result:
        return hook.result
    return entry.end.expect(ToolFinished)
