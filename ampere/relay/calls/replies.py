"""What a reply means, whichever model gave it and whether or not it was streamed."""

import re
from dataclasses import replace
from typing import Any

from ampere.bus.events.builtin import TextStreamed
from ampere.bus.events.messages import ToolRequest
from ampere.errors import ModelError, storable
from ampere.journal.call_ids import derive_id
from ampere.relay.model import ModelReply, ModelRequest, PieceKind

_TAGS = "think", "thinking", "budget:thinking"
_OPENING = re.compile(rf"\s*<({'|'.join(_TAGS)})>")


def split_thinking(text: str, thinking: str, *, is_whole: bool) -> tuple[str, str]:
    """Moves a leading <think> block to `thinking`. Until the end, half a tag is held back."""
    if opened := _OPENING.match(text):
        closing = f"</{opened[1]}>"
        inside, closed, text = text[opened.end() :].partition(closing)
        if not (closed or is_whole):
            start = inside.rfind("<")
            inside = inside[:start] if closing.startswith(inside[start:]) else inside
        return text.lstrip(), thinking + inside
    if not is_whole and len(start_of_tag := text.lstrip()) < 20:
        text = "" if any(f"<{tag}>".startswith(start_of_tag) for tag in _TAGS) else text
    return text.lstrip() if thinking else text, thinking


class Draft:
    """A reply so far, as readers see it."""

    def __init__(self, earlier: ModelReply | None = None) -> None:
        self.has_begun = False
        self._pieces: dict[PieceKind, str] = {"text": "", "thinking": "", "output": ""}
        if earlier:
            self._pieces |= {"text": earlier.message.text, "thinking": earlier.thinking}

    def add(self, piece: str, kind: PieceKind) -> None:
        self.has_begun = True
        self._pieces[kind] += piece

    def so_far(self) -> TextStreamed:
        text, thinking, output = map(_without_half_a_character, self._pieces.values())
        text, thinking = split_thinking(text, thinking, is_whole=False)
        return TextStreamed(text=output or text, thinking=thinking or None)


def _without_half_a_character(text: str) -> str:
    return storable(text[:-1] if "\ud800" <= text[-1:] <= "\udbff" else text)


def tidy(reply: ModelReply, request: ModelRequest) -> ModelReply:
    """Its reasoning is set apart, and each tool call has an id of its own."""
    message = reply.message
    text, thinking = split_thinking(storable(message.text), storable(reply.thinking), is_whole=True)
    calls: dict[str, ToolRequest] = {}
    for call in message.calls:
        if not call.id or call.id in calls:
            made_up = derive_id(request.run, str(request.step), str(len(calls)))
            call = replace(call, id=f"call_{made_up}")
        calls[call.id] = call
    if (text, thinking, *calls.values()) == (message.text, reply.thinking, *message.calls):
        return reply
    message = replace(message, text=text, calls=tuple(calls.values()))
    return replace(reply, message=message, thinking=thinking)


def continued(earlier: ModelReply, later: ModelReply) -> ModelReply:
    """A paused turn and its continuation as one reply. Their usage is summed elsewhere."""
    before, after = earlier.message.opaque or {}, later.message.opaque or {}
    text = earlier.message.text + later.message.text
    return replace(
        later,
        message=replace(later.message, text=text, opaque=_joined(before, after) or None),
        thinking=earlier.thinking + later.thinking,
        searches=(*earlier.searches, *later.searches),
        citations=tuple(dict.fromkeys([*earlier.citations, *later.citations])),
    )


def _joined(before: Any, after: Any) -> Any:
    if isinstance(before, dict) and isinstance(after, dict):
        return before | after | {k: _joined(before[k], after[k]) for k in before if k in after}
    return before + after if isinstance(before, list) and isinstance(after, list) else before


def check_whole(reply: ModelReply, request: ModelRequest, *, may_be_cut: bool) -> None:
    """Raises `ModelError` unless this is an answer, or tool calls that may be run."""
    message, output = reply.message, request.output
    if reply.finish == "refusal":
        raise ModelError(f"it refused: {message.text}".removesuffix(": "), code="refused")
    if reply.finish == "content_filter":
        raise ModelError("the provider's filter blocked the prompt or the reply", code="filtered")
    is_empty = not (message.text.strip() or message.calls or message.attachments)
    if reply.finish == "length":
        if is_empty:
            raise ModelError("it ran out of tokens before it began to answer", code="cut_off")
        if message.calls:
            raise ModelError("it ran out of tokens in a reply that calls tools", code="cut_off")
        if not (may_be_cut and output.fits(message.text)):
            raise ModelError("it ran out of tokens in the middle of its answer", code="cut_off")
    if is_empty and not output.is_optional:
        raise ModelError("it said nothing", code="empty")
