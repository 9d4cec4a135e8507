"""Tells which hooks an agent's class really defines."""

import inspect
import logging
from functools import partialmethod
from typing import Any

from ampere.bus.events.base import Event
from ampere.journal.call_ids import PHASES
from ampere.plugins.tools.tool import policy_of
from ampere.propel.agent import Agent
from ampere.propel.context import Context

logger = logging.getLogger("ampere")

HOOKS = (*PHASES, "instructions", "accepts", "key", "confidence")
# A released subclass may use one of these names for a tool, a helper or an attribute of its own.
LATER_HOOKS = {
    "around_model": ("ctx", "request", "call"),
    "around_tool": ("ctx", "request", "call"),
    "check_input": ("ctx",),
    "check_output": ("ctx", "output"),
    "model_settings": ("ctx",),
    "tenant": ("trigger",),
}
_LATER_SETTINGS = ("compaction", "conversation", "memory_mode", "outage_seconds", "sparse_log")
LATER_NAMES = (*LATER_HOOKS, *_LATER_SETTINGS)

_FIRST = {
    "ctx": (Context, ("c", "context", "ctx", "")),
    "trigger": (Event, ("e", "event", "message", "t", "trigger", "")),
}


def overridden_in(agent: Agent[Any, Any]) -> set[str]:
    def is_own(name: str) -> bool:
        return getattr(getattr(agent, name), "__func__", None) is not getattr(Agent, name)

    later = (name for name in LATER_HOOKS if _is_method(agent, name) and is_own(name))
    return {*filter(is_own, HOOKS), *(name for name in later if _is_hook(agent, name))}


def _is_method(agent: Agent[Any, Any], name: str) -> bool:
    found = inspect.getattr_static(agent, name)
    is_bound_later = isinstance(found, classmethod | partialmethod)
    return (callable(found) or is_bound_later) and not (isinstance(found, type) or policy_of(found))


def _is_hook(agent: Agent[Any, Any], name: str) -> bool:
    method, wanted = getattr(agent, name), LATER_HOOKS[name]
    if method in agent.tools:
        return False
    kind, names = _FIRST[wanted[0]]
    try:
        signature = inspect.signature(method)
        first = signature.parameters[next(iter(signature.bind(*wanted).arguments))]
    except (TypeError, ValueError):
        first = None
    hint = first and getattr(first.annotation, "__origin__", first.annotation)
    is_typed = isinstance(hint, type) and issubclass(hint, kind)
    if first and (is_typed or first.name.strip("_") in names or first.kind is first.VAR_POSITIONAL):
        return True
    logger.warning(
        "%s.%s is not called as a hook, which would take (%s)", agent.name, name, ", ".join(wanted)
    )
    return False
