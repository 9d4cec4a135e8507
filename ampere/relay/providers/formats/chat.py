"""OpenAI's chat format, which most servers speak and litellm translates for the rest."""

from collections.abc import Iterable, Sequence
from typing import Any

from pydantic_core import from_json

from ampere.bus.events.attachment import Attachment
from ampere.bus.events.messages import Citation, Message, ToolRequest
from ampere.errors import storable
from ampere.journal.call_ids import derive_id
from ampere.relay.model import OnText
from ampere.relay.providers.formats.chat_stream import ChatAssembler, parts_of
from ampere.relay.providers.formats.wire import (
    Json,
    WireReply,
    WireRequest,
    arguments_text,
    citation_of,
    data_url,
    query_of,
    valid_object,
    with_files_apart,
)
from ampere.relay.providers.listings import Bill
from ampere.relay.providers.settings import names

PATH = "/chat/completions"

_OPAQUE = (
    "extra_content",
    "provider_specific_fields",
    "reasoning_content",
    "reasoning_details",
    "reasoning_items",
    "thinking_blocks",
)
_READ_ELSEWHERE = names(
    "citations finish_reason native_finish_reason stop_reason thinking_blocks web_search_calls"
)
_LONGEST_ID = 40
_ENDINGS = {
    "length": "length max_tokens model_context_window_exceeded model_length",
    "content_filter": """blocklist content_filter prohibited_content recitation safety
        sensitive spii""",
    "error": """abort error insufficient_system_resource malformed_function_call
        malformed_model_output malformed_response malformed_tool_use missing_thought_signature
        network_error too_many_tool_calls unexpected_tool_call""",
    "refusal": "refusal",
    "paused": "pause_turn",
}
_FINISHES = {theirs: ours for ours, words in _ENDINGS.items() for theirs in words.split()}


