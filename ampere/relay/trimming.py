"""Sizes a request, and plans how to cut one down to a model's context."""

import asyncio
import io
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

from pydantic_core import to_json

from ampere.bus.events.attachment import Attachment
from ampere.bus.events.messages import CORRECTION, Message, with_text_files
from ampere.bus.events.trims import Trim
from ampere.relay.model import ModelRequest

# Each provider has its own tokenizer. One that finds a request too long after all says so.
_BYTES_A_TOKEN = 3.5
_FRAMING_TOKENS = 8
_TOOL_PREAMBLE_TOKENS = 600
_TYPICAL_ATTACHMENT_TOKENS = 1500
_MOST_IMAGE_TOKENS = 50_000
_MOST_PAGE_TOKENS = 8000  # a dense page's text, and the picture of it that providers add
_SHORTEST_CLIP = 200


def estimate(request: ModelRequest) -> int:
    return _fixed_tokens(request) + sum(map(tokens_of, request.messages))


def tokens_in(*texts: str) -> int:
    """An estimate."""
    return round(sum(len(text.encode(errors="replace")) for text in texts) / _BYTES_A_TOKEN)


async def upper_bound(request: ModelRequest, context_tokens: int | None) -> int:
    """No token is shorter than a byte."""
    tokens = _fixed_bytes(request) + _FRAMING_TOKENS + _TOOL_PREAMBLE_TOKENS * bool(request.tools)
    for message in request.messages:
        tokens += _bytes(message) + _FRAMING_TOKENS * (1 + len(message.calls))
        for file in message.attachments:
            if file.media_type.startswith("image/"):
                tokens += _MOST_IMAGE_TOKENS
            else:
                pages = await asyncio.to_thread(_pages, file)
                tokens += pages * _MOST_PAGE_TOKENS or context_tokens or len(file.data)
    return min(tokens, context_tokens or tokens)


def _pages(pdf: Attachment) -> int:
    """0 if it cannot be read."""
    import pypdf

    try:
        return len(pypdf.PdfReader(io.BytesIO(pdf.data)).pages)
    except Exception:  # a damaged file raises errors of many kinds
        return 0


class Fitter:
    """Cuts a request down for each model that is tried. This one does so as before edition 3."""

    def __init__(self, request: ModelRequest) -> None:
        self.request = request

    async def fit(self, model: str, room: int | None) -> tuple[ModelRequest, Trim | None]:
        request = self.request
        trim = _plan(request, room) if room else None
        return replace(request, messages=trim.apply(request.messages)) if trim else request, trim

    def simplify(self) -> bool:
        """A model has refused the request. Returns whether it will now be a plainer one."""
        return False


def _plan(request: ModelRequest, room: int) -> Trim | None:
    """Drop the oldest turns of history, then the oldest tool calls, then clip long texts.

    The task and the latest exchange always stay, and a call and its results go together.
    """
    messages = request.messages
    sizes = list(accumulate(map(tokens_of, messages), initial=0))
    room -= _fixed_tokens(request)
    if sizes[-1] <= room:
        return None
    asked = [
        index
        for index, message in enumerate(messages)
        if message.role == "user" and not message.text.startswith(CORRECTION)
    ] or [0]
    task = asked[-1]
    first = next((index for index in asked if sizes[-1] - sizes[index] <= room), task)
    room_after = room - (sizes[task + 1] - sizes[first])
    replies = [i for i in range(task + 1, len(messages)) if messages[i].role == "assistant"]
    fitting = (index for index in replies if sizes[-1] - sizes[index] <= room_after)
    resume = next(fitting, replies[-1] if replies else task + 1)
    kept = [*messages[first : task + 1], *messages[resume:]]
    trim = Trim(first, task, resume, _clip(kept, room))
    return trim if len(kept) < len(messages) or trim.clip else None


def _clip(messages: Sequence[Message], room: int) -> int | None:
    clip = longest = max(len(message.text) for message in messages)

    def size() -> float:
        return sum(
            tokens_of(m)
            - len(m.text.encode()) / _BYTES_A_TOKEN * max(0, 1 - clip / len(m.text or " "))
            for m in messages
        )

    while clip > _SHORTEST_CLIP and size() > room:
        clip = clip * 9 // 10
    return clip if clip < longest else None


def tokens_of(message: Message) -> int:
    message = with_text_files(message)
    files = _TYPICAL_ATTACHMENT_TOKENS * len(message.attachments)
    return round(_bytes(message) / _BYTES_A_TOKEN) + _FRAMING_TOKENS + files


def _bytes(message: Message) -> int:
    size = len(message.text.encode()) + (len(to_json(message.opaque)) if message.opaque else 0)
    for call in message.calls:
        size += len((call.id + call.name + call.arguments).encode())
    return size


def _fixed_tokens(request: ModelRequest) -> int:
    return round(_fixed_bytes(request) / _BYTES_A_TOKEN)


def _fixed_bytes(request: ModelRequest) -> int:
    return len(to_json([request.instructions, request.tools, request.output.schema]))
