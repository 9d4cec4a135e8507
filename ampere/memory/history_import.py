"""Reads a conversation kept as OpenAI-style messages."""

import base64
import re
from collections.abc import Mapping, Sequence
from typing import Any

from ampere.bus.events.attachment import Attachment
from ampere.bus.events.messages import Message
from ampere.errors import UsageError
from ampere.relay.providers.formats.chat import read_calls

_ROLES = {"developer": "system"} | {r: r for r in ("system", "user", "assistant", "tool")}
_DATA_URL = re.compile(r"data:([^;,]+)(?:;[^;,]+=[^;,]*)*;base64,(.*)", re.DOTALL)


def from_openai(items: Sequence[Mapping[str, Any]]) -> tuple[Message, ...]:
    if not isinstance(items, list | tuple):
        raise UsageError("a history is a list of messages")
    messages: list[Message] = []
    unanswered: list[str] = []
    for number, item in enumerate(items, 1):
        try:
            message = _read(item)
            if message.role == "tool":
                if message.answers not in unanswered:
                    raise ValueError(f"it answers {message.answers!r}, which is no open tool call")
                unanswered.remove(message.answers)
            elif unanswered:
                raise ValueError(f"it comes before the result of the tool call {unanswered[0]!r}")
        except KeyError as error:
            raise UsageError(f"message {number} has no {error}") from None
        except (ValueError, TypeError, AttributeError, UsageError) as error:
            raise UsageError(f"message {number} cannot be imported: {error}") from None
        unanswered += [call.id for call in message.calls]
        messages.append(message)
    if unanswered:
        raise UsageError(f"the tool call {unanswered[0]!r} has no result")
    return tuple(messages)


def _read(item: Mapping[str, Any]) -> Message:
    if not isinstance(item, Mapping):
        raise ValueError("it is not an object")
    role: Any = _ROLES.get(item["role"])
    if role is None:
        raise ValueError(f"the role {item['role']!r} is not one of {', '.join(_ROLES)}")
    content = item.get("content") or ""
    if not isinstance(content, str | list):
        raise ValueError("its content is neither text nor a list of parts")
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
    text = "\n".join(part["text"] for part in parts if part["type"] == "text")
    files = tuple(_attachment(part) for part in parts if part["type"] != "text")
    return Message(role, text, files, read_calls(dict(item)), item.get("tool_call_id"))


def _attachment(part: Mapping[str, Any]) -> Attachment:
    described = part.get(part["type"], {})
    url = described.get("url") or described.get("file_data") or ""
    return from_data_url(url, described.get("filename", ""), f"its {part['type']} part")


def from_data_url(url: str, name: str, what: str = "a file") -> Attachment:
    if (inline := _DATA_URL.fullmatch(url)) is None:
        raise UsageError(f"{what} is not a base64 data: URL")
    return from_base64(inline[2], inline[1], name)


def from_base64(text: str, media_type: str, name: str = "") -> Attachment:
    try:
        return Attachment(base64.b64decode(text), media_type, name)
    except ValueError as error:
        raise UsageError(f"a file is not valid base64: {error}") from None
