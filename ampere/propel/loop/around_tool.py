"""Takes a tool call through the agent's `around_tool`."""

import copy
from dataclasses import replace
from typing import Any

from pydantic_core import to_json

from ampere.bus.events.attachment import AttachmentMap
from ampere.bus.events.base import Event
from ampere.bus.events.builtin import HookCalled, HookReturned, ToolCalled, ToolFinished
from ampere.bus.events.messages import ToolRequest
from ampere.errors import Blocked, ToolError, UsageError, describe
from ampere.journal.call_ids import derive_id
from ampere.journal.journal import Journal
from ampere.journal.recording import Entry
from ampere.plugins.tools.results import as_json
from ampere.plugins.tools.tool import Step
from ampere.propel.loop.hooks import Hooks
from ampere.propel.loop.tool_calls import ToolExecutor, ToolInvocation, result_of
from ampere.propel.loop.tool_runner import OutcomeUnknown
from ampere.propel.repeats import RepeatGuard


class AroundTool:
    def __init__(
        self, journal: Journal, hooks: Hooks, executor: ToolExecutor, repeats: RepeatGuard
    ) -> None:
        self._journal = journal
        self._hooks = hooks
        self._executor = executor
        self._repeats = repeats

    async def call(self, invocation: ToolInvocation) -> tuple[str, Entry]:
        """Returns the id of the call that has the result, and its entry."""
        entries, has_run = self._journal.recording.entries, False
        is_new = not self._journal.has_passed_next_call()
        is_exempt = isinstance(invocation.tool, Step) or (invocation.skip and is_new)
        if is_exempt or not self._hooks.applies("around_tool"):
            return await self._executor.call(invocation)

        async def start(_: str) -> HookCalled:
            digest = derive_id(invocation.name, self._journal.codec.keys.hide(invocation.arguments))
            return HookCalled(
                hook="around_tool", digest=digest, name=invocation.name, request=invocation.request
            )

        async def run(call: str) -> HookReturned:
            nonlocal has_run
            has_run = True
            return await self._run(call, invocation)

        call, ending = await self._hooks.call(start, run)
        if ending.source and not has_run:
            self._repeats.note(entries[ending.source])
        call = call if ending.result else ending.source or call
        return call, entries[call]

    async def _run(self, call: str, invocation: ToolInvocation) -> HookReturned:
        source: str | None = None
        last, refusal = ToolFinished(status="ok"), None

        def is_passed_on(start: Event) -> bool:
            if not isinstance(start, ToolCalled) or start.request != invocation.request:
                return False
            return start.request is not None or start.name == invocation.name

        async def pass_on(request: ToolRequest) -> Any:
            nonlocal source, last, refusal
            if not isinstance(request, ToolRequest):
                raise UsageError("around_tool must pass a ToolRequest to `call`")
            given: object = request.arguments
            arguments = given if isinstance(given, str) else to_json(given).decode()
            if begun := self._hooks.resume_at(is_passed_on):
                # What was approved or begun stands, though the hook may add a fresh id each time.
                before = begun.start.expect(ToolCalled).arguments
                is_same = before == self._journal.codec.keys.hide(arguments)
                arguments = arguments if is_same else before
            changed = replace(
                invocation,
                name=request.name,
                arguments=arguments,
                tool=invocation.tool if request.name == invocation.name else None,
            )
            source, entry = await self._executor.call(changed)
            await self._journal.commit_results()
            if (last := result_of(entry)).status != "ok":
                raise (refusal := ToolError(last.result))
            return copy.deepcopy(last.result)

        request = ToolRequest(invocation.request or call, invocation.name, invocation.arguments)
        files = AttachmentMap()
        try:
            value = as_json(await self._hooks.invoke("around_tool", request, pass_on), files)
        except (Blocked, OutcomeUnknown):
            raise
        except Exception as error:
            if error is refusal:
                return HookReturned(source=source)
            why = describe(error, self._journal.codec.keys.hide)
            why += ", and may still have taken effect" * self._journal.recording.has_acted_in(call)
            return HookReturned(source=source, result=ToolFinished(status="error", result=why))
        if source and last.status == "ok" and value == last.result:
            return HookReturned(source=source)
        # The gate has the last word, also on an answer from a cache.
        if not source and (denied := await self._executor.refusal(call, invocation)):
            return HookReturned(result=denied)
        kept = (file for file in last.attachments if file.sha256 in str(value))
        attachments = (*kept, *files.values())
        ending = ToolFinished(status="ok", result=value, attachments=attachments, note=last.note)
        return HookReturned(source=source, result=ending)
