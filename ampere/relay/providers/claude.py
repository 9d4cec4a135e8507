"""What Claude asks of a request, whichever provider serves it."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import replace

from pydantic import TypeAdapter
from pydantic_core import to_json

from ampere.bus.events.attachment import AttachmentMap
from ampere.bus.events.messages import Message, ToolRequest
from ampere.relay.model import reply_limit
from ampere.relay.providers.formats.wire import Json, WireRequest
from ampere.relay.providers.listings import Listing
from ampere.relay.providers.settings import effort_of, is_thinking

STALE_THINKING = re.compile(r"Invalid `?signature`? in `?thinking`? block")

_UNBOUND = re.compile(r"claude-(?:3|[a-z]+-4)")  # these take their thinking back after any change
_NOT_IN_AN_ID = re.compile(r"[^A-Za-z0-9_-]")
_THINKING = ("thinking", "redacted_thinking")
_SIGNED = ("thinking_blocks", "reasoning_details")  # as litellm and OpenRouter keep them
_BUDGETS = {"minimal": 1024, "low": 1024, "medium": 2048, "high": 4096, "xhigh": 8192, "max": 16384}
_UNLISTED_REPLY_TOKENS = 8192
_dump = TypeAdapter(Message).serializer.to_json


def can_be_forced(settings: Json, listing: Listing) -> bool:
    """Whether it accepts a demand for a tool."""
    return listing.supports("forced_tool_use") is not False and not is_thinking(settings)


def with_thinking(settings: Json, listing: Listing) -> Json:
    """`reasoning_effort` and `thinking` in the form that this model takes, and a `max_tokens`."""
    effort, thinking = effort_of(settings), dict(settings.get("thinking") or {})
    most = reply_limit(settings) or listing.info.output_tokens or _UNLISTED_REPLY_TOKENS
    renamed = ("reasoning_effort", "thinking", "max_completion_tokens")
    settings = {k: v for k, v in settings.items() if k not in renamed} | {"max_tokens": most}
    is_adaptive = listing.supports("adaptive_thinking") or not listing.entry
    if effort and not thinking:
        thinking = {"type": "disabled" if effort == "none" else "adaptive"}
        thinking |= {"display": "summarized"} if is_adaptive and effort != "none" else {}
    if is_adaptive and effort not in (None, "none"):
        level = {"effort": "low" if effort == "minimal" else effort}
        settings["output_config"] = level | settings.get("output_config", {})
    match thinking.get("type"):
        case "disabled" if listing.entry.get("thinking_always_on"):
            least = listing.supports("between_tools_thinking")
            thinking = {"type": "between_tools"} if least else {}
        case "enabled" if listing.supports("adaptive_thinking") and not listing.supports(
            "legacy_thinking"
        ):
            thinking = {"type": "adaptive", "display": thinking.get("display", "summarized")}
        case "adaptive" if not is_adaptive:
            thinking = {"type": "enabled", "budget_tokens": _BUDGETS.get(effort or "", 2048)}
    if "budget_tokens" in thinking:
        thinking["budget_tokens"] = budget = min(thinking["budget_tokens"], most - 1)
        thinking = thinking if budget >= _BUDGETS["minimal"] else {}
    return settings | {"thinking": thinking} if thinking else settings


def with_valid_ids(messages: Sequence[Message]) -> list[Message]:
    """Other providers' call ids may repeat, and hold characters that Claude refuses."""
    latest: dict[str | None, str] = {}
    used: set[str] = set()

    def valid(call: ToolRequest) -> ToolRequest:
        sent = _NOT_IN_AN_ID.sub("_", call.id)
        latest[call.id] = sent = f"{sent}_{len(used)}" if not sent or sent in used else sent
        used.add(sent)
        return call if sent == call.id else replace(call, id=sent)

    def mended(message: Message) -> Message:
        calls, answers = (
            tuple(map(valid, message.calls)),
            latest.get(message.answers, message.answers),
        )
        is_same = (calls, answers) == (message.calls, message.answers)
        return message if is_same else replace(message, calls=calls, answers=answers)

    return [mended(message) for message in messages]


def drop_stale_thinking(request: WireRequest) -> str | None:
    """Claude signs its thinking over all that came before, and refuses it once that has changed.

    So each reply keeps a digest of the request that it answered, which this returns, and its
    thinking is sent back only after the very same.
    """
    if _UNBOUND.search(request.model):
        return None
    head = request.model, request.instructions, request.tools, request.provider_tools
    prefix, messages = hashlib.blake2b(to_json([*head, request.schema]), digest_size=8), []
    for message in request.messages:
        if message.opaque and message.opaque.get("prefix") != prefix.hexdigest():
            (message,) = without_thinking([message])
        messages.append(message)
        prefix.update(_dump(message, context=AttachmentMap()))
    request.messages = messages
    return prefix.hexdigest()


def without_thinking(messages: Sequence[Message]) -> list[Message]:
    bare = []
    for message in messages:
        opaque = {k: v for k, v in (message.opaque or {}).items() if k not in _SIGNED}
        if "blocks" in opaque:
            opaque["blocks"] = [b for b in opaque["blocks"] if b.get("type") not in _THINKING]
        bare.append(replace(message, opaque=opaque or None))
    return bare
