"""Whose a new run is: its key and its tenant."""

from typing import Any

from ampere.bus.encoding.record import Record
from ampere.bus.events.user_message import UserMessage
from ampere.errors import UsageError
from ampere.propel.spec import AgentSpec

_LONGEST = 500


def owner_of(spec: AgentSpec, trigger: Record) -> dict[str, Any]:
    """A run inherits its trigger's, so a customer's data stays theirs across agents."""
    owner: dict[str, Any] = {"key": trigger.key, "tenant": trigger.tenant}
    if trigger.to and trigger.isolated:
        return owner | {"isolated": True}
    if "key" not in spec.overridden and trigger.is_a(UserMessage):
        owner["key"] = _checked("a thread must be", trigger.expect(UserMessage).thread)
    for name in spec.overridden & owner.keys():
        given = getattr(spec.agent, name)(trigger.event)
        owner[name] = _checked(f"{name}() must return None or", given)
    return owner


def _checked(rule: str, value: object) -> str | None:
    if value is None or (isinstance(value, str) and 0 < len(value) <= _LONGEST):
        return value
    raise UsageError(f"{rule} 1 to {_LONGEST} characters of text")
