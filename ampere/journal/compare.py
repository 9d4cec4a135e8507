"""Readable accounts of how today's code differs from a record."""

import difflib
import json

from ampere.bus.events import builtin
from ampere.bus.events.base import Event

_NOUNS: dict[type[Event], str] = {
    builtin.ModelCalled: "a model call",
    builtin.ToolCalled: "a tool call",
    builtin.QuestionAsked: "a question",
    builtin.AgentAsked: "a request to an agent",
    builtin.HookCalled: "a call of a hook",
    builtin.Branched: "parallel calls",
    builtin.ValueRead: "a read",
}
_LONGEST_DIFF = 80


def noun(event: Event | type[Event]) -> str:
    if isinstance(event, builtin.ToolCalled):
        return f"a call of {event.name}"
    kind = event if isinstance(event, type) else type(event)
    return _NOUNS.get(kind, f"the event {kind.__wire_name__}")


def diff(recorded: object, today: object) -> str:
    """A unified diff of two texts or JSON values."""
    before, after = (
        (side if isinstance(side, str) else json.dumps(side, indent=2, ensure_ascii=False))
        for side in (recorded, today)
    )
    lines = list(
        difflib.unified_diff(
            before.split("\n"), after.split("\n"), "recorded", "today", n=2, lineterm=""
        )
    )
    if len(lines) > _LONGEST_DIFF:
        lines[_LONGEST_DIFF:] = [f"… and {len(lines) - _LONGEST_DIFF} more lines"]
    return "\n".join(lines)
