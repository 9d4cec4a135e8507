"""The conventions' names for what the log holds."""

import json
import os
from collections.abc import Mapping
from typing import Any

from ampere.bus.events.builtin import Setup
from ampere.bus.events.messages import Message
from ampere.errors import storable

Attributes = dict[str, Any]

_DEEPEST = 20
_CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"

# litellm's prefixes, where the conventions spell them otherwise.
_PROVIDERS = {
    "azure": "azure.ai.openai",
    "azure_ai": "azure.ai.inference",
    "bedrock": "aws.bedrock",
    "cohere_chat": "cohere",
    "gemini": "gcp.gemini",
    "moonshot": "moonshot_ai",
    "ollama_chat": "ollama",
    "vertex_ai": "gcp.vertex_ai",
    "watsonx": "ibm.watsonx.ai",
    "xai": "x_ai",
}
_SETTINGS = {
    "max_tokens": int,
    "seed": int,
    "top_k": int,
    "temperature": float,
    "top_p": float,
    "frequency_penalty": float,
    "presence_penalty": float,
}


def captures_content() -> bool:
    return os.environ.get(_CAPTURE, "").strip().lower() in ("true", "span_only", "span_and_event")


def of_model(name: str) -> Attributes:
    provider, _, model = name.partition("/") if "/" in name else ("unknown", "", name)
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": _PROVIDERS.get(provider, provider),
        "gen_ai.request.model": model,
    }


def of_setup(setup: Mapping[str, Any]) -> Attributes:
    settings = setup.get("settings", {})
    return {"gen_ai.output.type": "json" if "output" in setup else "text"} | {
        f"gen_ai.request.{name}": kind(settings[name])
        for name, kind in _SETTINGS.items()
        if isinstance(settings.get(name), int | float)
    }


def of_usage(usage: Mapping[str, Any]) -> Attributes:
    return {
        "gen_ai.usage.input_tokens": usage.get("input_tokens"),
        "gen_ai.usage.output_tokens": usage.get("output_tokens"),
        "gen_ai.usage.cache_read.input_tokens": usage.get("cached_tokens") or None,
        "gen_ai.usage.reasoning.output_tokens": usage.get("reasoning_tokens") or None,
        "ampere.cost": usage.get("cost"),
    }


def of_prompt(setup: Setup, messages: list[Message]) -> Attributes:
    return {
        "gen_ai.system_instructions": [{"type": "text", "content": setup.instructions}],
        "gen_ai.input.messages": [of_message(message) for message in messages],
        "gen_ai.tool.definitions": [
            {"type": "function", "name": t.name, "description": t.description}
            | {"parameters": t.parameters}
            for t in setup.tools
        ],
    }


def of_message(message: Message) -> Attributes:
    parts: list[Attributes] = []
    if message.role == "tool":
        parts += [{"type": "tool_call_response", "id": message.answers, "response": message.text}]
    elif message.text:
        parts += [{"type": "text", "content": message.text}]
    parts += [
        {"type": "tool_call", "id": call.id, "name": call.name, "arguments": parsed(call.arguments)}
        for call in message.calls
    ]
    parts += [  # not a `blob`, which must have its content
        {"type": "ampere.attachment", "mime_type": file.media_type}
        | {"modality": "image" if file.media_type.startswith("image/") else "document"}
        for file in message.attachments
    ]
    return {"role": message.role, "parts": parts}


def parsed(arguments: str) -> Any:
    """A model's arguments need not be JSON."""
    try:
        return json.loads(arguments)
    except (ValueError, RecursionError):
        return arguments


def sendable(value: Any, depth: int = 0) -> Any:
    """Within what OTLP can hold: UTF-8, integers of 64 bits, and protobuf's nesting."""
    match value:
        case str():
            return storable(value)
        case int() if abs(value) >= 2**63:
            return str(value)
        case dict() | list() if depth >= _DEEPEST:
            return json.dumps(value)
        case dict():
            return {storable(key): sendable(item, depth + 1) for key, item in value.items()}
        case list():
            return [sendable(item, depth + 1) for item in value]
    return value
