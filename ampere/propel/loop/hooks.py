"""Journalled calls of guards and wrappers.

Like a tool, one that has returned is not run again when its run resumes. So it may keep a cache,
or ask a service, without going through `ctx`.
"""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Iterator, Mapping
from itertools import count
from typing import Any

from ampere import errors
from ampere.bus.events import builtin
from ampere.bus.events.base import Event
from ampere.bus.events.builtin import HookCalled, HookName, HookReturned
from ampere.errors import AmpereError, code_of, describe
from ampere.journal.call_ids import encloses, enclosing
from ampere.journal.compare import diff
from ampere.journal.journal import Journal
from ampere.journal.recording import Entry
from ampere.propel.loop.config import LoopConfig
from ampere.propel.loop.tool_runner import OutcomeUnknown, being_cancelled

_ERRORS: tuple[type[Exception], ...] = (
    errors.Blocked,
    errors.TryAgain,
    OutcomeUnknown,
    errors.ToolError,
    errors.ModelError,
    errors.LimitError,
    errors.UsageError,
    AmpereError,
    TimeoutError,
)


class Hooks:
    def __init__(self, config: LoopConfig, journal: Journal) -> None:
        self.context: Any = None
        self._defined = config.hooks
        self._journal = journal
        self._entries = journal.recording.entries
        recorded = (
            entry.start.type == HookCalled.__wire_name__ for entry in self._entries.values()
        )
        self._has_any = bool(self._defined) or any(recorded)

    def applies(self, name: HookName) -> bool:
        """Whether the next call is this hook's.

        The record decides where it has one, so adding or removing a hook strands no run.
        """
        journal = self._journal
        if not (self._has_any and journal.scope_id):
            return False
        if journal.has_passed_next_call():
            entry = self._entries.get(journal.next_call)
            return entry is not None and _hook_of(entry) == name
        around = list(_around(self._entries, journal.scope_id))
        is_within = around[:1] == [name] if name == "around_tool" else name in around
        return name in self._defined and not is_within

    @property
    def is_inside(self) -> bool:
        """Whether a hook's own code is running, rather than a tool that it has passed on."""
        return self._has_any and is_in_hook(self._entries, self._journal.scope_id)

    def resume_at(self, is_passed_on: Callable[[Event], bool]) -> Entry | None:
        """The next call on record that the running wrapper passed on before it was interrupted.

        With a cache, it may now make fewer calls of its own before that one.
        """
        journal = self._journal
        scope, _, number = journal.next_call.rpartition(".")
        for later in count(int(number)):
            if (entry := self._entries.get(call := f"{scope}.{later}")) is None:
                return None
            if is_passed_on(entry.start.event):
                journal.skip_to(call)
                return entry
        return None

    async def invoke(self, name: HookName, *arguments: object, context: object = None) -> Any:
        """The agent's own method. If that has since been removed, everything passes."""
        hook = self._defined.get(name) or _DEFAULTS[name]
        try:
            result = hook(context or self.context, *arguments)
            return await result if inspect.isawaitable(result) else result
        except (SystemExit, asyncio.CancelledError) as error:
            if being_cancelled():
                raise
            raise AmpereError(f"{name} raised {describe(error)}") from error

    async def call(
        self,
        start: Callable[[str], Awaitable[HookCalled]],
        run: Callable[[str], Awaitable[HookReturned]],
    ) -> tuple[str, HookReturned]:
        """Both are given the call's id. Raises what the hook raised."""
        journal, cause = self._journal, None
        with journal.call() as call:
            entry = journal.find(call, HookCalled)
            if entry and entry.finished and journal.exact:
                await self._expect_same(call, entry, await start(call), run)
            if not (entry and entry.finished):
                called = await start(call)
                if entry is None or entry.end:
                    journal.writer.append(called, call)
                await journal.commit_results()
                ending, cause = await self._ending(call, run)
                journal.writer.abandon("its hook ended first", lambda c: encloses(call, c))
                try:
                    journal.writer.append(ending, call)
                except (errors.LimitError, errors.UsageError) as error:
                    journal.writer.append(self._failure(error), call)
        end = self._entries[call].end
        assert end is not None
        if (ending := end.expect(HookReturned)).error is not None:
            raised = next(kind for kind in _ERRORS if kind.__name__ == ending.kind)(ending.error)
            if isinstance(raised, AmpereError):
                raised.code = ending.code or raised.code
            raise raised from cause
        return call, ending

    async def _ending(
        self, call: str, run: Callable[[str], Awaitable[HookReturned]]
    ) -> tuple[HookReturned, Exception | None]:
        try:
            with self._journal.inside(call):
                return await run(call), None
        except Exception as error:
            return self._failure(error), error

    def _failure(self, error: Exception) -> HookReturned:
        kind = next((kind for kind in _ERRORS if isinstance(error, kind)), AmpereError)
        why = describe(error, self._journal.codec.keys.hide)
        return HookReturned(error=why, kind=kind.__name__, code=code_of(error))

    async def _expect_same(
        self,
        call: str,
        entry: Entry,
        today: HookCalled,
        run: Callable[[str], Awaitable[HookReturned]],
    ) -> None:
        """A replay runs the checks again, but not the wrappers, which may hold state."""
        assert entry.end is not None
        if entry.start.expect(HookCalled).digest != today.digest:
            self._journal.diverge(call, f"what {today.hook} is given has changed")
        if today.hook.startswith("check_"):
            ending, _ = await self._ending(call, run)
            before, after = (
                it.model_dump(include={"error", "kind", "output"}, exclude_none=True)
                for it in (entry.end.expect(HookReturned), ending)
            )
            if before != after:
                self._journal.diverge(call, f"{today.hook} decides otherwise", diff(before, after))


def is_in_hook(entries: Mapping[str, Entry], call: str) -> bool:
    around = list(_around(entries, call))
    return around[:1] == ["around_tool"] or bool({*around} - {"tool", "around_tool"})


def _around(entries: Mapping[str, Entry], call: str) -> Iterator[str]:
    """The hooks and tools that a call is in, innermost first."""
    while call:
        if entry := entries.get(call):
            is_tool = entry.start.is_a(builtin.ToolCalled)
            yield from filter(None, ["tool" if is_tool else _hook_of(entry)])
        call = enclosing(call)


def _hook_of(entry: Entry) -> str | None:
    return entry.start.expect(HookCalled).hook if entry.start.is_a(HookCalled) else None


_DEFAULTS: dict[str, Callable[..., Any]] = {
    "check_input": lambda ctx: None,
    "check_output": lambda ctx, output: output,
    "around_model": lambda ctx, request, call: call(request),
    "around_tool": lambda ctx, request, call: call(request),
}
