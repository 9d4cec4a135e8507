"""Runs a tool's own code, and turns whatever happens into an event."""

import asyncio
import inspect
import math
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, ExitStack
from functools import partial
from itertools import takewhile
from typing import Any

import anyio.to_thread

from ampere.bus.attachment import Mentioned
from ampere.bus.builtin import ToolFinished, ToolStatus
from ampere.bus.secrets import HIDDEN
from ampere.errors import ToolError, describe, storable
from ampere.journal.journal import Journal
from ampere.journal.pen import secrets_in_use
from ampere.plugins.gate import Denied
from ampere.plugins.results import Collector, as_json
from ampere.plugins.tools import Tool
from ampere.propel.people import current_tool
from ampere.propel.world import World


class OutcomeUnknown(ToolError):
    """A person chose to fail the run. An enclosing tool must not pass it off as its own error."""


_STATUSES: dict[type, ToolStatus] = {Denied: "denied", OutcomeUnknown: "unknown"}


async def invoke(
    tool: Tool, arguments: dict[str, Any], call: str, journal: Journal, world: World
) -> ToolFinished:
    seconds = tool.policy.timeout or world.limits.tool_seconds
    run = journal.recording.id

    def clean(text: str) -> str:
        return storable(world.vault.hide(run, text))

    token = current_tool.set((call, tool))
    secrets_token = secrets_in_use.set(world.vault.as_stored(run))
    files, has_run = Mentioned(), False
    try:
        with journal.inside(call):
            async with asyncio.timeout(seconds) as deadline:
                bound = partial(tool.function, **arguments)
                value = await _value_of(bound, tool.is_async, files, world)
                has_run = True
                tool.check_result(value)
                if not isinstance(value, str):
                    value = await _converted(value, files, world)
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
    finally:
        current_tool.reset(token)
        secrets_in_use.reset(secrets_token)
    return ToolFinished(status="ok", result=result, attachments=tuple(files.values()))


def being_cancelled() -> bool:
    """Tells our own cancellation from a `CancelledError` that a tool or hook let out."""
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0


async def _value_of(
    function: Callable[[], Any], is_async: bool, files: Mentioned, world: World
) -> Any:
    """A generator is run to its end, in the thread that made it, which its cursors may need."""
    collected, is_abandoned = Collector(files, world.limits.event_bytes), False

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
        value = function() if is_async else await _in_thread(lambda: drained(function()), world)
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
            await _in_thread(lambda: drained(value), world)
            if isinstance(value, Iterator)
            else value
        )
    finally:
        is_abandoned = True


async def _converted(value: object, files: Mentioned, world: World) -> Any:
    """A generator inside a result is the tool's code too, and may block."""
    if _is_lazy(value):
        return await _in_thread(lambda: as_json(value, files), world)
    return as_json(value, files)


def _is_lazy(value: object) -> bool:
    if isinstance(value, dict | list | tuple):
        return any(map(_is_lazy, value.values() if isinstance(value, dict) else value))
    return isinstance(value, Iterator)


async def _in_thread(function: Callable[[], Any], world: World) -> Any:
    return await anyio.to_thread.run_sync(function, abandon_on_cancel=True, limiter=world.threads)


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