def write(request: WireRequest) -> Json:
    system = [Message("system", request.instructions)] if request.instructions else []
    body = {"model": request.model, **request.settings}
    body["messages"] = write_messages([*system, *request.messages])
    functions = (
        {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
        for tool in request.tools
    )
    own = [{"type": "function", "function": function} for function in functions]
    if tools := own + request.provider_tools:
        body["tools"] = tools
        if request.tool_choice:
            body["tool_choice"] = request.tool_choice
    if request.schema:
        described: Json = {"name": "answer", "schema": request.schema}
        described |= {"strict": True} if request.strict else {}
        body["response_format"] = {"type": "json_schema", "json_schema": described}
    return body


def write_messages(messages: Sequence[Message]) -> list[Json]:
    return [_write(message) for message in with_files_apart(messages)]


def short_id(call: str | None) -> str:
    """Another provider's id may be longer than OpenAI allows."""
    return f"call_{derive_id(call)}" if call and len(call) > _LONGEST_ID else call or ""


def _write(message: Message) -> Json:
    written = _opaque(message.opaque) if message.opaque else {}
    written |= {"role": message.role, "content": message.text}
    if message.role == "tool":
        written["tool_call_id"] = short_id(message.answers)
    elif message.attachments:
        written["content"] = _parts(message.text, message.attachments)
    if message.calls:
        written["content"] = message.text or None
        written["tool_calls"] = [
            {
                **(call.opaque or {}),
                "id": short_id(call.id),
                "type": "function",
                "function": {"name": call.name, "arguments": valid_object(call.arguments)},
            }
            for call in message.calls
        ]
    return written


def _parts(text: str, attachments: Iterable[Attachment]) -> list[Json]:
    parts: list[Json] = [{"type": "text", "text": text}] if text else []
    for attachment in attachments:
        if attachment.media_type == "application/pdf":
            file = {
                "filename": attachment.name or "document.pdf",
                "file_data": data_url(attachment),
            }
            parts.append({"type": "file", "file": file})
        else:
            parts.append({"type": "image_url", "image_url": {"url": data_url(attachment)}})
    return parts


def assembler(request: WireRequest, on_text: OnText) -> ChatAssembler:
    return ChatAssembler([tool.name for tool in request.tools], on_text)


def read(body: Json) -> WireReply | None:
    if not body.get("choices"):
        return WireReply(finish="error", bill=_bill(body, 0)) if body.get("usage") else None
    choice = min(body["choices"], key=lambda choice: choice.get("index") or 0)
    said = choice.get("message") or {}
    extra = {**(choice.get("provider_specific_fields") or {})}
    extra |= said.get("provider_specific_fields") or {}
    reply = WireReply(*parts_of(said), opaque=_opaque(said))
    reply.calls = list(read_calls(said))
    ran = (call["function"]["arguments"] for call in extra.get("server_tool_calls") or ())
    reply.searches = [query for text in ran if (query := query_of(from_json(valid_object(text))))]
    for grounding in body.get("vertex_ai_grounding_metadata") or ():
        reply.searches += grounding.get("webSearchQueries") or ()
    reply.citations = _citations(said, extra, body)
    # litellm has "tool_calls" for any reply with calls, however it ended, and the truth beside it.
    native = map(extra.get, ("stop_reason", "native_finish_reason", "finish_reason"))
    given = (_FINISHES.get(str(it).lower()) for it in (*native, choice.get("finish_reason")))
    reply.finish = next(filter(None, given), "stop")
    if choice.get("error") or extra.get("error"):
        reply.finish = "error"
    if refusal := said.get("refusal") or extra.get("refusal"):
        reply.text, reply.finish = refusal, "refusal"
    reply.bill = _bill(body, len(reply.searches))
    return reply


def read_calls(said: Json) -> tuple[ToolRequest, ...]:
    return tuple(
        ToolRequest(
            storable(str(call.get("id") or "")).partition("__thought__")[0],  # litellm's addition
            storable(call["function"]["name"] or ""),
            storable(arguments_text(call["function"].get("arguments"))),
            _opaque(call) or None,
        )
        for call in said.get("tool_calls") or ()
    )


def _opaque(data: Json) -> Json:
    kept = {name: data[name] for name in _OPAQUE if data.get(name)}
    if fields := dict(kept.pop("provider_specific_fields", ())):
        if details := fields.pop("reasoning_details", None):
            kept["reasoning_details"] = details  # where OpenRouter wants them back
        if fields := {k: v for k, v in fields.items() if v and k not in _READ_ELSEWHERE}:
            kept["provider_specific_fields"] = fields
    return kept


def _citations(said: Json, extra: Json, body: Json) -> list[Citation]:
    cited: list[Any] = [note.get("url_citation", note) for note in said.get("annotations") or ()]
    for group in extra.get("citations") or ():
        cited += group if isinstance(group, list) else [group]
    for grounding in body.get("vertex_ai_grounding_metadata") or ():
        cited += [
            chunk["web"] for chunk in grounding.get("groundingChunks") or () if "web" in chunk
        ]
    return [citation_of(source) for source in cited or body.get("citations") or ()]


def _bill(body: Json, searches: int) -> Bill:
    usage = body.get("usage") or {}
    read, written = (usage.get(f"{side}_tokens_details") or {} for side in ("prompt", "completion"))
    stored = read.get("cache_write_tokens") or usage.get("cache_creation_input_tokens")
    lasting = (read.get("cache_creation_token_details") or {}).get("ephemeral_1h_input_tokens")
    return Bill(
        input=usage.get("prompt_tokens") or 0,
        output=usage.get("completion_tokens") or 0,
        cached=read.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or 0,
        cache_written=stored or 0,
        cache_written_for_an_hour=lasting or 0,
        reasoning=written.get("reasoning_tokens") or 0,
        searches=searches,
        service_tier=body.get("service_tier"),
        speed=usage.get("speed"),
        inference_geo=usage.get("inference_geo"),
        dollars=usage["cost"] if isinstance(usage.get("cost"), int | float) else None,
    )
