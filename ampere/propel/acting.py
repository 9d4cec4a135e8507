"""Journalled tool calls: validate, gate, ask if need be, commit the intent, and only then act."""

import json
from dataclasses import dataclass, replace
from typing import Any

from pydantic import SecretStr

from ampere.bus import builtin
from ampere.bus.attachment import Mentioned, Sources
from ampere.bus.builtin import PermissionDenied, ToolFinished
from ampere.errors import LimitError, UsageError, describe
from ampere.journal.compare import diff
from ampere.journal.journal import Journal
from ampere.journal.recording import Entry
from ampere.plugins.gate import Denied
from ampere.plugins.tools import Tool
from ampere.propel.fields import Option
from ampere.propel.invoking import OutcomeUnknown, invoke
from ampere.propel.people import People, current_tool
from ampere.propel.surfaces import Choice, Confirmation
from ampere.propel.toolbox import Toolbox
from ampere.propel.world import World

_IF_UNKNOWN = (
    Option("retry", "It did not take effect: run it again"),
    Option("supply", "It took effect: give its result", needs_text=True),
    Option("fail", "Fail the run"),
)


@dataclass(frozen=True, slots=True)
class Wish:
    """A call that a model or a hook wants made."""

    name: str
    arguments: str
    tool: Tool | None = None  # found by name, unless it is a step
    request: str | None = None
    files: Mentioned | None = None
    skip: str | None = None  # why it must not run


class _Refusal(Exception):
    def __init__(self, status: builtin.ToolStatus, why: str) -> None:
        self.ending = ToolFinished(status=status, result=why)


