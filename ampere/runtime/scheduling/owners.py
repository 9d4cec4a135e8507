"""Whose a new run is: its key and its tenant."""

from ampere.bus.encoding.record import Record
from ampere.bus.events.user_message import UserMessage
from ampere.errors import UsageError
from ampere.propel.spec import AgentSpec

_LONGEST = 500


def tenant_of(spec: AgentSpec, trigger: Record) -> str | None:
    """A run inherits its trigger's tenant and key, so a customer's data stays theirs."""
    is_from_token = trigger.tenant and not trigger.cause  # and so not for the event to choose
    if "tenant" not in spec.overridden or is_isolated(trigger) or is_from_token:
        return trigger.tenant
    return _checked("tenant() must return None or", spec.agent.tenant(trigger.event))


def key_of(spec: AgentSpec, trigger: Record) -> str | None:
    if is_isolated(trigger) or trigger.is_chat:
        return trigger.key
    if "key" in spec.overridden:
        return _checked("key() must return None or", spec.agent.key(trigger.event))
    if trigger.is_a(UserMessage):
        return _checked("a thread must be", trigger.expect(UserMessage).thread)
    return trigger.key


def is_isolated(trigger: Record) -> bool:
    return bool(trigger.to and trigger.isolated)


def _checked(rule: str, value: object) -> str | None:
    if value is None or (isinstance(value, str) and 0 < len(value) <= _LONGEST):
        return value
    raise UsageError(f"{rule} 1 to {_LONGEST} characters of text")
