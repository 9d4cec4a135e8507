"""Puts a chat stream together, however a server cuts, numbers or names its chunks."""

import json
from collections.abc import Collection
from dataclasses import dataclass, field

from ampere.errors import storable
from ampere.relay.model import FINAL_ANSWER, OnText
from ampere.relay.providers.formats.wire import DONE, Json, arguments_text

_LISTS = ("annotations", "reasoning_items")
_OF_THE_BODY = ("service_tier", "citations", "vertex_ai_grounding_metadata")


def parts_of(said: Json) -> tuple[str, str]:
    """The text and the reasoning of a message, or of a piece of one."""
    content = said.get("content") or ""
    thinking = said.get("reasoning_content") or said.get("reasoning") or ""
    if isinstance(content, list):  # as Mistral sends it
        thoughts = (thought for part in content for thought in part.get("thinking") or ())
        thinking += "".join(thought.get("text", "") for thought in thoughts)
        content = "".join(part.get("text", "") for part in content)
    return content, thinking


@dataclass(eq=False, slots=True)
class _Call:
    index: int | None
    id: str = ""
    name: str = ""
    arguments: str = ""
    extra: Json = field(default_factory=dict)

    @property
    def is_complete(self) -> bool:
        try:
            return self.arguments.rstrip().endswith("}") and json.loads(self.arguments) is not None
        except ValueError:
            return False