class Actor:
    def __init__(
        self, journal: Journal, world: World, people: People, toolbox: Toolbox, context: object
    ) -> None:
        self._toolbox = toolbox
        self._journal = journal
        self._world = world
        self._people = people
        self._context = context
        self._started = journal.recording.started

    async def call(self, wish: Wish) -> tuple[str, Entry]:
        """Returns the call's id, and its finished entry."""
        journal = self._journal
        with journal.call() as call:
            entry = journal.find(call, builtin.ToolCalled)
            if entry:
                self._expect_same(call, entry.start.expect(builtin.ToolCalled), wish)
            if not (entry and entry.finished):
                await self._finish(call, wish, entry.dispatches if entry else 0)
        entry = journal.recording.entries[call]
        if result_of(entry).status == "unknown":
            raise OutcomeUnknown(result_of(entry).result)
        return call, entry

    def _expect_same(self, call: str, recorded: builtin.ToolCalled, wish: Wish) -> None:
        if recorded.name != wish.name:
            what = f"the record calls {recorded.name}, but the code calls {wish.name}"
            self._journal.diverge(call, what)
        if recorded.arguments != self._journal.codec.keys.hide(wish.arguments):
            difference = diff(recorded.arguments, wish.arguments)
            self._journal.diverge(call, f"the arguments of {wish.name} differ", difference)

    async def _finish(self, call: str, wish: Wish, dispatches: int) -> None:
        pen = self._journal.pen
        try:
            ending = await self._attempt(call, wish, dispatches)
        except _Refusal as refusal:
            self._announce(call, wish, held=True)
            ending = refusal.ending
        except Denied as denied:
            self._announce(call, wish, held=True)
            pen.write(denied.denial, call)
            ending = ToolFinished(status="denied", result=str(denied))
        try:
            pen.write(ending, call)
        except (LimitError, UsageError) as error:
            why = f"{wish.name} ran, but its result cannot be kept: {error}"
            pen.write(ToolFinished(status="error", result=why), call)

    async def _attempt(self, call: str, wish: Wish, dispatches: int) -> ToolFinished:
        wish = replace(wish, skip=None) if dispatches else wish  # too late to skip it
        try:
            tool = wish.tool or (None if wish.skip else await self._toolbox.find(wish.name))
        except Denied:
            if ending := self._if_interrupted(call, wish, None, dispatches):
                return ending
            raise
        return self._if_interrupted(call, wish, tool, dispatches) or await self._act(
            call, wish, tool
        )

    def _if_interrupted(
        self, call: str, wish: Wish, tool: Tool | None, dispatches: int
    ) -> ToolFinished | None:
        """What a person says became of a tool that began and never ended; `None` to run it."""
        question = f"{call}.unknown{dispatches}"
        repeatable = tool is not None and tool.policy.repeatable
        if not dispatches or (repeatable and question not in self._journal.recording.entries):
            return None
        title = f"Outcome unknown: {wish.name} was interrupted"
        answer = self._people.ask_at(question, Choice(title, _IF_UNKNOWN, wish.arguments))
        if answer.value == "retry":
            return None
        if answer.value == "supply":
            return ToolFinished(status="ok", result=answer.text, supplied=True)
        why = f"{wish.name} was interrupted and its outcome is unknown"
        return ToolFinished(status="unknown", result=why)

    async def _act(self, call: str, wish: Wish, found: Tool | None) -> ToolFinished:
        pen = self._journal.pen
        tool, arguments = self._validate(wish, found)
        self._gate(tool, arguments)
        self._approve(call, wish, tool, arguments)
        self._reveal_secrets(call, wish, arguments)
        if tool.context_parameter:
            arguments[tool.context_parameter] = self._context
        pen.check_running(call)
        if not self._announce(call, wish, held=False):
            pen.write(builtin.ToolDispatched(), call)
        if not tool.policy.repeatable:
            pen.unrepeatable.add(call)
        try:
            await pen.commit()
            # The commit brought in every earlier revocation, from any process.
            self._gate(tool, arguments)
            return await invoke(tool, arguments, call, self._journal, self._world)
        finally:
            pen.unrepeatable.discard(call)

    def _announce(self, call: str, wish: Wish, *, held: bool) -> bool:
        if call in self._journal.recording.entries:
            return False
        intent = builtin.ToolCalled(
            name=wish.name, arguments=wish.arguments, request=wish.request, held=held or None
        )
        self._journal.pen.write(intent, call)
        return True

    def _validate(self, wish: Wish, tool: Tool | None) -> tuple[Tool, dict[str, Any]]:
        if wish.skip:
            raise _Refusal("skipped", wish.skip)
        if tool is None:
            raise _Refusal("error", f"there is no tool named {wish.name}")
        files = wish.files
        sources = Sources(lambda digest: files[digest].data) if files else None
        try:
            return tool, tool.validate(wish.arguments, sources)
        except Exception as error:
            reason = describe(error).removeprefix("ValueError: ")
            raise _Refusal("error", f"bad arguments for {wish.name}: {reason}") from None

    def _gate(self, tool: Tool, arguments: dict[str, Any]) -> None:
        if denial := self._toolbox.check(tool, arguments):
            raise Denied(denial)

    def _approve(self, call: str, wish: Wish, tool: Tool, arguments: dict[str, Any]) -> None:
        question = f"{call}.approval"
        try:
            needed = tool.needs_approval(arguments)
        except Exception as error:
            denial = PermissionDenied(target=tool.name, reason="error", detail=describe(error))
            raise Denied(denial) from None
        # In a fork, a tool that writes was itself approved, with all that it does.
        covered = (outer := current_tool.get()) and not outer[1].policy.read_only
        unsafe_in_fork = self._started.fork and not (tool.policy.read_only or covered)
        if not (needed or unsafe_in_fork or question in self._journal.recording.entries):
            return
        self._announce(call, wish, held=True)
        title = (
            f"Allow {'a fork of ' * self._started.fork}{self._started.agent} to run {tool.name}?"
        )
        shown = json.dumps(tool.as_json(arguments), ensure_ascii=False)
        surface = Confirmation(title, shown, "warning")
        if not (answer := self._people.ask_at(question, surface, tool.policy.approval_timeout)):
            why = (
                "nobody approved it in time" if answer.status == "timed_out" else "a person said no"
            )
            raise _Refusal("denied", f"{tool.name} was not run: {why}. {answer.text}".strip())

    def _reveal_secrets(self, call: str, wish: Wish, arguments: dict[str, Any]) -> None:
        for name, value in arguments.items():
            if isinstance(value, SecretStr):
                self._announce(call, wish, held=True)
                try:
                    secret = self._people.reveal(value.get_secret_value(), f"{call}.{name}")
                except ValueError as error:
                    raise _Refusal("error", f"{wish.name} was not run: {error}") from None
                arguments[name] = SecretStr(secret)


def result_of(entry: Entry) -> ToolFinished:
    assert entry.end is not None
    return entry.end.expect(ToolFinished)
