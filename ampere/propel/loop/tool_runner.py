"""Runs a tool's own code, and turns whatever happens into an event."""

import asyncio
import contextvars
import inspect
import math
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, ExitStack
from functools import partial
from itertools import takewhile
from typing import Any

from ampere.bus.encoding.api_keys import HIDDEN
from ampere.bus.events.attachment import AttachmentMap
from ampere.bus.events.builtin import ToolFinished, ToolStatus
from ampere.errors import ToolError, describe, storable
from ampere.journal.journal import Journal
from ampere.plugins.permissions.gate import Denied
from ampere.plugins.tools.results import Collector, as_json
from ampere.plugins.tools.tool import Tool
from ampere.propel.running_tools import RunningTools
from ampere.propel.services import RunServices
from ampere.threads import DAEMON_THREADS


class OutcomeUnknown(ToolError):
    """A person chose to fail the run. An enclosing tool must not pass it off as its own error."""


_STATUSES: dict[type, ToolStatus] = {Denied: "denied", OutcomeUnknown: "unknown"}


async def run_tool(
    tool: Tool,
    arguments: dict[str, Any],
    call: str,
    journal: Journal,
    services: RunServices,
    running: RunningTools,
) -> ToolFinished:
    seconds = tool.policy.timeout or services.limits.tool_seconds
    run = journal.recording.id

    def clean(text: str) -> str:
        return storable(services.vault.hide(run, text))

    journal.writer.forbid_secrets(call, services.vault.as_stored(run))
    files, has_run = AttachmentMap(), False
    try:
        with journal.inside(call):
            async with asyncio.timeout(seconds) as deadline:
                bound = partial(tool.function, **arguments)
                with running.timed(call, deadline):
                    value = await _value_of(bound, tool.is_async, files, services)
                has_run = True
                tool.check_result(value)
                if not isinstance(value, str):
                    value = await _converted(value, files, services)
                result = _cleaned(value, clean)
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        if being_cancelled():
            raise
        why = describe(error, clean)
        if deadline.expired():
            why = f"{tool.name} timed out after {seconds:g} s"
            why += "" if tool.policy.read_only else ", and may still have taken effect"
        elif has_run:
            why = f"{tool.name} ran, but its result cannot be kept: {why}"
        return ToolFinished(status=_STATUSES.get(type(error), "error"), result=why)
    return ToolFinished(status="ok", result=result, attachments=tuple(files.values()))


def being_cancelled() -> bool:
    """Tells our own cancellation from a `CancelledError` that a tool or hook let out."""
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0


async def _value_of(
    function: Callable[[], Any], is_async: bool, files: AttachmentMap, services: RunServices
) -> Any:
    """A generator is run to its end, in the thread that made it, which its cursors may need."""
    collected, is_abandoned = Collector(files, services.limits.event_bytes), False

    def drained(value: Any) -> Any:
        if not isinstance(value, Iterator):
            return value
        with ExitStack() as stack:
            if inspect.isgenerator(value):
                stack.callback(value.close)
            for item in takewhile(lambda _: not is_abandoned, value):
                collected.add(item)
        return collected.items

    try:
        value = function() if is_async else await _in_thread(lambda: drained(function()), services)
        value = await value if inspect.isawaitable(value) else value
        if isinstance(value, AsyncIterator):
            async with AsyncExitStack() as stack:
                if inspect.isasyncgen(value):
                    stack.push_async_callback(value.aclose)
                async for item in value:
                    collected.add(item)
                    await asyncio.sleep(0)  # or one that never waits could not be timed out
            return collected.items
        return (
            await _in_thread(lambda: drained(value), services)
            if isinstance(value, Iterator)
            else value
        )
    finally:
        is_abandoned = True


async def _converted(value: object, files: AttachmentMap, services: RunServices) -> Any:
    """A generator inside a result is the tool's code too, and may block."""
    if _is_lazy(value):
        return await _in_thread(lambda: as_json(value, files), services)
    return as_json(value, files)


def _is_lazy(value: object) -> bool:
    if isinstance(value, dict | list | tuple):
        return any(map(_is_lazy, value.values() if isinstance(value, dict) else value))
    return isinstance(value, Iterator)


async def _in_thread(function: Callable[[], Any], services: RunServices) -> Any:
    async with services.threads:
        loop, context = asyncio.get_running_loop(), contextvars.copy_context()
        return await loop.run_in_executor(DAEMON_THREADS, context.run, function)


def _cleaned(data: Any, clean: Callable[[str], str]) -> Any:
    match data:
        case str():
            return clean(data)
        case float() if not math.isfinite(data):
            return str(data)
        case int() | float() if clean(str(data)) == HIDDEN:
            return HIDDEN
        case list():
            return [_cleaned(item, clean) for item in data]
        case dict():
            return {clean(key): _cleaned(item, clean) for key, item in data.items()}
    return data
