"""Runs a tool's own code, and turns whatever happens into an event."""

import asyncio
import inspect
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import anyio.to_thread
from pydantic_core import to_jsonable_python

from ampere.bus.attachment import Mentioned
from ampere.bus.builtin import ToolFinished, ToolStatus
from ampere.bus.secrets import HIDDEN
from ampere.errors import ToolError, describe, storable
from ampere.journal.journal import Journal
from ampere.journal.pen import secrets_in_use
from ampere.plugins.gate import Denied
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
    try:
        with journal.inside(call):
            async with asyncio.timeout(seconds) as deadline:
                bound = partial(tool.function, **arguments)
                value = await (bound() if tool.is_async else _in_thread(bound, world))
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        if being_cancelled():
            raise
        why = describe(error, clean)
        if deadline.expired():
            why = f"{tool.name} timed out after {seconds:g} s"
            why += "" if tool.policy.read_only else ", and may still have taken effect"
        return ToolFinished(status=_STATUSES.get(type(error), "error"), result=why)
    finally:
        current_tool.reset(token)
        secrets_in_use.reset(secrets_token)
    if isinstance(value, str):
        return ToolFinished(status="ok", result=clean(value))
    files = Mentioned()
    try:
        tool.check_result(value)
        result = _cleaned(to_jsonable_python(value, context=files, bytes_mode="base64"), clean)
    except (ValueError, RecursionError) as error:
        why = f"{tool.name} ran, but its result cannot be kept: {describe(error, clean)}"
        return ToolFinished(status="error", result=why)
    return ToolFinished(status="ok", result=result, attachments=tuple(files.values()))


def being_cancelled() -> bool:
    """Tells our own cancellation from a `CancelledError` that a tool or hook let out."""
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0


async def _in_thread(function: Callable[[], Any], world: World) -> Any:
    value = await anyio.to_thread.run_sync(function, abandon_on_cancel=True, limiter=world.threads)
    return await value if inspect.isawaitable(value) else value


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
