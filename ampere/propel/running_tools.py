"""Tells whether `ctx` is being used from inside a tool, and from which."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from ampere.errors import UsageError
from ampere.journal.call_ids import encloses, enclosing
from ampere.journal.journal import Journal
from ampere.plugins.tools.tool import Tool


class RunningTool(NamedTuple):
    call: str
    tool: Tool


@dataclass
class _Clock:
    deadline: asyncio.Timeout
    left: float = 0
    waits: int = 0


class RunningTools:
    """A tool is never removed, since a task that it started may outlive it."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._by_call: dict[str, RunningTool] = {}
        self._clocks: dict[str, _Clock] = {}

    @contextmanager
    def timed(self, call: str, deadline: asyncio.Timeout) -> Iterator[None]:
        self._clocks[call] = _Clock(deadline)
        try:
            yield
        finally:
            del self._clocks[call]

    @contextmanager
    def clock_stopped(self) -> Iterator[None]:
        """The time spent inside does not count against the timeouts of the tools around it."""
        here, now = self._journal.scope_id, asyncio.get_running_loop().time
        clocks = {c: it for c, it in self._clocks.items() if c == here or encloses(c, here)}
        for clock in clocks.values():
            clock.waits += 1
            if (when := clock.deadline.when()) is not None and not clock.deadline.expired():
                clock.left = when - now()
                clock.deadline.reschedule(None)
        try:
            yield
        finally:
            for call, clock in clocks.items():
                clock.waits -= 1
                if not clock.waits and call in self._clocks and not clock.deadline.expired():
                    clock.deadline.reschedule(now() + clock.left)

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
