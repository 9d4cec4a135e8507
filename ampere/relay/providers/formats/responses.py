"""OpenAI's Responses format. Nothing is stored there, so each request brings the history."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from ampere.bus.events.messages import Message, ToolRequest
from ampere.errors import storable
from ampere.relay.model import FINAL_ANSWER, ModelRequest, OnText, reply_limit
from ampere.relay.providers.failures import check_for_error
from ampere.relay.providers.formats.chat import short_id
from ampere.relay.providers.formats.wire import (
    Json,
    WireReply,
    WireRequest,
    arguments_text,
    citation_of,
    data_url,
    demanded_tool,
    laid_out,
    query_of,
    valid_object,
    with_files_apart,
)
from ampere.relay.providers.listings import Bill, Listing
from ampere.relay.providers.settings import effort_of, names

PATH = "/responses"
NOT_TAKEN = frozenset(
    {"frequency_penalty", "logit_bias", "logprobs", "n", "presence_penalty", "seed", "stop"}
)

_VERSION = re.compile(r"gpt-(\d)(?:\.(\d+))?\b")
_RENAMED = names(
    "max_completion_tokens max_tokens reasoning_effort response_format verbosity web_search_options"
)
_LEAST_OUTPUT_TOKENS = 16


def is_needed(request: ModelRequest, model: str, listing: Listing, *, at_openai: bool) -> bool:
    """From GPT-5.4 on, the chat format refuses tools unless reasoning is off."""
    settings = request.settings
    if listing.entry.get("mode") == "responses" or (at_openai and settings.get("tools")):
        return True
    asked, version = settings.get("reasoning_effort"), _VERSION.search(model)
    if isinstance(asked, Mapping) and asked.get("summary"):
        return True
    if not (request.tools and version and (int(version[1]), int(version[2] or 0)) >= (5, 4)):
        return False
    by_default = listing.entry.get("default_reasoning_effort", "medium") if at_openai else "none"
    return (effort_of(settings) or by_default) != "none"


def write(request: WireRequest) -> Json:
    settings = request.settings
    body: Json = {"model": request.model, "store": False}
    body |= {name: value for name, value in settings.items() if name not in _RENAMED}
    body["input"] = [item for m in with_files_apart(request.messages) for item in _items(m)]
    if request.instructions:
        body["instructions"] = request.instructions
    if (most := reply_limit(settings)) is not None:
        body["max_output_tokens"] = max(most, _LEAST_OUTPUT_TOKENS)
    if effort := settings.get("reasoning_effort"):
        body["reasoning"] = dict(effort) if isinstance(effort, Mapping) else {"effort": effort}
    # Left to itself it is strict, which makes every optional argument a required one.
    own: list[Json] = [
        {
            "type": "function",
            "name": tool.name,
            "description": tool.description,
            "parameters": tool.parameters,
            "strict": False,
        }
        for tool in request.tools
    ]
    if (search := settings.get("web_search_options")) is not None:
        own.append({"type": "web_search", **search})
    if tools := own + request.provider_tools:
        body["tools"] = tools
        if name := demanded_tool(request.tool_choice):
            body["tool_choice"] = {"type": "function", "name": name}
        elif request.tool_choice:
            body["tool_choice"] = request.tool_choice
    text = {"verbosity": settings["verbosity"]} if "verbosity" in settings else {}
    if given := settings.get("response_format"):
        text["format"] = {"type": given["type"], **given.get("json_schema", {})}
    if request.schema:
        described = {"name": "answer", "schema": request.schema, "strict": request.strict}
        text["format"] = {"type": "json_schema", **described}
    return body | {"text": text} if text else body


def _items(message: Message) -> Iterator[Json]:
    if message.role == "tool":
        call = short_id(message.answers)
        yield {"type": "function_call_output", "call_id": call, "output": message.text}
    elif message.role != "assistant":
        yield {"role": message.role, "content": _content(message)}
    else:
        for part in laid_out(message, (message.opaque or {}).get("items", ())):
            if isinstance(part, ToolRequest):
                named = {"name": part.name, "arguments": valid_object(part.arguments)}
                yield {"type": "function_call", "call_id": short_id(part.id), **named}
            elif isinstance(part, str):
                yield {"role": "assistant", "content": part}
            elif "length" in part:
                yield {"role": "assistant", "content": part["text"], "phase": part["phase"]}
            else:
                yield part


def _content(message: Message) -> str | list[Json]:
    if not message.attachments:
        return message.text
    parts: list[Json] = [{"type": "input_text", "text": message.text}] if message.text else []
    for file in message.attachments:
        if file.media_type == "application/pdf":
            name = file.name or "document.pdf"
            parts.append({"type": "input_file", "filename": name, "file_data": data_url(file)})
        else:
            parts.append({"type": "input_image", "image_url": data_url(file), "detail": "auto"})
    return parts


def read(body: Json) -> WireReply | None:
    if "output" not in body:
        return None
    reply, layout, refusal, fees = WireReply(), list[Json](), "", 0
    for item in body["output"] or ():
        kind, parts = item.get("type"), item.get("content") or ()
        text = storable("".join(part.get("text") or "" for part in parts))
        if kind == "message":
            refusal += "".join(part.get("refusal") or "" for part in parts)
            notes = (note for part in parts for note in part.get("annotations") or ())
            reply.citations += map(citation_of, notes)
            if (phase := item.get("phase")) == "commentary":
                reply.thinking += text
                layout.append({"role": "assistant", "content": text, "phase": phase})
            else:
                reply.text += text
                layout.append({"length": len(text)} | ({"phase": phase} if phase else {}))
        elif kind == "function_call":
            arguments = storable(arguments_text(item.get("arguments")))
            reply.calls.append(ToolRequest(item.get("call_id") or "", item["name"], arguments))
            layout.append({})
        elif kind == "reasoning":
            reply.thinking += "".join(part["text"] for part in item.get("summary") or ()) + text
            if secret := item.get("encrypted_content"):  # without it, the item cannot be sent back
                kept = {"id": item["id"], "summary": item.get("summary") or []}
                layout.append({"type": kind, **kept, "encrypted_content": secret})
        else:
            action = item.get("action") or item
            queries = action.get("queries") or [query_of(action)]
            reply.searches += filter(None, queries)
            fees += kind == "web_search_call" and action.get("type", "search") == "search"
            layout.append(item)
    if any(part.keys() - {"length"} for part in layout):
        reply.opaque["items"] = layout
    if refusal:
        reply.text, reply.finish = refusal, "refusal"
    elif body.get("status") == "incomplete":
        why = (body.get("incomplete_details") or {}).get("reason")
        reply.finish = "content_filter" if why == "content_filter" else "length"
    elif body.get("status") not in ("completed", None):
        reply.finish = "error"
    reply.bill = _bill(body, fees)
    return reply


def _bill(body: Json, searches: int) -> Bill:
    usage = body.get("usage") or {}
    read, written = (usage.get(f"{side}_tokens_details") or {} for side in ("input", "output"))
    return Bill(
        input=usage.get("input_tokens") or 0,
        output=usage.get("output_tokens") or 0,
        cached=read.get("cached_tokens") or 0,
        cache_written=read.get("cache_write_tokens") or 0,
        reasoning=written.get("reasoning_tokens") or 0,
        searches=searches,
        service_tier=body.get("service_tier"),
    )


def assembler(request: WireRequest, on_text: OnText) -> "ResponsesAssembler":
    return ResponsesAssembler(on_text)


class ResponsesAssembler:
    """The last event has the whole response. The items are for a server that leaves it bare."""

    def __init__(self, on_text: OnText) -> None:
        self.is_finished = False
        self._on_text = on_text
        self._response: Json = {}
        self._items: dict[Any, Json] = {}
        self._latest: Json = {}

    def feed(self, event: Json) -> None:
        kind = event.get("type", "").removeprefix("response.")
        place = event.get("output_index")
        if kind.endswith(".delta"):
            if not self._items:  # it has announced none
                self._latest = self._items[place] = {"type": "message"}
            self._feed_delta(kind, self._items.get(place, self._latest), event.get("delta") or "")
        elif kind in ("output_item.added", "output_item.done"):
            item = event["item"]
            self._latest = self._items[item.get("id") if place is None else place] = item
        elif kind in ("completed", "incomplete", "failed"):
            self._response, self.is_finished = {"status": kind} | event["response"], True
            check_for_error(self._response)

    def _feed_delta(self, kind: str, item: Json, piece: str) -> None:
        if kind == "output_text.delta":
            self._on_text(piece, "thinking" if item.get("phase") == "commentary" else "text")
            item["content"] = item.get("content") or [{}]
            item["content"][-1]["text"] = item["content"][-1].get("text", "") + piece
        elif kind == "function_call_arguments.delta":
            item["arguments"] = (item.get("arguments") or "") + piece
            if item.get("name") == FINAL_ANSWER:
                self._on_text(piece, "output")
        elif kind.startswith("reasoning"):
            self._on_text(piece, "thinking")

    def body(self) -> Json:
        output = self._response.get("output") or list(self._items.values())
        return self._response | {"output": output} if output or self._response else {}
