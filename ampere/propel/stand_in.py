"""What takes the place of the world for a run in an evaluation."""

from collections.abc import Sequence
from typing import Protocol

from ampere.bus.events.builtin import KnowledgeRecalled, ToolCalled, ToolFinished, ValueRead
from ampere.bus.events.messages import Message
from ampere.journal.conversation import Conversation
from ampere.plugins.tools.tool import Tool


class StandIn(Protocol):
    @property
    def run_id(self) -> str:
        """That of the recorded run, with which its steps' digests were salted."""

    def history(self) -> Sequence[Message]: ...

    def conversation(self) -> Conversation | None:
        """The turns behind that history, which say how it was compacted."""

    def memories(self, call: str) -> KnowledgeRecalled: ...

    def value(self, source: str) -> ValueRead | None:
        """`None` to read it now."""

    def result(
        self, call: str, called: ToolCalled, tool: Tool, *, needs_approval: bool
    ) -> ToolFinished | None:
        """`None` to run the tool."""
