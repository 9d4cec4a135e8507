"""Fits a request to one hosted model: its settings, its tools, and how it is asked for a type."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ampere.bus.events.messages import Message, ToolSchema
from ampere.relay.model import FINAL_ANSWER, ModelRequest
from ampere.relay.providers import claude
from ampere.relay.providers.formats.wire import Json, WireRequest, tool_choice
from ampere.relay.providers.listings import Listing
from ampere.relay.providers.schemas import Dialect, respelt

_NOT_SENT = ("max_retries", "num_retries", "tool_choice", "tools", "use_litellm")
_ANSWER_HINT = "Give your final answer. Always end with this."


@dataclass(frozen=True)
class Target:
    """A hosted model. `model` is its provider's own name for it."""

    provider: str
    model: str
    listing: Listing

    @property
    def is_claude(self) -> bool:
        return self.provider == "anthropic" or "claude" in self.model

    @property
    def is_openai(self) -> bool:
        return self.provider in ("openai", "azure")

    @property
    def is_gemini(self) -> bool:
        return self.provider in ("gemini", "vertex_ai") and "gemini" in self.model

    @property
    def is_ollama(self) -> bool:
        return self.provider.startswith("ollama")


def adapt(request: ModelRequest, settings: Json, target: Target) -> WireRequest:
    wire = WireRequest(
        target.model,
        request.instructions,
        _own_fields_only(request.messages, target.provider),
        {name: value for name, value in settings.items() if name not in _NOT_SENT},
        list(request.tools),
        list(settings.get("tools") or ()),
        tool_choice(request),
    )
    if schema := request.output.schema:
        if target.is_claude:
            _ask_claude_for(schema, wire, request.enforce_output, target.listing)
        else:
            _ask_for(schema, wire, request.enforce_output, target)
    if target.is_claude and not (wire.tools or wire.provider_tools):
        # It refuses a history with tool calls unless there are tools, as after a hand-off.
        named = dict.fromkeys(call.name for message in wire.messages for call in message.calls)
        wire.tools = [ToolSchema(name, "", {"type": "object"}) for name in named]
        wire.tool_choice = "none" if named else wire.tool_choice
    is_free = wire.tool_choice in (None, "auto", "none")
    if target.is_claude and not (is_free or claude.can_be_forced(settings, target.listing)):
        wire.tool_choice = "auto"
    dialect: Dialect = "gemini" if target.is_gemini else "ollama" if target.is_ollama else "tool"
    wire.tools = [
        ToolSchema(tool.name, tool.description, respelt(tool.parameters, dialect))
        for tool in wire.tools
    ]
    if not (wire.tools or wire.provider_tools):
        wire.settings.pop("parallel_tool_calls", None)
    return wire


def _ask_for(schema: Json, wire: WireRequest, enforce: bool, target: Target) -> None:
    if enforce:
        wire.tools, wire.provider_tools = [], []
    if wire.tools:
        wire.tools.append(ToolSchema(FINAL_ANSWER, _ANSWER_HINT, schema))
        return
    # Strictness makes every field required, so it is kept for when an answer has gone wrong.
    if enforce and not (target.is_gemini or target.is_ollama):
        wire.schema = respelt(schema, "openai_strict")
    wire.strict = wire.schema is not None
    wire.schema = wire.schema or respelt(schema, "gemini" if target.is_gemini else "output")


def _ask_claude_for(schema: Json, wire: WireRequest, enforce: bool, listing: Listing) -> None:
    """Its response format has no maps, tuples or recursion, and cannot go with citations."""
    has_format = listing.supports("native_structured_output") or not listing.entry
    strict = respelt(schema, "claude_strict") if has_format else None
    has_tools = bool(wire.tools or wire.provider_tools)
    if has_tools or not strict:
        wire.tools.append(ToolSchema(FINAL_ANSWER, _ANSWER_HINT, schema))
    if strict and (enforce or not has_tools):
        # The tools stay, since it refuses a history that calls tools that it does not have.
        wire.schema, wire.tool_choice = strict, "none"
    elif enforce or not has_tools:
        wire.tool_choice = {"type": "function", "function": {"name": FINAL_ANSWER}}


def _own_fields_only(messages: Sequence[Message], provider: str) -> list[Message]:
    """One provider's signatures and reasoning mean nothing to another, which may refuse them."""
    return [
        message
        if (message.opaque or {}).get("provider", provider) == provider
        else replace(
            message, opaque=None, calls=tuple(replace(call, opaque=None) for call in message.calls)
        )
        for message in messages
    ]
