"""Gives a run in an evaluation what its case recorded, in place of memory and of effects."""

from collections.abc import Iterator, Sequence
from typing import Any

from ampere.bus.events import builtin
from ampere.bus.events.builtin import KnowledgeRecalled, ToolCalled, ToolFinished, ValueRead
from ampere.bus.events.messages import Message, ToolRequest
from ampere.journal.conversation import Conversation
from ampere.journal.recording import Entry, Recording
from ampere.plugins.tools.tool import Step, Tool
from ampere.propel.agent_tool import asks_an_agent
from ampere.propel.client_tools import ClientTool
from ampere.propel.repeats import without_reminder

NOT_RUN = "It was not run, since this is an evaluation."


class RecordedWorld:
    """`source` is the recorded run of the same agent, if there is one."""

    def __init__(
        self, run: Recording, source: Recording | None, history: Sequence[Message]
    ) -> None:
        self.run_id = source.id if source else run.id
        self._run = run
        self._entries = source.entries if source else {}
        self._history = history

    def history(self) -> Sequence[Message]:
        recalled = (it.messages for it in self._recorded(builtin.HistoryRecalled))
        return max(recalled, key=len, default=self._history)

    def conversation(self) -> Conversation | None:
        recalled = filter(None, (it.conversation for it in self._recorded(builtin.HistoryRecalled)))
        return max(recalled, key=lambda it: len(it.messages), default=None)

    def memories(self, call: str) -> KnowledgeRecalled:
        found = {it.start.call: it.start for it in self._recorded(KnowledgeRecalled)}
        record = found.get(call) or next(iter(found.values()), None)
        return (
            record.expect(KnowledgeRecalled) if record else KnowledgeRecalled(query="", memories=())
        )

    def value(self, source: str) -> ValueRead | None:
        def read_in(entries: dict[str, Entry]) -> list[ValueRead]:
            events = (entry.start.event for entry in entries.values())
            return [it for it in events if isinstance(it, ValueRead) and it.source == source]

        recorded, earlier = read_in(self._entries), len(read_in(self._run.entries))
        return recorded[min(earlier, len(recorded) - 1)] if recorded else None

    def result(
        self, call: str, called: ToolCalled, tool: Tool, *, needs_approval: bool
    ) -> ToolFinished | None:
        """Calls that are alike get their recorded results in order."""
        alike = [it for it in self._recorded(ToolCalled) if it.finished and _is_alike(it, called)]
        earlier = sum(
            name != call and entry.start.is_a(ToolCalled) and _is_alike(entry, called)
            for name, entry in self._run.entries.items()
        )
        # A step that only reads has no record of what it was given.
        is_known = not (isinstance(tool, Step) and tool.policy.read_only)
        end = alike[earlier].end if is_known and earlier < len(alike) else None
        if end and (ending := end.expect(ToolFinished)).status != "skipped":
            return without_reminder(ending)
        is_safe = (tool.policy.read_only or asks_an_agent(tool)) and not isinstance(
            tool, ClientTool
        )
        return (
            None
            if is_safe and not needs_approval
            else ToolFinished(status="skipped", result=NOT_RUN)
        )

    def _recorded(self, kind: Any) -> Iterator[Entry]:
        return (entry for entry in self._entries.values() if entry.start.is_a(kind))


def _is_alike(entry: Entry, called: ToolCalled) -> bool:
    def content(it: ToolCalled) -> object:
        return it.name, it.bound, ToolRequest("", "", it.arguments).values

    return content(entry.start.expect(ToolCalled)) == content(called)
