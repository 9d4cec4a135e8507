"""Asks for a prompt to be cached, where the provider does so only when it is asked.

Writing to the cache costs a quarter more than input, so messages are marked only if a later
request is likely to begin with them.
"""

from ampere.relay.model import ModelRequest
from ampere.relay.providers.formats.wire import Json
from ampere.relay.providers.request_adapter import Target

_MARK = {"cache_control": {"type": "ephemeral"}}
_USERS_OWN = {"cache_control", "cache_control_injection_points"}


def mark(body: Json, request: ModelRequest, target: Target) -> None:
    if _USERS_OWN & request.settings.keys() or not _must_ask(target):
        return
    messages = body["messages"]
    system = body.get("system") or [m for m in messages[:1] if m["role"] == "system"]
    marked = system[-1:] if request.instructions.strip() else []
    if request.continues and target.provider == "anthropic":
        body |= _MARK  # it then marks the last block itself
    elif request.continues and messages[-1]["role"] != "assistant":
        parts = messages[-1]["content"]
        marked.append(parts[-1] if isinstance(parts, list) else messages[-1])
    for part in marked:
        part.update(_MARK)


def _must_ask(target: Target) -> bool:
    if target.provider in ("anthropic", "openrouter"):  # every Claude that they serve has a cache
        return target.is_claude
    is_served = target.is_claude and target.provider in ("azure_ai", "bedrock", "vertex_ai")
    return is_served and bool(target.listing.supports("prompt_caching"))
