"""Tool calls for a model whose chat template has none: its reply is held to a JSON schema.

A reply is {"tool": NAME, "arguments": {...}}, and the final answer is one more tool.
"""

import json
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from ampere.bus.events.messages import Message, ToolRequest, ToolSchema
from ampere.relay.model import FINAL_ANSWER, ModelRequest
from ampere.relay.providers.formats.wire import tool_choice

_TEXT = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
# Fixed spacing, or a small model may fill its whole reply with blanks.
_GUIDANCE = {
    "whitespace_flexible": False,
    "item_separator": ", ",
    "key_separator": ": ",
    "lenient": True,
}


def _all_tools(request: ModelRequest) -> list[ToolSchema]:
    final = ToolSchema(FINAL_ANSWER, "Give your answer.", request.output.schema or _TEXT)
    return [*request.tools, final]


def reply_schema(request: ModelRequest) -> dict[str, Any] | None:
    schema = request.output.schema
    if request.tools:
        tools = _all_tools(request)
        allowed = {"required": tools[:-1], "none": tools[-1:]}.get(str(tool_choice(request)), tools)
        schema = {"anyOf": [_call_schema(tool, index) for index, tool in enumerate(allowed)]}
    return schema and {**schema, "x-guidance": _GUIDANCE}


def _call_schema(tool: ToolSchema, index: int) -> dict[str, Any]:
    # References point from the root, and each tool's definitions are now further down.
    moved = f'"$ref": "#/anyOf/{index}/properties/arguments/$defs/'
    arguments = json.loads(json.dumps(tool.parameters).replace('"$ref": "#/$defs/', moved))
    return {
        "type": "object",
        "properties": {
            "tool": {"const": tool.name},
            "arguments": {"additionalProperties": False, **arguments},
        },
        "required": ["tool", "arguments"],
        "additionalProperties": False,
    }


def plain_messages(request: ModelRequest) -> list[dict[str, str]]:
    """The conversation in the three roles that every chat template has."""
    system = [request.instructions]
    if request.tools:
        lines = [f"- {_signature(tool)}: {tool.description}" for tool in _all_tools(request)]
        system.append("\n".join(["Reply with JSON that calls one of these tools:", *lines]))
    elif request.output.schema:
        system.append(f"Reply with JSON that fits this schema: {json.dumps(request.output.schema)}")
    turns = [("system", "\n\n".join(filter(None, system)))]
    for message in request.messages:
        role, text = _plain(message, request)
        if role == turns[-1][0]:  # many templates insist that roles alternate
            text = f"{turns.pop()[1]}\n{text}"
        turns.append((role, text))
    return [{"role": role, "content": text} for role, text in turns if text]


def _signature(tool: ToolSchema) -> str:
    return f"{tool.name}({', '.join(tool.parameters.get('properties', ()))})"


def _plain(message: Message, request: ModelRequest) -> tuple[str, str]:
    if message.role == "tool":
        return "user", f"Tool result: {message.text}"
    if message.calls:
        return "assistant", "\n".join(f"{_opening(c.name)}{c.arguments}}}" for c in message.calls)
    if message.role == "assistant" and request.tools:
        answer = message.text if request.output.schema else json.dumps({"text": message.text})
        return "assistant", f"{_opening(FINAL_ANSWER)}{answer}}}"
    return message.role, message.text


def _opening(tool: str) -> str:
    return f'{{"tool": "{tool}", "arguments": '


class ReplyReader:
    """Tells the answer, which readers see as it comes, from a tool call."""

    def __init__(self, request: ModelRequest) -> None:
        self._request = request
        self._raw = ""
        self._shown = ""

    def feed(self, piece: str) -> str:
        """Returns what this piece adds to the answer."""
        self._raw += piece
        answer = self._answer()
        new = answer[len(self._shown) :]
        self._shown += new
        return new

    def message(self) -> Message:
        for tool in self._request.tools:
            if self._raw.startswith(_opening(tool.name)):
                call = ToolRequest(f"call_{self._request.step}", tool.name, self._after(tool.name))
                return Message("assistant", calls=(call,))
        return Message("assistant", self._answer())

    def _answer(self) -> str:
        if not self._request.tools:
            return self._raw
        if not self._raw.startswith(_opening(FINAL_ANSWER)):
            return ""
        if self._request.output.schema:
            return self._after(FINAL_ANSWER)
        with suppress(ValueError):
            so_far = from_json(self._after(FINAL_ANSWER), allow_partial="trailing-strings")
            return str(so_far.get("text", ""))
        return self._shown

    def _after(self, tool: str) -> str:
        """The arguments so far. Cut off, they stay as they are, and fail validation."""
        arguments = self._raw.removeprefix(_opening(tool))
        with suppress(ValueError):
            from_json(self._raw)
            return arguments.rstrip().removesuffix("}")
        return arguments
