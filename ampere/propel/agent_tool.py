"""Offers another agent to a model, as a tool."""

import inspect
import re
from collections.abc import Callable
from typing import Any, Unpack

from pydantic_core import to_json

from ampere.bus.events.base import Event
from ampere.errors import UsageError
from ampere.plugins.tools.decorator import ToolOptions, tool
from ampere.plugins.tools.tool import Tool, UntitledSchema
from ampere.propel.context import Context

_MARK = "__ampere_agent_tool__"


def agent_tool(
    request: type[Event],
    output: Any = None,
    *,
    agent: str | None = None,
    name: str | None = None,
    description: str | None = None,
    **options: Unpack[ToolOptions],
) -> Callable[..., Any]:
    """A tool for `Agent.tools`, which asks the agent that takes `request`, in an isolated run.

    Its arguments are the event's fields. It is named and described after the event's class, and
    takes the options of `@tool`.
    """
    if not (isinstance(request, type) and issubclass(request, Event)):
        raise UsageError(f"agent_tool takes the event that wakes the agent, not {request!r}")

    async def ask(_context: Context, **fields: Any) -> Any:
        event = request.model_validate_json(to_json(fields))
        return await _context.ask_agent(event, output, agent=agent, isolated=True)

    schema = request.model_json_schema(schema_generator=UntitledSchema)
    schema.pop("description", None)
    options["idempotent"] = True  # the request is journalled, and so is made only once
    made = tool.from_schema(
        name or re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", request.__name__).lower(),
        description or inspect.cleandoc(vars(request).get("__doc__") or ""),
        schema,
        ask,
        **options,
    )
    vars(made)[_MARK] = True
    return made


def asks_an_agent(candidate: Tool) -> bool:
    return hasattr(candidate.function, _MARK)
