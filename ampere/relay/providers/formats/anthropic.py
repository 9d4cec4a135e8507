"""Anthropic's Messages format."""

import json
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Any

from pydantic_core import from_json

from ampere.bus.events.attachment import Attachment
from ampere.bus.events.messages import Message, ToolRequest
from ampere.errors import storable
from ampere.relay.model import FINAL_ANSWER, OnText
from ampere.relay.providers.formats.wire import (
    Json,
    WireReply,
    WireRequest,
    arguments_text,
    citation_of,
    demanded_tool,
    laid_out,
    query_of,
    valid_object,
)
from ampere.relay.providers.listings import Bill

PATH = "/v1/messages"

_RENAMED = ("parallel_tool_calls", "stop", "user")
_FINISHES = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "pause_turn": "paused",
    "refusal": "refusal",
}


def write(request: WireRequest) -> Json:
    settings = request.settings
    body: Json = {"model": request.model}
    body |= {name: value for name, value in settings.items() if name not in _RENAMED}
    opening = list(takewhile(lambda message: message.role == "system", request.messages))
    texts = filter(str.strip, [request.instructions, *(message.text for message in opening)])
    if system := [_text(text) for text in texts]:
        body["system"] = system
    body["messages"] = _turns(request.messages[len(opening) :])
    stop = settings.get("stop") or ()
    if stops := list(filter(str.strip, [stop] if isinstance(stop, str) else stop)):
        body["stop_sequences"] = stops
    if "user" in settings:
        body["metadata"] = {"user_id": settings["user"]}
    own: list[Json] = [
        {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
        for tool in request.tools
    ]
    if tools := own + request.provider_tools:
        body["tools"] = tools
        if choice := _tool_choice(request.tool_choice, settings.get("parallel_tool_calls")):
            body["tool_choice"] = choice
    if request.schema:
        enforced = {"format": {"type": "json_schema", "schema": request.schema}}
        body["output_config"] = body.get("output_config", {}) | enforced
    return body


def _tool_choice(choice: Any, parallel: bool | None) -> Json | None:
    if name := demanded_tool(choice):
        choice = {"type": "tool", "name": name}
    elif isinstance(choice, str):
        choice = {"type": "any" if choice == "required" else choice}
    if parallel is False and choice != {"type": "none"}:
        choice = {"type": "auto", **(choice or {}), "disable_parallel_tool_use": True}
    return choice or None


def _turns(messages: Sequence[Message]) -> list[Json]:
    turns: list[Json] = []
    for message in messages:
        role = "assistant" if message.role == "assistant" else "user"
        if not (blocks := list(_blocks(message))):
            continue
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += blocks
        else:
            turns.append({"role": role, "content": blocks})
    if turns and turns[-1]["role"] == "assistant" and "text" in (last := turns[-1]["content"][-1]):
        last["text"] = last["text"].rstrip()  # a begun reply may not end in a space
    return turns


def _blocks(message: Message) -> Iterator[Json]:
    files = [_file(attachment) for attachment in message.attachments]
    texts = [_text(message.text)] if message.text.strip() else []
    if message.role == "tool":
        content = texts + files if files else message.text
        yield {"type": "tool_result", "tool_use_id": message.answers, "content": content}
    elif message.role != "assistant":
        yield from texts + files or [_text("(empty)")]  # it refuses a blank text
    else:
        opaque = message.opaque or {}
        for part in laid_out(message, opaque.get("blocks") or opaque.get("thinking_blocks") or ()):
            if isinstance(part, ToolRequest):
                given = from_json(valid_object(part.arguments))
                yield {
                    "type": "tool_use",
                    "id": part.id,
                    "name": part.name,
                    "input": given,
                }
            elif isinstance(part, str):
                yield from [_text(part)] if part.strip() else ()
            elif "length" in part:
                yield _text(part["text"]) | {"citations": part["citations"]}
            else:
                yield part


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _file(file: Attachment) -> Json:
    kind = "document" if file.media_type == "application/pdf" else "image"
    source = {"type": "base64", "media_type": file.media_type, "data": file.base64}
    return {"type": kind, "source": source}


def read(body: Json) -> WireReply | None:
    if not isinstance(body.get("content"), list):
        return None
    reply, layout = WireReply(), list[Json]()
    for block in body["content"]:
        if block["type"] == "text":
            text, cited = storable(block["text"]), block.get("citations") or ()
            reply.text += text
            reply.citations += map(citation_of, cited)
            layout.append({"length": len(text)} | ({"citations": cited} if cited else {}))
        elif block["type"] == "tool_use":
            arguments = storable(arguments_text(block.get("input")))
            reply.calls.append(ToolRequest(block.get("id") or "", block["name"], arguments))
            layout.append({})
        else:
            reply.thinking += block.get("thinking", "")
            if isinstance(asked := block.get("input"), dict) and query_of(asked):
                reply.searches.append(query_of(asked))
            layout.append(block)
    if any(part.keys() - {"length"} for part in layout):
        reply.opaque["blocks"] = layout
    reply.finish = _FINISHES.get(body.get("stop_reason") or "", "stop")
    if reply.finish == "refusal":
        reply.text = (body.get("stop_details") or {}).get("explanation") or reply.text
    reply.bill = _bill(body.get("usage") or {})
    return reply


def _bill(usage: Json) -> Bill:
    cached, stored = (usage.get(f"cache_{how}_input_tokens") or 0 for how in ("read", "creation"))

    def detail(group: str, name: str) -> int:
        return (usage.get(group) or {}).get(name) or 0

    return Bill(
        input=(usage.get("input_tokens") or 0) + cached + stored,
        output=usage.get("output_tokens") or 0,
        cached=cached,
        cache_written=stored,
        cache_written_for_an_hour=detail("cache_creation", "ephemeral_1h_input_tokens"),
        reasoning=detail("output_tokens_details", "thinking_tokens"),
        searches=detail("server_tool_use", "web_search_requests"),
        speed=usage.get("speed"),
        inference_geo=usage.get("inference_geo"),
    )


def assembler(request: WireRequest, on_text: OnText) -> "MessagesAssembler":
    return MessagesAssembler(on_text)


class MessagesAssembler:
    def __init__(self, on_text: OnText) -> None:
        self.is_finished = False
        self._on_text = on_text
        self._message: Json = {}
        self._blocks: list[Json] = []
        self._open: dict[Any, Json] = {}

    def feed(self, event: Json) -> None:
        match event.get("type"):
            case "content_block_delta":
                self._feed_delta(
                    self._open.get(event.get("index")) or self._blocks[-1], event["delta"]
                )
            case "content_block_start":
                self._blocks.append(block := event["content_block"])
                self._open[event.get("index")] = block
                for kind in ("text", "thinking"):
                    if block.get(kind):
                        self._on_text(block[kind], kind)
            case "message_start":
                self._message = event["message"]
                self._blocks += self._message.get("content") or ()
            case "message_delta":
                counted = {k: v for k, v in (event.get("usage") or {}).items() if v}
                self._message |= event["delta"] | {
                    "usage": self._message.get("usage", {}) | counted
                }
                self.is_finished |= bool(event["delta"].get("stop_reason"))

    def _feed_delta(self, block: Json, delta: Json) -> None:
        if "citation" in delta:
            block["citations"] = [*(block.get("citations") or ()), delta["citation"]]
        for name, piece in delta.items():
            if name != "type" and isinstance(piece, str) and piece:
                block[name] = (block.get(name) or "") + piece
                if name in ("text", "thinking"):
                    self._on_text(piece, "text" if name == "text" else "thinking")
                elif block.get("name") == FINAL_ANSWER:
                    self._on_text(piece, "output")

    def body(self) -> Json:
        for block in self._blocks:
            if "thinking" in block:
                block["thinking"] = storable(block["thinking"])
            if raw := block.pop("partial_json", None):
                try:
                    block["input"] = json.loads(raw)
                except ValueError:
                    block["input"] = raw
        return self._message | {"content": self._blocks} if self._message or self._blocks else {}
