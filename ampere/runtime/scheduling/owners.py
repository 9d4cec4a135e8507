"""Whose a new run is: its key and its tenant."""

from ampere.bus.encoding.record import Record, is_chat
from ampere.bus.events.user_message import UserMessage
from ampere.errors import UsageError
from ampere.propel.spec import AgentSpec

_LONGEST = 500


def tenant_of(spec: AgentSpec, trigger: Record) -> str | None:
    """A run inherits its trigger's tenant and key, so a customer's data stays theirs."""
    # A caller's tenant is not for their event to choose.
    is_callers = trigger.tenant and (trigger.served or not trigger.cause)
    if "tenant" not in spec.overridden or is_isolated(trigger) or is_callers:
        return trigger.tenant
    return _checked("tenant() must return None or", spec.agent.tenant(trigger.event))


def key_of(spec: AgentSpec, trigger: Record) -> str | None:
    if is_isolated(trigger) or is_chat(trigger) or (trigger.served and spec.conversation):
        return trigger.key
    if "key" in spec.overridden:
        own = _checked("key() must return None or", spec.agent.key(trigger.event))
        return trigger.key if own is None and trigger.served else own
    if trigger.is_a(UserMessage):
        return _checked("a thread must be", trigger.expect(UserMessage).thread)
    return trigger.key


def is_isolated(trigger: Record) -> bool:
    return bool(trigger.to and trigger.isolated)


def _checked(rule: str, value: object) -> str | None:
    if value is None or (isinstance(value, str) and 0 < len(value) <= _LONGEST):
        return value
    raise UsageError(f"{rule} 1 to {_LONGEST} characters of text")
