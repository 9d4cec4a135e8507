"""Requests and replies in the OpenAI chat format, which litellm translates for each provider."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any

from pydantic_core import from_json

from ampere.bus.attachment import Attachment
from ampere.bus.messages import Message, ToolRequest, ToolSchema
from ampere.errors import storable
from ampere.relay.model import ModelRequest

# Several providers cannot take tools and a response format together, but all take one more tool.
FINAL_ANSWER = "final_answer"

_OPAQUE = ("thinking_blocks", "reasoning_content", "reasoning_items", "provider_specific_fields")


def arguments(request: ModelRequest, *, answer_by_tool: bool) -> dict[str, Any]:
    system = [Message("system", request.instructions)] if request.instructions else []
    built = {**request.settings, "messages": write_messages([*system, *request.messages])}
    tools, schema = list(request.tools), request.output.schema
    if schema and (tools or answer_by_tool):
        tools.append(
            ToolSchema(FINAL_ANSWER, "Give your final answer. Always end with this.", schema)
        )
    elif schema:
        described = {"name": "answer", "schema": schema}
        built["response_format"] = {"type": "json_schema", "json_schema": described}
    built.pop("tool_choice", None)
    if tools:
        built["tools"] = [{"type": "function", "function": asdict(tool)} for tool in tools]
        if choice := tool_choice(request):
            built["tool_choice"] = choice
    return built


def has_free_keys(schema: object) -> bool:
    """Whether a `dict` is in it anywhere."""
    if isinstance(schema, dict):
        is_free = schema.get("additionalProperties", False) is not False
        return is_free or any(map(has_free_keys, schema.values()))
    return isinstance(schema, list) and any(map(has_free_keys, schema))


def tool_choice(request: ModelRequest) -> Any:
    """A demand for a tool lapses once one has answered, or the run could never end."""
    choice = request.settings.get("tool_choice")
    return (
        "auto" if choice not in (None, "none") and request.messages[-1].role == "tool" else choice
    )


def write_messages(messages: Sequence[Message]) -> list[dict[str, Any]]:
    written: list[dict[str, Any]] = []
    returned: list[Attachment] = []
    for message, following in zip(messages, [*messages[1:], None], strict=False):
        written.append(_write(message))
        if message.role == "tool":
            # A tool message takes only text, so its files follow the last of the results.
            returned += message.attachments
            if returned and not (following and following.role == "tool"):
                written.append({"role": "user", "content": _parts("The tools returned:", returned)})
                returned = []
    return written


def _write(message: Message) -> dict[str, Any]:
    written = {**(message.opaque or {}), "role": message.role, "content": message.text}
    if message.role == "tool":
        written["tool_call_id"] = message.answers
    elif message.attachments:
        written["content"] = _parts(message.text, message.attachments)
    if message.calls:
        written["content"] = message.text or None
        written["tool_calls"] = [
            {
                **(call.opaque or {}),
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": _valid_object(call.arguments)},
            }
            for call in message.calls
        ]
    return written


def _valid_object(text: str) -> str:
    """Strict providers refuse a history with broken arguments. The log keeps the raw text."""
    try:
        return text if isinstance(from_json(text, allow_inf_nan=False), dict) else "{}"
    except ValueError:
        return "{}"


def _parts(text: str, attachments: Iterable[Attachment]) -> list[dict[str, Any]]:
    parts: list[dict[str, Any]] = [{"type": "text", "text": text}] if text else []
    for attachment in attachments:
        url = f"data:{attachment.media_type};base64,{attachment.base64}"
        if attachment.media_type == "application/pdf":
            file = {"filename": attachment.name or "document.pdf", "file_data": url}
            parts.append({"type": "file", "file": file})
        else:
            parts.append({"type": "image_url", "image_url": {"url": url}})
    return parts


def read_reply(data: dict[str, Any], request: ModelRequest) -> Message:
    text, calls = storable(data.get("content") or ""), read_calls(data)
    if request.output.schema:
        answers = [call for call in calls if call.name == FINAL_ANSWER]
        calls = tuple(call for call in calls if call.name != FINAL_ANSWER)
        # An answer given beside other calls was given before their results, and does not count.
        if answers and not calls:
            text = answers[0].arguments
    return Message("assistant", text, calls=calls, opaque=_opaque(data))


def read_calls(data: dict[str, Any]) -> tuple[ToolRequest, ...]:
    return tuple(
        ToolRequest(
            call["id"],
            storable(call["function"]["name"] or ""),
            storable(call["function"].get("arguments") or ""),
            _opaque(call),
        )
        for call in data.get("tool_calls") or ()
    )


def _opaque(data: dict[str, Any]) -> dict[str, Any] | None:
    kept = {name: data[name] for name in _OPAQUE if data.get(name)}
    if not any(kept.get("provider_specific_fields", {}).values()):
        kept.pop("provider_specific_fields", None)
    return kept or None
