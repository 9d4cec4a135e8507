"""Asks a person to approve a tool call, which they may do with other arguments."""

import json
from dataclasses import dataclass
from typing import Any

from ampere.bus.events.builtin import PermissionDenied, QuestionClosed, ToolApproval
from ampere.errors import describe
from ampere.journal.journal import Journal
from ampere.plugins.permissions.gate import Denied
from ampere.plugins.tools.tool import Step, Tool
from ampere.propel.joins import Joins
from ampere.propel.people.questions import QuestionAsker
from ampere.propel.people.surfaces import Confirmation
from ampere.propel.running_tools import RunningTools

APPROVAL = ".approval"  # ends the call id of the question

EDITED = "Note: the approver changed these arguments: "

_WHY_NOT = {
    "timed_out": "nobody approved it in time",
    "superseded": "the user sent a new message before it was approved",
}


@dataclass(frozen=True)
class Verdict:
    """`arguments` are the whole JSON text, if the approver changed any."""

    refusal: str | None = None
    arguments: str | None = None
    by: str | None = None


def edited(arguments: str, changes: dict[str, Any]) -> str:
    return json.dumps(json.loads(arguments.strip() or "{}") | changes, ensure_ascii=False)


def check_approver(approvers: tuple[str, ...] | None, by: str | None) -> None:
    """Raises `ValueError`."""
    if approvers and by not in approvers:
        who = f"not {by}" if by else "so say who answers"
        raise ValueError(f"only {' or '.join(approvers)} may approve this, {who}")


class Approvals:
    def __init__(
        self, journal: Journal, questions: QuestionAsker, running: RunningTools, joins: Joins
    ) -> None:
        self._joins = joins
        self._journal = journal
        self._questions = questions
        self._running = running

    def is_needed(self, call: str, tool: Tool, arguments: dict[str, Any]) -> bool:
        """Raises `Denied` if the tool's rule fails."""
        needed = _rule(tool, tool.needs_approval, arguments)
        needed = needed or (tool.policy.approval is False and self.approvers(tool, arguments))
        # In a fork, a tool that writes was itself approved, with all that it does.
        covered = (outer := self._running.current) and not outer.tool.policy.read_only
        recording = self._journal.recording
        unsafe_in_fork = recording.started.fork and not (tool.policy.read_only or covered)
        return bool(needed or unsafe_in_fork or call + APPROVAL in recording.entries)

    def approvers(self, tool: Tool, arguments: dict[str, Any]) -> tuple[str, ...]:
        return tuple(_rule(tool, tool.approvers, arguments))

    async def ask(self, call: str, tool: Tool, text: str, arguments: dict[str, Any]) -> Verdict:
        started, shown = self._journal.recording.started, tool.as_json(arguments)
        title = f"Allow {'a fork of ' * started.fork}{started.agent} to run {tool.name}?"
        surface = Confirmation(title, json.dumps(shown, ensure_ascii=False), "warning")
        about = ToolApproval(
            tool.name,
            "" if isinstance(tool, Step) else tool.schema.description,
            shown,
            self.approvers(tool, arguments) or None,
        )
        timeout, recording = tool.policy.approval_timeout, self._journal.recording
        asked = recording.entries.get(call + APPROVAL)
        given = asked and not asked.finished and recording.verdict_on(call + APPROVAL)
        if given and await self._joins.has_message_before(given.position):
            self._journal.writer.append(QuestionClosed(status="superseded"), call + APPROVAL)
        if not (answer := self._questions.ask_at(call + APPROVAL, surface, timeout, about)):
            why = _WHY_NOT.get(answer.status, "a person said no")
            return Verdict(f"{tool.name} was not run: {why}. {answer.text}".strip())
        return Verdict(None, self.changed_arguments(call, text), answer.by)

    def changed_arguments(self, call: str, text: str) -> str | None:
        changes = self._changes(call)
        return edited(text, changes) if changes else None

    def note_on(self, call: str) -> str | None:
        """For the model. It has only the changes, since a hook may have added what is secret."""
        changes = self._changes(call)
        return f"{EDITED}{json.dumps(changes, ensure_ascii=False)}." if changes else None

    def _changes(self, call: str) -> dict[str, Any] | None:
        entry = self._journal.recording.entries.get(call + APPROVAL)
        return (entry.end.data or {}).get("arguments") if entry and entry.end else None


def _rule(tool: Tool, rule: Any, arguments: dict[str, Any]) -> Any:
    try:
        return rule(arguments)
    except Exception as error:
        denial = PermissionDenied(target=tool.name, reason="error", detail=describe(error))
        raise Denied(denial) from None
