"""Tells whether `ctx` is being used from inside a tool, and from which."""

from typing import NamedTuple

from ampere.errors import UsageError
from ampere.journal.call_ids import enclosing
from ampere.journal.journal import Journal
from ampere.plugins.tools.tool import Tool


class RunningTool(NamedTuple):
    call: str
    tool: Tool


class RunningTools:
    """A tool is never removed, since a task that it started may outlive it."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._by_call: dict[str, RunningTool] = {}

    def add(self, call: str, tool: Tool) -> None:
        self._by_call[call] = RunningTool(call, tool)

    @property
    def current(self) -> RunningTool | None:
        """The innermost one. Ids of calls made inside a tool begin with the tool's own."""
        call = self._journal.scope_id
        while call and call not in self._by_call:
            call = enclosing(call)
        return self._by_call.get(call)

    def check_may_wait(self, for_whom: str, advice: str = "") -> None:
        if (running := self.current) and not running.tool.policy.repeatable:
            raise UsageError(
                f"a tool that waits for {for_whom} runs again from its start, "
                f"so it must be idempotent{advice}"
            )