class ChatAssembler:
    def __init__(self, offered: Collection[str], on_text: OnText) -> None:
        self.is_finished = False
        self._offered = offered
        self._on_text = on_text
        self._body: Json = {}
        self._choice: Json = {}
        self._said: Json = {}
        self._extra: Json = {}
        self._calls: list[_Call] = []
        self._answer: _Call | None = None

    def feed(self, event: Json) -> None:
        if event is DONE:  # some servers give no reason for finishing
            self.is_finished |= all(call.is_complete for call in self._calls)
        if usage := event.get("usage"):
            self._body["usage"] = usage
        for name in _OF_THE_BODY:
            if event.get(name):
                self._body[name] = event[name]
        for choice in event.get("choices") or ():
            if not choice.get("index"):
                self._feed_delta(choice.get("delta") or {})
                self._note(choice.get("provider_specific_fields"))
                self._choice |= {"error": choice["error"]} if choice.get("error") else {}
                if finish := choice.get("finish_reason"):
                    self._choice.setdefault("finish_reason", finish)
                    self.is_finished = True

    def body(self) -> Json:
        if not (self._said or self._calls or self._choice):
            return self._body
        in_order = sorted(self._calls, key=lambda call: call.index or 0)
        calls = [
            {**c.extra, "id": c.id, "function": {"name": c.name, "arguments": c.arguments}}
            for c in in_order
            if c.name or c.arguments
        ]
        said = {k: storable(v) if isinstance(v, str) else v for k, v in self._said.items()}
        said |= {"tool_calls": calls, "provider_specific_fields": self._extra}
        return self._body | {"choices": [self._choice | {"message": said}]}

    def _feed_delta(self, delta: Json) -> None:
        text, thinking = parts_of(delta)
        if thinking:
            self._append(
                "reasoning_content" if "reasoning_content" in delta else "reasoning", thinking
            )
            self._on_text(thinking, "thinking")
        if text:
            self._append("content", text)
            self._on_text(text)
            if len(delta) == 1:  # as most are
                return
        if refusal := delta.get("refusal"):
            self._append("refusal", refusal)
        for piece in delta.get("tool_calls") or ():
            self._feed_call(piece)
        for name in _LISTS:
            if delta.get(name):
                self._said.setdefault(name, []).extend(delta[name])
        for detail in delta.get("reasoning_details") or ():
            self._feed_detail(detail)
        for block in delta.get("thinking_blocks") or ():
            self._feed_thinking(block)
        if delta.get("extra_content"):
            self._said["extra_content"] = delta["extra_content"]
        self._note(delta.get("provider_specific_fields"))

    def _append(self, name: str, piece: str) -> None:
        self._said[name] = self._said.get(name, "") + piece

    def _note(self, fields: Json | None) -> None:
        """What litellm has no place for in OpenAI's format."""
        for name, value in (fields or {}).items():
            if name == "citation":
                self._extra.setdefault("citations", []).append(value)
            elif name == "thought_signatures":
                self._extra.setdefault(name, []).extend(value)
            elif name == "server_tool_calls":
                calls = {call["id"]: call for call in (*self._extra.get(name, ()), *value)}
                self._extra[name] = list(calls.values())
            elif name == "refusal" and value:
                self._extra[name] = self._extra.get(name, "") + value
            elif value and name != "reasoning_details":
                self._extra[name] = value

    def _feed_detail(self, piece: Json) -> None:
        """OpenRouter's, which it signs whole."""
        details = self._said.setdefault("reasoning_details", [])
        last = details[-1] if details else {}
        if "data" in piece or any(last.get(key) != piece.get(key) for key in ("type", "index")):
            details.append(last := {})
        for key, value in piece.items():
            last[key] = (
                last.get(key, "") + (value or "")
                if key in ("text", "summary")
                else value or last.get(key, value)
            )

    def _feed_thinking(self, piece: Json) -> None:
        """Claude's, through litellm. A signature ends a block, and may come with all its text."""
        blocks = self._said.setdefault("thinking_blocks", [])
        if piece.get("type") != "thinking":
            blocks.append(piece)
            return
        if not blocks or blocks[-1].get("signature") != "":
            blocks.append({"type": "thinking", "thinking": "", "signature": ""})
        block, text = blocks[-1], piece.get("thinking") or ""
        block["signature"] = piece.get("signature") or ""
        if not (block["signature"] and text == block["thinking"]):
            block["thinking"] += text

    def _feed_call(self, piece: Json) -> None:
        function = piece.get("function") or {}
        index, id, name = piece.get("index"), piece.get("id") or "", function.get("name") or ""
        arguments = arguments_text(function.get("arguments"))
        alike = [call for call in self._calls if index is None or call.index == index]
        call = next((c for c in reversed(alike) if id and c.id == id), alike[-1] if alike else None)
        if call is None and self._calls and not (name or id):  # it numbers chunks, not calls
            call = None if self._calls[-1].is_complete else self._calls[-1]
        if call and arguments.lstrip().startswith("{") and call.is_complete:
            if id and id == call.id and call.arguments.strip() in ("{}", arguments.strip()):
                call.arguments = ""  # a placeholder, or the whole of it again
            else:
                name, call = name or call.name, None
        elif call and name and self._begins_another(call, id, name, arguments):
            call = None
        if call is None:
            self._calls.append(call := _Call(index))
        call.id = call.id or id
        if name != call.name or name + name in self._offered:
            call.name = (
                name if name.startswith(call.name) and name != call.name else call.name + name
            )
        call.arguments += arguments
        call.extra |= {
            k: v for k in ("extra_content", "provider_specific_fields") if (v := piece.get(k))
        }
        if arguments and call.name == FINAL_ANSWER and self._answer in (None, call):
            self._answer = call
            self._on_text(arguments, "output")

    def _begins_another(self, call: _Call, id: str, name: str, arguments: str) -> bool:
        """A name may also be repeated in every chunk, or come in pieces."""
        if not call.name:
            return False
        has_other_id = bool(id and call.id and id != call.id)
        if call.arguments.strip() and not call.is_complete:
            return has_other_id and arguments.lstrip()[:1] in ("", "{") and name != call.name
        if name == call.name:
            return has_other_id and (call.is_complete or not arguments)
        goes_on = any(tool.startswith(call.name + name) for tool in self._offered)
        return has_other_id or bool(call.arguments) or (call.name in self._offered and not goes_on)
